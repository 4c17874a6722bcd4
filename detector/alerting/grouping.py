"""Decides when an incident is worth an alert, and which alert it joins."""

import hashlib
import math
from collections.abc import Collection, Sequence
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import structlog
from sqlalchemy import Connection

from detector.alerting.decision import RELAPSE_WAIT, fires_until
from detector.alerting.routing import grouping_labels
from detector.alerting.silences import RECHECK_SECONDS, silence_of, silences_in_force
from detector.cloudtrail.subjects import subject_name
from detector.config import Config
from detector.correlation.incident import Incident
from detector.incidents.isolation import Failure, isolating
from detector.store import alerts
from detector.store.database import lock
from detector.store.deliveries import DeliveryState, mark_stale
from detector.store.incidents import StoredIncident
from detector.store.silences import Silence
from detector.util.durations import MINUTE

REVIEW_BATCH = 500
JOINABLE_FOR = 5 * MINUTE
LONGEST_BACKLOG_WAIT = 5 * MINUTE
# A rollout's first alert waits this long at most for the incidents right behind it.
LONGEST_GATHERING = 10
RETRY_FAILED_AFTER = MINUTE
_BACKLOG_RECHECK = 0.1
_DRILLS = "drills"

_Cause = tuple[str | None, str, tuple[tuple[str, str], ...]]
"""The event that an incident is first blamed on, its severity, and its account's labels."""

log = structlog.get_logger()


class Planned(NamedTuple):
    reviewed: list[Incident]
    failures: list[Failure[str]]
    """The ids of the incidents whose review failed, and which are still due."""


def plan_alerts(
    connection: Connection,
    config: Config,
    clock: float,
    read_up_to: float,
    left_out: Collection[str] = (),
) -> Planned:
    """Puts one batch of the incidents that are due for review into alerts."""
    lock(connection, "alerts")
    due = alerts.due_for_review(connection, clock, REVIEW_BATCH, left_out)
    parts, failures = isolating(
        connection, due, lambda some: _Grouper(connection, config, clock, some).review(read_up_to)
    )
    return Planned(
        [incident for part in parts for incident in part],
        [Failure(stored.incident.id, error) for stored, error in failures],
    )


def adopt(
    connection: Connection, config: Config, incident_ids: Collection[str], clock: float
) -> None:
    """Puts incidents that were loaded from history into alerts.

    A store that is lost may have paged for them under the same ids, so they are owed a resolve
    even if they end before this store has sent anything.
    """
    lock(connection, "alerts")
    loaded = alerts.without_alert(connection, incident_ids)
    grouper = _Grouper(connection, config, clock, loaded)
    keyed = [receiver.name for receiver in config.receivers if receiver.capabilities.keyed]
    for stored in loaded:
        alert = grouper.join_or_create(stored.incident)
        alerts.save_review(connection, stored.incident.id, alert, clock, next_at=clock)
        mark_stale(connection, [alert], keyed, state=DeliveryState(owed_resolve=True))


