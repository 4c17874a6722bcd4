"""Whether a role or user has used a permission. Silence counts only where a use would show."""

from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property

from detector.access.last_accessed import LastAccessed, last_accessed, report_read_at
from detector.access.ledger import FOREVER
from detector.cloudtrail.subjects import SubjectKey
from detector.policy.catalogue import is_known_action, resource_patterns
from detector.policy.patterns import Patterns, matches
from detector.policy.statements import Statement
from detector.store.ledger import StoredLedger
from detector.usage.calls import ANY, Use, resource_holder
from detector.usage.coverage import AccountCoverage
from detector.usage.visibility import (
    WHY_UNSHOWN,
    Visibility,
    is_data_event,
    is_in_last_accessed,
    unshown,
    visibilities,
)
from detector.util.grouping import grouped

_MOST_RESOURCES_ASKED = 20


class Finding(IntEnum):
    """What is known of one permission. For several holders or statements, the highest counts."""

    UNUSED = 0
    OTHER_HOLDERS = 1
    NO_WRITES = 2
    NO_READS = 3
    NO_KMS_EVENTS = 4
    SERVICE_USED = 5
    NO_DATA_EVENTS = 6
    UNSURE = 7
    NEVER_SHOWN = 8
    USED = 9


_IF_UNSHOWN: dict[Visibility, Finding] = {
    "write": Finding.NO_WRITES,
    "read": Finding.NO_READS,
    "kms": Finding.NO_KMS_EVENTS,
    "data": Finding.NO_DATA_EVENTS,
    "unsure": Finding.UNSURE,
    "never": Finding.NEVER_SHOWN,
}
DOUBTS = {finding: WHY_UNSHOWN[kind] for kind, finding in _IF_UNSHOWN.items()} | {
    Finding.OTHER_HOLDERS: "it may have holders that were not looked at",
    Finding.SERVICE_USED: "the service was used in a way that the trail does not spell out",
    Finding.NO_DATA_EVENTS: "no data events were seen on its resources",
}


class Evidence:
    """What one role or user was seen to do since a time."""

    def __init__(
        self,
        ledger: StoredLedger,
        key: SubjectKey,
        uses: list[Use],
        seen: AccountCoverage,
        since: int,
    ) -> None:
        """`uses` are its calls that succeeded."""
        self._ledger, self._key, self._seen, self._since = ledger, key, seen.kinds(since), since
        self._calls = grouped((use.action, use) for use in uses)
        self._actions = grouped((name.lower().partition(":")[0], name) for name in self._calls)
        self._reports: dict[str, LastAccessed | None] = {}
        self._resources_asked = 0

    @cached_property
    def report_read_at(self) -> int | None:
        return report_read_at(self._ledger, self._key, FOREVER)

    def uses_of(self, permission: Statement) -> Iterator[Use]:
        """The calls that a statement with one action may have allowed, whatever its conditions."""
        (pattern,), excepted = permission.actions.sides()
        service = pattern.lower().partition(":")[0]
        return (
            use
            for action in (self._calls if "*" in service else self._actions.get(service, ()))
            if matches(pattern, action, cased=False)
            and not any(matches(other, action, cased=False) for other in excepted)
            for use in self._calls[action]
            if _may_be_on(use, permission.resources)
        )

    def silence_on(self, permission: Statement) -> Finding:
        """What it means that no call was seen to use a statement with one action."""
        (pattern,), _ = permission.actions.sides()
        kinds, service = set(visibilities(pattern).values()), pattern.lower().partition(":")[0]
        report, called = self._report(service), self._actions.get(service, [])
        is_untried = report and report.is_untried_since(self._since)
        if is_untried and not called and is_in_last_accessed(pattern):
            return Finding.UNUSED
        doubts = [_IF_UNSHOWN[kind] for kind in unshown(kinds, service, self._seen)]
        if "data" in kinds and service in self._seen and not self._logs_data(permission, called):
            doubts.append(Finding.NO_DATA_EVENTS)
        # A transaction, say, is recorded under its own name and allowed under its parts'.
        if not all(map(is_known_action, called)) or (report and not (is_untried or called)):
            doubts.append(Finding.SERVICE_USED)
        return max(doubts, default=Finding.UNUSED)

    def _report(self, service: str) -> LastAccessed | None:
        if self.report_read_at is None or "*" in service:
            return None
        if service not in self._reports:
            report = last_accessed(self._ledger, self._key, service, FOREVER)
            self._reports[service] = report if report and report.read_at >= self._since else None
        return self._reports[service]

    def _logs_data(self, permission: Statement, called: list[str]) -> bool:
        """Whether data events were seen on each resource: a trail may log only some."""
        data = [use for name in called if is_data_event(name) for use in self._calls[name]]
        return all(
            any(use.resource not in (None, ANY) and _may_be_on(use, resource) for use in data)
            or self._others_were_seen(permission.actions.values[0], resource)
            for resource in permission.resources.split()
        )

    def _others_were_seen(self, action: str, resource: Patterns) -> bool:
        key = resource_holder(action, resource.values[0], self._key.account)
        self._resources_asked += 1
        if key is None or resource.negated or self._resources_asked > _MOST_RESOURCES_ASKED:
            return False
        calls = self._ledger.load_usage(key, action)
        return any(calls.spans(use, self._since)[0] for use in calls)


def _may_be_on(use: Use, resources: Patterns) -> bool:
    """Whether the call may have been on one of the resources. Usage cuts objects and streams."""
    if use.resource in (None, ANY) or resources == Patterns():
        return True
    service = use.action.partition(":")[0]
    # A call such as `ec2:RunInstances` needs several resources, and its record lists only some.
    if service != "s3" and is_known_action(use.action) and len(resource_patterns(use.action)) > 1:
        return True
    parts = {"s3": "/*", "logs": ":*"}.get(service, "")
    return resources.overlaps(Patterns((f"{use.resource}", f"{use.resource}{parts}")))
