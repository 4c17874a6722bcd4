"""How much of a loss is still gone at a later time."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from detector.access.grants import GrantKind
from detector.access.holdings import BOUNDARY, Grant, Holdings, holdings_at, link_of
from detector.access.ledger import EXISTENCE, FOREVER, Ledger, LedgerRow
from detector.access.losses import DISMANTLED_WITHIN, SNAPSHOT_ACTION, AccessLoss, next_change
from detector.access.successors import fate_of, likely_successors
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey, subject_key
from detector.policy.permissions import lacking
from detector.util.durations import MINUTE

# Terraform detaches a policy everywhere before it deletes it, which can take a while.
_DETACHED_WITHIN = 15 * MINUTE


def remaining(
    ledger: Ledger, key: SubjectKey, loss: AccessLoss, time: int, within: int
) -> AccessLoss:
    """What is left of the loss, counting what a successor has. A teardown leaves nothing."""
    if loss.kind is GrantKind.POLICY and not loss.narrowed:
        return _of_deleted_policy(ledger, key, loss, time, within)
    fate = fate_of(ledger, key, loss.time, time, within)
    if fate.is_torn_down:
        return _nothing(loss)
    holdings = holdings_at(ledger, fate.heir, time) if fate.heir else Holdings({}, True)
    grant, has = holdings.grants.get(loss.slot), holdings.permissions(admitting=loss.admitting)
    if grant and grant.row.grant.edit and not _is_put_again(ledger, key, loss, time):
        grant = None  # A statement that is added by its label replaces no policy.
    if loss.slot == BOUNDARY:
        unknown = (
            loss.unknown and grant is not None and _is_unchanged(ledger, key, grant, loss, time)
        )
    else:
        unknown = loss.unknown and grant is None
    left = replace(
        loss,
        holder=_spelled(ledger, fate.heir, time) if fate.heir and fate.heir != key else loss.holder,
        statements=lacking(has, loss.statements),
        unknown=unknown,
        denies=tuple(each for each in loss.denies if each not in has.statements),
        narrowed=loss.narrowed or grant is not None,
        with_holder=loss.with_holder and fate.heir is None,
    )
    if fate.heir not in (None, key):
        left = _less_own_return(ledger, key, left, time)
    return _with_holders(ledger, key, left, time, within) if _is_shared(key) else left


def _is_put_again(ledger: Ledger, key: SubjectKey, loss: AccessLoss, time: int) -> bool:
    """Whether a whole document has been put in the lost grant's slot since the loss."""
    grants = (row.grant for row in ledger.rows(key, loss.time, time))
    return any(each.slot == loss.slot and each.puts and not each.edit for each in grants)


def _less_own_return(ledger: Ledger, key: SubjectKey, loss: AccessLoss, time: int) -> AccessLoss:
    """A role that is brought back beside its successor has its access, whatever that one has."""
    own = holdings_at(ledger, key, time)
    statements = lacking(own.permissions(admitting=loss.admitting), loss.statements)
    return replace(
        loss, statements=statements, unknown=loss.unknown and loss.slot not in own.grants
    )


def _spelled(ledger: Ledger, successor: SubjectKey, time: int) -> str:
    return ledger.slots(successor, time)[EXISTENCE].subject


def _is_shared(key: SubjectKey) -> bool:
    return key.subject.startswith(("group/", "policy/"))


def _nothing(loss: AccessLoss) -> AccessLoss:
    return replace(loss, statements=(), unknown=False, denies=(), with_holder=False)


def _is_unchanged(
    ledger: Ledger, key: SubjectKey, boundary: Grant, loss: AccessLoss, time: int
) -> bool:
    link = link_of(key, boundary.row.grant)
    versions = ledger.rows(link, loss.time + 1, time) if link else ()
    is_edited = any(row.event.action != SNAPSHOT_ACTION for row in versions)
    return boundary.row.time <= loss.time and not is_edited


def _with_holders(
    ledger: Ledger, key: SubjectKey, loss: AccessLoss, time: int, within: int
) -> AccessLoss:
    """Lists the holders of a group or policy. If none of them lacks it, nothing is gone."""
    holders = loss.holders or _names(ledger.holders(key, loss.time, loss.time))
    loss = replace(loss, holders=holders)
    # A group that has no members yet is kept ready for them. An unused policy is just unused.
    is_unused = loss.kind is GrantKind.POLICY and holdings_at(ledger, key, time).is_complete
    if (holders or is_unused) and not first_lacking(ledger, key, loss, time, within):
        return replace(_nothing(loss), denies=loss.denies if holders else ())
    return loss


