"""Replays recorded calls against what a change would leave, and counts those that it breaks."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from detector.cloudtrail.call import Call, CallSignature
from detector.cloudtrail.subjects import subject_key, subject_of_arn
from detector.diagnosis.change.model import PlannedGrant
from detector.diagnosis.change.outcome import HolderChange
from detector.diagnosis.change.verdicts import ActionJudge, Verdict
from detector.policy.authorization import VERSIONED_PERMISSIONS, needed_permission
from detector.policy.catalogue import is_known_action
from detector.policy.evaluation import Request, applies
from detector.policy.resources import resources_of
from detector.policy.statements import statements_of
from detector.util.nested import text_at

_MOST_IDS = 50_000
_MOST_RESOURCES = 3
_ASSUME_ROLE = ("sts:AssumeRole", "sts:AssumeRoleWithSAML", "sts:AssumeRoleWithWebIdentity")
_NOT_CALLS = ("AwsServiceEvent", "AwsConsoleSignIn")
_UNKNOWN_NAME = Verdict("warning", "which permission the call needs")
_UNKNOWN_CALLER = Verdict("warning", "who called: the export has only a name, as a session has too")


@dataclass(slots=True)
class Tally:
    count: int = 0
    last_at: int = 0
    resources: list[str] = field(default_factory=list)
    """The first few in sorted order, so that the order of the events does not matter."""

    def add(self, time: int, resource: str | None) -> None:
        self.count += 1
        self.last_at = max(self.last_at, time)
        if resource and resource not in self.resources:
            self.resources = sorted([*self.resources, resource])[:_MOST_RESOURCES]


class BrokenCall(NamedTuple):
    account: str | None
    action: str
    verdict: Verdict
    admitting: bool
    """It is a call to assume the role, and not one that the role made."""


class Replayed:
    """One holder that changes, with the calls seen so far."""

    def __init__(self, holder: HolderChange, resource_policies: list[PlannedGrant]) -> None:
        self.holder = holder
        self.seen: Counter[str | None] = Counter()
        """By account, how many of its calls succeeded."""
        self.broken: defaultdict[BrokenCall, Tally] = defaultdict(Tally)
        self.unmapped: set[str] = set()
        """The calls that it made whose permissions are not known."""
        self._resource_policies = resource_policies
        self.judge = lru_cache(maxsize=16384)(self._judge)
        self._admitted_by = lru_cache(maxsize=1024)(self._resource_policies_for)

    def is_in(self, account: str | None) -> bool:
        return None in (account, self.holder.account) or account == self.holder.account

    def add(self, call: Call, caller: str, permission: str, *, is_certain: bool) -> None:
        """A call that it made. Of several resources, the one with the worst verdict counts."""
        account = caller.split(":")[4] or None
        self.seen[account] += 1
        if not is_known_action(permission):
            self.unmapped.add(permission)
        judge = self.judge(permission, False)
        if judge.is_unaffected:
            return
        context, found = _context(call, caller), []
        resources: list[str | None] = [*resources_of(permission, call.record, caller)]
        for resource in resources or [None]:
            request = Request(permission, resource, context)
            if verdict := judge.verdict(request):
                found.append((self._softened(verdict, request, caller, is_certain), resource))
        if found:
            verdict, resource = min(found, key=lambda each: each[0])
            self.broken[BrokenCall(account, permission, verdict, False)].add(call.time, resource)

    def add_assumption(self, call: Call, role: str, principal: str | None) -> None:
        """A call that assumed it."""
        judge = self.judge(call.action, True)
        request = Request(call.action, role, principal=principal)
        if not judge.is_unaffected and (verdict := judge.verdict(request)):
            key = BrokenCall(role.split(":")[4], call.action, verdict, True)
            self.broken[key].add(call.time, principal)

    def _judge(self, action: str, admitting: bool) -> ActionJudge:
        return ActionJudge(self.holder.before, self.holder.after, action, admitting=admitting)

    def _softened(self, verdict: Verdict, request: Request, caller: str, is_sure: bool) -> Verdict:
        if verdict.level == "warning":
            return verdict
        if not is_sure:
            return _UNKNOWN_CALLER
        if not is_known_action(request.action):
            return _UNKNOWN_NAME
        for grant in self._admitted_by(request.action, caller):
            if _admits(grant, Request(request.action, request.resource, principal=caller)):
                return Verdict("warning", f"whether {grant} is enough by itself")
        return verdict

    def _resource_policies_for(self, action: str, caller: str) -> list[PlannedGrant]:
        request = Request(action, principal=caller)
        return [each for each in self._resource_policies if _admits(each, request)]


class Replay:
    """Keeps a count for each principal, action and verdict, and nothing for each event."""

    def __init__(self) -> None:
        self.anonymous = 0
        """How many calls did not name their caller's role or user."""
        self._by_subject: defaultdict[str, list[Replayed]] = defaultdict(list)
        self._recent_ids: set[str] = set()

    def follow(
        self, holders: Iterable[HolderChange], resource_policies: list[PlannedGrant]
    ) -> list[Replayed]:
        """Adds the roles and users among these to those whose calls are replayed."""
        callers = (e for e in holders if e.key.subject.startswith(("role/", "user/")))
        followed = [Replayed(each, resource_policies) for each in callers]
        for each in followed:
            self._by_subject[each.holder.key.subject].append(each)
        return followed

    def wants(self, signature: CallSignature) -> bool:
        return bool(self._by_subject) and signature.error_code is None

    def add(self, call: Call) -> None:
        permission = needed_permission(call.action)
        if permission is None or call.record.get("eventType") in _NOT_CALLS:
            return
        caller, is_certain = self._caller(call)
        role = text_at(call.parameters, "roleArn") if call.action in _ASSUME_ROLE else ""
        callers, assumed = self._followed(caller), self._followed(role)
        if not (callers or assumed) or self._is_repeat(call.id):
            return
        if call.parameters.get("versionId"):
            permission = VERSIONED_PERMISSIONS.get(permission, permission)
        for each in callers:
            each.add(call, caller, permission, is_certain=is_certain)
        # Across accounts each side has a record, and the role's own is the one that counts.
        if assumed and call.account in (None, role.split(":")[4]):
            for each in assumed:
                each.add_assumption(call, role, _principal(call))

    def _caller(self, call: Call) -> tuple[str, bool]:
        """The caller's ARN, and whether that is certain. The console's CSV has only a name."""
        if (call.caller or "").startswith("arn:"):
            return call.caller or "", True
        identity = call.record.get("userIdentity")
        kind, name = text_at(identity, "type"), text_at(identity, "userName")
        self.anonymous += not (kind or text_at(identity, "invokedBy"))
        if not name or kind not in ("", "IAMUser"):
            return "", False
        return f"arn:aws:iam::{call.account or ''}:user/{name}", kind == "IAMUser"

    def _followed(self, arn: str) -> list[Replayed]:
        named = self._by_subject.get(subject_key(subject_of_arn(arn) or ""), ())
        return [each for each in named if each.is_in(arn.split(":")[4] or None)]

    def _is_repeat(self, event_id: str) -> bool:
        """Only the latest ids are kept, so a copy that comes far behind is counted again."""
        if event_id in self._recent_ids:
            return True
        if len(self._recent_ids) >= _MOST_IDS:
            self._recent_ids.clear()
        self._recent_ids.add(event_id)
        return False


