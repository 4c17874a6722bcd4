"""Replays recorded calls against what a change would leave."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from detector.cloudtrail.call import Call, CallSignature
from detector.cloudtrail.services import action_of
from detector.cloudtrail.subjects import subject_key, subject_of_arn
from detector.decoding.prefilter import CallSkim
from detector.diagnosis.change.admitted import Admissions
from detector.diagnosis.change.outcome import HolderChange
from detector.diagnosis.change.tallies import CallCounter, Caller, Replayed
from detector.policy.authorization import VERSIONED_PERMISSIONS, needed_permission
from detector.policy.documents import parse_document
from detector.util.nested import text_at

_MOST_REMEMBERED = 50_000
_ASSUME_ROLE = ("AssumeRole", "AssumeRoleWithSAML", "AssumeRoleWithWebIdentity")
_NOT_CALLS = ("AwsServiceEvent", "AwsConsoleSignIn")

_Kind = tuple[str | None, str, str, str, str | None]
"""A record's caller, source, name, region and type."""


class _Counters(NamedTuple):
    """Those for one kind of call: one for each change that concerns its caller."""

    plain: list[CallCounter]
    versioned: list[CallCounter]
    """For a call that names a version of an object, if that needs another permission."""
    needs_request: bool


class Replay:
    """Keeps a count for each principal, action and verdict, and nothing for each event."""

    def __init__(self) -> None:
        self.anonymous = 0
        """How many calls did not name their caller's role or user."""
        self._by_subject: defaultdict[str, list[Replayed]] = defaultdict(list)
        self._trust_changes = False
        self._recent_ids: set[str] = set()
        self._counters = lru_cache(_MOST_REMEMBERED)(self._make_counters)
        self._followed_caller = lru_cache(_MOST_REMEMBERED)(self._find_followed_caller)

    def follow(self, holders: Iterable[HolderChange], admissions: Admissions) -> list[Replayed]:
        """Adds these roles and users to those whose calls are replayed."""
        followed = [Replayed(each, admissions) for each in holders]
        for each in followed:
            self._by_subject[each.holder.key.subject].append(each)
            judges = (each.judge(f"sts:{name}", admitting=True) for name in _ASSUME_ROLE)
            self._trust_changes |= not all(judge.is_unaffected for judge in judges)
        return followed

    def wants(self, signature: CallSignature) -> bool:
        return bool(self._by_subject) and signature.error_code is None

    def add(self, call: Call) -> None:
        record = call.record
        source, name = record["eventSource"], record["eventName"]
        if record.get("eventType") in _NOT_CALLS:
            return
        caller, role = self._caller(call), Caller(text_at(call.parameters, "roleArn"))
        caller = caller if caller and self._followed(caller) else None
        # Across accounts each side has a record, and the role's own is the one that counts.
        assumed = self._followed(role) if name in _ASSUME_ROLE else []
        assumed = assumed if assumed and call.account in (None, role.account) else []
        if not (caller or assumed) or not self._new_among([call.id]):
            return
        for each in assumed:
            each.add_assumption(call.action, role, _principal(call), call.time)
        if caller:
            counters = self._counters(caller, source, name, call.region)
            _count(counters, call.time, call.parameters, record.get("resources"))

    def add_skimmed(self, skims: list[CallSkim]) -> list[int]:
        """As `add`, at a fraction of its cost. Returns the positions of those it leaves to that."""
        alike: defaultdict[_Kind, list[int]] = defaultdict(list)
        for position, each in enumerate(skims):
            identity = each.user_identity if each.event_id else None
            arn = (identity.arn or identity.invoked_by) if identity else None
            kind = (arn, each.event_source, each.event_name, each.aws_region, each.event_type)
            alike[kind].append(position)
        left = []
        for (arn, source, name, region, event_type), positions in alike.items():
            is_assumption = self._trust_changes and name in _ASSUME_ROLE
            if not arn or is_assumption or ":federated-user/" in arn:
                left += positions
            elif event_type not in _NOT_CALLS and (caller := self._followed_caller(arn)):
                counters = self._counters(caller, source, name, region or None)
                self._add_alike(counters, {(e := skims[at]).event_id: e for at in positions})
        return sorted(left)

    def _add_alike(self, counters: _Counters, by_id: dict[str, CallSkim]) -> None:
        new = [by_id[each] for each in self._new_among(by_id)]
        requests = (each.request_parameters for each in new)
        if counters.needs_request or (counters.versioned and b'"versionId"' in b"".join(requests)):
            for each in new:
                request = parse_document(bytes(each.request_parameters))
                time, listed = (
                    int(each.event_time.timestamp()),
                    parse_document(bytes(each.resources)),
                )
                _count(counters, time, request if isinstance(request, dict) else {}, listed)
        elif new:
            last_at = int(max([each.event_time for each in new]).timestamp())
            for counter in counters.plain:
                counter.add_any(len(new), last_at)

    def _find_followed_caller(self, arn: str) -> Caller | None:
        """The role or user behind this `userIdentity.arn`, if its calls are replayed."""
        record = {"eventName": "", "userIdentity": {"arn": arn}}
        caller = Caller(Call(record, "", 0, None).caller or "")
        return caller if self._followed(caller) else None

    def _caller(self, call: Call) -> Caller | None:
        if call.caller and call.caller.startswith("arn:"):
            return Caller(call.caller)
        identity = call.record.get("userIdentity")
        kind, name = text_at(identity, "type"), text_at(identity, "userName")
        self.anonymous += not (kind or text_at(identity, "invokedBy"))
        if not name or kind not in ("", "IAMUser"):
            return None
        # The console's CSV has only a name.
        return Caller(f"arn:aws:iam::{call.account or ''}:user/{name}", kind == "IAMUser")

    def _followed(self, caller: Caller) -> list[Replayed]:
        named = self._by_subject.get(subject_key(subject_of_arn(caller.arn) or ""), ())
        return [each for each in named if each.is_in(caller.account)]

    def _make_counters(
        self, caller: Caller, source: str, name: str, region: str | None
    ) -> _Counters:
        def counters(permission: str | None) -> list[CallCounter]:
            followed = self._followed(caller)
            return [CallCounter(e, caller, permission, region) for e in followed if permission]

        permission = needed_permission(action_of(source, name))
        plain, versioned = (
            counters(permission),
            counters(VERSIONED_PERMISSIONS.get(permission or "")),
        )
        return _Counters(plain, versioned, any(each.needs_request for each in plain))

    def _new_among(self, ids: Iterable[str]) -> set[str]:
        """Only the latest ids are kept, so a copy that comes far behind is counted again."""
        if len(self._recent_ids) >= _MOST_REMEMBERED:
            self._recent_ids.clear()
        new = set(ids) - self._recent_ids
        self._recent_ids |= new
        return new


def _count(counters: _Counters, time: int, parameters: dict[str, Any], listed: Any) -> None:
    is_versioned = counters.versioned and parameters.get("versionId")
    for counter in counters.versioned if is_versioned else counters.plain:
        counter.add(time, parameters, listed)


def _principal(call: Call) -> str | None:
    """Who assumed the role. None if the record has only their account."""
    identity = call.record.get("userIdentity")
    if call.action != "sts:AssumeRole":
        provider = text_at(identity, "identityProvider")
        return text_at(call.parameters, "principalArn") or provider or None
    is_arn = (call.caller or "").startswith("arn:")
    return call.caller if is_arn else text_at(identity, "invokedBy") or None
