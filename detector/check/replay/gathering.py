"""Answers what `check` wants of a store, as much of it as one short turn allows."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator

from sqlalchemy import Connection

from detector.access.changes import changes_key, control_policy_key
from detector.access.holdings import holdings_at
from detector.access.last_accessed import last_accessed, report_read_at
from detector.access.ledger import FOREVER
from detector.accounts import AccountDirectory
from detector.check.replay.recorded import Recorded, bucket_kind
from detector.check.replay.stored import Facts, HolderCalls, Item, Wanted
from detector.check.review.generated import is_generated
from detector.check.review.held import HeldLookup
from detector.check.review.model import CALLER_KINDS, Held, account_id, links_of
from detector.check.review.organization import SCP, ControlPolicy, Organization
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.subjects import SubjectKey, subject_of_arn
from detector.policy.permissions import action_names
from detector.queries.history import SHARED_KINDS
from detector.store.ledger import StoredLedger
from detector.store.ledger_directory import subjects_matching
from detector.store.ledger_queries import organization_subjects
from detector.store.usage import load_coverage
from detector.usage.calls import LOGGED, coverage_key

CPU_SECONDS = 0.15
"""An answer ends with the item that takes it past so many."""


def gather(connection: Connection, directory: AccountDirectory, wanted: Wanted) -> Facts:
    """The facts of the first items, and then of those that they lead to."""
    deadline = time.thread_time() + CPU_SECONDS
    gathering = _Gathering(connection, directory, wanted)
    items, known, done = list(wanted.items), set(wanted.items), 0
    while done < len(items) and (not done or time.thread_time() < deadline):
        new = [item for item in dict.fromkeys(gathering.add(items[done])) if item not in known]
        known.update(new)
        items += new
        done += 1
    facts = gathering.facts
    facts.done, facts.more = items[:done], items[max(done, len(wanted.items)) :]
    return facts


class _Gathering:
    """Each method adds the facts of one kind of item, and gives the items that it leads to."""

    def __init__(self, connection: Connection, directory: AccountDirectory, wanted: Wanted) -> None:
        self.facts = Facts()
        self._ledger, self._coverage = StoredLedger(connection), load_coverage(connection)
        self._directory, self._account, self._since = directory, wanted.account, wanted.since
        self._lookup = HeldLookup(self._ledger, wanted.account, wanted.placed)
        self._held: dict[SubjectKey, Held | None] = {}
        self._recorded: set[str | None] = set()

    def add(self, item: Item) -> Iterable[Item]:
        return {
            "matches": self._add_matches,
            "change": self._add_change,
            "grants": self._add_grants,
            "calls": self._add_calls,
            "callers": self._add_callers,
            "organization": self._add_organization,
        }[item.kind](SubjectKey(*item[1:]))

    def _add_matches(self, key: SubjectKey) -> Iterator[Item]:
        found, kind = self._lookup.search(*key[:2]), key.subject.partition("/")[0]
        self.facts.matches.append((key[:2], found))
        # The review takes a name that is in several accounts for none of them.
        if len({match.account for match in found}) == 1:
            yield from (Item.of("change", key.account, f"{kind}/{match.name}") for match in found)

    def _add_change(self, key: SubjectKey) -> Iterator[Item]:
        yield from self._add_grants(key)
        held = self._held[key]
        yield from (Item.of("change", key.account, name) for name in (held.holders if held else ()))
        account = account_id(key.account) or (held and held.account) or self._account
        self._add_recorded(account, *(self._coverage if len(self._coverage) == 1 else ()))
        if not key.subject.startswith(SHARED_KINDS):
            yield from self._calls_under(key.subject, account)

    def _add_grants(self, key: SubjectKey) -> Iterator[Item]:
        if key not in self._held:
            self._held[key] = self._lookup(*key)
            self.facts.held.append((key, self._held[key]))
        grants = held.grants if (held := self._held[key]) else []
        return (Item.of("grants", key.account, link.subject) for link in links_of(grants))

    def _calls_under(self, subject: str, account: str | None) -> Iterator[Item]:
        """Where a holder's usage is: in any account or region, if the change does not say."""
        kind, _, pattern = subject.partition("/")
        # A generated name may be cut anywhere, but has the start of its stack's.
        wanted = f"{kind}/{pattern[:1]}*" if "*" in pattern else subject
        for key, name, _ in subjects_matching(self._ledger.connection, wanted, account):
            if wanted == subject or is_generated(key.subject.partition("/")[2], pattern):
                yield Item("calls", key.account, name or key.subject, key.region)

    def _add_callers(self, key: SubjectKey) -> Iterator[Item]:
        self._add_recorded(key.account)
        for kind in CALLER_KINDS:
            found = subjects_matching(self._ledger.connection, f"{kind}*", key.account)
            yield from (Item("calls", key.account, one.name or one.key.subject) for one in found)

    def _add_calls(self, spelled: SubjectKey) -> Iterator[Item]:
        key = SubjectKey.of(*spelled)
        stored = self._ledger.load_usage(key, None)
        spans = ((use, stored.spans(use, self._since)[0]) for use in stored)
        calls = [(use, span.last_at) for use, span in spans if span and not use.is_whole_service]
        # A holder of this name may be in other accounts too, whose reports say nothing of it.
        is_meant = calls or key.account in (self._account, *self._recorded)
        self.facts.usage.append(HolderCalls(spelled, calls, self._unused(key) if is_meant else []))
        self._add_recorded(*([key.account] if calls else ()))
        # A resource's callers in its own account may be admitted by their own policies.
        callers = (subject_of_arn(use.principal or "") or "" for use, _ in calls)
        own = (name for name in callers if name.startswith(CALLER_KINDS))
        return (Item.of("grants", key.account, name) for name in own)

    def _add_organization(self, _: SubjectKey) -> Iterable[Item]:
        self.facts.organization = _organization(self._ledger, self._directory)
        self.facts.accounts = sorted(filter(None, self._coverage))
        return ()

    def _unused(self, key: SubjectKey) -> list[str]:
        ledger = self._ledger
        if not key.subject.startswith("role/") or report_read_at(ledger, key, FOREVER) is None:
            return []
        names = action_names(holdings_at(ledger, key, FOREVER).permissions().statements)
        services = {name.partition(":")[0].lower() for name in names}
        return [
            service
            for service in sorted(services)
            if "*" not in service
            and (report := last_accessed(ledger, key, service, FOREVER))
            and (report.tried_at or -1) < self._since <= report.read_at
        ]

    def _add_recorded(self, *accounts: str | None) -> None:
        for account in set(accounts) - self._recorded:
            self._recorded.add(account)
            own, since = self._coverage[account], self._since
            if seen := [seen for seen in own.seen.values() if seen.last_at >= since]:
                first_at = max(min(one.first_at for one in seen), since)
                last_at, kinds = max(one.last_at for one in seen), own.kinds(since)
                kinds.update(self._logged_buckets(account) if "s3" in kinds else ())
                self.facts.recorded.append(Recorded(account, first_at, last_at, sorted(kinds)))

    def _logged_buckets(self, account: str | None) -> Iterator[str]:
        logged = self._ledger.load_usage(coverage_key(account), LOGGED)
        for use in logged:
            if logged.spans(use, self._since)[0]:
                yield bucket_kind((use.resource or "").partition(":::")[2])


def _organization(ledger: StoredLedger, directory: AccountDirectory) -> Organization:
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
    named = (name for name in organization_subjects(ledger.connection) if name.startswith(prefix))
    ledger.prefetch(keys := [SubjectKey(None, name) for name in named], FOREVER)
    for key in keys:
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
