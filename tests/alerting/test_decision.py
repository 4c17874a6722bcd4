import pytest

from detector.alerting.decision import AlertState, after_sending, next_notification
from detector.receivers.settings import Capabilities
from detector.store.alerts import Member
from detector.store.deliveries import DeliveryState
from tests.support.records import loss
from tests.support.store import folded_in_memory


def standing(records, clock):
    members = [Member(*each, 0, None) for each in folded_in_memory(records, clock).items()]
    return AlertState(members, [], 0, clock)


@pytest.mark.parametrize(("lost_at", "due"), [(100, None), (3600, "update")])
def test_another_policy_is_news_once_if_a_later_change_lost_it(lost_at, due):
    told = after_sending(DeliveryState(), "trigger", standing(loss(), 2), {})
    records = [*loss(), *loss(lost_at, name="logs")]
    assert next_notification(standing(records, 4000), told, Capabilities()) == due
    told = after_sending(told, "update", standing(records, 4000), {})
    assert next_notification(standing(records, 5000), told, Capabilities()) is None
