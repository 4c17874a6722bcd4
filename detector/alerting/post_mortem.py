"""A stored incident or alert as one HTML file, with who was told when and who resolved it."""

from sqlalchemy import Connection

from detector.alerting import lookup
from detector.config import Config
from detector.report.page.render import render
from detector.store.incidents import require_incident, with_ids

_MOST_TOLD = 20


def post_mortem(
    connection: Connection, config: Config, kind: lookup.Kind, which: str, clock: float
) -> str:
    """The HTML, which tells the worst incidents in full, with the earlier times of a relapse."""
    if kind == "alerts":
        found = lookup.load_alert(connection, which)
        alert, latest = lookup.alert_view(connection, config, found), found.worst
    else:
        alert, latest = None, [require_incident(connection, which)]
    rows = alert.rows if alert else lookup.rows_of(connection, latest)
    ids = [key for row in rows for key in (row.incident.id, *reversed(list(row.earlier)))]
    told = lookup.with_details(connection, config, with_ids(connection, ids[:_MOST_TOLD]))
    return render(
        "post_mortem.html",
        alert=alert,
        rows=rows,
        incidents=[lookup.view_of(config, notified) for notified in told],
        is_cut=len(told) < len(ids),
        written_at=clock,
        account_names=config.directory.names,
    )
