"""The incidents to restore, from their JSON, so that a store, a service and a scan are alike."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from detector.policy.documents import parse_document
from detector.recovery.commands import RestorePlan
from detector.util.errors import UserError
from detector.util.textfile import name_of, read_text

_MOST_MEBIBYTES = 256


class Impact(Struct, frozen=True):
    denied: int


class ReportedIncident(Struct, frozen=True):
    """The part of an incident's JSON that `restore` reads."""

    id: str
    severity: str
    status: str
    resolution: str | None
    account: str | None
    subject: str
    impact: Impact
    restore: RestorePlan
    account_name: str | None = None
    alert_id: str | None = None

    @property
    def place(self) -> str:
        return self.account_name or self.account or "an unknown account"


def from_json(described: Iterable[Any], origin: str) -> list[ReportedIncident]:
    """Each incident once, the most denied first."""
    found = {}
    for each in described:
        if isinstance(each, dict) and "recovery" in each and not each.get("restore"):
            raise UserError(
                f"{origin}: its incidents have no `restore`. They come from an earlier release, "
                "or from a webhook: run its `restore_command` instead"
            )
        try:
            incident = msgspec.convert(each, ReportedIncident)
        except msgspec.ValidationError as error:
            raise UserError(f"{origin}: not an incident: {error}") from None
        found[incident.id] = incident
    return sorted(
        found.values(),
        key=lambda e: (-e.impact.denied, e.severity != "critical", e.account or "", e.subject),
    )


def from_file(path: Path, ids: Sequence[str]) -> list[ReportedIncident]:
    """Those with these ids, or else all that are open, in the JSON of `scan` or `incidents`."""
    origin, report = name_of(path), parse_document(read_text(path, _MOST_MEBIBYTES))
    described = report.get("incidents", [report]) if isinstance(report, dict) else None
    if not isinstance(described, list) or not (report.keys() & {"incidents", "recovery"}):
        raise UserError(f"{origin}: Expected what `detector scan --format json` prints")
    found = from_json(described, origin)
    if unknown := set(ids) - {each.id for each in found}:
        raise UserError(f"{origin}: no incident has the id {min(unknown)}")
    return [each for each in found if (each.id in ids if ids else each.status == "open")]
