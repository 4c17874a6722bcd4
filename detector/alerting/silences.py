"""Silences: for a while, incidents that match are recorded and shown, but notify no one."""

import secrets
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection

from detector.correlation.incident import Incident
from detector.rules.schema import matches_any
from detector.store.silences import Silence, end_silence, insert_silence
from detector.util.durations import format_time
from detector.util.errors import UserError

RECHECK_SECONDS = 2
"""How often a silenced incident is looked at, since its silence may be ended early."""


def add_silence(
    connection: Connection,
    *,
    account: str | None,
    subject: str | None,
    caller: str | None,
    rule: str | None,
    seconds: float,
    reason: str,
    by: str,
    clock: float,
) -> Silence:
    silence = Silence(
        secrets.token_hex(4), account, subject, caller, rule, reason, by, clock, clock + seconds
    )
    if not silence.globs:
        raise UserError("give --account, --subject, --caller or --rule; `--rule '*'` mutes all")
    insert_silence(connection, silence)
    return silence


def expire_silence(connection: Connection, silence_id: str, clock: float) -> None:
    if not end_silence(connection, silence_id, clock):
        raise UserError(f"no silence in force has the id {silence_id}")


def silence_of(incident: Incident, silences: Iterable[Silence]) -> Silence | None:
    """Of the silences that match the incident, the one that lasts longest."""
    values = {
        "account": incident.account,
        "subject": incident.subject,
        "caller": incident.latest.caller,
        "rule": incident.rule,
    }
    matching = (
        silence
        for silence in silences
        if all(matches_any(values[name], [glob]) for name, glob in silence.globs.items())
    )
    return max(matching, key=lambda silence: silence.expires_at, default=None)


def describe_silence(silence: Silence) -> dict[str, Any]:
    """The JSON form of a silence."""
    times = {key: format_time(getattr(silence, key)) for key in ("created_at", "expires_at")}
    return asdict(silence) | times
