"""A Kinesis data stream: every shard at once, shared among replicas by leases."""
