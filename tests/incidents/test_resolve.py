"""A manual resolve is dated by the clock, and the events before it may not all have been read."""

from detector.incidents.resolve import resolve_incident
from detector.incidents.rulebook import Rulebook
from tests.support.records import START, loss, put, refused
from tests.support.store import RULES, driven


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
