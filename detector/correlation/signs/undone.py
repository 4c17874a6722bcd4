"""The sign `undone`: a tool writes a standing grant again, and then removes it.

Two resources manage one grant, as after a move from `count` to `for_each`. The new one's put
changes nothing, and the old one's removal comes last.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from detector.access.grants import Slot
from detector.access.ledger import LedgerRow
from detector.access.losses import SNAPSHOT_ACTION, AccessLoss
from detector.cloudtrail.event import Event
from detector.cloudtrail.tools import TOOLS
from detector.correlation.evidence import Finding
from detector.correlation.signs import Sign
from detector.rules.schema import RemovalRule
from detector.util.durations import MINUTE

DECIDED_WITHIN = 15 * MINUTE
"""How long after a put and a removal in one second an IAM snapshot can say which came last."""


class Undone(Sign[RemovalRule]):
    def may_follow(self, row: LedgerRow, gone_at: int) -> bool:
        return row.time + self.rule.wait < gone_at and (
            row.event.action == SNAPSHOT_ACTION or self._is_rewritten(row.grant.slot, row.event)
        )

    def due(self, loss: AccessLoss) -> Iterator[Finding]:
        if not loss.narrowed and (removal := self._undoing(loss)):
            blamed = replace(loss, event=replace(removal, time=loss.time))
            yield Finding(self.rule.id, blamed, loss.time + self.rule.wait)

    def holds(self, finding: Finding, left: AccessLoss) -> bool:
        return not left.narrowed and super().holds(finding, left)

    def _undoing(self, loss: AccessLoss) -> Event | None:
        """The removal, if its caller had just written the grant with a tool that keeps state."""
        if loss.event.action != SNAPSHOT_ACTION:
            return loss.event if self._is_rewritten(loss.slot, loss.event) else None
        # The put and the removal came in one second, and the snapshot shows which was last.
        rows = self.holder.rows(loss.time - DECIDED_WITHIN, loss.time - 1)
        own = [row for row in rows if row.grant.slot == loss.slot]
        last = [row for row in own if row.time == own[-1].time]
        is_tie = len({row.grant.puts for row in last}) == 2
        by_one_caller = len({row.event.caller for row in last}) == 1
        return last[0].event if is_tie and by_one_caller and _keeps_state(last[0].event) else None

    def _is_rewritten(self, slot: Slot, removal: Event) -> bool:
        put = self.holder.slots(removal.time - 1).get(slot)
        if put is None or put.event.caller != removal.caller:
            return False
        return removal.time - put.time <= self.rule.within and _keeps_state(removal)


def _keeps_state(event: Event) -> bool:
    tool = TOOLS.get(event.tool or "")
    return tool is not None and tool.keeps_state
