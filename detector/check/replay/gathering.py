"""Answers what `check` wants: in the service, from a store, or from files that were read."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from sqlalchemy import Connection

from detector.access.changes import changes_key, control_policy_key
from detector.access.holdings import holdings_at
from detector.access.last_accessed import last_accessed, report_read_at
from detector.access.ledger import FOREVER, Ledger
from detector.accounts import AccountDirectory
from detector.check.replay.recorded import Recorded
from detector.check.replay.stored import MOST_HOLDERS, Facts, HolderCalls, Wanted
from detector.check.review.generated import is_generated
from detector.check.review.held import HeldLookup
from detector.check.review.model import CALLER_KINDS, Held, account_id
from detector.check.review.organization import SCP, ControlPolicy, Organization, OrganizationChange
from detector.check.review.outcome import look_up_linked
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.subjects import SubjectKey, is_global, subject_of_arn
from detector.policy.permissions import action_names
from detector.store.ledger import StoredLedger
from detector.store.usage import load_coverage
from detector.usage.coverage import Coverage
from detector.usage.data_events import DATA_ACTIONS
from detector.usage.listing import DATA_EVENTS, listed_holders, listed_services, listing_key
from detector.util.errors import UserError
from detector.util.grouping import grouped

MOST_CALLS = 50_000
"""An answer ends with the holder that takes it past so many."""
_WITHOUT_CALLS = ("policy/", "aws-policy/", "group/")


def gather_stored(connection: Connection, directory: AccountDirectory, wanted: Wanted) -> Facts:
    return gather(StoredLedger(connection), load_coverage(connection), directory, wanted)


def gather(
    ledger: Ledger, coverage: Coverage, directory: AccountDirectory, wanted: Wanted
) -> Facts:
    return _Gathering(ledger, coverage, wanted).facts(directory)


class _Gathering:
    def __init__(self, ledger: Ledger, coverage: Coverage, wanted: Wanted) -> None:
        self._ledger, self._coverage, self._wanted = ledger, coverage, wanted
        self._lookup = HeldLookup(ledger, wanted.account)
        self._held: dict[SubjectKey, Held | None] = {}
        self._listed = cache(self._load_listed)

    def facts(self, directory: AccountDirectory) -> Facts:
        wanted = self._wanted
        _require_few(len(wanted.changing) + len(wanted.others) + len(wanted.patterns))
        matches = [(pattern, self._lookup.search(*pattern)) for pattern in wanted.patterns]
        changing = wanted.changing + [
            SubjectKey.of(account, f"{pattern.partition('/')[0]}/{match.name}")
            for (account, pattern), found in matches
            # The review takes a name that is in several accounts for none of them.
            for match in (found if len({one.account for one in found}) == 1 else ())
        ]
        changing = [key for key, changes, _ in look_up_linked(self._hold, changing) if changes]
        self._hold_linked(wanted.others)
        organization = _organization(self._ledger, directory) if wanted.steps else Organization()
        changes = [OrganizationChange(steps, organization) for steps in wanted.steps]
        bound = {a for a in self._coverage if a and any(one.bindings(a) for one in changes)}

        keys = grouped((key.account, key) for changed in changing for key in self._keys(changed))
        accounts = {*keys, *bound, *map(self._account_of, changing)}
        if len(self._coverage) == 1 and changing:
            accounts.update(self._coverage)
        usage, following = self._usage(self._holders(keys, bound))
        return Facts(
            held=list(self._held.items()),
            matches=matches,
            organization=organization,
            recorded=list(filter(None, map(self._recorded, sorted(accounts, key=str)))),
            usage=usage,
            next=following,
        )

    def _hold(self, account: str | None, subject: str) -> Held | None:
        if (key := SubjectKey.of(account, subject)) not in self._held:
            _require_few(len(self._held))
            self._held[key] = self._lookup(account, subject)
        return self._held[key]

    def _hold_linked(self, keys: Iterable[SubjectKey]) -> None:
        """Looks up these holders, and their policies and groups."""
        for key in keys:
            if key not in self._held and (held := self._hold(key.account, key.subject)):
                links = filter(None, (grant.change.link for grant in held.grants))
                self._hold_linked(SubjectKey.of(key.account, link) for link in links)

    def _account_of(self, key: SubjectKey) -> str | None:
        held = self._held.get(key)
        return account_id(key.account) or (held and held.account) or self._wanted.account

    def _keys(self, changed: SubjectKey) -> list[SubjectKey]:
        """Where a holder's usage is: in any account or region, if the change does not say."""
        account, subject = self._account_of(changed), changed.subject
        if subject.startswith(_WITHOUT_CALLS):
            return []
        accounts = [account] if account else list(self._coverage)
        if "*" in subject:
            kind, _, pattern = subject.partition("/")
            listed = (key for one in accounts for key in self._listed(one))
            named = ((key, key.subject.removeprefix(f"{kind}/")) for key in listed)
            return [key for key, name in named if is_generated(name, pattern)]
        listing = self._ledger.load_usage_among(map(listing_key, accounts), subject)
        # A role that made no call may still have a last-accessed report.
        unlisted = [SubjectKey(account, subject)] if account and is_global(subject) else []
        return listed_holders(listing, self._wanted.since) or unlisted

    def _load_listed(self, account: str | None) -> list[SubjectKey]:
        listing = self._ledger.load_usage(listing_key(account), None)
        return listed_holders(listing, self._wanted.since)

    def _holders(
        self, keys: defaultdict[str | None, list[SubjectKey]], bound: set[str]
    ) -> Iterator[SubjectKey]:
        """These holders and all the callers in the bound accounts, in order, from `after` on."""
        after = self._wanted.after
        for account in sorted({*keys, *bound}, key=lambda account: account or ""):
            if after and (account or "") < (after.account or ""):
                continue
            listed = self._listed(account) if account in bound else []
            callers = [key for key in listed if key.subject.startswith(CALLER_KINDS)]
            spelled = {str(SubjectKey.of(*key)): key for key in (*keys[account], *callers)}
            is_begun = after and after.account == account
            start = str(SubjectKey.of(*after)) if after and is_begun else ""
            yield from (spelled[name] for name in sorted(spelled) if name > start)

    def _usage(self, keys: Iterator[SubjectKey]) -> tuple[list[HolderCalls], SubjectKey | None]:
        usage: list[HolderCalls] = []
        room, since = MOST_CALLS, self._wanted.since
        for spelled in keys:
            if room <= 0:
                return usage, usage[-1].key
            key = SubjectKey.of(*spelled)
            stored = self._ledger.load_usage(key, None)
            times = ((use, own.succeeded.last(since, FOREVER)) for use, own in stored.items())
            calls = [(use, at) for use, at in times if at is not None and not use.is_whole_service]
            usage.append(HolderCalls(spelled, calls, self._unused(key)))
            # A resource's callers in its own account may be admitted by their own policies.
            callers = {subject_of_arn(use.principal or "") or "" for use, _ in calls}
            own = (name for name in callers if name.startswith(CALLER_KINDS))
            self._hold_linked(SubjectKey.of(key.account, name) for name in own)
            self._ledger.forget()
            room -= len(stored) + 1
        return usage, None

    def _unused(self, key: SubjectKey) -> list[str]:
        ledger = self._ledger
        if not key.subject.startswith("role/") or report_read_at(ledger, key, FOREVER) is None:
            return []
        names = action_names(holdings_at(ledger, key, FOREVER).permissions().statements)
        services = {name.partition(":")[0].lower() for name in names if "*:" not in name}
        return [
            service
            for service in sorted(services.union(DATA_ACTIONS) - {"*"})
            if (report := last_accessed(ledger, key, service, FOREVER))
            and (report.tried_at is None or report.tried_at < self._wanted.since)
        ]

    def _recorded(self, account: str | None) -> Recorded | None:
        since = self._wanted.since
        seen = {kind: s for kind, s in self._coverage[account].seen.items() if s.last_at >= since}
        if not seen:
            return None
        services = listed_services(
            self._ledger.load_usage(listing_key(account), DATA_EVENTS), since
        )
        first_at = max(min(one.first_at for one in seen.values()), since)
        kinds = sorted({*seen, *services})
        return Recorded(account, first_at, max(one.last_at for one in seen.values()), kinds)


