"""The tags and trust policy of a holder, which say whose it is and what uses it."""

from typing import NamedTuple

from detector.access.grants import GrantKind, Slot
from detector.access.holdings import SNAPSHOT
from detector.access.ledger import Ledger, LedgerRow
from detector.cloudtrail.subjects import SubjectKey

_TAGGED = ("role/", "user/", "policy/")


class Profile(NamedTuple):
    tags: dict[str, str]
    trust: str | None


def profile_before(ledger: Ledger, key: SubjectKey, time: int, until: int) -> Profile:
    """The profile just before `time`.

    If the holder's first IAM snapshot comes after that and by `until`, it fills in the gaps.
    """
    if not key.subject.startswith(_TAGGED):
        return Profile({}, None)
    # A holder that is created in that very second has nothing before it.
    rows = _profile_rows(ledger.slots_once(key, time - 1)) or _profile_rows(
        ledger.slots_once(key, time)
    )
    snapshot = ledger.slots_once(key, until).get(SNAPSHOT)
    if snapshot and snapshot.time >= time:
        found = _profile_rows(ledger.slots_once(key, snapshot.time))
        rows = {slot: row for slot, row in found.items() if row.event == snapshot.event} | rows
    grants = [row.grant for _, row in sorted(rows.items())]
    return Profile(
        {each.name: each.document or "" for each in grants if each.kind is GrantKind.TAG},
        next((each.document for each in grants if each.kind is GrantKind.TRUST), None),
    )


def _profile_rows(slots: dict[Slot, LedgerRow]) -> dict[Slot, LedgerRow]:
    return {slot: row for slot, row in slots.items() if slot[0] in (GrantKind.TAG, GrantKind.TRUST)}
