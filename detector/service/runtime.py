"""What the tasks of one running service share."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field

import structlog

from detector.bell import Bell
from detector.rules.selector import Selector
from detector.service.config import Config
from detector.service.metrics import Metrics
from detector.store.database import Store
from detector.store.reconcile import Change
from detector.store.rulebook import Rulebook

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Runtime:
    config: Config
    store: Store
    rulebook: Rulebook
    selector: Selector
    metrics: Metrics
    replica: str = field(default_factory=lambda: uuid.uuid4().hex)
    planner_bell: Bell = field(default_factory=Bell)
    sources_up: dict[str, bool] = field(default_factory=dict)

    def committed(self, changes: Iterable[Change]) -> None:
        changes = list(changes)
        self.metrics.count(changes)
        for incident_id, before, after in changes:
            if before is None or before.resolution != after.resolution:
                self.planner_bell.ring()
                log.info(
                    "incident opened" if after.is_open else "incident resolved",
                    incident=incident_id,
                    rule=after.rule,
                    account=after.account,
                    subject=after.subject,
                    resolution=after.resolution,
                )
