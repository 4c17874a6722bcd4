"""The `sources` of the config."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from msgspec import Meta
from msgspec.structs import replace

from detector.util.durations import Duration
from detector.util.settings import Named, Text, Url

Address = Annotated[str, Meta(pattern=r"^(\[[\da-fA-F:]+\]|[\w.-]+)(:\d{1,5})?$")]
Topic = Annotated[str, Meta(pattern=r"^[\w.-]+$")]


class BaseSourceSettings(Named, frozen=True, kw_only=True):
    PATHS: ClassVar[tuple[str, ...]] = ()
    """The keys that name a local file."""

    delay: Duration = Duration(5)
    """How long an event takes to get here. Nothing ends by silence sooner than this allows."""

    def relative_to(self, folder: Path) -> Self:
        paths = {key: getattr(self, key) for key in self.PATHS}
        return replace(self, **{key: str(folder / path) for key, path in paths.items() if path})


class KinesisSettings(BaseSourceSettings, tag="kinesis", frozen=True, kw_only=True):
    stream: Text
    start: Literal["oldest", "latest"] = "oldest"
    region: Text | None = None


class SqsSettings(BaseSourceSettings, tag="sqs", frozen=True, kw_only=True):
    queue_url: Url
    region: Text | None = None


class KafkaSettings(BaseSourceSettings, tag="kafka", frozen=True, kw_only=True):
    SECRETS = ("password", "key_password")
    PATHS = ("ca_file", "cert_file", "key_file")

    brokers: Annotated[list[Address], Meta(min_length=1)]
    topics: Annotated[list[Topic], Meta(min_length=1)]
    group: Text = "detector"
    session_timeout: Duration = Duration(10)
    tls: bool | None = None
    ca_file: Text | None = None
    cert_file: Text | None = None
    key_file: Text | None = None
    key_password: Text | None = None
    sasl: Literal["plain", "scram-sha-256", "scram-sha-512", "msk-iam"] | None = None
    username: Text | None = None
    password: Text | None = None
    region: Text | None = None

    def __post_init__(self) -> None:
        needs_login = self.sasl not in (None, "msk-iam")
        if needs_login and not (self.username and self.password):
            raise ValueError(f"`sasl: {self.sasl}` needs a `username` and a `password`")
        if (self.username or self.password) and not needs_login:
            raise ValueError("`username` and `password` need `sasl: plain` or a `scram` mechanism")
        if (self.key_file or self.key_password) and not self.cert_file:
            raise ValueError("`key_file` and `key_password` need a `cert_file`")
        if self.tls is False and (self.ca_file or self.cert_file or self.sasl == "msk-iam"):
            raise ValueError("`tls: false` contradicts `ca_file`, `cert_file` and `sasl: msk-iam`")
        if self.session_timeout < 1:
            raise ValueError("session_timeout: Expected at least 1s")

    @property
    def uses_tls(self) -> bool:
        """Whether to use TLS. Credentials go in the clear only if `tls: false` says so."""
        return bool(self.ca_file or self.cert_file or self.sasl) if self.tls is None else self.tls


class FileSettings(BaseSourceSettings, tag="file", frozen=True, kw_only=True):
    PATHS = ("path",)

    path: Text


SourceSettings = KinesisSettings | SqsSettings | KafkaSettings | FileSettings
