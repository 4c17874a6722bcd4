"""The resource policies in a change that admit a caller by name, which is enough by itself."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from detector.access.grants import ADMITTING
from detector.check.review.model import PlannedGrant
from detector.cloudtrail.subjects import subject_key, subject_of_arn
from detector.policy.evaluation import Request, applies
from detector.policy.statements import Statement, principal_pattern, statements_of


class Admission(NamedTuple):
    grant: PlannedGrant
    statement: Statement

    def may_cover(self, request: Request) -> bool:
        # A trust policy or a key policy says `*` for its own resource.
        target = subject_of_arn(request.resource or "")
        is_own = target is None or subject_key(target) == self.grant.holder.subject
        return is_own and applies(self.statement, request) is not False


class Admissions:
    def __init__(self, grants: Iterable[PlannedGrant]) -> None:
        self._by_principal: defaultdict[str, list[Admission]] = defaultdict(list)
        for grant in (each for each in grants if each.kind in ADMITTING):
            for statement in statements_of(grant.document or "") or ():
                for principal in statement.principals.sides()[0] if statement.allows else ():
                    self._by_principal[principal].append(Admission(grant, statement))

    def of(self, caller: str, action: str) -> list[Admission]:
        """Those that may admit the caller to this action on some resource."""
        named = (*self._by_principal[principal_pattern(caller)], *self._by_principal["*"])
        return [each for each in named if each.may_cover(Request(action, principal=caller))]
