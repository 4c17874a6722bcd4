"""Kafka topics, shared among replicas by a consumer group."""

from detector.sources.kafka.source import KafkaSource

__all__ = ["KafkaSource"]
