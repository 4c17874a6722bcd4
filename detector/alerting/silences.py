"""Silences: for a while, incidents that match are recorded and shown, but notify no one."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import Connection

from detector.alerting.routing import ID_OR_GLOB
from detector.alerting.silence_names import (
    names_caller,
    names_subject,
    part_of_caller,
    part_of_subject,
)
from detector.config import Config
from detector.correlation.incident import Incident
from detector.rules.schema import matches_any
from detector.store.alerts import member_ids
from detector.store.incidents import Filter, StoredIncident
from detector.store.listing import NEWEST_FIRST, list_rows
from detector.store.silences import Silence, list_silences, stored_fields
from detector.util.durations import format_time
from detector.util.text import counted

RECHECK_SECONDS = 2
"""How often a silenced incident is looked at, since its silence may be ended early."""
_MOST_COMPARED = 1000
_MOST_LISTED = 50


class Reach(NamedTuple):
    """The stored incidents that a silence matches, whether or not it is in force."""

    incidents: list[StoredIncident]
    """The first few: open ones first, then the newest."""
    open: int
    ended: int
    is_complete: bool
    """False if there were too many to compare them all, so that more may match."""

    @property
    def sentence(self) -> str:
        counts = counted(self.open, "open incident") if self.open else "no open incident"
        counts += f", and {self.ended:,} that ended" if self.ended else ""
        if self.is_complete:
            return f"It matches {counts}."
        return f"Of the first {_MOST_COMPARED:,} compared, it matches {counts}. More may match."


def silences_in_force(connection: Connection, config: Config, clock: float) -> list[Silence]:
    """The active silences, ready for `silence_of`."""
    active = (
        found for found in list_silences(connection, clock) if found.status(clock) == "active"
    )
    return [_ready_to_match(connection, config, silence) for silence in active]


def accounts_named(config: Config, glob: str) -> list[str]:
    """The ids of the accounts whose names fit the glob."""
    return [key for key, name in config.directory.names.items() if matches_any(name, [glob])]


def silence_of(incident: Incident, silences: Iterable[Silence]) -> Silence | None:
    """Of the silences that match the incident, the one that lasts longest."""
    matching = (silence for silence in silences if _mutes(silence, incident))
    return max(matching, key=lambda silence: silence.expires_at, default=None)


def silenced_among(
    connection: Connection, config: Config, found: Iterable[StoredIncident], clock: float
) -> dict[str, Silence]:
    """By the id of each open incident that is muted, its silence."""
    in_force = silences_in_force(connection, config, clock)
    return {
        incident.id: silence
        for incident in (stored.incident for stored in found)
        if incident.is_open and (silence := silence_of(incident, in_force))
    }


def reach_of(connection: Connection, config: Config, silence: Silence) -> Reach:
    """The stored incidents that a silence matches, of the first `_MOST_COMPARED` that may."""
    account = silence.account or ""
    candidates = Filter(
        account=account if account.isdigit() and ID_OR_GLOB.fullmatch(account) else None,
        subject=part_of_subject(silence.subject or ""),
        caller=part_of_caller(silence.caller or ""),
        alert=silence.alert,
    )
    found = list_rows(connection, candidates, NEWEST_FIRST, _MOST_COMPARED + 1)
    ready = _ready_to_match(connection, config, silence)
    matched = [row for row in found[:_MOST_COMPARED] if _mutes(ready, row.incident)]
    still_open = sum(row.incident.is_open for row in matched)
    is_complete = len(found) <= _MOST_COMPARED
    return Reach(matched[:_MOST_LISTED], still_open, len(matched) - still_open, is_complete)


def describe_silence(silence: Silence, clock: float) -> dict[str, Any]:
    """The JSON form of a silence."""
    return stored_fields(silence) | {
        "status": silence.status(clock),
        "created_at": format_time(silence.created_at),
        "starts_at": format_time(silence.start),
        "expires_at": format_time(silence.expires_at),
    }


def _ready_to_match(connection: Connection, config: Config, silence: Silence) -> Silence:
    """The silence with its `members` and `accounts`."""
    members = member_ids(connection, silence.alert) if silence.alert else ()
    glob = silence.account
    accounts = accounts_named(config, glob) if glob and not ID_OR_GLOB.fullmatch(glob) else ()
    return replace(silence, members=frozenset(members), accounts=frozenset(accounts))


def _mutes(silence: Silence, incident: Incident) -> bool:
    account = incident.account
    return (
        (silence.alert is None or incident.id in silence.members)
        and (account in silence.accounts or matches_any(account, [silence.account or "*"]))
        and (not silence.rule or matches_any(incident.rule, [silence.rule]))
        and (not silence.subject or names_subject(silence.subject, incident))
        and (not silence.caller or names_caller(silence.caller, incident.latest))
    )
