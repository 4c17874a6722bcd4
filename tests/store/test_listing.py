"""The queries behind the list and an alert's totals, on both databases."""

import sqlite3
from contextlib import closing
from pathlib import Path

from detector.alerting.grouping import plan_alerts
from detector.config import Config
from detector.store.alerts import totals_of
from detector.store.incidents import Filter, list_stored
from detector.store.listing import WORST_FIRST, count_rows, earlier_times, list_rows, order_by
from detector.store.silences import list_silences
from tests.support.records import ACCOUNT, START, denied, loss, put
from tests.support.store import driven

OTHER = "444455556666"


def test_rows_are_sorted_and_totalled_with_a_relapse_as_one(store_url):
    with driven(store_url) as store:
        flaps = [e for at in (0, 5000, 5100) for e in (*loss(at, role="b"), put(at + 50, role="b"))]
        store.file([*flaps, *loss(10, role="c"), *loss(20, role="A", account=OTHER)])
        store.file([put(-99, role="c"), denied(30, by="c"), denied(31, by="c")])
        query = store.store.query

        def rows(order, **wanted):
            found = query(list_rows, Filter(**wanted), order, 10)
            earlier = query(earlier_times, found)
            return [e.incident.subject[5:] * (1 + len(earlier[e.incident.id])) for e in found]

        names = {ACCOUNT: "shop", OTHER: "bank"}
        for sort in ("subject", "account", "age", "problem", "-impact"):
            assert rows(order_by(sort, names)) == ["A", "c", "bb", "b"], sort
        for sort in ("-subject", "-account", "impact"):
            assert rows(order_by(sort, names)) == ["c", "A", "bb", "b"], sort
        assert query(count_rows, Filter()) == (4, 2)
        # A relapse that the filter leaves out hides nothing.
        assert rows(WORST_FIRST, subject="/b", since=START + 4000, until=START + 5010) == ["b"]

        with store.store.transaction() as connection:
            plan_alerts(connection, Config(), START + 100, START + 100)
        store.file([put(6000, role="A", account=OTHER)])
        [alert] = {row.alert for row in query(list_stored, Filter())} - {None}
        totals = query(totals_of, alert)
        assert totals[:-1] == (2, 1, 2, 1, 1, 1, ["s3:GetObject"])
        assert [(e.resolution, e.incidents) for e in totals.endings] == [("restored", 1)]
        assert query(list_silences, 0, expired=True, text="100%\0") == []


def test_the_incidents_of_an_earlier_format_are_totalled_too(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        old.executescript(Path(__file__).with_name("formats").joinpath("0008.sql").read_text())
    with driven(f"sqlite:///{tmp_path}/old.db") as store:
        found = store.store.query(list_stored, Filter())
        totals = [store.store.query(totals_of, alert) for alert in {row.alert for row in found}]
    assert [(one.denied, one.actions) for one in totals if one.open] == [(1, ["s3:GetObject"])]
    assert [ending.resolution for one in totals for ending in one.endings] == ["manual"]
