"""Replays calls against what a change would leave: those in events, and those in stored usage.

Both are read as usage reads them. An event only adds its count, and its exact object or stream.

Most events come as skims, many of one kind at a time, which keeps a replay within twice the cost of
a scan. The rest come one by one, parsed in full. `_kind` and `_count` judge both alike.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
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
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.call import READ_VERB, Call, CallSignature
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.cloudtrail.subjects import CALLER_KINDS, SubjectKey, subject_key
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


@dataclass(frozen=True, eq=False)
class _Kind:
    """What the calls that are counted together have in common."""

    who: _Who
    action: str
    use: Use
    """The permission, the region and the service that used a key."""
    account: str
    is_admitted: bool
    """Whether a resource of its service admits less."""
    is_s3_data: bool
    counters: list[CallCounter]

    @cached_property
    def matters(self) -> bool:
        return self.is_admitted or bool(self.counters)


class _RecentIds:
    """The ids of the latest events. A copy that comes far behind its original counts again."""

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
        self._admitting: set[str] = set()
        """The services that have a resource which may admit less."""
        self._recent = _RecentIds()
        self._waiting: defaultdict[_Kind, list[CallSkim]] = defaultdict(list)
        self._since_flush = 0
        remembered = lru_cache(_MOST_REMEMBERED)
        self._kind, self._counters = remembered(self._find_kind), remembered(self._make_counters)

    def follow(self, replayed: ReplayedHolder) -> None:
        """Adds a role, user or resource to those whose calls are replayed."""
        subject = replayed.holder.key.subject
        self.holders.append(replayed)
        (self._generated if "*" in subject else self._by_subject[subject]).append(replayed)
        had, has = (side.permissions(admitting=True) for side in (replayed.before, replayed.after))
        if not subject.startswith(CALLER_KINDS):
            self._admitting.add(RESOURCE_TYPES[subject.partition("/")[0]].service)
        elif had != has:
            self._admitting.add("sts")

    def wants(self, signature: CallSignature) -> bool:
        return bool(self.holders or self.organizations) and signature.error_code is None

    def add_stored(self, usage: HolderCalls) -> None:
        account, subject, _ = usage.key
        caller, followed = Caller(account, subject), self._followed(usage.key)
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
        """Replays an event that was parsed in full."""
        record = call.record
        if record.get("eventType") in NOT_CALLS:
            return
        service = text_at(record, "additionalEventData", "service")
        action = called_action(*call.signature[:2], service)
        who, category = self._who_made(call), text_at(record, "eventCategory")
        kind = self._kind(who, action, call.region, call.account or "", not call.write, category)
        if kind and kind.is_s3_data:
            self.recorded[call.account].add(bucket_kind(text_at(call.parameters, "bucketName")))
        if kind and kind.matters and self._recent.unseen([call], [call.id]):
            self.events += self._count(kind, 1, call.time, call.parameters, record.get("resources"))

    def add_skimmed(self, calls: list[CallSkim]) -> bool:
        """Replays skimmed events of one kind. False if they must be parsed, and given to `add`.

        A few wait to be counted with more of their kind, at the latest by `flush`.
        """
        first, ids = calls[0], [call.event_id for call in calls]
        identity, additional = first.user_identity, first.additional_event_data
        arn = identity and (identity.arn or identity.invoked_by)
        is_saml = first.event_name == "AssumeRoleWithSAML"  # Only its request names its provider.
        if not (identity and arn and all(ids)) or is_saml or ":federated-user/" in arn:
            return False
        if first.event_type in NOT_CALLS:
            return True
        service = additional.service if additional else None
        action = called_action(first.event_source, first.event_name, service)
        who, region, account = _who(identity), first.aws_region or None, first.recipient_account_id
        kind = self._kind(who, action, region, account, first.read_only, first.event_category)
        if kind and kind.is_s3_data:
            names = _BUCKET_NAME.findall(b"".join([call.request_parameters for call in calls]))
            buckets = (bucket_kind(name.decode(errors="replace")) for name in {*names} or [b""])
            self.recorded[account or None].update(buckets)
        if kind and kind.matters:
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
        for binding in (new for change in self.organizations for new in change.bindings(account)):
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
        """The kind of a call, which is noted as recorded. None if it needs no permission."""
        if (permission := needed_permission(action)) is None:
            return None
        if read_only is None:
            read_only = bool(READ_VERB.match(action.partition(":")[2]))
        optional = optional_service(permission, category)
        shown = category_of(read_only, category), optional
        self.recorded[account or None].update(filter(None, shown))
        via = key_used_via(permission, who.invoked_by) if who.caller else None
        use = Use(permission, region, via=via)
        is_admitted = bool(who.principal) and permission.partition(":")[0] in self._admitting
        counters = self._counters(who.caller, use)
        return _Kind(who, action, use, account, is_admitted, optional == "s3", counters)

    def _followed(self, key: SubjectKey) -> list[ReplayedHolder]:
        """The holders in the change that the key may be."""
        kind, _, name = key.subject.partition("/")
        generated = (
            replayed
            for replayed in self._generated
            if (own := replayed.holder.subject).startswith(f"{kind}/")
            and is_generated(name, own.partition("/")[2])
        )
        named = (*self._by_subject.get(subject_key(key.subject), ()), *generated)
        return [replayed for replayed in named if replayed.is_in(key.account, key.region)]

    def _make_counters(self, caller: Caller | None, use: Use) -> list[CallCounter]:
        """A counter for each changed holder or SCP that concerns the caller."""
        if caller is None:
            return []
        own = self._followed(SubjectKey(caller.account, caller.subject))
        bound = (
            self.bound(caller.account) if caller.account and not caller.is_service_linked else ()
        )
        return [CallCounter(replayed, caller, use) for replayed in own] + [
            CallCounter(replayed, caller, use, binding.doubt) for binding, replayed in bound
        ]

    def _count_skimmed(self, kind: _Kind, calls: list[CallSkim]) -> None:
        """Counts calls of one kind together as far as it can: all, or those with one request."""
        if (objects := _objects_if_alike(kind, calls)) is not None:
            for counter in kind.counters:
                counter.add_together(calls, objects)
            self.events += len(calls)
            return
        same: defaultdict[tuple[bytes, bytes], list[CallSkim]] = defaultdict(list)
        for call in calls:
            same[bytes(call.request_parameters), bytes(call.resources)].append(call)
        for texts, group in same.items():
            request, listed = map(parse_document, texts)
            parameters = request if isinstance(request, dict) else {}
            self.events += self._count(kind, len(group), last_time(group), parameters, listed)

    def _count(self, kind: _Kind, count: int, last_at: int, parameters: Any, listed: Any) -> int:
        """Counts calls with one request, and returns how many of them concern the change."""
        needs = [(kind.use, parameters, listed)]
        if kind.action in COPYING_CALLS:
            needs.append((kind.use._replace(action="s3:GetObject"), read_of_copy(parameters), None))
        is_concerned = False
        for use, request, resources in needs:
            if request.get("versionId") and use.action in VERSIONED_PERMISSIONS:
                use = use._replace(action=VERSIONED_PERMISSIONS[use.action])
            for counter in self._counters(kind.who.caller, use):
                counter.add(count, last_at, request, resources)
                is_concerned = True
            if kind.is_admitted:
                is_concerned |= self._count_admitted(kind, use, count, last_at, request, resources)
        return count if is_concerned else 0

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
                for replayed in self._followed(key):
                    replayed.add_admitted(key.account, admitted, last_at, counted)
                    found = True
        return found


def _objects_if_alike(kind: _Kind, calls: list[CallSkim]) -> list[str] | None:
    """The S3 object of each call, or an empty list if no counter needs those.

    None if anything else in a request matters, so that the calls cannot be counted together.
    """
    if kind.is_admitted or kind.action in COPYING_CALLS:
        return None
    requests = [call.request_parameters for call in calls]
    if kind.use.action in VERSIONED_PERMISSIONS and b'"versionId"' in b"".join(requests):
        return None
    for counter in kind.counters:
        if counter.needs_request:
            return counter.finder.find_objects(requests, [call.resources for call in calls])
    return []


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
