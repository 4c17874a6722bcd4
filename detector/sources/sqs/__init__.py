"""An SQS queue of events, or of notices of trail files in S3."""
