"""After an interruption the sources are read before anyone is paged, unless they are dead."""

import math
import time
from contextlib import contextmanager

import pytest

from detector.service.catch_up import read_up_to
from detector.store.positions import Shard
from detector.util.durations import DAY, HOUR
from tests.faults.pages import loss_now, paged, until_paged
from tests.sources.watching import in_store
from tests.support.faults import paused
from tests.support.records import delete, denied, lines, put, record, seconds_until_now

NOISE = [record(2, "s3:ListBuckets")] * 5000


@pytest.mark.parametrize(
    ("shard", "expected"),
    [
        (Shard("up", 998, 998, False, False), math.inf),
        (Shard("up", 998, 998, True, False), 998),
        (Shard("failing", 998, 998, False, False), 998),
        (Shard("up", 900, 900, False, False), 900),
        (Shard("up", 100, 998, True, False), 100),
        (Shard("failing", 600, 600, True, False), math.inf),
    ],
)
def test_a_shard_is_waited_for_unless_it_is_current_or_dead(shard, expected):
    assert read_up_to([shard], 1000, current_since=996, failing=["failing"]) == expected


@contextmanager
def store_stopped(postgres):
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()


def repair_behind_a_backlog(running, role):
    with running.trail.open("a") as trail:
        trail.write(lines([*NOISE, put(seconds_until_now(), role=role)]))


@pytest.mark.parametrize("fault", ["stopped", "locked", "paused"])
def test_a_loss_that_healed_during_an_interruption_pages_no_one(service, pagerduty, request, fault):
    postgres = fault == "stopped" and request.getfixturevalue("postgres")
    store = {"store": postgres.new_database()} if postgres else {}
    running = service(receivers=[pagerduty.config], hold="4s", **store).start()
    running.feed([*loss_now("healed"), *loss_now("broken")])
    interruption = {
        "stopped": lambda: store_stopped(postgres),
        "locked": running.store_locked,
        "paused": lambda: paused(running),
    }[fault]
    with interruption():
        time.sleep(4.5)  # The repair comes after the hold, and is unread when the service resumes.
        repair_behind_a_backlog(running, "healed")
    until_paged(running, pagerduty, "broken")
    running.stop()
    assert paged(pagerduty) == {"broken"}


def test_a_trigger_that_was_failing_is_not_sent_after_a_pause_in_which_it_healed(
    service, pagerduty
):
    accept, pagerduty.endpoint.answer = pagerduty.endpoint.answer, lambda _: (429, {}, {})
    running = service(receivers=[pagerduty.config]).start()
    running.feed(loss_now("healed"))
    running.until(lambda: len(running.logged("notification failed")) == 2)
    with paused(running):
        time.sleep(4.5)
        pagerduty.endpoint.answer = accept
        repair_behind_a_backlog(running, "healed")
    running.until(lambda: not running.metric("detector_notifications_pending"))
    assert paged(pagerduty) == set()


def test_a_dead_source_holds_pages_back_once_and_not_again_after_a_restart(
    service, pagerduty, clock
):
    clock.set(-HOUR)
    running = service(receivers=[pagerduty.config], env=clock.env)
    dead = {"type": "file", "name": "dead", "path": "absent.jsonl"}
    running.configure(sources=[*running.config["sources"], dead])
    running.start().until(lambda: running.logged("source failed; retrying"))
    running.feed(loss_now("first"))
    time.sleep(1.5)
    assert not pagerduty.actions

    clock.set(0)
    until_paged(running, pagerduty, "first")
    running.feed(NOISE[:1])
    running.stop()
    running.start().feed(loss_now("second"))
    until_paged(running, pagerduty, "second")


def undone(at, role):
    """A standing policy is written again and removed. Two minutes with no repair open it."""
    return [put(at - DAY, role=role), put(at - 1, role=role), delete(at, role=role)]


def test_timers_open_incidents_without_a_dead_source_and_end_none(service, pagerduty, clock):
    clock.set(-HOUR)
    running = service(receivers=[pagerduty.config], env=clock.env)
    absent = running.folder / "absent.jsonl"
    dead = {"type": "file", "name": "dead", "path": str(absent), "delay": 0}
    running.configure(sources=[*running.config["sources"], dead])
    running.start().until(lambda: running.logged("source failed; retrying"))
    now = seconds_until_now()
    old = now - 3 * DAY
    silent = [
        put(old - 900, role="silent"),
        delete(old, role="silent"),
        denied(old + 9, by="silent"),
    ]
    running.feed([*silent, *undone(now - 2 * HOUR, "early"), *undone(now - 600, "mended")])

    def resolutions():
        return {e["subject"].removeprefix("role/"): e["resolution"] for e in running.incidents()}

    time.sleep(1.5)
    assert resolutions() == {"silent": None}

    clock.set(0)
    until_paged(running, pagerduty, "early")
    running.feed([*undone(now - 300, "late"), *undone(now + HOUR, "not-yet")])
    assert resolutions() == dict.fromkeys(["silent", "early", "mended", "late"])

    absent.write_text(lines([put(now - 590, role="mended"), put(now - 10, role="late")]))
    running.until(lambda: resolutions() == {"silent": "quiet", "early": None, "late": "restored"})


def test_a_page_waits_for_a_source_that_is_behind_however_long_its_hold(service, pagerduty):
    running = service(receivers=[pagerduty.config], hold="10m")
    other = running.folder / "other.jsonl"
    other.touch()
    second = {"type": "file", "name": "other", "path": str(other), "delay": 0}
    running.configure(sources=[*running.config["sources"], second])

    def end_holds():
        in_store(running, f"UPDATE incidents SET opened_at = {time.time() - 600}, review_at = 0")

    running.start().feed(loss_now("control"))
    end_holds()
    until_paged(running, pagerduty, "control")  # The wait that follows a start is over.
    other.unlink()
    running.until(lambda: running.logged("source failed; retrying"))
    running.feed([*loss_now("healed"), *loss_now("broken")])
    end_holds()
    running.until(lambda: not in_store(running, "SELECT id FROM incidents WHERE review_at = 0"))
    assert in_store(running, "SELECT count(alert) FROM incidents") == [(1,)]

    other.write_text(lines([put(seconds_until_now(), role="healed")]))
    until_paged(running, pagerduty, "broken")
    assert paged(pagerduty) == {"control", "broken"}
