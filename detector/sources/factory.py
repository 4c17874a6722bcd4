"""Builds a source from its settings."""

from detector.sources.base import Source
from detector.sources.settings import (
    FileSettings,
    KafkaSettings,
    KinesisSettings,
    SourceSettings,
    SqsSettings,
)


def build_source(settings: SourceSettings) -> Source:
    """The source for these settings. Only its own client library is imported."""
    match settings:
        case KinesisSettings():
            from detector.sources.kinesis.source import KinesisSource

            return KinesisSource(settings)
        case SqsSettings():
            from detector.sources.sqs.source import SqsSource

            return SqsSource(settings)
        case KafkaSettings():
            from detector.sources.kafka.source import KafkaSource

            return KafkaSource(settings)
        case FileSettings():
            from detector.sources.file.source import FileSource

            return FileSource(settings)
