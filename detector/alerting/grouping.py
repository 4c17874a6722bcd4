"""Decides when an incident is worth an alert, and which alert it joins."""

import hashlib
from collections.abc import Iterable

from sqlalchemy import Connection

from detector.cloudtrail.subjects import subject_name
from detector.config import Config
from detector.store import alerts
from detector.store.alerts import Review
from detector.store.database import lock
from detector.store.deliveries import DeliveryState, mark_stale
from detector.store.silences import Silence, list_silences
from detector.util.durations import MINUTE

LONGEST_BACKLOG_WAIT = 5 * MINUTE
# A rollout's first alert waits this long at most for the incidents right behind it.
LONGEST_GATHERING = 10
SILENCE_RECHECK = 2
_BACKLOG_RECHECK = 0.2


def plan_alerts(connection: Connection, config: Config, clock: float, read_up_to: float) -> int:
    """Reviews the incidents that are due, and returns how many there were."""
    lock(connection, "alerts")
    reviews = alerts.due_for_review(connection, clock)
    if not reviews:
        return 0
    silences = list_silences(connection, clock)
    alerted_before = alerts.timelines_with_alerts(connection, {each.timeline for each in reviews})
    changed, waiting = set(), {}
    for review in reviews:
        alert = review.alert
        if alert is None and review.ended_at is None:
            # A relapse waits for nothing: it must keep its alert from resolving.
            if review.timeline in alerted_before:
                alert = alerts.relapsed_alert(connection, review, config.hold)
            if not alert and (until := _wait_until(review, config, silences, clock, read_up_to)):
                waiting[review.id] = until
                continue
            alert = alert or _first_alert(connection, review, config, clock)
        alerts.save_review(connection, review.id, alert, None)
        if alert:
            changed.add(alert)
    alerts.put_off_reviews(connection, waiting)
    mark_stale(connection, changed, [receiver.name for receiver in config.receivers])
    return len(reviews)


def adopt(
    connection: Connection, config: Config, incident_ids: Iterable[str], clock: float
) -> None:
    """For incidents loaded from history. A store that is lost may have paged for them, under the
    same ids, so they are owed a resolve even if they end before this store has sent anything."""
    lock(connection, "alerts")
    keyed = [receiver.name for receiver in config.receivers if receiver.capabilities.keyed]
    for review in alerts.without_alert(connection, incident_ids):
        alert, _ = _join_or_create(connection, review, config, clock)
        alerts.save_review(connection, review.id, alert, clock)
        mark_stale(connection, [alert], keyed, state=DeliveryState(owed_resolve=True))


def _wait_until(
    review: Review, config: Config, silences: list[Silence], clock: float, read_up_to: float
) -> float | None:
    """When to look again, or None if the incident should be alerted now."""
    held_until = review.opened_at + config.hold
    if clock < held_until:
        return held_until
    # The repair may be among the events that are still waiting to be read.
    if read_up_to < held_until and clock < review.opened_at + LONGEST_BACKLOG_WAIT:
        return clock + _BACKLOG_RECHECK
    if any(
        each.covers(review.account, review.subject, review.caller, review.rule) for each in silences
    ):
        return clock + SILENCE_RECHECK
    return None


def _first_alert(connection: Connection, review: Review, config: Config, clock: float) -> str:
    alert, is_new = _join_or_create(connection, review, config, clock)
    if is_new and alerts.others_are_waiting(connection, review, clock, config.hold):
        receivers = [receiver.name for receiver in config.receivers]
        mark_stale(connection, [alert], receivers, clock + min(config.hold, LONGEST_GATHERING))
    return alert


def _join_or_create(
    connection: Connection, review: Review, config: Config, clock: float
) -> tuple[str, bool]:
    labels = sorted(config.account(review.account).labels.items())
    # The role's name, not its ARN: one rollout runs under the same name in many accounts.
    shared = (review.rule, subject_name(review.caller or "").lower(), labels)
    group = hashlib.sha256(repr(shared).encode()).hexdigest()[:32]
    if alert := alerts.joinable_alert(connection, group, clock, config.hold):
        return alert, False
    alerts.create_alert(connection, review.id, group)
    return review.id, True
