"""What the tasks of one running service share."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field

import structlog

from detector.alerting.members import MemberCache
from detector.cloudtrail.subjects import SubjectKey
from detector.config import Config
from detector.correlation.incident import Incident
from detector.incidents.append import Appended
from detector.incidents.isolation import Failure
from detector.incidents.recompute import Recomputed
from detector.incidents.reconcile import Change, is_news
from detector.incidents.rulebook import Rulebook
from detector.service.backlog_folds import BacklogFolds
from detector.service.catch_up import CatchUp
from detector.service.clock import Clock
from detector.service.metrics import Metrics
from detector.service.progress import Progress
from detector.store.database import Store
from detector.util.wakeup import Wakeup

log = structlog.get_logger()


@dataclass(slots=True)
class Runtime:
    """The shared state. A reload replaces `config` and `rulebook`, so a task keeps neither."""

    config: Config
    store: Store
    rulebook: Rulebook
    metrics: Metrics
    clock: Clock
    catch_up: CatchUp
    progress: Progress
    replica: str = field(default_factory=lambda: uuid.uuid4().hex)
    scheduler_wakeup: Wakeup = field(default_factory=Wakeup)
    accounts_changed: Wakeup = field(default_factory=Wakeup)
    sources_up: dict[str, bool] = field(default_factory=dict)
    wants_every_report: bool = True
    """Whether a page or a timer depends on how far the sources have read just now."""
    backlog_folds: BacklogFolds = field(default_factory=BacklogFolds)
    members: MemberCache = field(default_factory=MemberCache)

    def now(self) -> float:
        return self.clock.now()

    def appended(self, appended: Appended) -> None:
        """Follows up a commit of entries or usage."""
        self.committed(appended.changes)
        if appended.left_stale:
            self.scheduler_wakeup.wake()

    def recomputed(self, recomputed: Recomputed) -> bool:
        """Follows up a commit of folds, and says whether there were any."""
        self.committed(recomputed.changes)
        self.folds_failed(recomputed.failures)
        return recomputed.has_worked

    def folds_failed(self, failures: Iterable[Failure[SubjectKey]]) -> None:
        """Counts and logs the subjects that were left for later, so that the rest could go on."""
        for key, error in failures:
            self.metrics.isolated.labels("fold").inc()
            log.error("cannot work out one subject; retrying later", **key._asdict(), error=error)

    def alerting_failed(self, failures: Iterable[Failure[str]]) -> None:
        """Counts and logs, by id, the incidents and alerts that were left for later."""
        for key, error in failures:
            self.metrics.isolated.labels("alert").inc()
            log.error("cannot alert on one incident or alert; retrying later", id=key, error=error)

    def committed(self, changes: Iterable[Change]) -> None:
        """Counts and logs the changes that this process has made to incidents."""
        for before, after in changes:
            self.metrics.count(before, after)
            is_new_state = before is None or before.resolution != after.resolution
            if is_news(before, after):
                self.scheduler_wakeup.wake()
            if is_new_state and after.resolution != "manual":
                self._report(after, just_ended=before is None or before.is_open)

    def reviewed(self, incidents: Iterable[Incident]) -> None:
        """Counts and logs manual resolves, which another process may have made."""
        for incident in incidents:
            if incident.resolution == "manual":
                self._report(incident, just_ended=True)

    def _report(self, incident: Incident, *, just_ended: bool) -> None:
        is_real = incident.resolution != "withdrawn" and not incident.is_drill
        if just_ended and incident.resolved_at and is_real:
            lasted = incident.resolved_at - incident.started_at
            self.metrics.duration.labels(incident.rule).observe(lasted)
        log.info(
            "incident opened" if incident.is_open else "incident resolved",
            incident=incident.id,
            rule=incident.rule,
            account=incident.account,
            region=incident.region,
            subject=incident.subject,
            resolution=incident.resolution,
            by=incident.resolved_by,
        )
