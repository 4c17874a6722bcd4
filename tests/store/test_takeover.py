"""Takes over the stores of both earlier releases, in mid-incident and with expired entries.

`write_dumps.py` made the dumps in `releases/`: each release's own service read `story.py` up to
09:29, and paged. A dump is named by the formats that it has had, and by its last day.
"""

import json
import time
import tracemalloc
import zlib
from pathlib import Path

import pytest
from msgspec import msgpack

from detector.store.database import Store
from tests.rules.examples import save
from tests.store import story
from tests.support import iam
from tests.support.dumps import load_dump, select
from tests.support.records import GOOD, START, loss

RELEASES = Path(__file__).with_name("releases")
OPEN = "SELECT id, subject FROM incidents WHERE ended_at IS NULL"


class Takeover:
    """Today's service on a dump, from noon of the dump's last day."""

    def __init__(self, service, pagerduty, clock, url, folder, name, edits=""):
        load_dump(url, RELEASES / f"{name}.sql.gz", edits)
        self.url, self.pagerduty, self.day = url, pagerduty, int(name.rpartition("-")[2])
        self.was_open = {row.subject: row.id for row in select(url, OPEN)}
        deliveries = select(url, "SELECT alert, told FROM deliveries")
        self.paged = {row.alert for row in deliveries if msgpack.decode(row.told).get("firing")}
        rules = {"rules": str(save(folder, story.OWN_RULE)), "overrides": story.OVERRIDES}
        self.running = service(store=url, receivers=[pagerduty.config], env=clock.env, **rules)
        self._clock, self._canaries = clock, []
        self.start()

    def start(self):
        """Returns once the stale timelines are folded, the clean-up has run, and all is sent."""
        self.noon = story.NINE + self.day * story.DAY + 3 * 3600
        self._clock.set(self.noon - time.time())
        self.running.start()
        self.running.feed([story.heartbeat(self.noon)])
        for pending in (
            "stale",
            f"watermark WHERE now < {self.noon}",
            f"timelines WHERE sweep_at < {self.noon} OR due_at < {self.noon}",
        ):
            self._until_none(pending)
        self.wait_for_pages()

    def wait_for_pages(self):
        """Has a new loss page and resolve, so that whatever was due before it has been sent."""
        role = f"canary-{len(self._canaries)}"
        self.running.feed(loss(self.noon - START - 60, role=role, by=role))
        self._canaries.append(canary := self.open()[f"role/{role}"]["id"])
        self.running.until(lambda: ("trigger", canary) in self.pagerduty.actions)
        self.running.feed([iam.put(self.noon - START, holder=f"role/{role}")])
        self.running.until(lambda: ("resolve", canary) in self.pagerduty.actions)

    def open(self):
        found = self.running.incidents("open")
        assert len({each["subject"] for each in found}) == len(found), "one is listed twice"
        return {each["subject"]: each for each in found}

    def open_ids(self):
        return {subject: incident["id"] for subject, incident in self.open().items()}

    @property
    def sent(self):
        return sorted(each for each in self.pagerduty.actions if each[1] not in self._canaries)

    def mend(self):
        """Checks that the mends restore what is open, and that each page is resolved once."""
        before, told = self.open_ids(), self.sent
        firing = (self.paged | self.pagerduty.firing) - {
            key for how, key in told if how == "resolve"
        }
        self.running.feed(story.mends(self.day))
        self.running.until(lambda: not self.open())
        ends = {each["id"]: each["resolution"] for each in self.running.incidents()}
        assert {subject: ends[id_] for subject, id_ in before.items()} == dict.fromkeys(
            before, "restored"
        )
        self.wait_for_pages()
        expected = sorted([*told, *(("resolve", alert) for alert in firing)])
        self.running.until(lambda: len(self.sent) >= len(expected))
        assert self.sent == expected

    def _until_none(self, rows):
        self.running.until(lambda: not select(self.url, f"SELECT 1 FROM {rows}"))


@pytest.fixture
def take_over(service, pagerduty, clock, tmp_path):
    def make(name, url=f"sqlite:///{tmp_path}/store.db", edits=""):
        return Takeover(service, pagerduty, clock, url, tmp_path, name, edits)

    return make


def check_all_goes_on(taken):
    assert len(taken.was_open) > 10
    assert taken.open_ids() == taken.was_open
    assert taken.sent == []
    found = taken.open()
    for subject in ("role/retried", "role/inline-edit-denied", "bucket/bucket-replace-refused"):
        [recovery] = found[subject]["recovery"]
        assert recovery["document"]["Statement"][0]["Effect"] == "Allow"
        assert "-policy" in recovery["command"]
    assert found["role/retried"]["recovery"][0]["document"] == json.loads(GOOD)
    assert "attach-role-policy" in found["role/slow"]["recovery"][0]["command"]
    assert found["role/cloudtrail-detector-drill"]["title"].startswith("Drill: ")
    taken.mend()


def test_a_store_in_mid_incident(take_over):
    """0008's release stopped at 09:29. The denials' incidents would have gone quiet by 10:30."""
    check_all_goes_on(take_over("0008-day-0"))


