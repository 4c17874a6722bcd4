"""A loss that was paged for its denials stays one open incident while a nightly job fails."""

import pytest

from detector.util.durations import DAY, HOUR
from tests.access.stories import BOTH, READ, SEND, holders_of, role
from tests.support import iam
from tests.support.command import scan
from tests.support.iam import LONG_AGO
from tests.support.records import lines, seconds_until_now, shifted
from tests.support.service import without_ids
from tests.support.store import driven, folded_in_memory

NIGHTS = [HOUR, 25 * HOUR, 50 * HOUR, 75 * HOUR]
GROUP = "group/readers"
LOSSES = {
    "a policy is deleted": ("role/api", [*role(), iam.delete(0)]),
    "a new version": ("role/api", [*holders_of(BOTH, "role/api"), iam.new_version(0, SEND)]),
    "through a group": (
        "user/ops",
        [*role(READ, GROUP), iam.join(LONG_AGO + 2), iam.delete(0, holder=GROUP)],
    ),
    "a successor has less": (
        "role/api-v2",
        [
            *role(BOTH),
            iam.destroy(0),
            iam.create(1, "role/api-v2"),
            iam.put(2, "app", SEND, "role/api-v2"),
        ],
    ),
}


@pytest.mark.parametrize(("job", "change"), LOSSES.values(), ids=LOSSES)
@pytest.mark.slow
def test_each_nights_denial_keeps_it_open_through_retention(store_url, job, change):
    denials = {at: iam.denied(at, holder=job) for at in NIGHTS}
    seen = set()
    with driven(store_url) as store:
        store.clock = -30 * DAY
        store.file(change)
        for now in range(HOUR, NIGHTS[-1] + 26 * HOUR, HOUR):
            store.file([denials[now]] if now in denials else [])
            store.catch_up(now)
            store.sweep()
            seen |= {(each.id, each.resolution) for each in store.incidents().values()}
        store.catch_up(end := NIGHTS[-1] + 26 * HOUR)
        [incident] = store.incidents().values()
    assert seen == {(incident.id, None)}
    assert (incident.resolution, incident.impact.denied) == ("quiet", len(NIGHTS))
    assert folded_in_memory([*change, *denials.values()], end) == {incident.id: incident}


def test_scan_and_run_agree(service):
    story = [*role(), iam.delete(0), *map(iam.denied, NIGHTS), iam.tag(DAY * 4, {"a": "b"})]
    story = shifted(story, seconds_until_now() - DAY * 4)
    [incident] = found = scan("-", stdin=lines(story))["incidents"]
    assert (incident["status"], incident["impact"]["denied"]) == ("open", len(NIGHTS))
    running = service().start()
    running.feed(story)
    running.until(lambda: without_ids(running.incidents()) == without_ids(found))
    running.stop()