def _require_few(holders: int) -> None:
    if holders > MOST_HOLDERS:
        raise UserError(f"the change concerns over {MOST_HOLDERS:,} holders; check it in parts")


def _organization(ledger: Ledger, directory: AccountDirectory) -> Organization:
    """What the trail showed of the organisation, and over that what the directory has."""
    known = Organization()
    for row in ledger.rows(changes_key(None), 0, FOREVER):
        service, _, call = row.event.action.partition(":")
        if service != "organizations":
            continue
        first, *_, last = row.grant.name.split() * 2
        known.administrators.add(Arn.parse(row.event.caller).account)
        if call == "MoveAccount":
            known.parents[first] = last
        elif call == "AttachPolicy":
            known.attachments.add((first, last))
        elif call == "DetachPolicy":
            known.attachments.discard((first, last))
    prefix = control_policy_key("").subject
    for key in ledger.subjects_starting(prefix):
        facts = {row.grant.name: row.grant.document for row in ledger.slots(key, FOREVER).values()}
        policy_id = key.subject.removeprefix(prefix)
        name = facts.get("name") or policy_id
        known.policies[policy_id] = ControlPolicy(
            name, facts.get("content"), facts.get("type") or SCP
        )
        known.ids[f"policy/{name}"] = policy_id
    _add_accounts(known, directory)
    return known


def _add_accounts(known: Organization, directory: AccountDirectory) -> None:
    """Places each account by the stored organisation, or else by its label `ou_path` or `ou`."""
    names: set[tuple[str, str]] = set()
    for account in directory.active:
        member, labels = directory.member(account), directory.get(account).labels
        if member and member.unit_ids:
            units = list(member.unit_ids)
            names.update(zip(map(_unit_named, member.units), units, strict=True))
            names.add((f"account/{member.name}", account))
            known.management = account if member.is_management else known.management
        else:
            path = (labels.get("ou_path") or labels.get("ou") or "").split("/")
            units = [_unit_named(name) for name in path if name]
        known.parents |= dict(zip([*units[1:], account], units, strict=False))
        known.members.update([account] if member else ())
    uses = Counter(name for name, _ in names)
    known.ids |= {name: node for name, node in names if uses[name] == 1}


def _unit_named(name: str) -> str:
    return name if name.startswith(("ou-", "r-")) else f"organizationalunit/{name}"
