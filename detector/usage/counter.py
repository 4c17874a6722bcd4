"""Counts successful records into usage, from their skims and without parsing them in full."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from detector.cloudtrail.arn import Arn
from detector.cloudtrail.call import READ_VERB, Call
from detector.cloudtrail.event import is_person
from detector.cloudtrail.services import partition_of_region
from detector.cloudtrail.subjects import SubjectKey, subject_of_arn
from detector.decoding.skims import Additional, Caller, Listed, Named, UseSkim
from detector.policy.authorization import (
    COPYING_CALLS,
    NOT_CALLS,
    VERSIONED_PERMISSIONS,
    called_action,
    key_used_via,
    needed_permission,
)
from detector.policy.resources import ResourceFinder, read_of_copy
from detector.usage.calls import (
    Usage,
    Use,
    category_of,
    coverage_key,
    coverage_use,
    cut,
    principal_on,
    resource_holder,
)
from detector.usage.listing import add_listing
from detector.usage.minutes import Minutes
from detector.util.durations import DAY, MINUTE

_MOST_WAITING = 50_000
_NOTHING_NAMED = Named()


class UsageCounter:
    """Gathers records that are alike, and works out what call they are only once."""

    def __init__(self) -> None:
        self._usage = Usage()
        self._spellings: dict[SubjectKey, str] = {}
        self._waiting: dict[tuple[Any, ...], set[float]] = {}
        self._records = 0
        self.successes = 0
        """How many successful records it has been shown in all."""

    def add(self, records: Sequence[UseSkim]) -> None:
        """A scan runs this loop for every record, so it does as little as it can."""
        waiting, failed = self._waiting, 0
        for skim in records:
            if skim.error_code:
                failed += 1
                continue
            alike = (
                skim.user_identity,
                skim.event_source,
                skim.event_name,
                skim.request_parameters,
                skim.resources,
                skim.aws_region,
                skim.recipient_account_id,
                skim.read_only,
                skim.event_category,
                skim.event_type,
                skim.session_credential_from_console,
                skim.additional_event_data,
            )
            if (minutes := waiting.get(alike)) is None:
                waiting[alike] = {skim.event_time.timestamp() // MINUTE}
            else:
                minutes.add(skim.event_time.timestamp() // MINUTE)
        self._records += len(records)
        self.successes += len(records) - failed
        if self._records >= _MOST_WAITING:
            self._flush()

    def add_call(self, call: Call) -> None:
        """Adds a record that could not be skimmed, such as a row of an export."""
        known = {
            "eventTime": call.time,
            "recipientAccountId": call.account or "",
            "readOnly": not call.write,
        }
        # A field of an odd type leaves the record out, which errs toward no page.
        with suppress(msgspec.ValidationError):
            self.add([msgspec.convert(call.record | known, UseSkim, strict=False)])

    def take(self) -> Usage:
        """The usage that has been counted since the last call."""
        self._flush()
        add_listing(self._usage, self._spellings)
        usage, self._usage, self._spellings = self._usage, Usage(), {}
        return usage

    def _flush(self) -> None:
        usage = self._usage
        for alike, numbers in self._waiting.items():
            minutes = Minutes()
            for number in numbers:
                day, bit = divmod(int(number), DAY // MINUTE)
                minutes[day] = minutes.get(day, 0) | 1 << bit
            for key, use in _filings(*alike):
                usage[key].outcomes(use).succeeded.merge(minutes)
            if alike[0] and (caller := who_called(alike[0], False))[0]:
                self._spellings[caller[0]] = subject_of_arn(caller[1]) or ""
        self._waiting, self._records = {}, 0


def _filings(
    identity: Caller | None,
    source: str,
    name: str,
    request: Named | str | None,
    listed: tuple[Listed, ...] | None,
    region: str,
    account: str,
    read_only: bool | None,
    event_category: str | None,
    event_type: str | None,
    in_console: str | bool | None,
    additional: Additional | None,
) -> Iterator[tuple[SubjectKey, Use]]:
    action = _permission(source, name, additional.service if additional else None)
    if identity is None or action is None or event_type in NOT_CALLS:
        return
    is_read = bool(READ_VERB.match(name)) if read_only is None else read_only
    yield _coverage(account, is_read, event_category)
    caller, principal, by_person = who_called(identity, in_console in ("true", True))
    named = request if isinstance(request, Named) and request != _NOTHING_NAMED else None
    if named and named.version_id:
        action = VERSIONED_PERMISSIONS.get(action, action)
    if f"s3:{name}" in COPYING_CALLS:
        read = msgspec.convert(read_of_copy(msgspec.to_builtins(named)), Named)
        rest = region, account, read_only, event_category, event_type, in_console, None
        yield from _filings(identity, source, "GetObject", read, None, *rest)
    via = key_used_via(action, identity.invoked_by) if caller else None
    resources = _resources(action, named, listed, region, account) if named or listed else ()
    if caller:
        for resource in resources or (None,):
            yield caller, Use(action, region or None, resource, None, None, by_person, via)
    sub = identity.user_name if identity.identity_provider else None
    for resource in resources if principal else ():
        owner = next((each.account_id for each in listed or () if each.account_id), account)
        if key := resource_holder(action, resource, owner or None):
            use = Use(
                action, region or None, resource, principal_on(key, principal), sub, by_person, via
            )
            yield key, use
            if sub and (provider := subject_of_arn(principal)):
                yield SubjectKey.of(key.account, provider), use


@lru_cache(maxsize=8192)
def _permission(source: str, name: str, service: str | None) -> str | None:
    return needed_permission(called_action(source, name, service))


@lru_cache(maxsize=1024)
def _coverage(account: str, read_only: bool | None, category: str | None) -> tuple[SubjectKey, Use]:
    return coverage_key(account or None), coverage_use(category_of(read_only, category))


@lru_cache(maxsize=4096)
def who_called(identity: Caller, in_console: bool) -> tuple[SubjectKey | None, str, bool]:
    """The role or user behind the identity, its principal, and whether that is a person."""
    arn = Arn.parse(identity.arn)
    role = str(arn.assumed_role or arn) if arn else None
    subject = subject_of_arn(role or "") or ""
    key = SubjectKey.of(arn.account, subject) if subject.startswith(("role/", "user/")) else None
    others = (identity.invoked_by, identity.identity_provider, identity.account_id)
    principal = role if role and not identity.identity_provider else next(filter(None, others), "")
    return key, principal, is_person(role, None, in_console=in_console)


@lru_cache(maxsize=4096)
def _resources(
    action: str, named: Named | None, listed: tuple[Listed, ...] | None, region: str, account: str
) -> tuple[str, ...]:
    """The ARNs that the call was authorized against, cut as usage keeps them."""
    parameters = msgspec.to_builtins(named) if named else {}
    arns = [{"ARN": each.arn} for each in listed or ()]
    found = finder_for(action, region, account).find(parameters, arns)
    return tuple(dict.fromkeys(filter(None, map(cut, found))))


@lru_cache(maxsize=4096)
def finder_for(action: str, region: str, account: str) -> ResourceFinder:
    return ResourceFinder(
        action, f"arn:{partition_of_region(region)}:iam::{account}:root", region or None
    )
