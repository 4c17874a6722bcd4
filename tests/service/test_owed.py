import pytest

from detector.receivers.settings import Habits
from detector.service.owed import Standing, after_sending, owed
from detector.store.alerts import Member
from detector.store.deliveries import Told
from tests.support.records import loss
from tests.support.store import folded_in_memory


def standing(records, clock):
    members = [Member(*each, 0, None) for each in folded_in_memory(records, clock).items()]
    return Standing(members, [], 0, clock)


@pytest.mark.parametrize(("lost_at", "due"), [(100, None), (3600, "update")])
def test_another_policy_is_news_once_if_a_later_change_lost_it(lost_at, due):
    told = after_sending(Told(), "trigger", standing(loss(), 2), {})
    records = [*loss(), *loss(lost_at, name="logs")]
    assert owed(standing(records, 4000), told, Habits()) == due
    told = after_sending(told, "update", standing(records, 4000), {})
    assert owed(standing(records, 5000), told, Habits()) is None
