"""The receiver that is used when no other is set."""

from structlog.testing import capture_logs

from detector.receivers import log
from tests.receivers.alerts import alert, role_names, rollout
from tests.support.records import denied


async def test_every_incident_has_a_line_and_only_the_worst_a_story(receiver, monkeypatch):
    monkeypatch.setattr(log, "MOST_STORIES", 1)
    names = role_names(3)
    with capture_logs() as lines:
        await receiver(type="log")(alert(*rollout(names), denied(30, by=names[2])))
    told = [(line["subject"], "way_back" in line) for line in lines]
    assert told == [(f"role/{names[number]}", number == 2) for number in (2, 0, 1)]
    assert all(line["summary"] and line["alert_restore_command"] for line in lines)
