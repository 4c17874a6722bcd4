"""What IAM's last-accessed report says: when a role last tried each service that it may use.

The report is kept as usage. A service is the role's call `SERVICE:*`, with the minute of each last
attempt that was read. An attempt may have been denied, so it shows a need and never a success.
The minutes in which the report was read are filed apart, where they cannot pass for a call.
"""

from collections.abc import Mapping
from typing import NamedTuple

from detector.access.holdings import holdings_at
from detector.access.ledger import EXISTENCE, FOREVER, Ledger
from detector.access.losses import change_times
from detector.cloudtrail.event import Event, is_person
from detector.cloudtrail.subjects import SubjectKey
from detector.policy.patterns import Patterns
from detector.policy.permissions import Statements
from detector.usage.calls import Usage, Use
from detector.usage.history import CallHistory
from detector.util.durations import MINUTE

_READING = Use("last-accessed")


class LastAccessed(NamedTuple):
    read_at: int
    """When the report was last read. It may lack the four hours before that."""
    tried_at: int | None
    """When the role last tried the service, or None if the report shows it unused."""

    def is_untried_since(self, time: int) -> bool:
        """Whether the report was read at that time or later, and shows no try since."""
        return (self.tried_at or -1) < time <= self.read_at


def report_usage(role: SubjectKey, arn: str, tried_at: Mapping[str, int], read_at: int) -> Usage:
    """One report as usage. `tried_at` is by service, such as `s3`."""
    usage, by_person = Usage(), is_person(arn, None, in_console=False)
    usage[_readings_key(role)].outcomes(_READING).succeeded.add(read_at)
    for service, time in tried_at.items():
        usage[role].outcomes(Use(f"{service}:*", by_person=by_person)).succeeded.add(time)
    return usage


def report_read_at(ledger: Ledger, role: SubjectKey, time: int) -> int | None:
    """The last minute up to `time` in which the role's report was read."""
    return ledger.call_history(_readings_key(role), _READING, 0, time).succeeded.last(0, time)


def last_accessed(ledger: Ledger, role: SubjectKey, service: str, time: int) -> LastAccessed | None:
    """What the role's report said of a service such as `s3`, or None if it has said nothing.

    It has said nothing if it was never read, or was read for an earlier role of that name. Nor does
    it list a service that the role's policies did not allow at the time.
    """
    if (read_at := report_read_at(ledger, role, time)) is None:
        return None
    use, minute_end = Use(f"{service.lower()}:*"), read_at + MINUTE - 1
    created = ledger.slots(role, time).get(EXISTENCE)
    had = holdings_at(ledger, role, minute_end).permissions().statements
    if (created and created.time > minute_end) or not allows_service(had, use.action):
        return None
    since = created.time if created else 0
    attempts = CallHistory.of(use, ledger.usage(role, use.action, since, time)).succeeded
    return LastAccessed(read_at, attempts.last(since, time))


def allows_service(statements: Statements, service: str) -> bool:
    """Whether any of the statements allows an action of a service, given as `s3:*`."""
    actions = Patterns((service,))
    return any(statement.allows and statement.actions.overlaps(actions) for statement in statements)


def service_given_back(ledger: Ledger, role: SubjectKey, service: str, after: int) -> Event | None:
    """The first change after a time that lets the role use some action of the service again."""
    for time, rows in change_times(ledger, role, after + 1, FOREVER).items():
        if allows_service(holdings_at(ledger, role, time).permissions().statements, service):
            return rows[-1].event
    return None


def _readings_key(role: SubjectKey) -> SubjectKey:
    return role._replace(subject=f"last-accessed/{role.subject}")
