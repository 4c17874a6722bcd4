"""Kafka topics, shared among replicas by a consumer group."""
