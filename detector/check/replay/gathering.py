"""Answers what `check` wants of a store, as much of it as one short turn allows."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator

from sqlalchemy import Connection

from detector.access.changes import changes_key, control_policy_at, control_policy_key
from detector.access.grants import GrantKind
from detector.access.holdings import holdings_at
from detector.access.last_accessed import last_accessed, report_read_at
from detector.access.ledger import FOREVER
from detector.access.named import holders_naming, names_old_role
from detector.accounts import AccountDirectory
from detector.check.replay.recorded import Recorded, bucket_kind
from detector.check.replay.stored import Facts, HolderCalls, Item, Placed, Wanted
from detector.check.review.generated import Match, is_generated
from detector.check.review.model import Held, PlannedGrant, account_id, links_of
from detector.check.review.organization import SCP, ControlPolicy, Organization
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.subjects import (
    CALLER_KINDS,
    SubjectKey,
    is_global,
    resource_name,
    subject_key,
    subject_of_arn,
)
from detector.policy.permissions import action_names
from detector.queries.history import SHARED_KINDS
from detector.queries.ledger import find_holder, held_at, holders_named
from detector.store.ledger import StoredLedger
from detector.store.ledger_directory import subjects_matching
from detector.store.ledger_queries import holders_of, organization_subjects
from detector.store.usage import load_coverage
from detector.usage.calls import LOGGED, coverage_key
from detector.util.errors import UserError

CPU_SECONDS = 0.15
"""An answer ends with the item that takes it past so many."""
_LINKING = (GrantKind.ATTACHMENT, GrantKind.BOUNDARY)
_NAMED = (*_LINKING, GrantKind.INLINE, GrantKind.MEMBERSHIP)
_MOST_MATCHES = 1000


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
    """Builds one answer. Each `_add_` method adds an item's facts, and gives the next items."""

    def __init__(self, connection: Connection, directory: AccountDirectory, wanted: Wanted) -> None:
        self.facts = Facts()
        self._ledger, self._coverage = StoredLedger(connection), load_coverage(connection)
        self._directory, self._account, self._since = directory, wanted.account, wanted.since
        self._lookup = _HeldLookup(self._ledger, wanted.account, wanted.placed)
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
            yield from (
                Item("calls", key.account, caller.name or caller.key.subject) for caller in found
            )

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
            and report.is_untried_since(self._since)
        ]

    def _add_recorded(self, *accounts: str | None) -> None:
        for account in set(accounts) - self._recorded:
            self._recorded.add(account)
            own, since = self._coverage[account], self._since
            if seen := [seen for seen in own.seen.values() if seen.last_at >= since]:
                first_at = max(min(span.first_at for span in seen), since)
                last_at, kinds = max(span.last_at for span in seen), own.kinds(since)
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
        policy_id = key.subject.removeprefix(prefix)
        facts = control_policy_at(ledger, policy_id, FOREVER)
        name = facts.name or policy_id
        known.policies[policy_id] = ControlPolicy(name, facts.content, facts.type or SCP)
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


class _HeldLookup:
    """Looks holders up. A change that names no account is in that of its first holder found."""

    def __init__(self, ledger: StoredLedger, account: str | None, found: Placed) -> None:
        """`found` is what earlier lookups have told of the accounts that have no id."""
        self._ledger, self._default, self._found = ledger, account, dict(found)

    def __call__(self, account: str | None, subject: str, region: str | None) -> Held | None:
        if (key := self._key(account, subject, region)) is None:
            return None
        self._found[account] = key.account
        holdings = held_at(self._ledger, key, FOREVER)
        grants = [
            PlannedGrant(
                account,
                subject,
                kind,
                grant.row.grant.name if kind in _NAMED else "",
                None if kind in _LINKING else grant.document,
                region,
            )
            for (kind, _), grant in sorted(holdings.grants.items())
        ]
        is_shared = key.subject.startswith(SHARED_KINDS)
        holders = holders_of(self._ledger.connection, [key], FOREVER) if is_shared else {}
        names = sorted(holders.values())
        return Held(key.account, grants, names, holdings.is_complete, self._named_by(key))

    def search(self, account: str | None, pattern: str) -> list[Match]:
        """The holders that have a grant now, and fit a pattern such as `role/App-*`."""
        connection, found = self._ledger.connection, []
        listings = subjects_matching(connection, subject_key(pattern), account or self._default)
        if len(keys := sorted((listing.key for listing in listings), key=str)) > _MOST_MATCHES:
            raise UserError(
                f"over {_MOST_MATCHES:,} names fit {pattern}; give --account or --stack"
            )
        self._ledger.prefetch(keys, FOREVER)
        for key in keys:
            if rows := [grant.row for grant in held_at(self._ledger, key, FOREVER).grants.values()]:
                names = [row.grant.name for row in rows if row.grant.name]
                found.append(Match(resource_name(rows[0].subject), key.account, names))
        return found

    def _key(self, account: str | None, subject: str, region: str | None) -> SubjectKey | None:
        if "*" in subject or "${?" in subject:  # It stands in for a name that is not known.
            return None
        asked = account_id(account) or self._found.get(account) or self._default
        found = holders_named(self._ledger.connection, subject, asked, region)
        keys = [key for key, has_rows in found.items() if has_rows]
        if len(keys) > 1 and is_global(subject):
            return find_holder(self._ledger.connection, subject, asked, None)  # It asks which.
        # If the change does not say its region, there must be only one.
        return keys[0] if len(keys) == 1 else None

    def _named_by(self, key: SubjectKey) -> tuple[str, ...]:
        """The holders whose policies or access entries name this role."""
        ledger = self._ledger
        holders = holders_naming(ledger, key, FOREVER) if key.subject.startswith("role/") else []
        naming = (
            other for other in holders if names_old_role(ledger, other, key, FOREVER, FOREVER)
        )
        return tuple(sorted({holder.subject for holder in naming}))