def _of_deleted_policy(
    ledger: Ledger, key: SubjectKey, loss: AccessLoss, time: int, within: int
) -> AccessLoss:
    """The loss is its former holders', and creating the policy again gives them nothing."""
    if loss.holders:
        is_over = is_attached_again(ledger, key, loss.time, loss.holders, time)
        return (
            _nothing(loss)
            if is_over or not first_lacking(ledger, key, loss, time, within)
            else loss
        )
    former = _names(ledger.holders(key, loss.time - _DETACHED_WITHIN, loss.time))
    if not former and not holdings_at(ledger, key, loss.time - 1).is_complete:
        return _nothing(loss) if holdings_at(ledger, key, time).grants else loss
    # One from which someone else had detached it lost it to another change.
    former = tuple(e for e in former if _was_detached_by_deleter(ledger, key, e, loss)) or former
    lacking_it = tuple(name for name in former if _lacks(ledger, key, name, loss, time, within))
    if lacking_it:
        return replace(loss, holders=lacking_it)
    return replace(_nothing(loss), denies=loss.denies if former else ())


def _was_detached_by_deleter(ledger: Ledger, key: SubjectKey, name: str, loss: AccessLoss) -> bool:
    holder = SubjectKey.of(key.account, name)
    return any(
        not row.grant.puts
        and link_of(holder, row.grant) == key
        and row.event.caller == loss.event.caller
        for row in ledger.rows(holder, loss.time - _DETACHED_WITHIN, loss.time)
    )


def is_attached_again(
    ledger: Ledger, key: SubjectKey, since: int, holders: Collection[str], time: int
) -> bool:
    """Whether the policy exists, and its creator has attached it to any of `holders` again."""
    created = ledger.slots(key, time).get(EXISTENCE)
    if not (created and created.grant.puts and created.time >= since):
        return False
    if created.event.tool == "detector":  # `restore` never means to leave a holder out.
        return False
    names = set(map(subject_key, holders))
    return any(
        row.time >= created.time
        and row.event.caller == created.event.caller
        and subject_key(row.subject) in names
        for row in ledger.holders(key, created.time, time)
    )


def first_lacking(
    ledger: Ledger, key: SubjectKey, loss: AccessLoss, time: int, within: int
) -> str | None:
    """The first holder of a group or policy that has not got the access back."""
    return next(
        (name for name in loss.holders if _lacks(ledger, key, name, loss, time, within)), None
    )


def _lacks(
    ledger: Ledger, key: SubjectKey, name: str, loss: AccessLoss, time: int, within: int
) -> bool:
    since = loss.time if loss.narrowed or loss.kind is not GrantKind.POLICY else loss.time - within
    fate = fate_of(ledger, SubjectKey.of(key.account, name), since, time, within)
    if fate.heir is None:
        return not fate.is_torn_down
    holdings = holdings_at(ledger, fate.heir, time)
    if key.subject.startswith("group/"):
        soon = ledger.slots(fate.heir, min(time, loss.time + DISMANTLED_WITHIN))
        if all(link_of(key, row.grant) != key for row in soon.values()):
            return False  # It has left, so the loss is judged on the member.
    if loss.unknown and loss.kind is GrantKind.POLICY:
        return all(link_of(key, each.row.grant) != key for each in holdings.grants.values())
    return loss.unknown or bool(lacking(holdings.permissions(), loss.statements))


def _names(rows: list[LedgerRow]) -> tuple[str, ...]:
    held = (row for row in rows if row.grant.kind is not GrantKind.BOUNDARY)
    return tuple(sorted({subject_key(row.subject): row.subject for row in held}.values()))


def next_relevant_change(
    ledger: Ledger, key: SubjectKey, loss: AccessLoss, time: int, within: int
) -> int:
    """The next second at which `remaining` may give another answer, or FOREVER."""
    watched, times = [(key, loss.time)], []
    if name := first_lacking(ledger, key, loss, time, within):
        watched.append((SubjectKey.of(key.account, name), loss.time - within))
    if loss.kind is GrantKind.POLICY and not loss.narrowed:
        times += [row.time for row in ledger.holders(key, time, FOREVER) if row.time > time]
    for each, since in watched:
        fate = fate_of(ledger, each, since, time, within)
        times += (next_change(ledger, holder, time) for holder in {each, fate.heir or each})
        if fate.heir is None and fate.deletion:
            times += _times_of_succession(ledger, each, fate.deletion, time, within)
    return min(times)


def _times_of_succession(
    ledger: Ledger, key: SubjectKey, deletion: Event, time: int, within: int
) -> Iterator[int]:
    if time < deletion.time + within:
        yield deletion.time + within
    if deletion.caller:
        later = ledger.attempts(key.account, deletion.caller, time + 1, FOREVER, "")
        yield next((each.event.time for each in later), FOREVER)
    for successor in likely_successors(ledger, key, deletion, time):
        yield next_change(ledger, successor, time)
