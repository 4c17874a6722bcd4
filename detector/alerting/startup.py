"""What a starting service does to the alerts that an earlier one left."""

from sqlalchemy import Connection

from detector.config import Config
from detector.store import deliveries
from detector.store.alerts import discount_downtime, open_alerts


def resume_alerting(connection: Connection, config: Config, clock: float, *, alone: bool) -> None:
    """`alone` says that no other replica can hold a lease."""
    discount_downtime(connection, clock, config.hold)
    deliveries.retry_at_once(connection, end_leases=alone)
    # A receiver that is new, or routed anew, is told of what is open.
    receivers = [receiver.name for receiver in config.receivers]
    deliveries.mark_stale(connection, open_alerts(connection), receivers)
