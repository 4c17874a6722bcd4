"""An SQS queue of events, or of notices of trail files in S3."""

from detector.sources.sqs.source import SqsSource

__all__ = ["SqsSource"]
