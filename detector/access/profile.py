"""The tags and trust policy of a holder, which name its owner and its users."""

from typing import NamedTuple

from detector.access.grants import GrantKind, Slot
from detector.access.holdings import SNAPSHOT
from detector.access.ledger import Ledger, LedgerRow
from detector.cloudtrail.subjects import SubjectKey

_TAGGED = tuple({f"{call.holder}/" for call in GrantKind.TAG.calls})


class Profile(NamedTuple):
    tags: dict[str, str]
    trust: str | None


def profile_before(ledger: Ledger, key: SubjectKey, time: int, until: int) -> Profile:
    """The holder's profile just before `time`. A first IAM snapshot by `until` fills in gaps."""
    if not key.subject.startswith(_TAGGED):
        return Profile({}, None)
    # A holder that is created in that very second has nothing before it.
    rows = _profile_rows(ledger, key, time - 1) or _profile_rows(ledger, key, time)
    snapshot = ledger.slots_once(key, until).get(SNAPSHOT)
    if snapshot and snapshot.time >= time:
        found = _profile_rows(ledger, key, snapshot.time)
        rows = {slot: row for slot, row in found.items() if row.event == snapshot.event} | rows
    grants = [row.grant for _, row in sorted(rows.items())]
    return Profile(
        {grant.name: grant.document or "" for grant in grants if grant.kind is GrantKind.TAG},
        next((grant.document for grant in grants if grant.kind is GrantKind.TRUST), None),
    )


def _profile_rows(ledger: Ledger, key: SubjectKey, time: int) -> dict[Slot, LedgerRow]:
    slots = ledger.slots_once(key, time)
    return {slot: row for slot, row in slots.items() if slot[0] in (GrantKind.TAG, GrantKind.TRUST)}
