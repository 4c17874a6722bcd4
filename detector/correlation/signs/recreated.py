"""The sign `recreated`: a role or policy is deleted and created again, and its access is not back.

Terraform replaces a role whose path changes. Policies that other resources manage go with the old
role, and nothing puts them on the new one.
"""

from collections.abc import Iterator

from detector.access.grants import ADMITTING, GrantKind
from detector.access.holder import Holder
from detector.access.ledger import LedgerRow
from detector.access.losses import AccessLoss
from detector.cloudtrail.event import Event
from detector.correlation.evidence import Finding
from detector.correlation.signs import Sign
from detector.policy.permissions import lacking
from detector.rules.schema import RemovalRule


class Recreated(Sign[RemovalRule]):
    @classmethod
    def reach(cls, rule: RemovalRule) -> int:
        return 2 * rule.within + rule.wait

    def may_follow(self, row: LedgerRow, gone_at: int) -> bool:
        return row.time + self.rule.wait < gone_at and bool(
            self._recreation_after(row.time, row.grant.link)
        )

    def due(self, loss: AccessLoss) -> Iterator[Finding]:
        link = loss.link if loss.kind is GrantKind.ATTACHMENT else None
        created = not (loss.admitting or loss.narrowed) and self._recreation_after(loss.time, link)
        if created:
            yield Finding(self.rule.id, loss, created.time + self.rule.wait)

    def holds(self, finding: Finding, left: AccessLoss) -> bool:
        return super().holds(finding, left) and self._came_back_bare(finding.loss, finding.time)

    def _recreation_after(self, time: int, link: str | None) -> Event | None:
        """The creation, under its old name, of the role or of the policy that it lost."""
        own = self._recreation(self.holder, time) if self.holder.is_a("role") else None
        return own or (self._recreation(self.holder.other(link), time) if link else None)

    def _recreation(self, holder: Holder, start: int) -> Event | None:
        deletion, within = None, self.rule.within
        for row in holder.rows(start, start + 2 * within):
            if row.is_deletion and row.time <= start + within:
                deletion = row.event
            elif row.is_creation and deletion and deletion.caller == row.event.caller:
                return row.event if row.time - deletion.time <= within else None
        return None

    def _came_back_bare(self, loss: AccessLoss, time: int) -> bool:
        """Whether none of the access that went with the deletion is back."""
        lost = [loss]
        if created := self._recreation(self.holder, loss.time):
            rows = self.holder.rows(created.time - 2 * self.rule.within, created.time)
            for second in {row.time for row in rows}:
                lost += [other for other in self.subject.losses_at(second) if not other.admitting]
        holdings = self.holder.holdings(time)
        # A new policy whose document is unknown may well have taken over.
        given = (grant for slot, grant in holdings.grants.items() if slot[0] not in ADMITTING)
        if any(grant.is_opaque and grant.row.time >= loss.time for grant in given):
            return False
        has = holdings.permissions()
        return all(lacking(has, other.statements) == other.statements for other in lost)
