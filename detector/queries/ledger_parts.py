"""The ledger a part at a time, for a command that plans a way back too large for the service."""

import time
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import Connection

from detector.access.attempt_log import AttemptedCall
from detector.access.ledger import FOREVER, LedgerRow
from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.incident import Incident
from detector.queries.paging import CPU_SECONDS
from detector.store.incidents import require_incident
from detector.store.ledger import StoredLedger

MOST_KEYS, _AT_ONCE = 1000, 20
_Time = Annotated[int, Meta(ge=-FOREVER, le=2 * FOREVER)]


class PartWanted(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A request for a `Part`. Each of the first four fields asks for the one of its name."""

    incident: str | None = None
    rows: Annotated[list[SubjectKey], Meta(max_length=MOST_KEYS)] = []
    holders: SubjectKey | None = None
    attempts: str | None = None
    since: _Time = 0
    until: _Time = FOREVER


class Part(Struct, kw_only=True):
    incident: Incident | None = None
    rows: list[list[LedgerRow]] = []
    """The rows of each holder that was asked for, in order, as far as there was time."""
    holders: list[tuple[LedgerRow, int]] = []
    attempts: list[AttemptedCall] = []


def read_part(connection: Connection, wanted: PartWanted) -> bytes:
    """A `Part`, encoded as the store encodes what it holds."""
    ledger, part, since = StoredLedger(connection), Part(), wanted.since
    deadline = time.thread_time() + CPU_SECONDS
    if wanted.incident:
        part.incident = require_incident(connection, wanted.incident).incident
    if wanted.holders:
        part.holders = list(ledger.load_holders(wanted.holders, since))
    if wanted.attempts:
        part.attempts = ledger.load_attempts(wanted.attempts, since, wanted.until).calls
    for start in range(0, len(wanted.rows), _AT_ONCE):
        found = ledger.load_rows(keys := wanted.rows[start : start + _AT_ONCE], since)
        part.rows += (found[key] for key in keys)
        if time.thread_time() > deadline:
            break
    return msgspec.msgpack.encode(part)
