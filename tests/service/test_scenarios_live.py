from datetime import datetime
from time import time

from tests.support.command import scan
from tests.support.records import ACCOUNT, lines, shifted
from tests.support.scenarios import SCENARIOS, cut_to
from tests.support.service import without_ids


def test_every_story_ending_now_gives_what_scan_gives(service, store_url, tmp_path):
    """The stories run side by side, each in accounts of its own."""
    running = service(store=store_url).start()
    end = int(time()) - 1
    stories = {}
    for number, scenario in enumerate(SCENARIOS):
        records = scenario.records
        newest = max(datetime.fromisoformat(each["eventTime"]).timestamp() for each in records)
        text = lines(shifted(records[::-1], end - newest))
        stories[f"{number:012}"] = (scenario, text.replace(ACCOUNT, f"{number:012}"))
    everything = "".join(text for _, text in stories.values())
    expected = without_ids(scan("-", stdin=everything)["incidents"])

    running.trail.write_text(everything)
    running.until(lambda: without_ids(running.incidents()) == expected)

    moved = ("account", "started_at", "resolved_at")
    incidents = running.incidents()
    for account, (scenario, _) in stories.items():
        answer = [{k: v for k, v in each.items() if k not in moved} for each in scenario.expected]
        found = [each for each in incidents if each["account"] == account]
        assert cut_to(found, answer) == answer, scenario.name
    running.stop()
