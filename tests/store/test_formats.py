"""A store of each format must open in every later release. Add a dump for each new format; never
edit an old one.

Each was written by the service of its format, from a file and with a PagerDuty on loopback:
`orders-api` has lost `app` and has paged after 20 failures and a denial, and the incident of
`given-up` was resolved by hand. The rows of `positions` and `replicas` were then deleted.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from detector.store.schema import REVISION
from tests.support.records import GOOD, put, refused

DUMPS = sorted(Path(__file__).with_name("formats").glob("*.sql"))


def test_the_current_format_has_a_dump():
    assert DUMPS[-1].stem == REVISION


@pytest.mark.parametrize("dump", DUMPS, ids=lambda path: path.stem)
def test_an_incident_from_an_old_store_goes_on_and_its_page_resolves(service, pagerduty, dump):
    running = service(receivers=[pagerduty.config])
    with closing(sqlite3.connect(running.folder / "detector.db")) as store:
        store.executescript(dump.read_text())
        # The dump ages, and would in time be cleaned up as the service starts.
        store.execute("UPDATE timelines SET sweep_at = 1e12")
        store.execute("UPDATE incidents SET ended_at = strftime('%s') WHERE ended_at IS NOT NULL")
        store.commit()
    running.start()
    running.feed([refused(300)])
    running.feed([refused(2)])
    given_up, lost = running.incidents()
    assert (given_up["resolution"], given_up["reason"]) == ("manual", "moved")
    assert (lost["failures"], lost["impact"]["denied"]) == (22, 1)
    assert lost["recovery"][0]["document"] == json.loads(GOOD)

    running.feed([put(400)])
    assert running.until(lambda: pagerduty.actions) == [("resolve", lost["id"])]
