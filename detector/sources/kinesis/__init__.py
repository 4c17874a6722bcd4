"""A Kinesis data stream: every shard at once, shared among replicas by leases."""

from detector.sources.kinesis.source import KinesisSource

__all__ = ["KinesisSource"]
