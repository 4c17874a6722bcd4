"""CloudTrail's past, as `scan` and `backfill` fetch it from AWS."""
