import random

import pytest

from detector.access.ledger import usage_topic
from detector.store.schema import usage
from detector.store.usage import load_calls, record_usage
from detector.store.watches import save_watches
from detector.usage.calls import ANY, Use
from detector.util.durations import DAY, HOUR, MINUTE
from tests.support.records import START
from tests.support.store import driven
from tests.usage.facts import (
    API,
    SIZES,
    WORKER,
    Fact,
    drawn,
    facts_of,
    in_batches,
    usage_of,
    within_limits,
)

SEND = Use("sqs:SendMessage", "us-east-1", "arn:aws:sqs:us-east-1:111122223333:orders")
MIDNIGHT = START - START % DAY


@pytest.fixture
def store(store_url):
    with driven(store_url) as driver:
        yield driver


def save(store, facts):
    """Returns the news."""
    with store.store.transaction() as connection:
        return record_usage(connection, usage_of(facts), START)


def stored(store, keys=(API, WORKER), action=None):
    return facts_of({key: store.store.query(load_calls, key, action) for key in keys})


def on_queues(numbers, minute=START):
    return [Fact(API, SEND._replace(resource=f"{SEND.resource}{n}"), minute) for n in numbers]


@pytest.mark.slow
def test_the_store_holds_the_union_whatever_the_order_and_the_batches(store):
    chance = random.Random(1)
    by_holder = {API._replace(subject=f"role/{name}"): sizes for name, sizes in SIZES.items()}
    facts = [fact for key, sizes in by_holder.items() for fact in drawn(chance, sizes, key)]
    for batch in in_batches(chance, facts, 4):
        save(store, batch)
    assert stored(store, by_holder) == within_limits(facts)


@pytest.mark.parametrize("seed", range(3))
def test_small_commits_pass_the_limit_of_an_action(store, seed):
    chance = random.Random(seed)
    facts = drawn(chance, [100, 101, 130]) + drawn(chance, [2], WORKER)
    for batch in in_batches(chance, facts, 25):
        save(store, batch)
    expected = within_limits(facts)
    assert stored(store) == expected
    assert stored(store, action="sqs:Do1") == {f for f in expected if f.use.action == "sqs:Do1"}


def test_one_new_call_fills_a_holder_and_later_actions_are_on_any(store):
    facts = drawn(random.Random(1), [101] * 49 + [51])
    late = [Fact(API, SEND, START), Fact(API, SEND._replace(action="sqs:PurgeQueue"), START)]
    save(store, facts)
    assert {fact.use.resource for fact in stored(store, action="sqs:Do49")} > {"arn:aws:sqs:::q0"}
    for fact in late:
        save(store, [fact])
    assert stored(store) == within_limits(facts + late)
    assert {fact.use.resource for fact in stored(store)} == {ANY}


def test_news_is_the_new_minutes_of_what_is_watched(store):
    topics = [usage_topic(API, SEND.action), usage_topic(API, None)]
    with store.store.transaction() as connection:
        save_watches(connection, {b"reader": {(topic, ""): (0, 2**40) for topic in topics}})

    def news(*minutes):
        return {topic: [(minute, "") for minute in minutes] for topic in topics}

    assert save(store, [*on_queues(range(100)), Fact(WORKER, SEND, START)]) == news(START)
    assert save(store, on_queues(range(100))) == {}
    assert save(store, on_queues([0]) + on_queues([0], START + HOUR)) == news(START + HOUR)
    # Once the resource is ANY, the old minutes speak of other resources too.
    assert save(store, on_queues([100], START + DAY)) == news(START, START + HOUR, START + DAY)


def test_a_repeat_writes_nothing(store):
    save(store, facts := on_queues(range(3)))
    with store.store.transaction() as connection:
        connection.execute(usage.update().values(weight=77))
    save(store, facts)
    assert store.store.query(lambda c: c.execute(usage.select()).one()).weight == 77


def test_text_of_any_kind_and_length_is_kept(store):
    long = "".join(random.Random(1).choices("abcdefgh\0é", k=20_000))
    key = API._replace(subject="role/\0")
    facts = {Fact(key, Use("x:\0", long, None, long, long), minute) for minute in (0, START)}
    save(store, facts)
    assert stored(store, [key]) == facts


def test_the_sweep_coarsens_with_age_and_in_the_end_deletes(store):
    times = [MIDNIGHT + minutes * MINUTE for minutes in (5, 6, 70, 71)]
    facts = [Fact(API, SEND, time, kind) for time in times for kind in ("succeeded", "denied")]
    save(store, [*facts, *on_queues([1], MIDNIGHT + 30 * DAY)])

    def left_after(days, history=100 * DAY):
        store.clock = days * DAY
        store.sweep(history)
        own = [fact for fact in stored(store) if fact.use == SEND]
        minutes = sorted({fact.minute for fact in own})
        assert len(own) == 2 * len(minutes)
        return [(minute - MIDNIGHT) // MINUTE for minute in minutes]

    assert left_after(15) == [5, 6, 70, 71]
    assert left_after(23) == [6, 71]
    # A denial of 16 days ago can be judged again, by the 35 days before it.
    assert left_after(16 + 35, history=30 * DAY) == [6, 71]
    assert left_after(60) == [71]
    assert left_after(110) == []
    assert stored(store) == set(on_queues([1], MIDNIGHT + 30 * DAY))
    assert left_after(140) == []
    assert store.rows("usage") == 0


def test_the_sweep_reaches_every_call_and_frees_room_for_resources(store):
    others = [Fact(WORKER, Use(f"sqs:Do{number}"), START) for number in range(450)]
    recent = START + 90 * DAY
    save(store, others + on_queues(range(99)) + on_queues([99], recent))
    store.clock = 90 * DAY
    store.sweep()
    save(store, on_queues(range(100, 199), recent))
    assert stored(store) == set(on_queues(range(99, 199), recent))
