"""The `receivers` of the config."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta, field

from detector.correlation.incident import Incident
from detector.policy.documents import as_list
from detector.rules.schema import Severity, matches_any
from detector.util.durations import MINUTE
from detector.util.settings import LabelName, Named, Text, Url


@dataclass(frozen=True, slots=True)
class Capabilities:
    """How a receiver treats the alerts that it is sent."""

    keyed: bool = False
    """The receiver files alerts by our id, so a resolve for one that it never had does no harm."""
    edits: bool = False
    """The receiver shows the current state in place, and an update disturbs no one."""
    repeat_every: float | None = None
    """The seconds between repeats, for a receiver that forgets an alert that is not sent again."""


class BaseReceiverSettings(Named, frozen=True, kw_only=True):
    """The keys that every receiver has. Most are routes: globs on the incidents that it gets."""

    severities: list[Severity] = field(default_factory=lambda: ["critical", "warning"])
    rules: list[Text] = []
    accounts: list[Text] = []
    labels: dict[str, str | list[str]] = {}
    subjects: list[Text] = []
    tags: dict[str, str | list[str]] = {}
    documents: bool = True
    drills: bool | Literal["only"] = False

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities()

    def wants(
        self, incident: Incident, account_name: str | None, labels: Mapping[str, str]
    ) -> bool:
        """Whether the incident passes all the routes."""
        return (
            incident.severity in self.severities
            and _passes(self.rules, incident.rule)
            and self.covers(incident.account, account_name, labels)
            and self._wants_subject(incident)
        )

    def covers(self, account: str | None, name: str | None, labels: Mapping[str, str]) -> bool:
        """Whether the account passes `accounts` and `labels`."""
        return _passes(self.accounts, account, name) and all(
            _passes(as_list(globs), labels.get(key)) for key, globs in self.labels.items()
        )

    def _wants_subject(self, incident: Incident) -> bool:
        if incident.is_drill:  # Its role is no team's, so `subjects` and `tags` do not apply.
            return bool(self.drills)
        return self.drills != "only" and (
            self._looks_after([incident.subject], incident.tags)
            # A lost group or managed policy also concerns whoever looks after a holder.
            or any(
                self._looks_after([incident.subject, name], incident.holder_tags.get(name, {}))
                for name in incident.holders
            )
        )

    def _looks_after(self, subjects: list[str], tags: Mapping[str, str]) -> bool:
        values = {key.lower(): value for key, value in tags.items()}  # As in IAM, keys ignore case.
        return _passes(self.subjects, *subjects) and all(
            _passes(as_list(globs), values.get(key.lower())) for key, globs in self.tags.items()
        )


class PagerDutySettings(BaseReceiverSettings, tag="pagerduty", frozen=True, kw_only=True):
    SECRETS = ("routing_key",)

    routing_key: Text
    url: Url = "https://events.pagerduty.com/v2/enqueue"
    severities: list[Severity] = field(default_factory=lambda: ["critical"])

    capabilities = Capabilities(keyed=True)


class SlackSettings(BaseReceiverSettings, tag="slack", frozen=True, kw_only=True):
    SECRETS = ("webhook_url", "token")

    webhook_url: Url | None = None
    token: Text | None = None
    channel: Text | None = None
    url: Url = "https://slack.com/api"

    def __post_init__(self) -> None:
        if bool(self.webhook_url) == bool(self.token) or (self.token and not self.channel):
            raise ValueError("Expected either `webhook_url`, or `token` and `channel`")

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(edits=self.token is not None)


class AlertmanagerSettings(BaseReceiverSettings, tag="alertmanager", frozen=True, kw_only=True):
    urls: Annotated[list[Url], Meta(min_length=1)]
    extra_labels: dict[LabelName, Text] = {}

    capabilities = Capabilities(keyed=True, repeat_every=MINUTE)


class WebhookSettings(BaseReceiverSettings, tag="webhook", frozen=True, kw_only=True):
    SECRETS = ("url", "secret")

    url: Url
    secret: Text | None = None


class LogSettings(BaseReceiverSettings, tag="log", frozen=True, kw_only=True):
    pass


ReceiverSettings = (
    PagerDutySettings | SlackSettings | AlertmanagerSettings | WebhookSettings | LogSettings
)


def _passes(globs: list[str], *spellings: str | None) -> bool:
    """Whether a value passes the globs. An empty list passes all, and `!glob` keeps matches out."""
    wanted = [glob for glob in globs if not glob.startswith("!")]
    unwanted = [glob[1:] for glob in globs if glob.startswith("!")]
    known = [spelling for spelling in spellings if spelling is not None]
    if any(matches_any(spelling, unwanted) for spelling in known):
        return False
    return not wanted or any(matches_any(spelling, wanted) for spelling in known)
