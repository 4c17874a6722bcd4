import pytest

from detector.alerting.decision import AlertState, Send, Wait, after_sending, next_notification
from detector.receivers.settings import Capabilities
from detector.store.deliveries import DeliveryState
from detector.store.incidents import StoredIncident
from tests.support.records import loss
from tests.support.store import folded_in_memory


def alert_of(records, clock):
    members = [
        StoredIncident(each, b"", "", 0, None) for each in folded_in_memory(records, clock).values()
    ]
    return AlertState(members, [], 0, clock)


@pytest.mark.parametrize(("lost_at", "due"), [(100, Wait(None)), (3600, Send("update"))])
def test_another_policy_is_news_once_if_a_later_change_lost_it(lost_at, due):
    state = after_sending(DeliveryState(), "trigger", alert_of(loss(), 2), {})
    records = [*loss(), *loss(lost_at, name="logs")]
    assert next_notification(alert_of(records, 4000), state, Capabilities()) == due
    state = after_sending(state, "update", alert_of(records, 4000), {})
    assert next_notification(alert_of(records, 5000), state, Capabilities()) == Wait(None)
