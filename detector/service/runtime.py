"""What the tasks of one running service share."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field

import structlog

from detector.config import Config
from detector.incidents.reconcile import Change
from detector.incidents.rulebook import Rulebook
from detector.rules.selector import Selector
from detector.service.metrics import Metrics
from detector.store.database import Store
from detector.util.wakeup import Wakeup

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Runtime:
    config: Config
    store: Store
    rulebook: Rulebook
    selector: Selector
    metrics: Metrics
    replica: str = field(default_factory=lambda: uuid.uuid4().hex)
    scheduler_wakeup: Wakeup = field(default_factory=Wakeup)
    sources_up: dict[str, bool] = field(default_factory=dict)

    def committed(self, changes: Iterable[Change]) -> None:
        changes = list(changes)
        self.metrics.count(changes)
        for incident_id, before, after in changes:
            if before is None or before.resolution != after.resolution:
                self.scheduler_wakeup.wake()
                log.info(
                    "incident opened" if after.is_open else "incident resolved",
                    incident=incident_id,
                    rule=after.rule,
                    account=after.account,
                    subject=after.subject,
                    resolution=after.resolution,
                )
