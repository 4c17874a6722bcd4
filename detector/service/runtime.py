"""What the tasks of one running service share."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field

import structlog

from detector.config import Config
from detector.correlation.incident import Incident
from detector.incidents.reconcile import Change
from detector.incidents.rulebook import Rulebook
from detector.service.metrics import Metrics
from detector.store.database import Store
from detector.util.wakeup import Wakeup

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Runtime:
    config: Config
    store: Store
    rulebook: Rulebook
    metrics: Metrics
    replica: str = field(default_factory=lambda: uuid.uuid4().hex)
    scheduler_wakeup: Wakeup = field(default_factory=Wakeup)
    sources_up: dict[str, bool] = field(default_factory=dict)

    def committed(self, changes: Iterable[Change]) -> None:
        """Counts and logs the changes that this process has made to incidents."""
        for before, after in changes:
            self.metrics.count(before, after)
            is_new_state = before is None or before.resolution != after.resolution
            if is_new_state:
                self.scheduler_wakeup.wake()
            if is_new_state and after.resolution != "manual":
                self._report(after, just_ended=before is None or before.is_open)

    def reviewed(self, incidents: Iterable[Incident]) -> None:
        """Counts and logs manual resolves, which another process may have made."""
        for incident in incidents:
            if incident.resolution == "manual":
                self._report(incident, just_ended=True)

    def _report(self, incident: Incident, *, just_ended: bool) -> None:
        if just_ended and incident.resolved_at and incident.resolution != "withdrawn":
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
