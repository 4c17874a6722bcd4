"""A replica that is frozen in the middle of its work neither holds up a page nor falsifies one."""

import signal
import threading

from tests.faults.pages import loss_now, until_paged
from tests.support.records import lines, put, seconds_until_now

PLAIN = "?sslmode=disable&gssencmode=disable"


def test_one_that_is_paused_with_a_lock_loses_it(service, postgres, relay, pagerduty):
    url, has_lock = postgres.new_database(), threading.Event()
    between = relay(url)
    first = service(store=between.url + PLAIN, receivers=[pagerduty.config])
    second = service(store=url, receivers=[pagerduty.config], sources=first.config["sources"])

    def pause_in_planner(data):
        if b"ORDER BY incidents.review_at" in data and not has_lock.is_set():
            first.process.send_signal(signal.SIGSTOP)
            has_lock.set()

    between.on_request = pause_in_planner
    first.feed(loss_now("victim"))
    first.launch()
    first.until(has_lock.is_set)
    until_paged(second.start(), pagerduty, "victim")
    first.process.send_signal(signal.SIGCONT)
    first.stop()
    assert len(pagerduty.actions) == 1


def test_a_trigger_that_lands_after_the_resolve_is_resolved_again(service, postgres, pagerduty):
    url, accept = postgres.new_database(), pagerduty.endpoint.answer
    first = service(store=url, receivers=[pagerduty.config])
    second = service(store=url, receivers=[pagerduty.config], sources=first.config["sources"])
    in_flight, resolved = threading.Event(), threading.Event()

    def hold_the_first(request):
        if not in_flight.is_set():
            first.process.send_signal(signal.SIGSTOP)
            in_flight.set()
            resolved.wait(60)
        return accept(request)

    pagerduty.endpoint.answer = hold_the_first
    first.feed(loss_now("victim"))
    first.start().until(in_flight.is_set)
    until_paged(second.start(), pagerduty, "victim")
    with first.trail.open("a") as trail:
        trail.write(lines([put(seconds_until_now(), role="victim")]))
    second.until(lambda: len(second.logged("notified")) == 2)
    resolved.set()
    second.until(lambda: pagerduty.firing)

    first.process.send_signal(signal.SIGCONT)
    second.until(lambda: not pagerduty.firing)
    assert [action for action, _ in pagerduty.actions] == ["trigger", "resolve"] * 2
