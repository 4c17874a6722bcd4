"""The list of incidents as a page shows it: sorted, open ones first, and a relapse as one row.

Only the rows that are shown are decoded, so a list costs about the same however long it is.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.access.ledger import FOREVER
from detector.rules.schema import Severity
from detector.store.incidents import (
    IS_OPEN,
    Filter,
    Matches,
    StoredIncident,
    conditions,
    count_matches,
    with_ids,
)
from detector.store.schema import incidents
from detector.util.durations import MINUTE

SORTS = ("subject", "account", "problem", "impact", "age")
"""The columns that a list can be sorted by. A `-` before one reverses it."""

Order = Sequence[sa.ColumnElement[Any]]

_GRAVEST_FIRST = sa.case(
    {severity: rank for rank, severity in enumerate(get_args(Severity))}, value=incidents.c.severity
)
NEWEST_FIRST: Order = (incidents.c.started_at.desc(),)
WORST_FIRST: Order = (
    _GRAVEST_FIRST,
    incidents.c.denied.desc(),
    incidents.c.is_harmless,
    incidents.c.missing.desc(),
    incidents.c.started_at,
    incidents.c.subject,
)
"""The order of `worst_first`."""

# For incidents that no alert ties together, such as silenced ones.
_RELAPSE_WITHIN = 15 * MINUTE


def order_by(sort: str, account_names: Mapping[str, str]) -> Order:
    """The order for one of `SORTS`. Impact begins with the most, and age with the youngest."""
    account: sa.ColumnElement[Any] = sa.func.coalesce(incidents.c.account, "")
    if account_names:
        account = sa.case(dict(account_names), value=incidents.c.account, else_=account)
    keys: dict[str, Order] = {
        "subject": [sa.func.lower(incidents.c.subject)],
        "account": [sa.func.lower(account)],
        "problem": [_GRAVEST_FIRST, incidents.c.rule],
        "impact": [-incidents.c.denied],
        "age": [-incidents.c.started_at],
    }
    chosen = keys[sort.removeprefix("-")]
    return [*(key.desc() if sort.startswith("-") else key for key in chosen), *NEWEST_FIRST]


def has_relapsed(wanted: Filter) -> sa.ColumnElement[bool]:
    """The condition that the same problem came again, in an incident that the filter also finds."""
    own, later = incidents.c, incidents.alias("later")
    last_start = sa.case((own.alert.is_(None), own.resolved_at + _RELAPSE_WITHIN), else_=FOREVER)
    return ~IS_OPEN & sa.exists().where(
        later.c.timeline == own.timeline,
        later.c.alert.is_not_distinct_from(own.alert),
        later.c.started_at > own.started_at,
        later.c.started_at <= last_start,
        later.c.rule == own.rule,
        later.c.key == own.key,
        later.c.resolution.is_distinct_from("withdrawn"),
        *conditions(replace(wanted, status=None), later),
    )


def list_rows(
    connection: Connection, wanted: Filter, order: Order, limit: int, offset: int = 0
) -> list[StoredIncident]:
    """One page of the list. A problem that came again is there as its latest incident."""
    query = sa.select(incidents.c.id).where(*conditions(wanted), ~has_relapsed(wanted))
    query = query.order_by(~IS_OPEN, *order, incidents.c.id).limit(limit).offset(offset)
    return with_ids(connection, connection.scalars(query).all())


def count_rows(connection: Connection, wanted: Filter) -> Matches:
    return count_matches(connection, wanted, ~has_relapsed(wanted))


def earlier_times(
    connection: Connection, found: Iterable[StoredIncident]
) -> dict[str, dict[str, int]]:
    """By each incident's id, the ids and starts of those that it is a relapse of, oldest first."""
    timelines = {stored.incident.id: stored.timeline for stored in found}
    problem = [incidents.c[name] for name in ("timeline", "alert", "rule", "key")]
    query = (
        sa.select(incidents.c.id, incidents.c.started_at, has_relapsed(Filter()), *problem)
        .where(incidents.c.timeline.in_(set(timelines.values())))
        .where(incidents.c.resolution.is_distinct_from("withdrawn"))
        .order_by(incidents.c.started_at)
    )
    earlier: dict[str, dict[str, int]] = {key: {} for key in timelines}
    runs: dict[tuple[Any, ...], dict[str, int]] = defaultdict(dict)
    for key, started_at, came_again, *which in connection.execute(query):
        run = runs[tuple(which)]
        if key in earlier:
            earlier[key] = dict(run)
        if came_again:
            run[key] = started_at
        else:
            run.clear()
    return earlier
