"""Prometheus metrics.

Counters belong to this process. What is read from the store is the same on every replica, so take
its `max`, not its `sum`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import Connection

from detector.config import Config
from detector.correlation.fold import Rules
from detector.correlation.incident import Incident
from detector.decoding.outcomes import REASONS
from detector.report import fallback
from detector.service.clock import Clock
from detector.service.progress import Progress
from detector.store.database import Store, StoreError
from detector.store.deliveries import count_pending
from detector.store.drills import last_successes
from detector.store.heartbeats import list_heartbeats
from detector.store.incidents import count_open
from detector.store.positions import current_watermarks, source_lags
from detector.store.set_aside import count_set_aside
from detector.store.usage import load_coverage
from detector.util.durations import DAY, HOUR, MINUTE

_SILENT_ACCOUNT_SHOWN_FOR = 14 * DAY
_DURATION_BUCKETS = (30, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 4 * HOUR, DAY, 7 * DAY)
# The gauges that are worked out for each scrape, with their labels and their help.
_SCRAPED = {
    "store_up": ("", "1 if the store could be read."),
    "loop_stalled_seconds": ("loop", "How long since each loop last made progress."),
    "clock_step_seconds": (
        "",
        "A step of the wall clock that is not followed, as no event bears it out.",
    ),
    "usage_calls": ("", "Calls in the store's usage, at this process's last hourly clean-up."),
    "incidents_open": ("rule severity account", "Open incidents."),
    "incident_oldest_start_timestamp_seconds": (
        "rule severity account",
        "When the oldest open incident began.",
    ),
    "source_lag_seconds": ("source", "How far behind the slowest shard, partition or queue is."),
    "notifications_pending": ("receiver", "Alerts on which a receiver is owed word."),
    "heartbeat_expected": ("account", "1 for each account that should send heartbeats."),
    "heartbeat_timestamp_seconds": (
        "account region",
        "When the forwarder of an account and region was last heard from.",
    ),
    "usage_last_success_timestamp_seconds": (
        "account category",
        "The minute of each account's newest successful read, write and data event.",
    ),
    "drill_last_success_timestamp_seconds": (
        "account",
        "When a drill last reached its receivers, and was resolved there.",
    ),
    "drill_interval_seconds": ("account", "How often a drill should succeed."),
    "events_set_aside": ("", "Events that are kept to be tried again."),
    "watermark_timestamp_seconds": ("", "The time up to which every source is complete."),
}

_Sample = tuple[Any, ...]
"""The name of one of those gauges, the values of its labels, and its value."""


class Metrics:
    def __init__(self, config: Config, rules: Rules, clock: Clock, progress: Progress) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._clock, self._progress = clock, progress
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        source = {"source": [settings.name for settings in config.sources]}

        self.events = self._counter("events", "Events read, duplicates too.", **source)
        self.rejected = self._counter(
            "events_rejected", "Records that could not be read.", **source, reason=REASONS
        )
        self.skipped = self._counter("events_skipped", "Records that are no API call.", **source)
        self.ignored = self._counter(
            "events_ignored",
            "Events set aside for their date.",
            **source,
            reason=("future", "too_late"),
        )
        self.successes = self._counter(
            "usage_successes", "Successful calls read for usage, duplicates too.", **source
        )
        self.calls_stored: int | None = None
        """Counted after each clean-up, since that is too slow to do for a scrape."""
        self.gaps = self._counter("source_gaps", "Times that records expired unread.", **source)
        self.source_failures = self._counter("source_failures", "Failed reads.", **source)
        self.opened = self._counter("incidents_opened", "Incidents opened.", rule=())
        self.failed_calls = self._counter("failed_calls", "Failed calls in incidents.", rule=())
        self.notifications = self._counter(
            "notifications", "Attempts to tell a receiver.", receiver=(), outcome=()
        )
        self.isolated = self._counter(
            "isolated",
            "Times that one subject or incident failed, and was left out.",
            stage=("fold", "alert", "render"),
        )
        fallback.listeners.append(self.isolated.labels("render").inc)
        self.iam_looks = self._counter("iam_looks", "Looks at live IAM.", outcome=("ok", "failed"))
        self.last_accessed_reads = self._counter(
            "last_accessed_reads", "Reads of last-accessed reports.", outcome=("ok", "failed")
        )
        self.organization_reads = self._counter(
            "organization_reads", "Reads of AWS Organizations.", outcome=("ok", "failed")
        )
        gauge = partial(Gauge, namespace="detector", labelnames=["source"], registry=self._registry)
        self.source_up = gauge("source_up", "1 while it is being read.")
        self.last_event = gauge(
            "last_event_timestamp_seconds", "Time of the newest event that this process has read."
        )
        self.reloaded = gauge(
            "config_last_reload_successful", "0 if the last reload failed.", labelnames=()
        )
        self.reloaded.set(1)
        self.duration = Histogram(
            "detector_incident_duration_seconds",
            "From the start of an incident to its end, in event time.",
            ["rule"],
            buckets=_DURATION_BUCKETS,
            registry=self._registry,
        )
        for name in source["source"]:
            self.source_up.labels(name)
        self.follow(config, rules)

    def follow(self, config: Config, rules: Rules) -> None:
        """Reports on this config from now on, and starts the series of its rules and receivers."""
        self._config = config
        for metric, rule_id in product((self.opened, self.failed_calls, self.duration), rules):
            metric.labels(rule_id)
        for receiver, outcome in product(config.receivers, ("sent", "failed", "refused")):
            self.notifications.labels(receiver.name, outcome)

    def count(self, before: Incident | None, after: Incident) -> None:
        """Counts a change to an incident, unless it is a drill's."""
        if after.is_drill:
            return
        if before is None:
            self.opened.labels(after.rule).inc()
        if (more := after.failures - (before.failures if before else 0)) > 0:
            self.failed_calls.labels(after.rule).inc(more)

    async def exposition(self, store: Store) -> bytes:
        """The answer to a scrape."""
        try:
            stored = await store.read(lambda c: [*self._from_store(c), *self._of_accounts(c)])
        except StoreError:
            stored = []
        samples = [("store_up", bool(stored)), *self._of_this_process(), *stored]
        return generate_latest(self._registry) + generate_latest(_Scrape(samples))

    def _of_this_process(self) -> Iterator[_Sample]:
        for loop, seconds in self._progress.seconds_without().items():
            yield "loop_stalled_seconds", loop, seconds
        yield "clock_step_seconds", self._clock.disagreement
        if self.calls_stored is not None:
            yield "usage_calls", self.calls_stored

    def _from_store(self, connection: Connection) -> Iterator[_Sample]:
        for count in count_open(connection):
            labels = count.rule, count.severity, count.account or "unknown"
            yield "incidents_open", *labels, count.open
            if count.open:
                yield "incident_oldest_start_timestamp_seconds", *labels, count.oldest_started_at
        lags, pending = source_lags(connection, self._clock.now()), count_pending(connection)
        for source in self._config.sources:
            yield "source_lag_seconds", source.name, lags.get(source.name, 0)
        for receiver in self._config.receivers:
            yield "notifications_pending", receiver.name, pending.get(receiver.name, 0)
        for account, succeeded_at in last_successes(connection).items():
            yield "drill_last_success_timestamp_seconds", account, succeeded_at
        if drills := self._config.drills:
            for account in dict.fromkeys(drills.accounts):
                yield "drill_interval_seconds", account, drills.every
        yield "events_set_aside", count_set_aside(connection)
        yield "watermark_timestamp_seconds", current_watermarks(connection).now

    def _of_accounts(self, connection: Connection) -> Iterator[_Sample]:
        """Heartbeats and newest successes, less accounts that have left or long been silent."""
        config, heartbeats = self._config, list_heartbeats(connection)
        directory, heard_from = config.directory, {beat.account for beat in heartbeats}
        for owing in directory.owing_heartbeats(heard_from, len(config.sources)):
            yield "heartbeat_expected", owing, 1
        for beat in heartbeats:
            if not directory.has_left(beat.account):
                yield "heartbeat_timestamp_seconds", beat.account, beat.region, beat.time
        since = self._clock.now() - _SILENT_ACCOUNT_SHOWN_FOR
        for account, coverage in load_coverage(connection).items() if config.usage else ():
            for category, seen in coverage.seen.items():
                if account and seen.last_at >= since and not directory.has_left(account):
                    yield "usage_last_success_timestamp_seconds", account, category, seen.last_at

    def _counter(self, name: str, help_text: str, **labels: Sequence[str]) -> Counter:
        counter = Counter(f"detector_{name}", help_text, list(labels), registry=self._registry)
        # A series that first appears at 1 shows no increase.
        for values in product(*labels.values()):
            counter.labels(*values)
        return counter


@dataclass
class _Scrape(Collector):
    samples: list[_Sample]

    def collect(self) -> Iterable[Metric]:
        gauges = {
            name: GaugeMetricFamily(f"detector_{name}", help_text, labels=labels.split())
            for name, (labels, help_text) in _SCRAPED.items()
        }
        for name, *labels, value in self.samples:
            gauges[name].add_metric(labels, float(value))
        return gauges.values()
