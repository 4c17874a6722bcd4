"""The search box: subjects and incidents by a part of a name, an ARN or a pasted error."""

import re

from sqlalchemy import Connection

from detector.access.directory import Listing
from detector.access.service_accounts import service_account_of
from detector.cloudtrail.subjects import SubjectKey, subject_of_arn
from detector.diagnosis.explain.findings import explain_output
from detector.queries.ledger import holders_named, near_names
from detector.queries.questions import SearchQuestion
from detector.report.access import Json
from detector.store.incidents import Filter, StoredIncident, find_incident, list_stored
from detector.store.ledger import StoredLedger
from detector.store.ledger_directory import incident_ids_starting, subjects_containing
from detector.util.durations import format_time

_MOST_SUBJECTS, _MOST_INCIDENTS, _MOST_ARNS = 20, 10, 5
_ARN = re.compile(r"""arn:aws[\w-]*:[^\s"'\\,;()]+""")
# What a name picks up when it is copied out of a chat or a log.
_STRAY = " \t\r\n\u00a0\u200b`'\"<>,."


def describe_search(ledger: StoredLedger, question: SearchQuestion, clock: float) -> Json:
    connection, text = ledger.connection, question.q.strip(_STRAY)
    explained = explain_output(question.q, None) if " " in text else ()
    denied = next((found.denied for found in explained if found.denied), None)
    named = [denied.caller or "", denied.resource or ""] if denied else []
    named = named if any(named) else _ARN.findall(text)
    arns = list(dict.fromkeys(filter(None, (arn.rstrip(".") for arn in named))))[:_MOST_ARNS]
    keys = [key for arn in arns for key in sorted(holders_named(connection, arn), key=str)]
    name = (subject_of_arn(arns[0]) or arns[0]) if arns else service_account_of(text) or text
    subjects = [
        Listing(key, key.subject) for key in keys if question.account in (None, key.account)
    ]
    if name and not subjects:
        subjects = subjects_containing(connection, name, question.account, _MOST_SUBJECTS + 1)
    incidents = _incidents(connection, name, keys, question.account) if name else []
    near = near_names(connection, name) if name and not subjects else []
    return {
        "subjects": list(map(_describe_subject, subjects[:_MOST_SUBJECTS])),
        "incidents": list(map(_describe_incident, incidents[:_MOST_INCIDENTS])),
        "near": list(map(_describe_subject, near)),
        "denial": denied
        and {"principal": denied.caller, "action": denied.action, "resource": denied.resource},
        "more_subjects": len(subjects) > _MOST_SUBJECTS,
        "more_incidents": len(incidents) > _MOST_INCIDENTS,
    }


def _incidents(
    connection: Connection, name: str, keys: list[SubjectKey], account: str | None
) -> list[StoredIncident]:
    """The incidents whose id starts with `name`, and then the newest of the subjects."""
    ids = incident_ids_starting(connection, name.lower(), _MOST_INCIDENTS + 1)
    found = list(filter(None, (find_incident(connection, incident_id) for incident_id in ids)))
    filters = [Filter(account=key.account, name=key.subject) for key in keys[:_MOST_ARNS]]
    for wanted in filters or [Filter(account=account, subject=name)]:
        found += list_stored(connection, wanted, _MOST_INCIDENTS + 1)
    return list({stored.incident.id: stored for stored in found}.values())


def _describe_subject(listing: Listing) -> Json:
    kind = listing.key.subject.partition("/")[0]
    return listing.key._asdict() | {"type": kind, "subject": listing.name}


def _describe_incident(stored: StoredIncident) -> Json:
    incident = stored.incident
    fields = ("id", "title", "rule", "severity", "account", "region", "subject")
    return {name: getattr(incident, name) for name in fields} | {
        "status": "open" if incident.is_open else "resolved",
        "started_at": format_time(incident.started_at),
    }
