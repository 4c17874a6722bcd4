"""A silence as it is asked for: on the command line, through the API or on the page."""

import glob
import secrets

from msgspec import Struct, field
from msgspec.structs import replace
from sqlalchemy import Connection

from detector.alerting.routing import ID_OR_GLOB
from detector.alerting.silence_names import account_in, check_caller, check_subject
from detector.alerting.silences import accounts_named
from detector.config import Config
from detector.correlation.incident import Incident
from detector.rules.schema import matches_any
from detector.store.alerts import require_members
from detector.store.incidents import require_incident
from detector.store.silences import Silence, insert_silence
from detector.util.durations import duration_option
from detector.util.errors import UserError
from detector.util.text import listed


class SilenceRequest(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    duration: str | float = field(name="for")
    reason: str
    by: str = ""
    account: str | None = None
    """An id, a name, or a glob on either."""
    subject: str | None = None
    caller: str | None = None
    rule: str | None = None
    incident: str | None = None
    """Stands for that incident's account, subject and rule, so a relapse is muted too."""
    alert: str | None = None


def place_silence(
    connection: Connection, config: Config, request: SilenceRequest, clock: float
) -> Silence:
    seconds = duration_option("--for", request.duration)
    request = _checked(config, request)
    if request.incident:
        request = _narrowed_to(require_incident(connection, request.incident).incident, request)
    if request.alert:  # Every silence has a glob, and an alert's incidents share their rule.
        rule = require_members(connection, request.alert)[0].incident.rule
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
            "`--rule '*'` mutes all"
        )
    reason, by, alert = request.reason, request.by, request.alert or None
    silence = Silence(secrets.token_hex(4), *globs, reason, by, clock, clock + seconds, alert)
    insert_silence(connection, silence)
    return silence


def _checked(config: Config, request: SilenceRequest) -> SilenceRequest:
    """The request without stray spaces. Raises UserError if it could mute nothing."""
    given = (request.account, request.subject, request.caller, request.rule)
    account, subject, caller, rule = (each and each.strip() for each in given)
    if subject:
        check_subject(subject)
    if caller:
        check_caller(caller)
    if account and (owner := account_in(subject or "")):
        spellings = (owner, config.directory.get(owner).name)
        if not any(matches_any(each, [account]) for each in spellings):
            raise UserError(f"--subject is in account {owner}, which --account leaves out")
    return replace(request, account=account, subject=subject, caller=caller, rule=rule)


def _narrowed_to(incident: Incident, request: SilenceRequest) -> SilenceRequest:
    if request.account or request.subject or request.rule:
        raise UserError("--incident already gives the account, the subject and the rule")
    subject = glob.escape(incident.subject)
    return replace(request, account=incident.account, subject=subject, rule=incident.rule)
