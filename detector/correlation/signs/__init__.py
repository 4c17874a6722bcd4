"""Signs that a loss was not meant. Most losses are meant, so only a sign makes an incident.

Each module here holds one subclass of `Sign`, and is named like the `evidence` of its rules:
`undone.py` serves `evidence: undone`. Nothing lists them.

A sign may rest only on events up to the time at which it falls due. That keeps a saved fold right
until an event arrives that is older than it.
"""

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from inspect import getmembers, isclass
from typing import Any, ClassVar, Generic, TypeVar

from detector.access.denials import DeniedCall
from detector.access.grants import GrantKind
from detector.access.holder import Holder
from detector.access.ledger import LedgerRow
from detector.access.losses import AccessLoss
from detector.correlation.denial_case import DenialCase
from detector.correlation.evidence import Finding
from detector.correlation.incident import MissedCall
from detector.correlation.subject import Subject
from detector.rules.schema import LedgerRule

R = TypeVar("R", bound=LedgerRule)


class Sign(Generic[R]):
    """One rule's search of one subject's losses. A sign needs only `due`, `counts` or `blames`."""

    is_weak: ClassVar[bool] = False
    """A weak sign only raises a doubt, and gives way to any other sign of the same loss."""

    def __init__(self, subject: Subject, rule: R) -> None:
        self.subject, self.rule, self.ledger, self.key = subject, rule, subject.ledger, subject.key
        self.holder = Holder(subject.ledger, subject.key, rule.successor_within)

    @classmethod
    def reach(cls, rule: R) -> int:
        """The longest time from a loss to a finding of `due`."""
        return 0 if cls.due is Sign.due else rule.within + getattr(rule, "wait", 0)

    @classmethod
    def denial_reach(cls, rule: R) -> int:
        """The longest time from a loss to a denial that `counts` is asked about."""
        return 0 if cls.counts is Sign.counts else rule.within

    def may_follow(self, row: LedgerRow, gone_at: int) -> bool:
        """Whether the change is worth measuring. `gone_at` is when the holder is torn down.

        This is only for speed: answer no where `due` would find nothing that holds.
        """
        return type(self).due is not Sign.due

    def judges(self, loss: AccessLoss) -> bool:
        """Whether `due` is asked about the loss.

        An added Deny counts only where usage shows what it takes. A changed policy is judged on the
        policy and not on each holder, and a deleted one on each holder and not on the policy.
        """
        adds_deny = loss.new_denies or (loss.added and loss.kind is not GrantKind.BOUNDARY)
        is_own = not (loss.via or loss.deletes_policy or loss.kind is GrantKind.NAMED_BY)
        return loss.takes_access and is_own and not adds_deny

    def due(self, loss: AccessLoss) -> Iterable[Finding]:
        """The findings that the loss may give, each with the time at which it falls due."""
        return ()

    def is_in_reach(self, denied: DeniedCall, loss: AccessLoss, age: int) -> bool:
        """Whether `counts` is asked about a denial `age` seconds after a loss."""
        return age <= self.denial_reach(self.rule)

    def counts(self, denied: DeniedCall, loss: AccessLoss, age: int) -> bool:
        """Whether a denial, `age` seconds after a loss that may explain it, is a finding."""
        return False

    def blames(self, case: DenialCase) -> bool:
        """Whether a denial for which no loss was found is an incident by itself."""
        return False

    def missed(self, finding: Finding) -> tuple[MissedCall, ...]:
        """The calls that a timed finding is about. The incident ends when they work again."""
        return ()

    def holds(self, finding: Finding, left: AccessLoss) -> bool:
        """Whether the finding stands when it falls due. `left` is what is still gone by then."""
        after = getattr(self.rule, "standing_after", None)
        is_lost = left.takes_access and self.rule.judges(left.kind)
        return is_lost and (after is None or self.subject.was_standing(finding.loss, after))


def sign_of(rule: LedgerRule) -> type[Sign[Any]]:
    return _sign_named(rule.evidence)


@cache
def _sign_named(evidence: str) -> type[Sign[Any]]:
    module = import_module(f"{__name__}.{evidence}")
    own = (cls for _, cls in getmembers(module, isclass) if cls.__module__ == module.__name__)
    return next(cls for cls in own if issubclass(cls, Sign))