def _context(call: Call, caller: str) -> dict[str, tuple[str, ...]]:
    """The condition keys that a record settles. All others are unknown."""
    user = caller.rpartition("/")[2] if ":user/" in caller else None
    known = {"aws:requestedregion": call.region, "aws:principalaccount": caller.split(":")[4]}
    context: dict[str, tuple[str, ...]] = {key: (value,) for key, value in known.items() if value}
    return context | {"aws:username": (user,) if user else ()}


def _principal(call: Call) -> str | None:
    """Who assumed the role. None if the record has only their account."""
    identity = call.record.get("userIdentity")
    if call.action != "sts:AssumeRole":
        provider = text_at(identity, "identityProvider")
        return text_at(call.parameters, "principalArn") or provider or None
    is_arn = (call.caller or "").startswith("arn:")
    return call.caller if is_arn else text_at(identity, "invokedBy") or None


def _admits(grant: PlannedGrant, request: Request) -> bool:
    """Whether a resource's policy may admit the caller by name, which is enough alone."""
    # A trust policy or a key policy says `*` for its own resource.
    target = subject_of_arn(request.resource or "")
    if target and subject_key(target) != grant.holder.subject:
        return False
    return any(
        each.allows
        and not all(name.endswith("/*") for name in each.principals.values)
        and applies(each, request) is not False
        for each in statements_of(grant.document or "") or ()
    )
