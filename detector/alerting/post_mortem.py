"""A stored incident or alert as one HTML file, with who was told when and who resolved it."""

from collections.abc import Sequence

from sqlalchemy import Connection

from detector.alerting import lookup
from detector.config import Config
from detector.report.page.render import render
from detector.report.page.views import AlertView
from detector.store.incidents import StoredIncident, require_incident
from detector.store.listing import earlier_times, with_ids

_MOST_TOLD = 20


def post_mortem(
    connection: Connection, config: Config, kind: lookup.Kind, which: str, clock: float
) -> str:
    """The file. It tells the worst incidents in full, each with the earlier times of a relapse."""
    alert = None
    if kind == "alerts":
        found = lookup.load_alert(connection, which)
        rows, latest = lookup.rows_of(connection, found.worst), found.worst
        lead = lookup.view_of(config, lookup.Notified(latest[0]))
        alert = AlertView(which, lead, rows, found.totals, found.notifications, ())
    else:
        latest = [require_incident(connection, which)]
        rows = lookup.rows_of(connection, latest)
    in_full = _with_earlier_times(connection, latest)
    told = lookup.with_details(connection, config, in_full)
    return render(
        "post_mortem.html",
        alert=alert,
        rows=rows,
        incidents=[lookup.view_of(config, notified) for notified in told],
        is_cut=len(told) < sum(1 + len(row.earlier) for row in rows),
        written_at=clock,
        account_names=config.directory.names,
    )


def _with_earlier_times(
    connection: Connection, latest: Sequence[StoredIncident]
) -> list[StoredIncident]:
    earlier = earlier_times(connection, latest[:_MOST_TOLD])
    ids = [key for last, before in earlier.items() for key in (last, *reversed(before))]
    return with_ids(connection, ids[:_MOST_TOLD])
