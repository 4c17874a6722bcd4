"""How much of a loss is still gone at a later time."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from detector.access.grants import GrantKind
from detector.access.holder import Holder
from detector.access.holdings import BOUNDARY, Grant, Holdings, link_of
from detector.access.ledger import EXISTENCE, FOREVER, LedgerRow
from detector.access.losses import (
    DISMANTLED_WITHIN,
    SNAPSHOT_ACTION,
    AccessLoss,
    change_times,
    next_change,
)
from detector.access.named import names_old_role
from detector.access.successors import fate_of, late_successors, tried_successors
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey, subject_key
from detector.policy.permissions import lacking
from detector.util.durations import DAY, HOUR, MINUTE

# Terraform detaches a policy everywhere before it deletes it, which can take a while.
_DETACHED_WITHIN = 15 * MINUTE
_LENT_WITHIN = HOUR
_NEVER_LENT = (GrantKind.BOUNDARY, GrantKind.NAMED_BY)
# Access that was held at some time in this long before is coming back, and is no loan.
_FIRST_WITHIN = 7 * DAY
_MOST_CHANGES_READ = 20


def remaining(holder: Holder, loss: AccessLoss, time: int) -> AccessLoss:
    """The part of the loss that is still gone, less what a successor has. A teardown has none."""
    if loss.deletes_policy:
        return _of_deleted_policy(holder, loss, time)
    fate = fate_of(holder, loss.followed_from, time)
    if fate.is_torn_down:
        return _nothing(loss)
    if loss.kind is GrantKind.NAMED_BY:
        naming = SubjectKey.parse(loss.left or "")
        is_stale = names_old_role(holder.ledger, naming, holder.key, loss.time, time)
        return loss if is_stale else _nothing(loss)
    latest = holder.existence(time) if loss.there_from else None
    holdings = fate.heir.holdings(time) if fate.heir else Holdings({}, True)
    grant, has = holdings.grants.get(loss.slot), holdings.permissions(admitting=loss.admitting)
    if grant and grant.row.grant.edit and not _is_put_again(holder, loss, time):
        grant = None  # A statement that is added by its label replaces no policy.
    if loss.slot == BOUNDARY:
        unknown = loss.unknown and grant is not None and _is_unchanged(holder, grant, loss, time)
    else:
        unknown = loss.unknown and grant is None
    left = replace(
        loss,
        statements=lacking(has, loss.statements),
        unknown=unknown,
        denies=tuple(deny for deny in loss.denies if deny not in has.statements),
        new_denies=tuple(deny for deny in loss.new_denies if deny in has.statements),
        narrowed=loss.narrowed or grant is not None,
        with_holder=loss.with_holder and (fate.heir is None or bool(latest and latest.is_deletion)),
    )
    if fate.heir and fate.heir != holder:
        left = replace(
            _less_own_return(holder, left, time), holder=fate.heir.slots(time)[EXISTENCE].subject
        )
    return _with_holders(holder, left, time) if holder.is_a("group", "policy") else left


def is_back(holder: Holder, loss: AccessLoss, time: int) -> bool:
    """Whether the access is back by any route, or a new grant stands in the removed one's place."""
    if loss.is_harmless:  # No access went, so only the grant itself can come back.
        return loss.slot in holder.slots(time)
    left = remaining(holder, loss, time)
    return left.is_harmless or (left.narrowed and not loss.narrowed)


def was_lent(holder: Holder, loss: AccessLoss) -> bool:
    """Whether all that was lost is known to have been first given in the hour before."""
    is_new_limit = loss.new_denies or loss.kind in _NEVER_LENT
    if is_new_limit or loss.holders or loss.denies or not loss.takes_access:
        return False
    then = loss.time - _LENT_WITHIN
    changed_at = list(change_times(holder.ledger, holder.key, then - _FIRST_WITHIN, then))
    times = (then - _FIRST_WITHIN, *changed_at[-_MOST_CHANGES_READ:], then)
    earlier = [holder.holdings(time) for time in times]
    for holdings in earlier:
        grant, had = holdings.grants.get(loss.slot), holdings.permissions(admitting=loss.admitting)
        may_have_had = grant is not None and (loss.unknown or loss.with_holder or grant.is_opaque)
        if may_have_had or lacking(had, loss.statements) != loss.statements:
            return False
    latest = holder.existence(loss.time - 1)
    is_new = latest is not None and latest.is_creation and latest.time > then
    return is_new or earlier[-1].is_complete or loss.slot in earlier[-1].grants


def is_attached_again(policy: Holder, since: int, holders: Collection[str], time: int) -> bool:
    """Whether the policy exists, and its creator has attached it to any of `holders` again."""
    created = policy.existence(time)
    if not (created and created.grant.puts and created.time >= since):
        return False
    if created.event.tool == "detector":  # `restore` never means to leave a holder out.
        return False
    names = set(map(subject_key, holders))
    return any(
        row.time >= created.time
        and row.event.caller == created.event.caller
        and subject_key(row.subject) in names
        for row in policy.holders(created.time, time)
    )


def next_relevant_change(holder: Holder, loss: AccessLoss, time: int) -> int:
    """The next second at which `remaining` may give another answer, or FOREVER."""
    watched, times = [(holder, loss.followed_from)], []
    if name := _one_lacking(holder, loss, time):
        watched.append((holder.other(name), loss.time - holder.successor_within))
    if loss.kind is GrantKind.NAMED_BY:
        times.append(next_change(holder.ledger, SubjectKey.parse(loss.left or ""), time))
    if loss.deletes_policy:
        times += [row.time for row in holder.holders(time, FOREVER) if row.time > time]
    for subject, since in watched:
        fate = fate_of(subject, since, time)
        keys = {subject.key, (fate.heir or subject).key}
        times += (next_change(holder.ledger, key, time) for key in keys)
        if fate.heir is None and fate.deletion:
            times += _times_of_succession(subject, fate.deletion, time)
    return min(times)


