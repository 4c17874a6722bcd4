"""A manual resolve is dated by the clock, and the events before it may not all have been read."""

from detector.incidents.resolve import resolve_incident
from detector.incidents.rulebook import Rulebook
from tests.access.stories import role
from tests.support import iam
from tests.support.records import START, loss, policy, put, refused
from tests.support.store import RULES, driven

NARROWED = [
    *role(policy("s3:GetObject", "sqs:SendMessage", "sns:Publish")),
    iam.put(0, document=policy("sqs:SendMessage", "sns:Publish")),
    iam.denied(50),
]
NARROWED_AGAIN = iam.put(100, document=policy("sns:Publish"))


def resolve_at(store, at):
    [incident_id] = [key for key, each in store.incidents().items() if each.is_open]
    with store.store.transaction() as connection:
        resolve_incident(connection, incident_id, "on-call", "moved", Rulebook(RULES), START + at)


def still_missing(store):
    return [name for each in store.incidents().values() for name in each.missing]


def test_it_does_not_cover_a_loss_that_had_not_been_read(store_url):
    with driven(store_url) as store:
        store.file(loss())
        resolve_at(store, 900)
        store.file(loss(600, name="logs"))
        assert "logs" in still_missing(store)
        resolve_at(store, 1000)
        assert still_missing(store) == []


def test_it_covers_retries_that_had_not_been_read_and_a_loss_that_healed(store_url):
    with driven(store_url) as store:
        store.file(loss())
        resolve_at(store, 900)
        store.file([refused(500), *loss(600, name="logs"), put(700, "logs"), refused(950)])
        assert [each.resolution for each in store.incidents().values()] == ["manual"]


def test_it_does_not_cover_a_further_narrowing_that_had_not_been_read(store_url):
    with driven(store_url) as store:
        store.file(NARROWED)
        resolve_at(store, 900)
        store.file([NARROWED_AGAIN, iam.denied(200, "sqs:SendMessage")])
        assert still_missing(store) == ["app"]
        resolve_at(store, 1000)
        store.file([iam.denied(1100), iam.denied(1100, "sqs:SendMessage")])
        assert still_missing(store) == []


def test_it_does_not_cover_a_further_narrowing_that_nothing_had_missed_yet(store_url):
    with driven(store_url) as store:
        store.file([*NARROWED, NARROWED_AGAIN, iam.denied(150)])
        resolve_at(store, 900)
        store.file([iam.denied(1000)])
        assert still_missing(store) == []
        store.file([iam.denied(1100, "sqs:SendMessage")])
        assert still_missing(store) == ["app"]
