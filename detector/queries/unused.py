"""Whether a role or user has used a permission. Silence counts only where a use would show."""

from enum import IntEnum
from functools import cached_property

from detector.access.last_accessed import LastAccessed, last_accessed, report_read_at
from detector.access.ledger import FOREVER, Ledger
from detector.cloudtrail.subjects import SubjectKey
from detector.policy.catalogue import is_known_action, resource_patterns
from detector.policy.patterns import Patterns, matches
from detector.policy.statements import Statement
from detector.usage.calls import ANY, Use, resource_holder
from detector.usage.coverage import AccountCoverage
from detector.usage.visibility import visibilities
from detector.util.grouping import grouped

_MOST_RESOURCES_ASKED = 20


class Finding(IntEnum):
    """What is known of one permission. For several holders or statements, the highest counts."""

    UNUSED = 0
    OTHER_HOLDERS = 1
    NO_WRITES = 2
    NO_READS = 3
    SERVICE_USED = 4
    NO_DATA_EVENTS = 5
    UNSURE = 6
    NEVER_SHOWN = 7
    USED = 8


DOUBTS = {
    Finding.OTHER_HOLDERS: "it may have holders that were not looked at",
    Finding.NO_WRITES: "no successful writes were seen in the account",
    Finding.NO_READS: "no successful reads were seen in the account",
    Finding.SERVICE_USED: "the service was used in a way that the trail does not spell out",
    Finding.NO_DATA_EVENTS: "no data events were seen on its resources",
    Finding.UNSURE: "CloudTrail is not known to record every use",
    Finding.NEVER_SHOWN: "no event shows every use",
}


class Evidence:
    """What one role or user was seen to do since a time."""

    def __init__(
        self, ledger: Ledger, key: SubjectKey, uses: list[Use], seen: AccountCoverage, since: int
    ) -> None:
        """`uses` are its calls that succeeded."""
        self._ledger, self._key, self._seen, self._since = ledger, key, seen.seen, since
        self._calls = grouped((use.action.lower().partition(":")[0], use) for use in uses)
        self._reports: dict[str, LastAccessed | None] = {}
        self._resources_asked = 0

    @cached_property
    def report_read_at(self) -> int | None:
        return report_read_at(self._ledger, self._key, FOREVER)

    def uses_of(self, permission: Statement) -> list[Use]:
        """The calls that a statement with one action may have allowed, whatever its conditions."""
        (pattern,), excepted = permission.actions.sides()
        service = pattern.lower().partition(":")[0]
        lists = self._calls.values() if "*" in service else [self._calls.get(service, [])]
        return [
            use
            for calls in lists
            for use in calls
            if matches(pattern, use.action, cased=False)
            and not any(matches(other, use.action, cased=False) for other in excepted)
            and _may_be_on(use, permission.resources)
        ]

    def silence_on(self, permission: Statement) -> Finding:
        """What it means that no call was seen to use a statement with one action."""
        (pattern,), _ = permission.actions.sides()
        kinds, service = visibilities(pattern), pattern.lower().partition(":")[0]
        report, calls = self._report(service), self._calls.get(service, [])
        is_untried = report and (report.tried_at or -1) < self._since <= report.read_at
        # The report has only the calls to a service itself, and so lacks `iam:PassRole`.
        if is_untried and not calls and not matches(pattern, "iam:PassRole", cased=False):
            return Finding.UNUSED
        # A transaction, say, is recorded under its own name and allowed under its parts'.
        is_unexplained = not all(is_known_action(use.action) for use in calls)
        doubts = {
            Finding.NEVER_SHOWN: "never" in kinds,
            Finding.UNSURE: "unsure" in kinds,
            Finding.NO_DATA_EVENTS: "data" in kinds and not self._logs_data(permission, calls),
            Finding.SERVICE_USED: is_unexplained or bool(report and not (is_untried or calls)),
            Finding.NO_READS: "read" in kinds and "read" not in self._seen,
            Finding.NO_WRITES: "write" in kinds and "write" not in self._seen,
        }
        return max((doubt for doubt in doubts if doubts[doubt]), default=Finding.UNUSED)

    def _report(self, service: str) -> LastAccessed | None:
        if self.report_read_at is None or "*" in service:
            return None
        if service not in self._reports:
            report = last_accessed(self._ledger, self._key, service, FOREVER)
            self._reports[service] = report if report and report.read_at >= self._since else None
        return self._reports[service]

    def _logs_data(self, permission: Statement, calls: list[Use]) -> bool:
        """Whether data events were seen on each resource: a trail may log only some."""
        data = [use for use in calls if visibilities(use.action) == {"data"}]
        return "data" in self._seen and all(
            any(use.resource not in (None, ANY) and _may_be_on(use, resource) for use in data)
            or self._others_were_seen(permission.actions.values[0], resource)
            for resource in permission.resources.split()
        )

    def _others_were_seen(self, action: str, resource: Patterns) -> bool:
        key = resource_holder(action, resource.values[0], self._key.account)
        self._resources_asked += 1
        if key is None or resource.negated or self._resources_asked > _MOST_RESOURCES_ASKED:
            return False
        calls = self._ledger.usage(key, action, self._since, FOREVER).values()
        return any(outcomes.succeeded.last(self._since, FOREVER) for outcomes in calls)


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