def test_a_store_of_the_first_release_in_mid_incident(take_over):
    """0001's release stopped at 09:29. It only warned of a grant that a tool had undone."""
    taken, undone = take_over("0001-day-0"), "role/each-inline-remove-last"
    page = taken.open()[undone]
    assert (page["rule"], page["severity"]) == ("iam-access-undone", "critical")
    assert taken.open_ids() == taken.was_open | {undone: page["id"]}
    assert taken.sent == [("trigger", page["id"])]

    # A new event folds these again, and their resolves by hand hold under today's rules too.
    at = taken.noon - START
    taken.running.feed([iam.put(at, "more", "{}", holder=e) for e in story.RESOLVED_BY_HAND])
    assert not taken.open().keys() & story.RESOLVED_BY_HAND
    taken.mend()


@pytest.mark.parametrize("name", ["0001-day-20", "0008-day-20"])
def test_a_store_whose_entries_have_expired(take_over, store_url, name):
    """The release ran again on days 15 and 20, and deleted the entries and attempts of day 0."""
    taken = take_over(name, store_url)
    assert taken.open()["role/retried"]["failures"] == 3
    check_all_goes_on(taken)


def test_a_store_that_both_releases_have_had(take_over):
    """0001's release stopped at 09:29, and 0008's took its store over on day 20."""
    check_all_goes_on(take_over("0001-then-0008-day-20"))


def test_a_store_whose_ledger_has_forgotten_the_losses(take_over):
    """0008's release ran on days 15 and 20, and on day 40 with `history: 30d`."""
    taken = take_over("0008-day-40")
    billing = taken.open()["role/billing"]
    assert (billing["failures"], billing["impact"]["denied"]) == (1, 3)
    check_all_goes_on(taken)


def test_the_incidents_outlast_the_next_clean_ups(take_over):
    """The dump of day 20, whose incidents rest on what the migration has put back."""
    taken = take_over("0008-day-20")
    for day in (40, 60):
        taken.running.stop()
        taken.day = day
        taken.start()
    taken.running.feed([iam.tag(taken.noon - START, {"a": "b"}, holder="role/billing")])
    check_all_goes_on(taken)


@pytest.mark.parametrize("name", ["0001-mended-day-0", "0001-mended-day-15"])
def test_an_incident_that_outlasted_its_mend_ends(take_over, name):
    """0001's release read the mends too, and for the second dump ran again on day 15."""
    taken = take_over(name)
    assert taken.was_open.keys() == {"role/attach-swap-typo", "role/rp-prefix-malformed"}
    assert taken.open() == {}
    ends = {each["id"]: each["resolution"] for each in taken.running.incidents()}
    assert [ends[each] for each in taken.was_open.values()] == ["restored", "restored"]
    assert taken.sent == sorted(("resolve", alert) for alert in taken.paged)


def test_rows_that_cannot_be_decoded_cost_no_incident(take_over):
    """The dump of day 20, with a broken row in each table that the migration reads."""
    own = "timeline = (SELECT key FROM timelines WHERE subject = '{}')".format
    edits = f"""
        UPDATE snapshots SET state = x'c1' WHERE {own("role/slow")};
        UPDATE entries SET body = CAST('refused' AS BLOB) WHERE {own("role/retried")};
        UPDATE incidents SET body = x'c1' WHERE {own("role/inline-edit-denied")};
        INSERT INTO attempts VALUES (x'00', 0, x'00', 0, x'9101');
        INSERT INTO rule_versions VALUES ('unused', x'7b');
    """
    taken = take_over("0008-day-20", edits=edits)
    assert taken.open_ids() == taken.was_open
    assert taken.sent == []
    assert taken.open()["role/inline-edit-denied"]["recovery"][0]["document"]


@pytest.mark.slow
def test_memory_does_not_grow_with_the_store(tmp_path):
    """The dump of day 20, with copies of its attempts, its entries and a base under other keys."""
    peaks = []
    for copies in (500, 2500):
        numbers = f"""WITH RECURSIVE numbers (n) AS
            (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {copies})"""
        edits = f"""
            {numbers} INSERT INTO attempts SELECT topic, time, randomblob(12), stored_at, body
                FROM attempts, numbers;
            {numbers} INSERT INTO entries SELECT timeline, time, randomblob(12), 0, stored_at, body
                FROM entries, numbers WHERE NOT is_denial;
            {numbers} INSERT INTO snapshots SELECT randomblob(16), through, 0, version, state
                FROM (SELECT * FROM snapshots ORDER BY length(state) LIMIT 1), numbers;
        """
        url = f"sqlite:///{tmp_path}/{copies}.db"
        load_dump(url, RELEASES / "0008-day-20.sql.gz", edits)
        with Store(url) as store:
            tracemalloc.start()
            store.migrate()
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        states = select(url, "SELECT state FROM snapshots")
        assert len(states) > copies
        assert all(b"episodes" in zlib.decompress(row.state) for row in states)
    assert peaks[1] < 1.5 * peaks[0]
