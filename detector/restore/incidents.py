"""The incidents to restore, from their JSON, so that a store, a service and a scan are alike."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from detector.policy.documents import parse_document
from detector.recovery.plan import RestorePlan
from detector.util.errors import UserError
from detector.util.nested import value_at
from detector.util.textfile import name_of, read_text

_MOST_MEBIBYTES = 256


class Impact(Struct, frozen=True):
    denied: int


class Item(Struct, frozen=True):
    name: str
    started_at: str


class ReportedIncident(Struct, frozen=True):
    """The part of an incident's JSON that `restore` reads."""

    id: str
    severity: str
    status: str
    resolution: str | None
    account: str | None
    subject: str
    impact: Impact
    items: list[Item]
    restore: RestorePlan
    started_at: str | None = None
    region: str | None = None
    account_name: str | None = None
    alert_id: str | None = None

    @property
    def place(self) -> str:
        return self.account_name or self.account or "an unknown account"


def from_json(described: Iterable[Any], origin: str) -> list[ReportedIncident]:
    """The incidents in this JSON, without repeats, the most denied first."""
    found = {}
    for value in described:
        has_baselines = value_at(value, "restore", "baselines") is not None
        if value_at(value, "recovery") is not None and not has_baselines:
            raise UserError(
                f"{origin}: its incidents do not say what was held before the loss. They come "
                "from an earlier release: scan again, or upgrade the service. If they come from "
                "a webhook, or concern very many holders, give their ids with --config or --url"
            )
        try:
            incident = msgspec.convert(value, ReportedIncident)
        except msgspec.ValidationError as error:
            raise UserError(f"{origin}: not an incident: {error}") from None
        found[incident.id] = incident
    return sorted(found.values(), key=_most_urgent_first)


def _most_urgent_first(incident: ReportedIncident) -> tuple[int, bool, str, str]:
    is_warning = incident.severity != "critical"
    return -incident.impact.denied, is_warning, incident.account or "", incident.subject


def from_file(path: Path, ids: Sequence[str]) -> list[ReportedIncident]:
    """The incidents with these ids, or else the open ones, in the JSON of `scan` or `incidents`."""
    origin, report = name_of(path), parse_document(read_text(path, _MOST_MEBIBYTES))
    described = report.get("incidents", [report]) if isinstance(report, dict) else None
    if not isinstance(described, list) or not (report.keys() & {"incidents", "recovery"}):
        raise UserError(f"{origin}: Expected what `detector scan --format json` prints")
    found = from_json(described, origin)
    if unknown := set(ids) - {incident.id for incident in found}:
        raise UserError(f"{origin}: no incident has the id {min(unknown)}")
    if ids:
        return [incident for incident in found if incident.id in ids]
    return [incident for incident in found if incident.status == "open"]


def less_resolved_by_hand(incident: ReportedIncident, stored: Iterable[Any]) -> ReportedIncident:
    """A scanned incident, without the calls for what someone has marked as meant.

    `stored` is the JSON of the store's incidents on its subject. Their ids may not be a scan's.
    """
    lost = {(item.name.lower(), item.started_at) for item in incident.items}
    resolves = [
        other["resolved_at"]
        for other in stored
        if (other["resolution"], other["region"]) == ("manual", incident.region)
        and other["subject"].lower() == incident.subject.lower()
        and (
            lost & {(item["name"].lower(), item["started_at"]) for item in other["items"]}
            or (not lost and other["started_at"] == incident.started_at)
        )
    ]
    if not resolves:
        return incident
    dated = (call for call in incident.restore.calls if call.taken_by)
    later = [call for call in dated if call.taken_by[0].time > max(resolves)]
    plan = replace(incident.restore, calls=later) if later else RestorePlan()
    return replace(incident, resolution="manual", restore=plan)
