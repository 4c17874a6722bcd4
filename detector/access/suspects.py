"""A change that may have caused a denial, and the change that mends it.

A suspect touches the call, and is not known to leave its answer as it was. It is proven if the
evaluator shows it, or if AWS's message blames that kind of policy. `call_changes.py` finds them.
"""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from detector.access.grants import Slot
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey
from detector.policy.statements import Statement
from detector.util.durations import MINUTE

MOST_SUSPECTS, MOST_HOLDERS = 5, 50
# A role with grants that come and go all day has any number of changes.
MOST_WEIGHED = 30
PRESUMED_MENDED_AFTER = 10 * MINUTE


class Suspect(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A change that may have caused a denial."""

    event: Event
    subject: str
    """The holder that it changed, or the thing that it names."""
    account: str | None
    what: str
    """Words that follow its caller, such as `attached SCP region-lock`."""
    proven: bool = False
    is_containment: bool = False
    before: str | None = None
    after: str | None = None
    """The documents either side of it, where they are known."""
    others: tuple[str, ...] = ()
    """The other holders of what it changed."""
    holder: SubjectKey | None = None
    slot: Slot | None = None
    """The caller or resource that changed, and its grant, if the ledger understands the change."""


class Mend(NamedTuple):
    time: int
    event: Event
    is_presumed: bool = False
    """The change left the answer unknown, and the denial has not come again since."""


def best_first(suspects: Iterable[Suspect]) -> list[Suspect]:
    """The proven suspects first, then the newest. One event is one suspect."""
    ranked = sorted(
        suspects, key=lambda change: (not change.proven, -change.event.time, change.event.id)
    )
    firsts: dict[str, Suspect] = {}
    for suspect in ranked:
        firsts.setdefault(suspect.event.id, suspect)
    return list(firsts.values())[:MOST_SUSPECTS]


def denies_everything(statement: Statement) -> bool:
    """Whether the statement is containment: an unconditional Deny of Action `*`."""
    listed, excepted = statement.actions.sides()
    return not (statement.allows or statement.conditions or excepted) and "*" in listed
