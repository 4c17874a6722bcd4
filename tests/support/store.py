"""Drives a real store with no service around it, on a clock that the test sets."""

import io
from contextlib import contextmanager

import sqlalchemy as sa

from detector.correlation.timelines import Timelines
from detector.decoding.prefilter import Known
from detector.incidents import retention
from detector.incidents.append import append_entries
from detector.incidents.recompute import recompute_due, recompute_stale
from detector.incidents.resolve import resolve_incident
from detector.incidents.rulebook import Rulebook
from detector.rules.loading import load_rules
from detector.rules.selector import Selector
from detector.service.intake import Intake
from detector.store import positions
from detector.store.database import Store
from detector.store.incidents import Filter, list_incidents
from detector.store.schema import metadata
from detector.store.watches import mark_stale
from detector.usage.calls import Usage
from detector.util.durations import DAY
from tests.support.records import START, lines

RULES = load_rules()
SELECTOR = Selector(RULES.values())
_RULEBOOK = Rulebook(RULES)


def read(records):
    """The entries and the usage of the records, as the service would commit them."""
    intake = Intake(SELECTOR, Known(), 2**32, usage=True)
    intake.read_file(io.BytesIO(lines(records).encode()), "records")
    entries, usage = [], Usage()
    while True:
        intake.count_usage()
        entries += intake.batch.entries
        usage.merge(intake.batch.usage)
        if intake.batch.is_last:
            return entries, usage
        intake.read_on()


def timeline_entries(records):
    return read(records)[0]


def folded_in_memory(records, now):
    """What `scan` would find."""
    timelines = Timelines()
    entries, timelines.all_usage = read(records)
    timelines.add(entries)
    return {each.id: each for each in timelines.incidents(RULES, START + now)}


def _until_done(step, connection, clock):
    while (done := step(connection, _RULEBOOK, clock)).has_worked:
        assert done.failures == []


class DrivenStore:
    """Times are seconds after START."""

    def __init__(self, store):
        self.store, self.clock = store, 0

    def file(self, records, **options):
        entries, usage = read(records)
        return self.append(entries, usage=usage, **options)

    def append(self, entries, **options):
        with self.store.transaction() as connection:
            return append_entries(connection, entries, _RULEBOOK, START + self.clock, **options)

    def catch_up(self, now):
        self.clock = max(self.clock, now)
        clock = START + self.clock
        with self.store.transaction() as connection:
            positions.advance_watermark(connection, START + now)
            for step in (recompute_due, recompute_stale):
                _until_done(step, connection, clock)

    def refold(self):
        """Folds every timeline again from its base, as a late event would."""
        with self.store.transaction() as connection:
            keys = connection.scalars(sa.select(metadata.tables["timelines"].c.key))
            mark_stale(connection, dict.fromkeys(keys, 0))
            _until_done(recompute_stale, connection, START + self.clock)

    def resolve_all(self):
        for incident in self.incidents().values():
            if incident.is_open:
                with self.store.transaction() as connection:
                    clock = START + self.clock
                    resolve_incident(connection, incident.id, "on-call", "", _RULEBOOK, clock)

    def sweep(self, history=30 * DAY):
        with self.store.transaction() as connection:
            _until_done(retention.sweep_timelines, connection, START + self.clock)
            retention.sweep_history(connection, START + self.clock)
            retention.sweep_ledger(connection, START + self.clock, history)
            while retention.sweep_usage(connection, START + self.clock, history):
                pass

    def incidents(self, *, withdrawn=False):
        with self.store.transaction(writes=False) as connection:
            found = list_incidents(connection, Filter())
        return {each.id: each for each in found if (each.resolution == "withdrawn") == withdrawn}

    def rows(self, table):
        with self.store.transaction(writes=False) as connection:
            return connection.scalar(sa.select(sa.func.count()).select_from(metadata.tables[table]))


@contextmanager
def driven(url):
    with Store(url) as store:
        store.migrate()
        with store.transaction() as connection:
            _RULEBOOK.register(connection)
        yield DrivenStore(store)
