"""Silences: for a while, incidents that match are recorded and shown, but notify no one."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

from sqlalchemy import Connection

from detector.alerting.routing import ID_OR_GLOB
from detector.alerting.silence_names import names_caller, names_subject
from detector.config import Config
from detector.correlation.incident import Incident
from detector.rules.schema import matches_any
from detector.store.silences import Silence, list_silences
from detector.util.durations import format_time

RECHECK_SECONDS = 2
"""How often a silenced incident is looked at, since its silence may be ended early."""


def silences_in_force(connection: Connection, config: Config, clock: float) -> list[Silence]:
    """For `silence_of`. One that names accounts comes again with the id of each."""
    silences = list_silences(connection, clock)
    return silences + [
        replace(silence, account=account_id)
        for silence in silences
        if silence.account and not ID_OR_GLOB.fullmatch(silence.account)
        for account_id in accounts_named(config, silence.account)
    ]


def accounts_named(config: Config, glob: str) -> list[str]:
    return [key for key, name in config.directory.names.items() if matches_any(name, [glob])]


def silence_of(incident: Incident, silences: Iterable[Silence]) -> Silence | None:
    """Of the silences that match the incident, the one that lasts longest."""
    matching = (silence for silence in silences if _mutes(silence, incident))
    return max(matching, key=lambda silence: silence.expires_at, default=None)


def _mutes(silence: Silence, incident: Incident) -> bool:
    return (
        (silence.alert is None or incident.id in silence.members)
        and (not silence.account or matches_any(incident.account, [silence.account]))
        and (not silence.rule or matches_any(incident.rule, [silence.rule]))
        and (not silence.subject or names_subject(silence.subject, incident))
        and (not silence.caller or names_caller(silence.caller, incident.latest))
    )


def describe_silence(silence: Silence) -> dict[str, Any]:
    """The JSON form of a silence."""
    times = {key: format_time(getattr(silence, key)) for key in ("created_at", "expires_at")}
    return {key: value for key, value in asdict(silence).items() if key != "members"} | times
