"""Replays calls against what a change would leave: those in events, and those in stored usage.

Both are read as usage reads them. An event only adds its count, and its exact object or stream.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from detector.access.grants import GrantKind
from detector.access.holdings import Holdings
from detector.check.replay.context import Caller
from detector.check.replay.recorded import bucket_kind
from detector.check.replay.stored import HolderCalls
from detector.check.replay.tallies import CallCounter, Replayed, ReplayedHolder, last_time
from detector.check.review.generated import is_generated
from detector.check.review.model import PlannedGrant, by_place
from detector.check.review.organization import Binding, OrganizationChange
from detector.check.review.outcome import holdings_of
from detector.check.review.verdicts import Verdict
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.call import READ_VERB, Call, CallSignature
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.cloudtrail.subjects import SubjectKey, subject_key
from detector.decoding import skims
from detector.decoding.skims import CallSkim
from detector.policy.authorization import (
    COPYING_CALLS,
    NOT_CALLS,
    VERSIONED_PERMISSIONS,
    called_action,
    key_used_via,
    needed_permission,
)
from detector.policy.documents import as_list, parse_document
from detector.policy.resources import read_of_copy
from detector.usage.calls import ANY, Use, category_of, principal_on, resource_holder
from detector.usage.counter import finder_for, who_called
from detector.usage.visibility import optional_service
from detector.util.nested import text_at

_MOST_REMEMBERED = 50_000
_FEW = 50
_MOST_WAITING = 2_000  # A skim keeps the buffer that it was read from in memory.
_BUCKET_NAME = re.compile(rb'"bucketName": ?"([^"]*)')
_T = TypeVar("_T")


class _Who(NamedTuple):
    """An identity, without its session."""

    caller: Caller | None
    principal: str
    invoked_by: str | None = None
    sub: str | None = None


class _Kind(NamedTuple):
    """What the calls that are counted together have in common."""

    who: _Who
    action: str
    use: Use
    """The permission, the region and the service that used a key."""
    account: str
    is_admitted: bool
    """Whether a resource of its service admits less."""


class _RecentIds:
    """Only the latest ids are kept, so a copy that comes far behind is counted again."""

    def __init__(self) -> None:
        self._ids: set[str] = set()

    def unseen(self, calls: list[_T], ids: list[str]) -> list[_T]:
        """The calls whose ids are new, once each. From now on they are not."""
        if len(self._ids) >= _MOST_REMEMBERED:
            self._ids.clear()
        seen, before = self._ids.intersection(ids), len(self._ids)
        self._ids.update(ids)
        if len(self._ids) - before == len(calls):
            return calls
        return [call for key, call in dict(zip(ids, calls, strict=True)).items() if key not in seen]


class Replay:
    """Keeps a count for each principal, action and verdict, and nothing for each event."""

    def __init__(self) -> None:
        self.holders: list[ReplayedHolder] = []
        self.organizations: list[OrganizationChange] = []
        self.bindings: dict[Binding, Replayed] = {}
        self.recorded: defaultdict[str | None, set[str]] = defaultdict(set)
        """By account, the kinds of call that were seen, as in `Recorded`."""
        self.events = self.stored_calls = 0
        """How many of each concerned the change."""
        self.anonymous = 0
        """How many events did not name their caller's role or user."""
        self._by_subject: defaultdict[str, list[ReplayedHolder]] = defaultdict(list)
        self._generated: list[ReplayedHolder] = []
        self._admitting: defaultdict[str, list[ReplayedHolder]] = defaultdict(list)
        """By the service whose calls they admit."""
        self._recent = _RecentIds()
        self._waiting: defaultdict[_Kind, list[CallSkim]] = defaultdict(list)
        self._since_flush = 0
        remembered = lru_cache(_MOST_REMEMBERED)
        self._kind, self._counters = remembered(self._find_kind), remembered(self._make_counters)
        self._followed, self._admits = remembered(self._find), remembered(self._may_admit_less)

    def follow(self, replayed: ReplayedHolder) -> None:
        """Adds a role, user or resource to those whose calls are replayed."""
        subject = replayed.holder.key.subject
        self.holders.append(replayed)
        (self._generated if "*" in subject else self._by_subject[subject]).append(replayed)
        service = RESOURCE_TYPES[subject.partition("/")[0]].service
        self._admitting["sts" if service == "iam" else service].append(replayed)

    def wants(self, signature: CallSignature) -> bool:
        return bool(self.holders or self.organizations) and signature.error_code is None

    def add_stored(self, usage: HolderCalls) -> None:
        account, subject, _ = usage.key
        caller, followed = Caller(account, subject), self._followed(account, subject)
        for replayed in followed:
            replayed.unused.update(usage.unused)
        for use, last_at in usage.calls:
            finder = finder_for(use.action, use.region or "", account or "")
            resource = finder.uncut(None if use.resource == ANY else use.resource)
            if use.principal:
                for replayed in followed:
                    replayed.add_admitted(account, use._replace(resource=resource), last_at, 0)
                self.stored_calls += bool(followed)
            elif counters := self._counters(caller, Use(use.action, use.region, via=use.via)):
                for counter in counters:
                    counter.add_on([resource], last_at, 0)
                self.stored_calls += 1

    def add(self, call: Call) -> None:
        record = call.record
        if record.get("eventType") in NOT_CALLS:
            return
        action = called_action(
            *call.signature[:2], text_at(record, "additionalEventData", "service")
        )
        category = text_at(record, "eventCategory")
        if _is_s3_data(action, category):
            self.recorded[call.account].add(bucket_kind(text_at(call.parameters, "bucketName")))
        kind = self._kind(
            self._who_made(call),
            action,
            call.region,
            call.account or "",
            not call.write,
            category,
        )
        if kind and self._recent.unseen([call], [call.id]):
            self._count(kind, 1, call.time, call.parameters, record.get("resources"))

    def add_skimmed(self, calls: list[CallSkim]) -> bool:
        """As `add` for calls of one kind, at a fraction of its cost. False if they need `add`.

        A few wait to be counted with more of their kind, at the latest by `flush`.
        """
        first, ids = calls[0], [call.event_id for call in calls]
        identity, additional = first.user_identity, first.additional_event_data
        arn = identity and (identity.arn or identity.invoked_by)
        is_saml = first.event_name == "AssumeRoleWithSAML"  # Only its request names its provider.
        if not (identity and arn and all(ids)) or is_saml or ":federated-user/" in arn:
            return False
        service = additional.service if additional else None
        action = called_action(first.event_source, first.event_name, service)
        if first.event_type in NOT_CALLS:
            return True
        if _is_s3_data(action, first.event_category):
            names = _BUCKET_NAME.findall(b"".join([call.request_parameters for call in calls]))
            buckets = (bucket_kind(name.decode(errors="replace")) for name in {*names} or [b""])
            self.recorded[first.recipient_account_id or None].update(buckets)
        kind = self._kind(
            _who(identity),
            action,
            first.aws_region or None,
            first.recipient_account_id,
            first.read_only,
            first.event_category,
        )
        if kind:
            if len(new := self._recent.unseen(calls, ids)) < _FEW:
                self._waiting[kind] += new
            else:
                self._count_skimmed(kind, new)
        self._since_flush += len(calls)
        if self._since_flush >= _MOST_WAITING:
            self.flush()
        return True

    def flush(self) -> None:
        """Counts the calls that wait."""
        for kind, calls in self._waiting.items():
            if calls:
                self._count_skimmed(kind, calls)
        self._waiting.clear()
        self._since_flush = 0

    def bound(self, account: str) -> Iterable[tuple[Binding, Replayed]]:
        """The SCPs that allow the account less than before."""
        for binding in (one for change in self.organizations for one in change.bindings(account)):
            if binding not in self.bindings:
                sides = map(_holding, (binding.before, binding.after))
                self.bindings[binding] = Replayed(*sides)
            yield binding, self.bindings[binding]

    def _who_made(self, call: Call) -> _Who:
        identity = call.record.get("userIdentity")
        text = {name: text_at(identity, name) or None for name in ("userName", "invokedBy")}
        kind, name = text_at(identity, "type"), text["userName"]
        arn = call.caller if Arn.parse(call.caller) else None
        self.anonymous += not (arn or kind or text["invokedBy"])
        if name and not arn and kind in ("", "IAMUser"):  # The console's CSV has only a name.
            caller = Caller(call.account, f"user/{name}", is_certain=kind == "IAMUser")
            return _Who(caller, caller.arn(call.region) if caller.is_certain else "")
        saml = text_at(call.parameters, "principalArn") if call.service == "sts" else ""
        provider = saml or text_at(identity, "identityProvider") or None
        account = text_at(identity, "accountId") or None
        return _who(skims.Caller(arn, account, name, text["invokedBy"], provider))

    def _find_kind(
        self,
        who: _Who,
        action: str,
        region: str | None,
        account: str,
        read_only: bool | None,
        category: str | None,
    ) -> _Kind | None:
        """Notes that such calls are recorded. None if they do not concern the change."""
        if (permission := needed_permission(action)) is None:
            return None
        if read_only is None:
            read_only = bool(READ_VERB.match(action.partition(":")[2]))
        shown = category_of(read_only, category), optional_service(permission, category)
        self.recorded[account or None].update(filter(None, shown))
        via = key_used_via(permission, who.invoked_by) if who.caller else None
        is_admitted = bool(who.principal) and self._admits(permission.partition(":")[0])
        kind = _Kind(who, action, Use(permission, region, via=via), account, is_admitted)
        return kind if is_admitted or self._counters(who.caller, kind.use) else None

    def _find(self, account: str | None, subject: str) -> list[ReplayedHolder]:
        kind, _, name = subject.partition("/")
        generated = (
            replayed
            for replayed in self._generated
            if (own := replayed.holder.subject).startswith(f"{kind}/")
            and is_generated(name, own.partition("/")[2])
        )
        named = (*self._by_subject.get(subject_key(subject), ()), *generated)
        return [replayed for replayed in named if replayed.is_in(account)]

    def _may_admit_less(self, service: str) -> bool:
        return any(
            replayed.before.permissions(admitting=True)
            != replayed.after.permissions(admitting=True)
            or not replayed.holder.key.subject.startswith(("role/", "user/"))
            for replayed in self._admitting.get(service, ())
        )

    def _make_counters(self, caller: Caller | None, use: Use) -> list[CallCounter]:
        """One for each change that concerns the caller."""
        if caller is None:
            return []
        own = self._followed(caller.account, caller.subject)
        bound = (
            self.bound(caller.account) if caller.account and not caller.is_service_linked else ()
        )
        return [CallCounter(replayed, caller, use) for replayed in own] + [
            CallCounter(replayed, caller, use, Verdict("warning", b.doubt) if b.doubt else None)
            for b, replayed in bound
        ]

    def _count_skimmed(self, kind: _Kind, calls: list[CallSkim]) -> None:
        """Counts calls of one kind together as far as it can: all, or those with one request."""
        requests = (call.request_parameters for call in calls)
        may_be_versioned = kind.use.action in VERSIONED_PERMISSIONS
        is_versioned = may_be_versioned and b'"versionId"' in b"".join(requests)
        left = None
        if not (is_versioned or kind.action in COPYING_CALLS):
            counters = self._counters(kind.who.caller, kind.use)
            left = [counter for counter in counters if not counter.add_together(calls)]
            if not (left or kind.is_admitted):
                self.events += len(calls)
                return
        same: defaultdict[tuple[bytes, bytes], list[CallSkim]] = defaultdict(list)
        for call in calls:
            same[bytes(call.request_parameters), bytes(call.resources)].append(call)
        for texts, group in same.items():
            request, listed = map(parse_document, texts)
            parameters = request if isinstance(request, dict) else {}
            self._count(kind, len(group), last_time(group), parameters, listed, left)

    def _count(
        self,
        kind: _Kind,
        count: int,
        last_at: int,
        parameters: dict[str, Any],
        listed: Any,
        only: list[CallCounter] | None = None,
    ) -> None:
        """Counts calls with one request. `only` has the counters that have yet to count them."""
        use, is_concerned = kind.use, False
        if parameters.get("versionId") and use.action in VERSIONED_PERMISSIONS:
            use = use._replace(action=VERSIONED_PERMISSIONS[use.action])
        counters = self._counters(kind.who.caller, use)
        for counter in counters if only is None else only:
            counter.add(count, last_at, parameters, listed)
        if kind.is_admitted:
            is_concerned = self._count_admitted(kind, use, count, last_at, parameters, listed)
        events = self.events + count * bool(is_concerned or counters)
        if kind.action in COPYING_CALLS:
            read = kind._replace(action="s3:GetObject", use=use._replace(action="s3:GetObject"))
            self._count(read, count, last_at, read_of_copy(parameters), None)
        self.events = events  # A copy is one event.

    def _count_admitted(
        self, kind: _Kind, use: Use, count: int, last_at: int, parameters: Any, listed: Any
    ) -> bool:
        """Counts the calls for each of their resources that is followed. False if none is."""
        who, found = kind.who, False
        owners = (text_at(resource, "accountId") for resource in as_list(listed))
        owner = next(filter(None, owners), kind.account or None)
        finder = finder_for(use.action, use.region or "", kind.account)
        for resource in finder.find(parameters, listed):
            if key := resource_holder(use.action, resource, owner):
                principal = principal_on(key, who.principal)
                admitted = use._replace(resource=resource, principal=principal, sub=who.sub)
                # Across accounts each side has a record, and the resource's is the one to count.
                counted = count if kind.account in ("", key.account) else 0
                for replayed in self._followed(key.account, key.subject):
                    replayed.add_admitted(key.account, admitted, last_at, counted)
                    found = True
        return found


@lru_cache(maxsize=4096)
def _is_s3_data(action: str, category: str | None) -> bool:
    return optional_service(needed_permission(action) or "", category) == "s3"


@lru_cache(maxsize=4096)
def _who(identity: skims.Caller) -> _Who:
    key, principal, _ = who_called(identity, False)
    sub = identity.user_name if identity.identity_provider else None
    return _Who(Caller.of(principal) if key else None, principal, identity.invoked_by, sub)


def _holding(documents: frozenset[str]) -> Holdings:
    """Control policies as the grants of one role, which is how they can be compared."""
    grants = (
        PlannedGrant(None, "role/any", GrantKind.INLINE, str(number), document)
        for number, document in enumerate(sorted(documents))
    )
    return holdings_of(SubjectKey(None, "role/any"), by_place(*grants))
