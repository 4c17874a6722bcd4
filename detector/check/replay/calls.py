"""Replays recorded calls against what a change would leave."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import msgspec
import orjson

from detector.check.replay.tallies import Admissions, CallCounter, Caller, Replayed, last_time
from detector.check.review.generated import is_generated
from detector.check.review.outcome import HolderChange
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.call import Call, CallSignature
from detector.cloudtrail.services import action_of
from detector.cloudtrail.subjects import subject_key, subject_of_arn
from detector.decoding.skims import CallSkim
from detector.policy.authorization import (
    COPYING_CALLS,
    NOT_CALLS,
    VERSIONED_PERMISSIONS,
    needed_permission,
)
from detector.policy.documents import parse_document
from detector.policy.resources import read_of_copy
from detector.util.nested import text_at

_MOST_REMEMBERED = 50_000
_FEW = 50
_MOST_WAITING = 2_000  # A skim keeps the buffer that it was read from in memory.
_ASSUME_ROLE = ("AssumeRole", "AssumeRoleWithSAML", "AssumeRoleWithWebIdentity")
_T = TypeVar("_T")


@dataclass(eq=False, slots=True)
class _Counters:
    """Those for one kind of call: one for each change that concerns its caller."""

    plain: list[CallCounter]
    versioned: list[CallCounter]
    """For a call that names a version of an object, if that needs another permission."""
    of_source: "_Counters | None" = None
    """For the read that a copy implies."""

    def of(self, parameters: dict[str, Any]) -> list[CallCounter]:
        return self.versioned if self.versioned and parameters.get("versionId") else self.plain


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
        return [each for key, each in dict(zip(ids, calls, strict=True)).items() if key not in seen]


class Replay:
    """Keeps a count for each principal, action and verdict, and nothing for each event."""

    def __init__(self) -> None:
        self.anonymous = 0
        """How many calls did not name their caller's role or user."""
        self._by_subject: defaultdict[str, list[Replayed]] = defaultdict(list)
        self._generated: set[str] = set()
        """The subjects that are patterns, such as `role/app-fnrole-*`."""
        self._recent = _RecentIds()
        self._waiting: defaultdict[_Counters, list[CallSkim]] = defaultdict(list)
        self._since_flush = 0
        self._counters = lru_cache(_MOST_REMEMBERED)(self._make_counters)
        self._followed_caller = lru_cache(_MOST_REMEMBERED)(self._find_followed_caller)

    def follow(self, holders: Iterable[HolderChange], admissions: Admissions) -> list[Replayed]:
        """Adds these roles and users to those whose calls are replayed."""
        followed = [Replayed(each, admissions) for each in holders]
        for each in followed:
            self._by_subject[each.holder.key.subject].append(each)
        self._generated = {subject for subject in self._by_subject if subject.endswith("-*")}
        return followed

    @cached_property
    def _trust_changes(self) -> bool:
        followed = (one for named in self._by_subject.values() for one in named)
        judges = (one.judge(f"sts:{n}", admitting=True) for one in followed for n in _ASSUME_ROLE)
        return not all(judge.is_unaffected for judge in judges)

    def wants(self, signature: CallSignature) -> bool:
        return bool(self._by_subject) and signature.error_code is None

    def add(self, call: Call) -> None:
        record = call.record
        source, name = record["eventSource"], record["eventName"]
        if record.get("eventType") in NOT_CALLS:
            return
        caller, role = self._caller(call), Caller(text_at(call.parameters, "roleArn"))
        caller = caller if caller and self._followed(caller) else None
        # Across accounts each side has a record, and the role's own is the one that counts.
        assumed = self._followed(role) if name in _ASSUME_ROLE else []
        assumed = assumed if assumed and call.account in (None, role.account) else []
        if not (caller or assumed) or not self._recent.unseen([call], [call.id]):
            return
        for each in assumed:
            each.add_assumption(call.action, role, _principal(call), call.time)
        if caller:
            counters = self._counters(caller, source, name, call.region)
            for counter in counters.of(call.parameters):
                counter.add(1, call.time, call.parameters, record.get("resources"))
            if counters.of_source:
                read = read_of_copy(call.parameters)
                for counter in counters.of_source.of(read):
                    counter.add(1, call.time, read, None)

    def add_skimmed(self, calls: list[CallSkim]) -> bool:
        """As `add` for calls of one kind, at a fraction of its cost. False if they need `add`.

        A few wait to be counted with more of their kind, at the latest by `flush`.
        """
        first, ids = calls[0], [each.event_id for each in calls]
        identity, name = first.user_identity, first.event_name
        arn = identity and (identity.arn or identity.invoked_by)
        is_assumption = self._trust_changes and name in _ASSUME_ROLE
        if not (arn and all(ids)) or is_assumption or ":federated-user/" in arn:
            return False
        if first.event_type not in NOT_CALLS and (caller := self._followed_caller(arn)):
            counters = self._counters(caller, first.event_source, name, first.aws_region or None)
            if len(new := self._recent.unseen(calls, ids)) < _FEW:
                self._waiting[counters] += new
            else:
                _count_skimmed(counters, new)
        self._since_flush += len(calls)
        if self._since_flush >= _MOST_WAITING:
            self.flush()
        return True

    def flush(self) -> None:
        """Counts the calls that wait."""
        for counters, calls in self._waiting.items():
            if calls:
                _count_skimmed(counters, calls)
        self._waiting.clear()
        self._since_flush = 0

    def _find_followed_caller(self, arn: str) -> Caller | None:
        """The role or user behind this `userIdentity.arn`, if its calls are replayed."""
        caller = Caller(str(Arn.parse(arn).assumed_role or arn))
        return caller if self._followed(caller) else None

    def _caller(self, call: Call) -> Caller | None:
        if call.caller and Arn.parse(call.caller):
            return Caller(call.caller)
        identity = call.record.get("userIdentity")
        kind, name = text_at(identity, "type"), text_at(identity, "userName")
        self.anonymous += not (kind or text_at(identity, "invokedBy"))
        if not name or kind not in ("", "IAMUser"):
            return None
        # The console's CSV has only a name.
        return Caller(f"arn:aws:iam::{call.account or ''}:user/{name}", kind == "IAMUser")

    def _followed(self, caller: Caller) -> list[Replayed]:
        subject = subject_key(subject_of_arn(caller.arn) or "")
        patterns = (pattern for pattern in self._generated if is_generated(subject, pattern))
        named = self._by_subject.get(next(patterns, subject), ())
        return [each for each in named if each.is_in(caller.account)]

    def _make_counters(
        self, caller: Caller, source: str, name: str, region: str | None
    ) -> _Counters:
        action, followed = action_of(source, name), self._followed(caller)

        def counters(permission: str | None, *, is_implied: bool) -> _Counters:
            plain, versioned = (
                [CallCounter(e, caller, p, region, is_implied=is_implied) for e in followed if p]
                for p in (permission, VERSIONED_PERMISSIONS.get(permission or ""))
            )
            return _Counters(plain, versioned)

        found = counters(needed_permission(action), is_implied=False)
        if action in COPYING_CALLS:
            found.of_source = counters("s3:GetObject", is_implied=True)
        return found


