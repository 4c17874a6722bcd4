"""What must hold of every story, however odd."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.access.ledger import FOREVER
from detector.correlation.fold import State, by_second
from detector.correlation.subject import Subject
from detector.correlation.verdict import conclude, is_settled, settled
from detector.correlation.witness import Witness
from detector.util.durations import DAY
from tests.correlation.folding import (
    RULES,
    call_of,
    create_role,
    delete_role,
    denied_put,
    incidents,
    timelines_of,
)
from tests.support.records import START, delete, denied, put, refused

NAMED = st.tuples(
    st.sampled_from([delete, put, refused]), st.sampled_from([("app",), ("APP",), ("logs",)])
)
NAMELESS = st.tuples(st.sampled_from([create_role, delete_role, denied_put, denied]), st.just(()))
GAPS = st.sampled_from([0, 0, 1, 1, 30, 61, 300, 900, 3600, 90000])


@st.composite
def stories(draw):
    steps = st.tuples(GAPS, NAMED | NAMED | NAMELESS, st.sampled_from(["deployer", "orders-api"]))
    at, records = 0, []
    for gap, (make, args), by in draw(st.lists(steps, min_size=8, max_size=30)):
        at += gap
        records.append(make(at, *args, by=by) | {"eventID": str(len(records))})
    return records, at + draw(GAPS)


@settings(max_examples=100)
@given(stories())
@pytest.mark.slow
def test_incidents_are_well_formed_and_a_rule_has_at_most_one_open(story):
    records, now = story
    found = incidents(*records, now=now)
    for each in found:
        assert each.started_at <= each.last_seen_at <= (each.resolved_at or START + now)
        assert bool(each.missing) == (each.is_open and bool(each.losses))
    still_open = [(each.rule, each.subject, each.key) for each in found if each.is_open]
    assert len(still_open) == len(set(still_open))


@settings(max_examples=100)
@given(stories())
@pytest.mark.slow
def test_a_state_that_is_settled_and_stored_after_every_second_folds_to_the_same(story):
    records, now = story
    now += START
    ledger = timelines_of(map(call_of, records))
    for key, entries in ledger:
        whole, stored, checkpoint = State(), State(), -1
        seconds = list(by_second(entries))
        Witness(whole, RULES, Subject(ledger, key, RULES.values()), -1, seconds).finish()
        for time in [*(time for time, _ in seconds), FOREVER]:
            later = [second for second in seconds if second[0] > checkpoint]
            subject = Subject(ledger, key, RULES.values())
            Witness(stored, RULES, subject, checkpoint, later).finish(until=time)
            stored, checkpoint = settled(stored, RULES, min(time, now - DAY), now), time
            stored = msgspec.msgpack.decode(msgspec.msgpack.encode(stored), type=State)
        expected = [
            each
            for each in conclude(whole, RULES, subject, now).incidents
            if not is_settled(each, stored.settled_before)
        ]
        assert conclude(stored, RULES, subject, now).incidents == expected
