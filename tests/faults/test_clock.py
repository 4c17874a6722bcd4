"""No step of the clock loses a page, or holds one back."""

import time

import pytest

from detector.service.clock import Clock
from detector.store.positions import advance_watermark
from detector.util.durations import DAY, HOUR
from tests.faults.pages import loss_now, paged, until_paged
from tests.faults.test_isolation import REFUSE_ODD
from tests.sources.watching import in_store, subjects
from tests.support.records import START, delete, denied, loss, put, seconds_until_now
from tests.support.store import driven

FOLLOWED = "following a step of the wall clock"


def missed(role):
    """An incident that ends after an hour of silence."""
    now, options = seconds_until_now(), {"role": role, "by": f"{role}-deployer"}
    return [put(now - 3000, **options), delete(now - 20, **options), denied(now - 5, by=role)]


@pytest.mark.parametrize(
    ("step", "event_ahead", "is_followed"),
    [
        (3 * HOUR, -5, False),
        (3 * HOUR, 3 * HOUR - 900, True),
        (3 * HOUR, None, False),
        (-600, -5, False),
        (-600, -605, True),
        (2, -900, True),
    ],
)
def test_a_step_is_followed_if_it_is_small_or_an_event_bears_it_out(step, event_ahead, is_followed):
    clock = Clock(wall_offset=10**9)
    if event_ahead is not None:
        clock.saw_event(int(clock.now()) + event_ahead)
    clock.saw_wall_clock(10**9 + step)
    assert clock.offset == 10**9 + step * is_followed
    assert clock.disagreement == step * (not is_followed)


def test_a_wall_clock_that_goes_wrong_either_way_changes_nothing_for_an_hour(
    service, pagerduty, clock
):
    running = service(receivers=[pagerduty.config], hold="1s", env=clock.env).start()
    running.feed(missed("before"))
    for role, step in (("fast", 3 * HOUR), ("slow", -2 * DAY)):
        clock.set(step)
        running.feed(missed(role))
        running.until(
            lambda step=step: abs(running.metric("detector_clock_step_seconds") - step) < 1
        )
        until_paged(running, pagerduty, role)
    assert len(running.incidents("open")) == len(pagerduty.firing) == len(pagerduty.actions) == 3

    clock.skip(HOUR)
    running.until(lambda: running.metric("detector_clock_step_seconds") == 0)


@pytest.mark.parametrize("restarts", [False, True])
def test_what_a_fast_clock_has_ended_or_held_pages_once_it_is_put_right(
    service, pagerduty, clock, restarts
):
    clock.set(3 * HOUR)
    overrides = {"iam-removal-caused-denials": {"quiet": "1h"}}
    running = service(
        receivers=[pagerduty.config], hold="3s", env=clock.env, overrides=overrides
    ).start()
    running.feed(missed("ended"))
    running.until(lambda: running.incidents("resolved"))
    running.feed(loss_now("held"))
    if restarts:
        running.kill()
    clock.set(0)
    if restarts:
        running.start()
    running.until(lambda: paged(pagerduty) == {"ended", "held"})
    assert running.metric("detector_watermark_timestamp_seconds") <= time.time() + 1

    running.feed([put(seconds_until_now(), role=role) for role in ("ended", "held")])
    running.until(lambda: not pagerduty.firing)


def test_events_that_a_slow_clock_takes_for_the_future_are_kept(service, pagerduty, clock):
    clock.set(-2 * DAY)
    running = service(receivers=[pagerduty.config], env=clock.env).start()
    running.feed([*loss_now("victim"), put(seconds_until_now() + 30 * DAY, role="victim")])
    assert (running.incidents(), running.metric("detector_events_set_aside")) == ([], 3)
    running.stop()

    clock.set(0)
    until_paged(running.start(), pagerduty, "victim")
    assert running.metric("detector_events_set_aside") == 1
    running.stop()

    # What the store knows of the time outlasts the next boot with a slow clock.
    clock.set(-2 * DAY)
    running.start().feed(loss_now("next"))
    until_paged(running, pagerduty, "next")
    assert not running.logged(FOLLOWED)


def test_a_step_forward_does_not_cut_a_hold_short(service, pagerduty, clock):
    clock.set(-6 * HOUR)
    running = service(receivers=[pagerduty.config], hold="10m", env=clock.env).start()
    running.feed(loss_now("on-hold"))
    clock.set(0)
    running.until(lambda: running.logged(FOLLOWED))
    time.sleep(2)
    assert not pagerduty.actions


def test_a_clock_that_is_fast_from_the_start_deletes_only_what_the_events_show_to_be_old(
    service, clock
):
    running, now = service(env=clock.env), seconds_until_now()
    with driven(f"sqlite:///{running.folder}/detector.db") as store:
        for role, at in (("old", now - 100 * DAY), ("recent", now - DAY)):
            store.clock = at
            store.file([*loss(at, role=role), put(at + 9, role=role)])
    clock.set(500 * DAY)
    running.start().feed([put(now, role="other")])
    running.until(lambda: "old" not in subjects(running))
    assert subjects(running) == {"recent"}
    running.feed([put(now - DAY + 5, "late", role="recent")])
    assert running.metric("detector_events_ignored_total", reason="too_late") == 0


def test_what_failed_under_a_fast_clock_is_tried_again_once_that_is_put_right(
    service, pagerduty, clock
):
    now = seconds_until_now()
    running = service(receivers=[pagerduty.config], env=clock.env)
    with driven(f"sqlite:///{running.folder}/detector.db") as store:
        store.clock = now
        store.file(loss_now("odd-timer"), fold_later=True)
        with store.store.transaction() as connection:
            advance_watermark(connection, START + now + 3 * HOUR)
    in_store(running, REFUSE_ODD.replace("= 'role/odd'", "LIKE 'role/odd%'"))
    clock.set(3 * HOUR)
    running.start().feed([*loss_now("odd"), put(now + 30 * DAY)])
    running.until(lambda: running.metric("detector_isolated_total", stage="fold"))
    assert running.metric("detector_events_set_aside") == 2

    in_store(running, "DROP TRIGGER refuse")
    clock.set(0)
    running.feed([put(now, role="other")])
    running.until(lambda: paged(pagerduty) == {"odd", "odd-timer"})
    assert running.metric("detector_events_set_aside") == 1
