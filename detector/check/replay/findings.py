"""Words what a replay has found, and what it could not have."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import filterfalse
from typing import Any, NamedTuple

from detector.check.inputs.report import BrokenCalls, Finding
from detector.check.replay.calls import Replay
from detector.check.replay.tallies import BrokenCall, Replayed, ReplayedHolder, Tally
from detector.check.replay.unverified import (
    describe_unseen,
    surely_denied,
    surely_lost,
    unknown_loss,
    unseen,
)
from detector.check.review.differences import unknown_policies
from detector.check.review.organization import RCP, UNDER_TARGET, Binding, Origin
from detector.check.review.verdicts import WITHIN, Verdict
from detector.cloudtrail.subjects import CALLER_KINDS
from detector.decoding.outcomes import ReadStats
from detector.policy.catalogue import is_known_action
from detector.policy.finding import Cause, Diagnosis, Level
from detector.policy.patterns import Patterns
from detector.policy.permissions import action_names
from detector.util.grouping import grouped
from detector.util.text import counted, listed

_WHICH_ACCOUNT = Verdict("warning", "which account is meant: give --account")
_NO_RESULTS = Verdict("warning", "whether they succeeded: the export has no error codes")
_SUPPRESS = "If they are meant to end, suppress this with a reason."
_FIX = f"Keep these permissions, or stop the calls first. {_SUPPRESS}"
_SCP_FIX = f"Exempt these calls or their caller from the policy, or stop them first. {_SUPPRESS}"
_UNVERIFIED_FIX = (
    "Make sure by other means that nothing needs this, and suppress it with a reason. More of the "
    "trail, such as data events, or live IAM's last-accessed reports may let the check tell."
)
_ORGANIZATION_FIX = (
    "Check this against a store whose config has `organization`, and which has the events of these "
    "accounts and of the management account."
)


class Said(NamedTuple):
    """A finding, or a note on what was skipped, and the file that it is about."""

    file: str
    what: Finding | str


def findings_of(replay: Replay, events: ReadStats | None) -> Iterator[Said]:
    doubt = _NO_RESULTS if events and events.without_result else None
    for replayed in replay.holders:
        resource = replayed.holder.resource
        origin = Origin(resource.address, resource.line, resource.file)
        is_ambiguous = replayed.holder.account is None and len(replayed.accounts - {None}) > 1
        yield from _broken(replayed, origin, _WHICH_ACCOUNT if is_ambiguous else doubt)
        yield from _unverified(replayed, origin, replay)
        yield from (Said(origin.file, note) for note in _gaps(replayed, replay))
    yield from _of_organization(replay, doubt)
    if replay.anonymous and replay.holders:
        note = f"{counted(replay.anonymous, 'call')} did not name the caller's role"
        yield Said(replay.holders[0].holder.resource.file, note)


def _broken(
    replayed: Replayed, origin: Origin, doubt: Verdict | None, scp: str | None = None
) -> Iterator[Said]:
    """One finding for each account, subject, level and side."""
    holder = replayed.holder if isinstance(replayed, ReplayedHolder) else None
    certain = {call[:3] for call in replayed.broken if call.verdict.level == "error"}
    groups: defaultdict[tuple[str, str, Level, bool], list[tuple[BrokenCall, Tally]]]
    groups = defaultdict(list)
    for call, tally in replayed.broken.items():
        if call.verdict == WITHIN and not tally.count and call[:3] in certain:
            continue  # Events have settled what the stored usage left open.
        if doubt and call.verdict.level == "error":
            call = call._replace(verdict=doubt)
        key = call.account or "", call.subject, call.verdict.level, call.admitting
        groups[key].append((call, tally))
    for (account, subject, level, admitting), found in sorted(groups.items(), key=lambda g: g[0]):
        relation = ("that assumed" if subject.startswith("role/") else "to") if admitting else "of"
        calls, by = f"Calls {relation} {subject}", f" in {account} by the SCP {scp}" if scp else ""
        if doubts := sorted({call.verdict.doubt for call, _ in found} - {""}):
            fate = f"may now be denied{by}. It depends on {'; and on '.join(doubts)}"
        elif holder and holder.is_deleted:
            fate = "the change deletes it"
        else:
            fate = f"would now be denied{by}"
        detail, fix = f"{calls} succeeded, and {fate}.", _SCP_FIX if scp else _FIX
        diagnosis = Diagnosis(Cause.BREAKS_CALLS, detail, fix, level=level)
        where = account or (holder.account if holder else None)
        yield _said(origin, diagnosis, principal=subject, account=where, calls=_by_action(found))


def _by_action(found: list[tuple[BrokenCall, Tally]]) -> tuple[BrokenCalls, ...]:
    tallies = grouped((call.action, tally) for call, tally in found)
    return tuple(
        BrokenCalls(
            action,
            sum(tally.count for tally in own) or None,
            max(tally.last_at for tally in own),
            tuple(sorted({name for tally in own for name in tally.examples})),
        )
        for action, own in sorted(tallies.items())
    )


def _unverified(replayed: ReplayedHolder, origin: Origin, replay: Replay) -> Iterator[Said]:
    holder = replayed.holder
    if found := {why: names for why, names in _unseen_losses(replayed, replay).items() if names}:
        what = "what a sensitive policy allowed" if holder.is_sensitive else describe_unseen(found)
        detail = f"The replay cannot tell whether {holder.subject} needs {what}."
        diagnosis = Diagnosis(Cause.UNVERIFIED_LOSS, detail, _UNVERIFIED_FIX, level="warning")
        yield _said(origin, diagnosis, principal=holder.subject, account=holder.account)


def _unseen_losses(replayed: ReplayedHolder, replay: Replay) -> dict[str, list[str]]:
    """By reason, the actions that the holder loses and whose calls would not have been seen."""
    holder, before = replayed.holder, replayed.before
    after = holder.at_best or holder.after
    lost = surely_lost(before, after)
    # A Deny also stops what is allowed out of sight: by an unknown policy, or by a caller's own.
    is_resource = before.grants and not holder.subject.startswith(CALLER_KINDS)
    if is_resource or unknown_policies(before):
        lost += surely_denied(before, after)
    if "${?" in holder.subject:
        return {"its name is not known": action_names(lost)}
    known = {holder.account, *replayed.accounts} - {None}
    accounts = known or replay.recorded.keys() - {None}
    if len(accounts) > 1 and not known:
        names = sorted({name for names in unseen(lost, ()).values() for name in names})
        return {"its account is not known: give --account": names}
    kinds = _kinds(replay, accounts) | replayed.made | replayed.admitted
    found = unseen(lost, kinds, replayed.unused) | unknown_loss(before, after, kinds)
    if replayed.made and not (replayed.admitted or holder.is_deleted):
        trusted = (statement for statement in lost if statement.principals != Patterns())
        found["it made calls, but nobody was seen to assume it"] = action_names(trusted)
    return found


def _kinds(replay: Replay, accounts: Iterable[str | None]) -> set[str]:
    """The kinds of call that were seen in all these accounts, or in events that name none."""
    own = [replay.recorded.get(account, set()) for account in accounts if account]
    return (set.intersection(*own) if own else set()) | replay.recorded.get(None, set())


def _gaps(replayed: ReplayedHolder, replay: Replay) -> Iterator[str]:
    """What else the replay could not tell of a holder that loses something."""
    holder = replayed.holder
    if holder.account and replay.recorded and not _kinds(replay, {holder.account}):
        yield f"{holder.subject}: the events are not of its account, {holder.account}"
    elif holder.before.grants and not replayed.accounts:
        yield f"{holder.subject}: no call of it is among the events"
    had, has = (side.permissions() for side in (holder.before, holder.after))
    lost = action_names(set(had.statements) - set(has.statements))
    services = {name.partition(":")[0].lower() for name in lost}
    unjudged = filterfalse(is_known_action, replayed.made - {c.action for c in replayed.broken})
    if names := sorted(name for name in unjudged if name.partition(":")[0] in services):
        yield f"{holder.subject}: it is not known which permissions these need: {listed(names)}"


def _of_organization(replay: Replay, doubt: Verdict | None) -> Iterator[Said]:
    named = (account for change in replay.organizations for account in change.accounts)
    accounts = sorted(set(filter(None, replay.recorded)).union(named))
    bound = grouped(
        (binding, account) for account in accounts for binding, _ in replay.bound(account)
    )
    unknowns = [pair for change in replay.organizations for pair in change.unknowns()]
    for binding, own in bound.items():
        replayed = replay.bindings[binding]
        yield from _broken(replayed, binding.origin, doubt, binding.name)
        unknowns += ((binding.origin, said) for said in _unknown_of(binding, own, replay))
    # An account that nothing names stands for those of a target under which none is known.
    placed = {binding.origin for binding in bound}
    for binding, _ in replay.bound(""):
        if binding.origin not in placed:
            unknowns.append((binding.origin, f"No account under the SCP {binding.name} is known."))
    for origin, sentences in grouped(dict.fromkeys(unknowns)).items():
        said = " ".join(sentences), _ORGANIZATION_FIX
        yield _said(origin, Diagnosis(Cause.UNVERIFIED_LOSS, *said, level="warning"))
    for origin in (rcp for change in replay.organizations for rcp in change.origins(RCP)):
        yield Said(origin.file, f"not replayed: {origin.address}")


def _unknown_of(binding: Binding, accounts: list[str], replay: Replay) -> Iterator[str]:
    """Sentences on what the replay could not tell of an SCP in the accounts that it may bind."""
    replayed, scp = replay.bindings[binding], f"the SCP {binding.name}"
    if binding.doubt == UNDER_TARGET:
        yield f"It is not known whether {scp} binds {listed(accounts)}."
        return
    if silent := [account for account in accounts if not _kinds(replay, {account})]:
        yield f"No successful call was seen in {listed(silent)}, which {scp} binds."
    seen = [account for account in accounts if account not in silent]
    denies = surely_denied(replayed.before, replayed.after) if seen else []
    if found := unseen(denies, _kinds(replay, seen)):
        yield f"The replay cannot tell whether {scp} stops {describe_unseen(found)}."


def _said(origin: Origin, diagnosis: Diagnosis, **about: Any) -> Said:
    return Said(origin.file, Finding(diagnosis, origin.address, line=origin.line, **about))
