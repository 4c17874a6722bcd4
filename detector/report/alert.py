"""An alert as a whole: its incidents, worst first, and their impact together."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, get_args

from detector.cloudtrail.subjects import CALLER_KINDS
from detector.correlation.incident import Incident
from detector.rules.schema import Severity
from detector.util.text import counted, listed, printable

_NO_DENIAL = (
    "No denial has been seen, which does not rule one out: data events such as s3:GetObject "
    "arrive only if the trail records them."
)
ENDINGS = {
    "restored": "Restored",
    "deleted": "Ended by deletion",
    "manual": "Resolved by hand",
    "quiet": "Stopped",
    "withdrawn": "Withdrawn",
}


class SentNotification(NamedTuple):
    """A notification that a receiver has taken."""

    time: float
    receiver: str
    kind: str


@dataclass(frozen=True, slots=True)
class AlertSummary:
    members: list[Incident]
    """Its incidents, worst first. A relapse stands for the incident before it."""
    status: str
    """The worst member's status, or `Ended` if all have ended, and in different ways."""
    denied: int
    """The calls that were denied in all of its incidents, as are `actions` by action."""
    actions: dict[str, int]
    impact: str | None
    """The denials as a sentence, with the subjects that were denied most."""

    @property
    def concerned(self) -> list[Incident]:
        """The open members, or once all have ended, all."""
        return [member for member in self.members if member.is_open] or self.members

    @property
    def has_one_cause(self) -> bool:
        """Whether the `concerned` incidents all have the same first suspect."""
        firsts = {
            member.suspects[0].event.id if member.suspects else None for member in self.concerned
        }
        return len(firsts) == 1 and None not in firsts

    @property
    def and_more(self) -> str:
        """What follows the worst one's headline, such as `, and 19 more like it`."""
        return and_more(len(self.concerned) - 1, has_one_cause=self.has_one_cause)


def and_more(more: int, *, has_one_cause: bool) -> str:
    likeness = "after the same change" if has_one_cause else "like it"
    return f", and {more:,} more {likeness}" if more > 0 else ""


def summarize_alert(incidents: Iterable[Incident]) -> AlertSummary:
    incidents = sorted(
        incidents, key=lambda incident: (incident.is_open, incident.started_at, incident.id)
    )
    newest = {(incident.timeline, incident.key): incident for incident in incidents}
    members = sorted(newest.values(), key=worst_first)
    actions: Counter[str] = Counter()
    subjects: Counter[tuple[str, str | None]] = Counter()
    for incident in incidents:
        actions.update(incident.impact.actions)
        subjects[incident.subject, incident.account] += incident.impact.denied
    impact = _impact(members, +subjects, actions)
    statuses = set(map(status_of, members))
    status = status_of(members[0]) if "Open" in statuses or len(statuses) == 1 else "Ended"
    return AlertSummary(members, status, subjects.total(), actions, impact and printable(impact))


def worst_first(incident: Incident) -> tuple[bool, int, int, bool, int, int, str, str]:
    """A sort key: open, grave, being denied, known to have lost access, lacking most, oldest."""
    return (
        not incident.is_open,
        -gravity(incident.severity),
        -incident.impact.denied,
        incident.is_harmless,
        -len(incident.missing),
        incident.started_at,
        incident.subject,
        incident.id,
    )


def status_of(incident: Incident) -> str:
    if incident.is_presumed_mended and incident.resolution == "restored":
        return "Presumed mended"
    return ENDINGS[incident.resolution] if incident.resolution else "Open"


def gravity(severity: Severity) -> int:
    """A severity as a number that is highest for `critical`."""
    return -get_args(Severity).index(severity)


def impact_of(incident: Incident) -> str | None:
    if denied := incident.impact.denied:
        return f"{_denials(denied, [incident])}: {_most(incident.impact.actions)}."
    if not incident.losses:
        return None
    if not incident.subject.startswith(CALLER_KINDS):
        return "Unknown: denials are recorded against the callers that relied on it."
    return _NO_DENIAL


def _impact(
    members: list[Incident], subjects: Counter[tuple[str, str | None]], actions: Counter[str]
) -> str | None:
    if not subjects:
        return impact_of(members[0])
    total = _denials(subjects.total(), members)
    if len(members) == 1:
        return f"{total}: {_most(actions)}."
    in_several = len({member.account for member in members}) > 1
    named = {f"{name} in {at}" if in_several else name: n for (name, at), n in subjects.items()}
    return (
        f"{total}, to {len(subjects):,} of the {len(members):,}: {_most(named)}. "
        f"By action: {_most(actions)}."
    )


def _denials(count: int, incidents: list[Incident]) -> str:
    since = " since the loss" if all(incident.losses for incident in incidents) else ""
    return f"{counted(count, 'call')} denied{since}"


def _most(counts: Mapping[str, int]) -> str:
    by_count = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    return listed([f"{name} ({count:,})" for name, count in by_count])
