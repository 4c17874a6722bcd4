"""The signs that fall due by the passing of time: undone, came back bare, and the run failed."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from detector.access.grants import ADMITTING, GrantKind, Slot, policy_subject
from detector.access.holdings import holdings_at, link_of
from detector.access.ledger import Ledger, LedgerRow
from detector.access.links import got_through
from detector.access.losses import SNAPSHOT_ACTION, AccessLoss
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey
from detector.cloudtrail.tools import TOOLS
from detector.correlation.evidence import Sign
from detector.policy.permissions import lacking
from detector.rules.schema import RemovalRule
from detector.util.durations import MINUTE

# How long after a put and a removal in one second an IAM snapshot can say which came last.
DECIDED_WITHIN = 15 * MINUTE


class TimedSigns:
    """Those of one subject."""

    def __init__(
        self, ledger: Ledger, key: SubjectKey, losses_at: Callable[[int], list[AccessLoss]]
    ) -> None:
        self._ledger, self._key, self._losses_at = ledger, key, losses_at

    def may_follow(self, row: LedgerRow, within: int) -> bool:
        """Whether the change undoes a recent put, or what it is about is created again."""
        if self._is_rewritten(row.grant.slot, row.event, within):
            return True
        subjects = filter(None, [self._key, link_of(self._key, row.grant)])
        return any(self._recreation(each, row.time, within) for each in subjects)

    def due(self, rule: RemovalRule, loss: AccessLoss) -> Iterator[tuple[int, Sign]]:
        """The rule's sign for this loss, if it has one, and when it falls due."""
        if rule.evidence == "recreated" and (created := self._recreation_after(loss, rule.within)):
            yield created.time + rule.wait, Sign(rule.id, loss)
        elif rule.evidence == "undone" and (removal := self._undoing(loss, rule.within)):
            blamed = replace(loss, event=replace(removal, time=loss.time))
            yield loss.time + rule.wait, Sign(rule.id, blamed)
        elif rule.evidence == "suspected" and loss.seen:
            yield loss.time + rule.wait, Sign(rule.id, loss)

    def holds(self, rule: RemovalRule, loss: AccessLoss, left: AccessLoss, time: int) -> bool:
        """Whether the sign stands when it falls due. `left` is what is still gone of the loss."""
        if rule.evidence == "recreated":
            return self._came_back_bare(loss, rule.within, time)
        if not self._was_standing(loss, rule.standing_after or 0):
            return False
        if rule.evidence == "undone":
            return not left.narrowed
        return self._run_failed(loss, rule.within, time)

    def _was_standing(self, loss: AccessLoss, after: int) -> bool:
        then = loss.time - after - 1
        holdings = holdings_at(self._ledger, self._key, then)
        had = holdings.permissions(admitting=loss.admitting)
        if loss.slot in holdings.grants or lacking(had, loss.statements) != loss.statements:
            return True
        # An IAM snapshot shows a grant that is older than the snapshot.
        rows = self._ledger.rows(self._key, then + 1, loss.time - 1)
        return any(e.grant.slot == loss.slot and e.event.action == SNAPSHOT_ACTION for e in rows)

    def _run_failed(self, loss: AccessLoss, within: int, time: int) -> bool:
        tool, account = TOOLS.get(loss.event.tool or ""), self._key.account
        if loss.with_holder or (tool and tool.reconciles):
            return False
        start, end = loss.time - within, min(loss.time + within, time)
        refused = self._ledger.refusals(account, loss.event.caller, start, end)
        return any(not got_through(self._ledger, account, each, time) for each in refused)

    def _undoing(self, loss: AccessLoss, within: int) -> Event | None:
        """The removal, if its caller had just written the grant with a tool that keeps state."""
        if loss.narrowed:
            return None
        if loss.event.action != SNAPSHOT_ACTION:
            return loss.event if self._is_rewritten(loss.slot, loss.event, within) else None
        # The put and the removal came in one second, and the snapshot shows which was last.
        rows = self._ledger.rows(self._key, loss.time - DECIDED_WITHIN, loss.time - 1)
        own = [row for row in rows if row.grant.slot == loss.slot]
        last = [row for row in own if row.time == own[-1].time]
        is_tie = len({row.grant.puts for row in last}) == 2
        by_one_caller = len({row.event.caller for row in last}) == 1
        return last[0].event if is_tie and by_one_caller and _keeps_state(last[0].event) else None

    def _is_rewritten(self, slot: Slot, removal: Event, within: int) -> bool:
        put = self._ledger.slots(self._key, removal.time - 1).get(slot)
        if put is None or put.event.caller != removal.caller:
            return False
        return removal.time - put.time <= within and _keeps_state(removal)

    def _recreation_after(self, loss: AccessLoss, within: int) -> Event | None:
        """The creation under its old name of the holder, or of the policy that it lost."""
        if loss.admitting or loss.narrowed:
            return None
        subjects = [self._key] if self._key.subject.startswith("role/") else []
        if loss.kind is GrantKind.ATTACHMENT:
            subjects.append(SubjectKey.of(self._key.account, policy_subject(loss.name)))
        return next(filter(None, (self._recreation(e, loss.time, within) for e in subjects)), None)

    def _recreation(self, key: SubjectKey, start: int, within: int) -> Event | None:
        deletion = None
        for row in self._ledger.rows(key, start, start + 2 * within):
            if row.is_deletion and row.time <= start + within:
                deletion = row.event
            elif row.is_creation and deletion and deletion.caller == row.event.caller:
                return row.event if row.time - deletion.time <= within else None
        return None

    def _came_back_bare(self, loss: AccessLoss, within: int, time: int) -> bool:
        """Whether none of the access that went with the deletion is back."""
        lost = [loss]
        if created := self._recreation(self._key, loss.time, within):
            seconds = list(self._ledger.changes(self._key, created.time - 2 * within, created.time))
            lost += [e for at, _ in seconds for e in self._losses_at(at) if not e.admitting]
        holdings = holdings_at(self._ledger, self._key, time)
        # A new policy whose document is unknown may well have taken over.
        given = (e for slot, e in holdings.grants.items() if slot[0] not in ADMITTING)
        if any(each.is_opaque and each.row.time >= loss.time for each in given):
            return False
        has = holdings.permissions()
        return all(lacking(has, each.statements) == each.statements for each in lost)


def _keeps_state(event: Event) -> bool:
    tool = TOOLS.get(event.tool or "")
    return tool is not None and tool.keeps_state
