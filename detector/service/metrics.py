"""Prometheus metrics. Counters belong to this process; what is read from the store is the same
on every replica, so take its `max`, not its `sum`."""

from collections.abc import Iterable, Iterator, Sequence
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


class Metrics:
    def __init__(self, config: Config, rules: Rules, clock: Clock, progress: Progress) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._clock, self._progress = clock, progress
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        source = {"source": [each.name for each in config.sources]}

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
        if after.is_drill:
            return
        if before is None:
            self.opened.labels(after.rule).inc()
        if (more := after.failures - (before.failures if before else 0)) > 0:
            self.failed_calls.labels(after.rule).inc(more)

    async def exposition(self, store: Store) -> bytes:
        try:
            stored = await store.read(lambda connection: list(self._from_store(connection)))
        except StoreError:
            stored = []
        own = [
            _gauge("store_up", "1 if the store could be read.", [], [(bool(stored),)]),
            _gauge(
                "loop_stalled_seconds",
                "How long since each loop last made progress.",
                ["loop"],
                self._progress.seconds_without().items(),
            ),
            _gauge(
                "clock_step_seconds",
                "A step of the wall clock that is not followed, as no event bears it out.",
                [],
                [(self._clock.disagreement,)],
            ),
            _gauge(
                "usage_calls",
                "Calls in the store's usage, at this process's last hourly clean-up.",
                [],
                [] if self.calls_stored is None else [(self.calls_stored,)],
            ),
        ]
        return generate_latest(self._registry) + generate_latest(_Fixed([*own, *stored]))

    def _from_store(self, connection: Connection) -> Iterator[Metric]:
        counts = [
            each._replace(account=each.account or "unknown") for each in count_open(connection)
        ]
        labels = ["rule", "severity", "account"]
        yield _gauge("incidents_open", "Open incidents.", labels, (each[:4] for each in counts))
        yield _gauge(
            "incident_oldest_start_timestamp_seconds",
            "When the oldest open incident began.",
            labels,
            ((*each[:3], each.oldest_started_at) for each in counts if each.open),
        )
        lags = source_lags(connection, self._clock.now())
        yield _gauge(
            "source_lag_seconds",
            "How far behind the slowest shard, partition or queue is.",
            ["source"],
            ((each.name, lags.get(each.name, 0)) for each in self._config.sources),
        )
        pending = count_pending(connection)
        yield _gauge(
            "notifications_pending",
            "Alerts on which a receiver is owed word.",
            ["receiver"],
            ((each.name, pending.get(each.name, 0)) for each in self._config.receivers),
        )
        directory, heard = self._config.directory, list_heartbeats(connection)
        owing = directory.owing_heartbeats({e.account for e in heard}, len(self._config.sources))
        yield _gauge(
            "heartbeat_expected",
            "1 for each account that should send heartbeats.",
            ["account"],
            ((each, 1) for each in owing),
        )
        yield _gauge(
            "heartbeat_timestamp_seconds",
            "When the forwarder of an account and region was last heard from.",
            ["account", "region"],
            ((e.account, e.region, e.time) for e in heard if not directory.has_left(e.account)),
        )
        yield _gauge(
            "usage_last_success_timestamp_seconds",
            "The minute of each account's newest successful read, write and data event.",
            ["account", "category"],
            self._last_successes(connection) if self._config.usage else (),
        )
        yield _gauge(
            "drill_last_success_timestamp_seconds",
            "When a drill last reached its receivers, and was resolved there.",
            ["account"],
            last_successes(connection).items(),
        )
        drills = self._config.drills
        yield _gauge(
            "drill_interval_seconds",
            "How often a drill should succeed.",
            ["account"],
            dict.fromkeys(drills.accounts, drills.every).items() if drills else (),
        )
        yield _gauge(
            "events_set_aside",
            "Events that are kept to be tried again.",
            [],
            [(count_set_aside(connection),)],
        )
        yield _gauge(
            "watermark_timestamp_seconds",
            "The time up to which every source is complete.",
            [],
            [(current_watermarks(connection).now,)],
        )

    def _last_successes(self, connection: Connection) -> Iterator[tuple[str, str, int]]:
        """At most three rows an account. As with heartbeats, those long silent are left out."""
        since, directory = self._clock.now() - _SILENT_ACCOUNT_SHOWN_FOR, self._config.directory
        for account, coverage in load_coverage(connection).items():
            for category, seen in coverage.seen.items():
                if account and seen.last_at >= since and not directory.has_left(account):
                    yield account, category, seen.last_at

    def _counter(self, name: str, help_text: str, **labels: Sequence[str]) -> Counter:
        counter = Counter(f"detector_{name}", help_text, list(labels), registry=self._registry)
        # A series that first appears at 1 shows no increase.
        for values in product(*labels.values()):
            counter.labels(*values)
        return counter


class _Fixed(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def _gauge(name: str, help_text: str, labels: list[str], rows: Iterable[Sequence[Any]]) -> Metric:
    """Each row is the label values, then the value."""
    family = GaugeMetricFamily(f"detector_{name}", help_text, labels=labels)
    for *values, value in rows:
        family.add_metric(values, float(value))
    return family
