"""What became of a holder after a loss: it lives on, has a successor, or was torn down."""

from typing import NamedTuple

from detector.access.grants import GrantKind
from detector.access.ledger import EXISTENCE, Ledger, LedgerRow
from detector.access.names import are_similar
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey


class Fate(NamedTuple):
    heir: SubjectKey | None = None
    """Who stands for the holder. None if torn down, or if its successor is not there."""
    deletion: Event | None = None
    is_torn_down: bool = False


def fate_of(ledger: Ledger, key: SubjectKey, since: int, time: int, within: int) -> Fate:
    """The fate, as of `time`, of a holder that existed at `since`.

    A successor is a role with a similar name that the deleting caller creates, or tries to,
    `within` seconds of the deletion.
    """
    if (row := deletion_since(ledger, key, since, time)) is None:
        return Fate(key)
    deletion = row.event
    tried = likely_successors(ledger, key, deletion, min(time, deletion.time + within))
    if not tried:
        return Fate(None, deletion, is_torn_down=True)
    fate = _among(ledger, tried, deletion, time, within)
    if fate is None:
        # The mended change may give it another name, and anyone may bring the role itself back.
        later = [*likely_successors(ledger, key, deletion, time), key]
        fate = _among(ledger, later, deletion, time, within)
    return fate or Fate(None, deletion)


def lasting_deletion(ledger: Ledger, key: SubjectKey, start: int, end: int) -> Event | None:
    """The holder's first deletion in the period, unless it is created again in that second."""
    row = _first_deletion(ledger, key, start, end)
    return None if row is None or ledger.slots(key, row.time)[EXISTENCE].grant.puts else row.event


def is_rollback(ledger: Ledger, key: SubjectKey, deletion: Event, within: int) -> bool:
    """Whether the deletion takes back a successor that its caller has only just created."""
    created = ledger.slots(key, deletion.time - 1).get(EXISTENCE)
    if not (created and created.grant.puts and created.event.caller == deletion.caller):
        return False
    return deletion.time - created.time <= within


def deletion_since(ledger: Ledger, key: SubjectKey, since: int, time: int) -> LedgerRow | None:
    """The first deletion in the period. The changes are read only if there may be one."""
    latest = ledger.slots(key, time).get(EXISTENCE)
    if latest is None or latest.time < since or latest.cancels_deletion:
        return None
    return _first_deletion(ledger, key, since, time)


def _first_deletion(ledger: Ledger, key: SubjectKey, start: int, end: int) -> LedgerRow | None:
    return next((row for row in ledger.rows(key, start, end) if row.is_deletion), None)


def likely_successors(
    ledger: Ledger, key: SubjectKey, deletion: Event, end: int
) -> list[SubjectKey]:
    """The likely successors, the holder's own name first."""
    if not (deletion.caller and key.subject.startswith("role/")):
        return []
    keys: dict[SubjectKey, None] = {}
    for _, attempt in ledger.attempts(key.account, deletion.caller, deletion.time, end, ""):
        name = attempt.holder or ""
        is_role = attempt.kind is GrantKind.EXISTENCE and name.startswith("role/")
        if is_role and are_similar(name, key.subject):
            keys[SubjectKey.of(key.account, name)] = None
    return sorted(keys, key=lambda each: each != key)


def _among(
    ledger: Ledger, tried: list[SubjectKey], deletion: Event, time: int, within: int
) -> Fate | None:
    """The fate of the first that was created to stay."""
    for key in tried:
        latest = ledger.slots(key, time).get(EXISTENCE)
        for created in (row for row in ledger.rows(key, deletion.time, time) if row.is_creation):
            gone = (
                None if created == latest else _first_deletion(ledger, key, created.time + 1, time)
            )
            if gone is None:
                return Fate(key, deletion)
            if not is_rollback(ledger, key, gone.event, within):
                return fate_of(ledger, key, gone.time, time, within)
    return None
