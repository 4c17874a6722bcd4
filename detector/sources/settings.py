"""The `sources` of the config."""

from typing import Literal

from detector.durations import Duration
from detector.settings import Named, Text, Url


class BaseSourceSettings(Named, frozen=True, kw_only=True):
    delay: Duration = Duration(5)
    """How long an event takes to get here. Nothing ends by silence sooner than this allows."""


class KinesisSettings(BaseSourceSettings, tag="kinesis", frozen=True, kw_only=True):
    stream: Text
    start: Literal["oldest", "latest"] = "oldest"
    region: Text | None = None


class SqsSettings(BaseSourceSettings, tag="sqs", frozen=True, kw_only=True):
    queue_url: Url
    region: Text | None = None


class KafkaSettings(BaseSourceSettings, tag="kafka", frozen=True, kw_only=True):
    brokers: list[Text]
    topics: list[Text]
    group: Text = "detector"


class FileSettings(BaseSourceSettings, tag="file", frozen=True, kw_only=True):
    path: Text


SourceSettings = KinesisSettings | SqsSettings | KafkaSettings | FileSettings
