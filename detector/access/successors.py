"""The fate of a holder after a loss: it lives on, has a successor, or was torn down.

A successor is a role with a similar name that the deleting caller creates, or tries to, soon after
the deletion or in the hour before it: `DeleteRole api`, then `CreateRole api-v2`. Under another
name it must be of the same run, and must not be known to be for other work.
"""

from typing import NamedTuple

from detector.access.holder import Holder
from detector.access.ledger import EXISTENCE, LedgerRow
from detector.access.names import is_numbered, searches, sibling_in
from detector.cloudtrail.event import Event
from detector.policy.statements import Statement, intended_statements
from detector.util.durations import HOUR, MINUTE

# A run gives a new role its policies within this time.
_EQUIPPED_WITHIN = 5 * MINUTE


class Fate(NamedTuple):
    heir: Holder | None = None
    """The holder or its successor. None if it is torn down, or its successor is not there yet."""
    deletion: Event | None = None
    is_torn_down: bool = False


def fate_of(holder: Holder, since: int, time: int) -> Fate:
    """The fate, as of `time`, of a holder that existed at `since`."""
    if (row := deletion_since(holder, since, time)) is None:
        return Fate(holder)
    deletion = row.event
    if not (tried := likely_successors(holder, deletion, time)):
        return Fate(None, deletion, is_torn_down=True)
    # The mended change may give the role another name, and anyone may bring the role itself back.
    return (
        _first_to_stay(tried, deletion, time)
        or _first_to_stay([*late_successors(holder, deletion, time), holder], deletion, time)
        or Fate(None, deletion)
    )


def likely_successors(holder: Holder, deletion: Event, time: int) -> list[Holder]:
    """The roles that count as successors at `time`, the holder's own name first."""
    tried = tried_successors(holder, deletion, time)
    return [role for role in tried if not _is_for_other_work(holder, role, deletion, time)]


def tried_successors(holder: Holder, deletion: Event, time: int) -> list[Holder]:
    """The roles that the deleting run had tried to create by `time`, whatever they are for."""
    if not (deletion.caller and holder.is_a("role")):
        return []
    end = min(time, deletion.time + holder.successor_within)
    after = created_like(holder, deletion, deletion.time, end, in_run=True)
    before = created_like(holder, deletion, deletion.time - HOUR, deletion.time - 1, in_run=True)
    # An earlier role of the holder's own name is the holder, and one that has gone again is none.
    waiting = (role for role in before if role != holder and _is_there(role, deletion.time))
    return list(dict.fromkeys([*after, *(waiting if before and _is_old(holder, deletion) else ())]))


def _is_there(role: Holder, time: int) -> bool:
    return (latest := role.existence(time)) is not None and latest.is_creation


def _is_old(holder: Holder, deletion: Event) -> bool:
    """Whether the deleted role is older than the deleting run, which may make several."""
    created = holder.existence(deletion.time - 1)
    return not (
        created and created.time >= deletion.time - HOUR and created.event.is_of_run(deletion)
    )


def _is_for_other_work(holder: Holder, role: Holder, deletion: Event, time: int) -> bool:
    """Whether the role has known or refused policies, and none names an action of the old role."""
    if role == holder:
        return False
    until = min(time, deletion.time + _EQUIPPED_WITHIN)
    refused = holder.ledger.aimed_at(role.key, deletion.time - HOUR, until)
    documents = [call.attempt.document for call in refused if not call.creates]
    new = role.holdings(until)
    old = [holder.holdings(deletion.time - ago) for ago in (HOUR, MINUTE, 1)]
    has = [*new.permissions().statements]
    for document in documents:  # One that cannot be read may name any action.
        has += intended_statements(document or "") or (Statement(),)
    had = [statement for holdings in old for statement in holdings.permissions().statements]
    grants = (grant for holdings in (new, *old) for grant in holdings.grants.values())
    is_known = has and had and not any(grant.is_opaque for grant in grants)
    return bool(is_known) and not any(a.actions.overlaps(b.actions) for a in has for b in had)


def late_successors(holder: Holder, deletion: Event, time: int) -> list[Holder]:
    """The similar roles that the deleting caller went on to try, once its first try had failed."""
    own, start = holder.key.subject, deletion.time + holder.successor_within + 1
    # A change that kept the number of `tenant-7` is not mended by a new `tenant-99`.
    is_kept = (own in first.key.subject for first in likely_successors(holder, deletion, time))
    return created_like(holder, deletion, start, time, narrow=is_numbered(own) and all(is_kept))


def lasting_deletion(holder: Holder, start: int, end: int) -> Event | None:
    """The holder's first deletion in the period, unless it is created again in that second."""
    row = _first_deletion(holder, start, end)
    latest = row and holder.existence(row.time)
    return row.event if row and latest and latest.is_deletion else None


def is_rollback(holder: Holder, deletion: Event) -> bool:
    """Whether the deletion takes back a role that its caller has only just created."""
    created = holder.existence(deletion.time - 1)
    if not (created and created.grant.puts and created.event.caller == deletion.caller):
        return False
    return deletion.time - created.time <= holder.successor_within


def deletion_since(holder: Holder, since: int, time: int) -> LedgerRow | None:
    """The first deletion in the period. The changes are read only if there may be one."""
    latest = holder.existence(time)
    if latest is None or latest.time < since or latest.cancels_deletion:
        return None
    return _first_deletion(holder, since, time)


def _first_deletion(holder: Holder, start: int, end: int) -> LedgerRow | None:
    return next((row for row in holder.rows(start, end) if row.is_deletion), None)


def created_like(
    model: Holder,
    change: Event,
    start: int,
    end: int,
    *,
    narrow: bool = False,
    in_run: bool = False,
) -> list[Holder]:
    """The roles or policies that a change's caller tried to create for `model`, nearest first."""
    own = model.key.subject
    wanted = searches(own)[narrow:] if start <= end else ()
    tried = model.ledger.creations(model.key, change.caller, wanted, start, end)
    names = [
        name
        for name, event in tried.items()
        if name == own or not in_run or event.is_of_run(change)
        if not _is_for_sibling(model, name, change, event.time)
    ]
    return list(map(model.other, sorted(names, key=lambda name: (name != own, own not in name))))


def _is_for_sibling(model: Holder, name: str, change: Event, time: int) -> bool:
    """Whether `tenant-8-v2` is for the role `tenant-8`, which is old or has just been deleted."""
    sibling = sibling_in(name, model.key.subject)
    slots = model.other(f"role/{sibling}").slots(time - 1) if sibling else {}
    latest = slots.get(EXISTENCE)
    return latest.is_deletion == (latest.time > change.time - HOUR) if latest else bool(slots)


def _first_to_stay(tried: list[Holder], deletion: Event, time: int) -> Fate | None:
    """The fate of the first successor that was created and not rolled back."""
    for successor in tried:
        latest = successor.existence(time)
        rows = (successor.existence(deletion.time), *successor.rows(deletion.time, time))
        for created in (row for row in rows if row and row.is_creation):
            gone = None if created == latest else _first_deletion(successor, created.time + 1, time)
            if gone is None:
                return Fate(successor, deletion)
            if not is_rollback(successor, gone.event):
                return fate_of(successor, gone.time, time)
    return None
