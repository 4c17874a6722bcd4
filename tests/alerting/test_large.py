"""What is read of an alert, and of its ways back, stays small however large those are."""

import pytest

from detector.alerting import lookup, members
from detector.store.alerts import create_alert, members_of
from detector.store.schema import incidents
from tests.support import iam
from tests.support.records import denied, loss, policy, put
from tests.support.store import driven

ROLES = [f"r{number}" for number in range(6)]


@pytest.fixture
def driver(store_url):
    with driven(store_url) as opened:
        yield opened


def test_only_changed_incidents_are_read_again_and_a_few_at_a_time(driver, monkeypatch):
    monkeypatch.setattr(members, "READ_AT_ONCE", 4)
    monkeypatch.setattr(members, "KEPT_FROM", 4)
    driver.file([record for role in ROLES for record in loss(role=role)])
    with driver.store.transaction() as connection:
        create_alert(connection, "a", "rollout")
        connection.execute(incidents.update().values(alert="a"))
    cache = members.MemberCache()

    def read():
        return driver.store.query(cache.read, "a")

    def stored():
        return driver.store.query(members_of, "a"), True

    assert [read(), whole := read()] == [(None, False), stored()]
    assert all(old is new for old, new in zip(whole.incidents, read().incidents, strict=True))

    # More denials hold back no message, but no alert is judged by a part of its endings.
    driver.file([denied(30, by=role) for role in ROLES])
    partly, is_current = read()
    assert (sum(one.incident.impact.denied for one in partly), is_current) == (4, False)
    assert read() == stored()
    driver.file([put(60, role=role) for role in ROLES])
    assert [read(), read()] == [(None, False), stored()]


def test_the_ways_back_of_a_list_share_one_limit_on_holders(driver, monkeypatch):
    """A role's way back concerns all who have the policy that was narrowed."""
    monkeypatch.setattr(lookup, "MOST_HOLDERS", len(ROLES) + 1)
    story = [iam.create_policy(iam.LONG_AGO), iam.new_version(0, policy("sqs:*")), *loss(60)]
    story += [iam.attach(iam.LONG_AGO + 1, holder=f"role/{role}") for role in ROLES]
    driver.file([*story, *(iam.denied(30, holder=f"role/{role}") for role in ROLES[:2])])
    found = sorted(driver.incidents().values(), key=lambda one: one.subject, reverse=True)
    ways_back = driver.store.query(lookup.read_ways_back, found)
    assert [one.subject for one in found] == ["role/r1", "role/r0", "role/orders-api"]
    assert [(one.is_left_out, len(one.plan.calls)) for one in ways_back] == [
        *((False, 1), (True, 0), (False, 1))
    ]
