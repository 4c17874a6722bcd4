"""Counts successful records into usage, from their skims and without parsing them in full."""

import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from detector.cloudtrail.arn import Arn
from detector.cloudtrail.call import READ_VERB, Call
from detector.cloudtrail.event import is_person
from detector.cloudtrail.services import partition_of_region
from detector.cloudtrail.subjects import CALLER_KINDS, SubjectKey, subject_of_arn
from detector.decoding.records import account_id
from detector.decoding.skims import Additional, Caller, Listed, Named, UseSkim
from detector.decoding.values import parse_if_json
from detector.policy.authorization import (
    COPYING_CALLS,
    NOT_CALLS,
    VERSIONED_PERMISSIONS,
    called_action,
    key_used_via,
    needed_permission,
)
from detector.policy.documents import as_list
from detector.policy.resources import ResourceFinder, read_of_copy, stand_in_for
from detector.usage.calls import (
    ANY,
    LOGGED,
    Category,
    Usage,
    Use,
    category_of,
    coverage_key,
    coverage_use,
    cut,
    principal_on,
    resource_holder,
)
from detector.usage.minutes import BITS, Minutes
from detector.usage.visibility import optional_service
from detector.util.durations import MINUTE
from detector.util.nested import text_at

# This bounds the memory, at about 20 MB, however many sessions there are.
_MOST_REMEMBERED = 100_000
_EPOCH = datetime.fromtimestamp(0, UTC)
_Part = TypeVar("_Part", Additional, Caller, Listed, Named)


class _Filed(msgspec.Struct, gc=False):
    """The sets in which the minutes of alike records belong, and a day's that have yet to go in."""

    sets: tuple[Minutes, ...]
    day: int
    bits: int
    last_bit: int

    def flush(self) -> None:
        day, bits = self.day, self.bits
        for minutes in self.sets:
            # Sets that have only these minutes share their number, which takes up to 220 bytes.
            minutes[day] = known | bits if (known := minutes.get(day)) else bits