class _Grouper:
    """Finds or creates the alerts of one batch of incidents, within one transaction.

    A rollout is thousands of incidents in one alert, so nothing is read anew for each of them.
    """

    def __init__(
        self, connection: Connection, config: Config, clock: float, batch: Sequence[StoredIncident]
    ) -> None:
        self._connection, self._config, self._clock, self._batch = connection, config, clock, batch
        self._receivers = [receiver.name for receiver in config.receivers]
        self._by_group: dict[str, str] = {}
        self._fires_until: dict[str, float] = {}

    def review(self, read_up_to: float) -> list[Incident]:
        """Gives an alert to each incident whose wait is over, and wakes the changed alerts."""
        connection, config, clock = self._connection, self._config, self._clock
        silences = silences_in_force(connection, config, clock)
        alerted_before = alerts.timelines_with_alerts(
            connection, {row.timeline for row in self._batch}
        )
        changed, waiting = set(), {}
        for stored in self._batch:
            alert = stored.alert
            if alert is None and stored.ended_at is None:
                # A relapse waits for nothing: it must keep its alert from resolving.
                if stored.timeline in alerted_before and not stored.incident.is_drill:
                    alert = self._relapsed_alert(stored)
                if not alert and (until := self._wait_until(stored, silences, read_up_to)):
                    waiting[stored.incident.id] = until
                    continue
                alert = alert or self._first_alert(stored.incident)
            alerts.save_review(connection, stored.incident.id, alert, clock, None)
            if alert:
                changed.add(alert)
        alerts.put_off_reviews(connection, waiting)
        mark_stale(connection, changed, self._receivers)
        return [stored.incident for stored in self._batch]

    def _wait_until(
        self, stored: StoredIncident, silences: list[Silence], read_up_to: float
    ) -> float | None:
        """When to look again, or None if the incident should be alerted now."""
        clock, held_until = self._clock, stored.opened_at + self._config.hold
        if clock < held_until:
            return held_until
        # The repair may be among the events that are still waiting to be read.
        if read_up_to < held_until and clock < held_until + LONGEST_BACKLOG_WAIT:
            return clock + _BACKLOG_RECHECK
        return clock + RECHECK_SECONDS if silence_of(stored.incident, silences) else None

    def _relapsed_alert(self, stored: StoredIncident) -> str | None:
        """The alert of a recent incident of this rule and subject, if it was still firing.

        Other subjects can keep an alert firing for weeks. A new loss would go unnoticed in it.
        """
        since = stored.opened_at - max(self._config.hold, RELAPSE_WAIT)
        recent = alerts.recent_alerts(
            self._connection, stored.timeline, stored.incident.rule, since
        )
        alert = self._first_firing(recent, stored.opened_at)
        return alert and self._joined(stored.incident, alert)

    def _first_alert(self, incident: Incident) -> str:
        """The incident's alert. A new alert waits for the caller's incidents that are on hold."""
        alert, config = self.join_or_create(incident), self._config
        caller, since = subject_name(incident.latest.caller or ""), self._clock - config.hold
        if alert == incident.id and alerts.any_waiting(
            self._connection, incident.rule, caller, since
        ):
            not_before = self._clock + min(config.hold, LONGEST_GATHERING)
            mark_stale(self._connection, [alert], self._receivers, not_before)
        return alert

    def join_or_create(self, incident: Incident) -> str:
        """The alert of the incident's cause, or else of its group, or else a new one."""
        if incident.is_drill:  # It gets an alert of its own, in a group that nothing looks for.
            alerts.create_alert(self._connection, incident.id, _DRILLS)
            return incident.id
        # One cause is one alert, whichever rule its next victim comes under and however late.
        alert = self._by_cause.get(self._cause_of(incident)) or self._alert_of_group(incident)
        return self._joined(incident, alert)

    def _joined(self, incident: Incident, alert: str) -> str:
        """Notes for the rest of the batch that the incident is in the alert, and returns that."""
        self._fires_until[alert] = math.inf
        if incident.causes:
            self._by_cause.setdefault(self._cause_of(incident), alert)
        return alert

    def _cause_of(self, incident: Incident) -> _Cause:
        labels = grouping_labels(self._config, incident.account)
        return next(iter(incident.causes), None), incident.severity, tuple(labels)

    @cached_property
    def _by_cause(self) -> dict[_Cause, str]:
        """The open alert of each cause in the batch that has one."""
        causes = {cause for stored in self._batch for cause in stored.incident.causes[:1]}
        found = alerts.alerts_with_causes(self._connection, causes)
        return {
            (cause, severity, tuple(grouping_labels(self._config, account))): alert
            for cause, severity, account, alert in sorted(found, key=itemgetter(-1), reverse=True)
        }

    def _alert_of_group(self, incident: Incident) -> str:
        """A young alert of the incident's rule, caller and labels, or else a new one."""
        labels = grouping_labels(self._config, incident.account)
        # The role's name, not its ARN: one rollout runs under the same name in many accounts.
        is_unexplained = incident.calls and not incident.causes
        caller = "" if is_unexplained else subject_name(incident.latest.caller or "")
        shared = (incident.rule, caller.lower(), labels)
        group = hashlib.sha256(repr(shared).encode()).hexdigest()[:32]
        if group not in self._by_group:
            young = alerts.alerts_in_group(self._connection, group, self._clock - JOINABLE_FOR)
            if not (alert := self._first_firing(young, self._clock)):
                alerts.create_alert(self._connection, alert := incident.id, group)
            self._by_group[group] = alert
        return self._by_group[group]

    def _first_firing(self, candidates: list[str], at: float) -> str | None:
        for alert in candidates:
            if alert not in self._fires_until:
                lifespans = alerts.lifespans_of(self._connection, alert)
                self._fires_until[alert] = fires_until(lifespans, self._config.hold)
            if at <= self._fires_until[alert]:
                return alert
        return None


def route_again(connection: Connection, config: Config) -> None:
    """Has each receiver that is new, or routed anew, told of what is open."""
    lock(connection, "alerts")
    receivers = [receiver.name for receiver in config.receivers]
    open_alerts = sorted(alerts.open_alerts(connection))
    _, failures = isolating(
        connection, open_alerts, lambda some: mark_stale(connection, some, receivers)
    )
    for alert, error in failures:
        log.error("cannot route one alert again", alert=alert, error=error)
