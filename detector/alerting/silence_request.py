"""Adding, extending and ending a silence: on the command line, through the API or on the page.

An error names a field by its flag, which a page shows without the dashes.
"""

import glob
import re
import secrets

from msgspec import Struct, field
from msgspec.structs import replace
from sqlalchemy import Connection

from detector.alerting.routing import ID_OR_GLOB
from detector.alerting.silence_names import account_in, check_caller, check_subject
from detector.alerting.silences import accounts_named
from detector.config import Config
from detector.correlation.incident import Incident
from detector.decoding.period import parse_when
from detector.rules.schema import matches_any
from detector.store.alerts import require_rule
from detector.store.database import lock
from detector.store.incidents import require_incident
from detector.store.silences import (
    Silence,
    insert_silence,
    list_silences,
    require_silence,
    update_silence,
)
from detector.util.durations import DAY, MINUTE, duration_option, format_time
from detector.util.errors import ConflictError, UserError
from detector.util.text import listed

_REPEAT_WITHIN = 5 * MINUTE
_FURTHEST_AHEAD = 3650 * DAY


class SilenceRequest(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A silence as a user asks for it."""

    duration: str | float = field(name="for")
    reason: str
    by: str = ""
    start: str | None = None
    """A time, or a duration from now. By default, now."""
    account: str | None = None
    """An id, a name, or a glob on either."""
    subject: str | None = None
    caller: str | None = None
    rule: str | None = None
    incident: str | None = None
    """Stands for that incident's account, subject and rule, so a relapse is muted too."""
    alert: str | None = None


class Extension(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A later end for a silence, as a user asks for it."""

    duration: str | float | None = field(name="for", default=None)
    """How much longer."""
    until: str | None = None
    """The new end. To ask for the same one again changes nothing."""
    by: str = ""


def place_silence(
    connection: Connection,
    config: Config,
    request: SilenceRequest,
    clock: float,
    *,
    once: bool = False,
) -> Silence:
    """Adds the silence. With `once`, a form that is sent again gets the one that it added."""
    silence = draft_silence(connection, config, request, clock)
    lock(connection, "silences")
    for other in list_silences(connection, clock) if once else ():
        if _is_repeat(silence, other):
            return other
    insert_silence(connection, silence)
    return silence


def extend_silence(
    connection: Connection, silence_id: str, asked: Extension, clock: float
) -> Silence:
    """Moves the silence's end later. Raises ConflictError if it has expired, or lasts longer."""
    if (asked.duration is None) == (asked.until is None):
        raise UserError("give either --for or --until")
    lock(connection, "silences")
    silence = require_silence(connection, silence_id)
    if asked.until is None:
        end = silence.expires_at + duration_option("--for", asked.duration)
    else:
        end = _time_ahead("--until", asked.until, clock)
    old_end = format_time(silence.expires_at)
    if silence.status(clock) == "expired":
        raise ConflictError(f"silence {silence_id} expired at {old_end}; add a new one")
    if int(end) < int(silence.expires_at):
        raise ConflictError(f"silence {silence_id} already lasts until {old_end}")
    if end <= silence.expires_at:
        return silence
    return update_silence(connection, silence_id, expires_at=end, extended_by=asked.by)


def end_silence(connection: Connection, silence_id: str, by: str, clock: float) -> Silence:
    """Ends the silence now. One that has expired stays as it is."""
    lock(connection, "silences")
    silence = require_silence(connection, silence_id)
    if silence.status(clock) == "expired":
        return silence
    return update_silence(connection, silence_id, expires_at=clock, ended_by=by)


def draft_silence(
    connection: Connection, config: Config, request: SilenceRequest, clock: float
) -> Silence:
    """The silence that the request would add."""
    start = _time_ahead("--start", request.start, clock) if request.start else clock
    end = start + duration_option("--for", request.duration)
    if end <= clock:
        raise UserError(f"the silence would be over already, at {format_time(end)}")
    request = _checked(config, request)
    if request.incident:
        request = _narrowed_to(require_incident(connection, request.incident).incident, request)
    if request.alert:  # Every silence has a glob, and an alert's incidents share their rule.
        rule = require_rule(connection, request.alert)
        request = replace(request, rule=request.rule or rule)
    account = request.account
    if account and not (ID_OR_GLOB.fullmatch(account) or accounts_named(config, account)):
        names = listed(sorted(config.directory.ids), 10) or "none"
        raise UserError(
            f"no account is named {account}; give its 12-digit id, or a known name ({names})"
        )
    globs = (account, request.subject, request.caller, request.rule)
    if not any(globs):
        raise UserError(
            "give --account, --subject, --caller or --rule, or else --incident or --alert; "
            "the rule `*` mutes all"
        )
    return Silence(
        secrets.token_hex(4),
        *globs,
        reason=request.reason,
        created_by=request.by,
        created_at=clock,
        expires_at=end,
        alert=request.alert or None,
        starts_at=start if start > clock else None,
    )


def _time_ahead(option: str, text: str, clock: float) -> float:
    """A time, the start of a date, or a duration from now."""
    if ahead := re.fullmatch(r"(?:in |\+)?((?:[\d.]+ ?[wdhms] ?)+)", text.strip().lower()):
        return clock + duration_option(option, ahead[1])
    try:
        time = parse_when(option, text, clock, 0)
    except UserError:
        raise UserError(
            f"{option}: Expected a time such as 2025-03-04T22:00:00Z, or a duration from now "
            f"such as 8h, got {text!r}"
        ) from None
    if time > clock + _FURTHEST_AHEAD:
        raise UserError(f"{option}: Expected a time within ten years, got {text!r}")
    return time


def _is_repeat(new: Silence, old: Silence) -> bool:
    """Whether the same person asked for the same silence a moment ago."""

    def request(silence: Silence) -> tuple[object, ...]:
        length = round(silence.expires_at - silence.start)
        return silence.matchers, silence.reason, silence.created_by, length

    return request(new) == request(old) and abs(new.start - old.start) < _REPEAT_WITHIN


def _checked(config: Config, request: SilenceRequest) -> SilenceRequest:
    """The request without stray spaces. Raises UserError if it could mute nothing."""
    given = (request.account, request.subject, request.caller, request.rule)
    account, subject, caller, rule = ((text or "").strip() or None for text in given)
    if subject:
        check_subject(subject)
    if caller:
        check_caller(caller)
    if account and (owner := account_in(subject or "")):
        spellings = (owner, config.directory.get(owner).name)
        if not any(matches_any(spelling, [account]) for spelling in spellings):
            raise UserError(f"--subject is in account {owner}, which --account leaves out")
    return replace(request, account=account, subject=subject, caller=caller, rule=rule)


def _narrowed_to(incident: Incident, request: SilenceRequest) -> SilenceRequest:
    """The request with the account, subject and rule of the incident."""
    if request.account or request.subject or request.rule:
        raise UserError("--incident already gives the account, the subject and the rule")
    subject = glob.escape(incident.subject)
    return replace(request, account=incident.account, subject=subject, rule=incident.rule)