class UsageCounter:
    """Works out what call a record is only once for all the records that are alike."""

    def __init__(self) -> None:
        self.successes = 0
        """How many successful records it has been shown in all."""
        self._usage = Usage()
        self._remembered: dict[int, _Filed] = {}
        """By the 64-bit hash of what the records have alike.

        To keep the fields themselves would take several times the memory, and more time.
        """

    def add(self, records: Sequence[UseSkim]) -> None:
        """A scan runs this loop for every record, so it does as little as it can."""
        remembered = self._remembered
        self.successes += len(records)
        for skim in records:
            if skim.error_code:
                self.successes -= 1
                continue
            listed = skim.resources
            if listed and len(listed) > 1 and skim.event_source == "s3.amazonaws.com":
                # An object is listed beside its bucket, with no account. No two would be alike.
                listed = tuple([resource for resource in listed if resource.account_id])
            alike = (
                skim.user_identity,
                skim.event_source,
                skim.event_name,
                skim.request_parameters,
                listed,
                skim.aws_region,
                skim.recipient_account_id,
                skim.read_only,
                skim.event_category,
                skim.event_type,
                skim.session_credential_from_console,
                skim.additional_event_data,
            )
            time = skim.event_time - _EPOCH  # Four times as fast as `timestamp`.
            day, bit = time.days, BITS[time.seconds // MINUTE]
            if (filed := remembered.get(digest := hash(alike))) is None:
                remembered[digest] = _Filed(self._file(alike), day, bit, bit)
            elif day != filed.day:
                filed.flush()
                filed.day, filed.bits, filed.last_bit = day, bit, bit
            elif bit is not filed.last_bit:
                filed.bits, filed.last_bit = filed.bits | bit, bit

    def add_call(self, call: Call) -> None:
        """Adds a record that could not be skimmed, such as a row of an export."""
        record = call.record
        source, name, error_code, _ = call.signature
        listed = (_part(Listed, resource) for resource in as_list(record.get("resources")))
        skim = UseSkim(
            event_time=datetime.fromtimestamp(call.time, UTC),
            event_source=source,
            event_name=name,
            aws_region=call.region or "",
            error_code=error_code,
            read_only=not call.write,
            recipient_account_id=call.account or "",
            user_identity=_part(Caller, record.get("userIdentity")),
            additional_event_data=_part(Additional, record.get("additionalEventData")),
            request_parameters=_part(Named, call.parameters),
            resources=tuple(filter(None, listed)),
            event_type=text_at(record, "eventType"),  # type: ignore[arg-type]  # Any text will do.
            event_category=text_at(record, "eventCategory"),  # type: ignore[arg-type]
            session_credential_from_console=call.in_console,
        )
        self.add([skim])

    def take(self) -> Usage:
        """The usage that has been counted since the last call."""
        self._flush_and_forget()
        usage, self._usage = self._usage, Usage()
        return usage

    def _flush_and_forget(self) -> None:
        for filed in self._remembered.values():
            filed.flush()
        self._remembered.clear()

    def _file(self, alike: tuple[Any, ...]) -> tuple[Minutes, ...]:
        """Adds the calls that such a record is, and returns the minutes of their successes."""
        if len(self._remembered) >= _MOST_REMEMBERED:
            self._flush_and_forget()
        sets = []
        for key, use in _filings(*alike):
            calls = self._usage[key]
            if not use.principal:
                calls.caller = alike[0].arn
            if calls.would_overflow(use):  # New sets are about to replace those of its calls.
                self._flush_and_forget()
                calls.outcomes(use)
                return self._file(alike)
            sets.append(calls.outcomes(use).succeeded)
        return tuple(sets)


def _part(kind: type[_Part], value: Any) -> _Part | None:
    """A part of a skim, from that of a record. A field of an odd type reads as absent."""
    if not isinstance(value, dict):
        return None
    fields = {name: value.get(name) for name in kind.__struct_encode_fields__}
    texts = {name: str(field) for name, field in fields.items() if type(field) in (str, int)}
    return msgspec.convert(texts, kind)


def _filings(
    identity: Caller | None,
    source: str,
    name: str,
    request: Named | str | None,
    listed: tuple[Listed, ...] | None,
    region: str,
    recipient: str,
    read_only: bool | None,
    event_category: str | None,
    event_type: str | None,
    in_console: str | bool | None,
    additional: Additional | None,
) -> Iterator[tuple[SubjectKey, Use]]:
    """Each holder under which a successful record is filed, with the call that it is there."""
    service = additional.service if additional else None
    action, stand_in, category = _kind_of_call(source, name, service, read_only, event_category)
    if identity is None or action is None or event_type in NOT_CALLS:
        return
    yield (coverage := _coverage(recipient, category))
    if optional := optional_service(action, event_category):
        yield _coverage(recipient, optional)
    account, place = coverage[0].account or "", sys.intern(region) or None
    caller, principal, by_person = who_called(identity, in_console in ("true", True))
    named = _part(Named, parse_if_json(request)) if isinstance(request, str) else request
    if named and named.version_id:
        action = VERSIONED_PERMISSIONS.get(action, action)
    if action == "s3:PutObject" and f"s3:{name}" in COPYING_CALLS:
        read = _part(Named, read_of_copy(msgspec.to_builtins(named)))
        rest = region, recipient, read_only, event_category, event_type, in_console, None
        yield from _filings(identity, source, "GetObject", read, None, *rest)
    via = key_used_via(action, identity.invoked_by) if caller else None
    resources = _resources(stand_in, named, listed, region, account) if stand_in else ()
    if optional == "s3":
        buckets = [arn for arn, _ in resources if ":::" in arn] or [ANY]
        yield from ((coverage[0], Use(LOGGED, resource=arn)) for arn in buckets)
    if caller and not resources:
        yield caller, Use(action, place, None, None, None, by_person, via)
    for resource, holder in resources:
        if caller:
            yield caller, Use(action, place, resource, None, None, by_person, via)
        if holder and principal:
            sub = identity.user_name if identity.identity_provider else None
            admitted = principal_on(holder, principal)
            use = Use(action, place, resource, admitted, sub, by_person, via)
            yield holder, use
            if sub and (provider := subject_of_arn(principal)):
                yield SubjectKey.of(holder.account, provider), use


@lru_cache(maxsize=8192)
def _kind_of_call(
    source: str, name: str, service: str | None, read_only: bool | None, event_category: str | None
) -> tuple[str | None, str | None, Category]:
    """The permission that the call needs, if any, the `stand_in_for` that, and its category."""
    read_only = bool(READ_VERB.match(name)) if read_only is None else read_only
    action = needed_permission(called_action(source, name, service))
    return action, action and stand_in_for(action), category_of(read_only, event_category)


@lru_cache(maxsize=4096)
def _coverage(recipient: str, kind: str) -> tuple[SubjectKey, Use]:
    return coverage_key(account_id(recipient)), coverage_use(kind)


@lru_cache(maxsize=4096)
def who_called(identity: Caller, in_console: bool) -> tuple[SubjectKey | None, str, bool]:
    """The role or user behind the identity, its principal, and whether that is a person."""
    arn = Arn.parse(identity.arn)
    role = str(arn.assumed_role or arn) if arn else None
    subject = subject_of_arn(role or "") or ""
    key = SubjectKey.of(arn.account, subject) if subject.startswith(CALLER_KINDS) else None
    others = (identity.invoked_by, identity.identity_provider, identity.account_id)
    principal = role if role and not identity.identity_provider else next(filter(None, others), "")
    return key, principal, is_person(role, None, in_console=in_console)


@lru_cache(maxsize=1024)
def _resources(
    action: str, named: Named | None, listed: tuple[Listed, ...] | None, region: str, account: str
) -> list[tuple[str, SubjectKey | None]]:
    """The cut ARNs that the call was authorized against, each with its `resource_holder`."""
    parameters = msgspec.to_builtins(named) if named else {}
    if not (parameters or listed):
        return []
    arns, owner = [], None
    for resource in listed or ():
        arns.append({"ARN": resource.arn})
        owner = owner or resource.account_id
    found = map(cut, finder_for(action, region, account).find(parameters, arns))
    owner = owner or account or None
    return [(arn, resource_holder(action, arn, owner)) for arn in dict.fromkeys(found) if arn]


@lru_cache(maxsize=4096)
def finder_for(action: str, region: str, account: str) -> ResourceFinder:
    caller = f"arn:{partition_of_region(region)}:iam::{account}:root"
    return ResourceFinder(action, caller, region or None)