def _times_of_succession(deleted: Holder, deletion: Event, time: int) -> Iterator[int]:
    """The times at which a deleted role may get a successor, or be known to have none."""
    deadline = deletion.time + deleted.successor_within
    if time < deadline:
        yield deadline
    tried = tried_successors(deleted, deletion, deadline)
    for successor in [*tried, *late_successors(deleted, deletion, FOREVER)] if tried else ():
        yield next_change(deleted.ledger, successor.key, time)


def _is_put_again(holder: Holder, loss: AccessLoss, time: int) -> bool:
    """Whether a whole document has been put in the lost grant's slot since the loss."""
    grants = (row.grant for row in holder.rows(loss.time, time))
    return any(grant.slot == loss.slot and grant.puts and not grant.edit for grant in grants)


def _less_own_return(holder: Holder, loss: AccessLoss, time: int) -> AccessLoss:
    """The loss less what the role has again, if it was brought back beside its successor."""
    own = holder.holdings(time)
    statements = lacking(own.permissions(admitting=loss.admitting), loss.statements)
    return replace(
        loss, statements=statements, unknown=loss.unknown and loss.slot not in own.grants
    )


def _nothing(loss: AccessLoss) -> AccessLoss:
    return replace(loss, statements=(), unknown=False, denies=(), new_denies=(), with_holder=False)


def _is_unchanged(holder: Holder, boundary: Grant, loss: AccessLoss, time: int) -> bool:
    link = boundary.row.grant.link
    versions = holder.other(link).rows(loss.time + 1, time) if link else ()
    is_edited = any(row.event.action != SNAPSHOT_ACTION for row in versions)
    return boundary.row.time <= loss.time and not is_edited


def _with_holders(shared: Holder, loss: AccessLoss, time: int) -> AccessLoss:
    """The loss of a group or policy, with its holders. If none lacks it, nothing is gone."""
    holders = loss.holders or _names(shared.holders(loss.time, loss.time), bounded=loss.narrowed)
    loss = replace(loss, holders=holders)
    # A group that has no members yet is kept ready for them. An unused policy is just unused.
    is_unused = loss.kind is GrantKind.POLICY and shared.holdings(time).is_complete
    if (holders or is_unused) and not _one_lacking(shared, loss, time):
        return replace(_nothing(loss), denies=loss.denies if holders else ())
    return loss


def _of_deleted_policy(policy: Holder, loss: AccessLoss, time: int) -> AccessLoss:
    """The loss of a deleted policy's former holders, to whom creating it again gives nothing."""
    if loss.holders:
        is_over = is_attached_again(policy, loss.time, loss.holders, time)
        return _nothing(loss) if is_over or not _one_lacking(policy, loss, time) else loss
    former = _names(policy.holders(loss.time - _DETACHED_WITHIN, loss.time))
    if not former and not policy.holdings(loss.time - 1).is_complete:
        return _nothing(loss) if policy.holdings(time).grants else loss
    # Skip holders whose attachment another caller removed: that is a separate loss.
    own = tuple(name for name in former if _was_detached_by_deleter(policy, name, loss))
    if deprived := tuple(name for name in own or former if _lacks(policy, name, loss, time)):
        return replace(loss, holders=deprived)
    has_lost_deny = former and not policy.holdings(time).grants
    return replace(_nothing(loss), denies=loss.denies if has_lost_deny else ())


def _was_detached_by_deleter(policy: Holder, name: str, loss: AccessLoss) -> bool:
    return any(
        not row.grant.puts
        and link_of(policy.key, row.grant) == policy.key
        and row.event.caller == loss.event.caller
        for row in policy.other(name).rows(loss.time - _DETACHED_WITHIN, loss.time)
    )


def _one_lacking(shared: Holder, loss: AccessLoss, time: int) -> str | None:
    """A holder that has not got the access back. Repairs go by the alphabet, so this does not."""
    return next((name for name in loss.holders[::-1] if _lacks(shared, name, loss, time)), None)


def _lacks(shared: Holder, name: str, loss: AccessLoss, time: int) -> bool:
    """Whether the named holder of a group or policy is still without the lost access."""
    since = loss.time - shared.successor_within if loss.deletes_policy else loss.time
    fate, key = fate_of(shared.other(name), since, time), shared.key
    if fate.heir is None:
        return not fate.is_torn_down
    holdings = fate.heir.holdings(time)
    if shared.is_a("group"):
        soon = fate.heir.slots(min(time, loss.time + DISMANTLED_WITHIN))
        if all(link_of(key, row.grant) != key for row in soon.values()):
            return False  # It has left, so the loss is judged on the member.
    if loss.unknown and loss.kind is GrantKind.POLICY:
        return all(link_of(key, grant.row.grant) != key for grant in holdings.grants.values())
    return loss.unknown or bool(loss.new_denies or lacking(holdings.permissions(), loss.statements))


def _names(links: list[LedgerRow], *, bounded: bool = False) -> tuple[str, ...]:
    """The holders of these links. With `bounded`, also those whose boundary the policy is."""
    held = (row for row in links if bounded or row.grant.kind is not GrantKind.BOUNDARY)
    return tuple(sorted({subject_key(row.subject): row.subject for row in held}.values()))