def _count_skimmed(counters: _Counters, calls: list[CallSkim]) -> None:
    """Counts calls of one kind together as far as it can: all, or those with the same request."""
    if counters.of_source:
        _count_skimmed(counters.of_source, [*map(_as_read, calls)])
    if counters.versioned and b'"versionId"' in b"".join([e.request_parameters for e in calls]):
        left = counters
    else:
        left = _Counters([each for each in counters.plain if not each.add_together(calls)], [])
    if not left.plain:
        return
    same: defaultdict[tuple[bytes, bytes], list[CallSkim]] = defaultdict(list)
    for each in calls:
        same[bytes(each.request_parameters), bytes(each.resources)].append(each)
    for texts, group in same.items():
        request, listed = map(parse_document, texts)
        parameters = request if isinstance(request, dict) else {}
        for counter in left.of(parameters):
            counter.add(len(group), last_time(group), parameters, listed)


def _as_read(copy: CallSkim) -> CallSkim:
    """The GetObject that an S3 copy implies."""
    read = read_of_copy(parse_document(bytes(copy.request_parameters)))
    request = msgspec.Raw(orjson.dumps(read))
    return CallSkim(event_time=copy.event_time, request_parameters=request)


def _principal(call: Call) -> str | None:
    """Who assumed the role. None if the record has only their account."""
    identity = call.record.get("userIdentity")
    if call.action != "sts:AssumeRole":
        provider = text_at(identity, "identityProvider")
        return text_at(call.parameters, "principalArn") or provider or None
    return call.caller if Arn.parse(call.caller) else text_at(identity, "invokedBy") or None
