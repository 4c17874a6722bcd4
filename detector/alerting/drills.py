"""How far a drill has got in the service, and the record of one that went the whole way."""

from msgspec import Struct
from sqlalchemy import Connection

from detector.access.drill import POLICY_NAME, drill_run
from detector.access.grants import GrantKind, slot_of
from detector.access.ledger import FOREVER
from detector.alerting.routing import is_routed
from detector.alerting.silences import silence_of, silences_in_force
from detector.cloudtrail.subjects import SubjectKey
from detector.config import AccountId, Config
from detector.correlation.incident import Incident
from detector.receivers.settings import LogSettings
from detector.store.alerts import members_of
from detector.store.database import lock
from detector.store.deliveries import DeliveryState, deliveries_of
from detector.store.drills import save_success
from detector.store.incidents import Filter, StoredIncident, list_stored
from detector.store.ledger import StoredLedger

_NEWEST_INCIDENTS = 10


class DrillRun(Struct, frozen=True, forbid_unknown_fields=True):
    account: AccountId
    role: str
    run: str


class ReceiverProgress(Struct, frozen=True):
    name: str
    triggered_at: float | None = None
    resolved_at: float | None = None
    attempts: int = 0
    """The attempts since the receiver last accepted something."""
    is_log: bool = False
    """The log accepts everything, so it proves nothing about a page."""


class DrillProgress(Struct, frozen=True):
    policy_in_place: bool
    """Whether the events that were read leave the role with this run's policy."""
    receivers: list[ReceiverProgress]
    """The receivers that should hear of the drill."""
    incident: str | None = None
    severity: str | None = None
    resolution: str | None = None
    silence: str | None = None


def drill_progress(
    connection: Connection, config: Config, drill: DrillRun, clock: float
) -> DrillProgress:
    """What the store has seen of a drill's run, and which receivers have heard of it."""
    key = SubjectKey.of(drill.account, f"role/{drill.role}")
    row = StoredLedger(connection).slots(key, FOREVER).get(slot_of(GrantKind.INLINE, POLICY_NAME))
    in_place = row is not None and drill_run(row.grant.name, row.grant.document) == drill.run
    recent = list_stored(
        connection, Filter(account=drill.account, name=key.subject), _NEWEST_INCIDENTS
    )
    if not (own := [stored for stored in recent if _is_of_run(stored.incident, drill.run)]):
        account = config.directory.get(drill.account)
        asking = [
            ReceiverProgress(receiver.name, is_log=isinstance(receiver, LogSettings))
            for receiver in config.receivers
            if receiver.drills
            and "critical" in receiver.severities
            and receiver.covers(drill.account, account.name, account.labels)
        ]
        return DrillProgress(in_place, asking)
    stored = max(own, key=lambda stored: stored.incident.severity == "critical")
    incident = stored.incident
    silence = silence_of(incident, silences_in_force(connection, config, clock))
    return DrillProgress(
        in_place,
        _receivers(connection, config, stored),
        incident.id,
        incident.severity,
        incident.resolution,
        silence.id if silence else None,
    )


def record_success(connection: Connection, config: Config, alert: str) -> None:
    """Records the alert's drill if each receiver has now had both its trigger and its resolve."""
    lock(connection, "drills")  # Or two receivers that finish at once each miss the other.
    for stored in members_of(connection, alert):
        incident = stored.incident
        is_proof = incident.severity == "critical" and incident.resolution == "restored"
        if not (incident.is_drill and incident.account and is_proof):
            continue
        receivers = _receivers(connection, config, stored)
        reaches_someone = not all(receiver.is_log for receiver in receivers)
        if reaches_someone and all(told.triggered_at and told.resolved_at for told in receivers):
            at = max(receiver.resolved_at or 0 for receiver in receivers)
            save_success(connection, incident.account, at)


def _is_of_run(incident: Incident, run: str) -> bool:
    runs = (drill_run(loss.name, loss.document) for loss in incident.losses.values())
    return incident.is_drill and run in runs


def _receivers(
    connection: Connection, config: Config, stored: StoredIncident
) -> list[ReceiverProgress]:
    told = {
        row.receiver: (row.attempts, row.state) for row in deliveries_of(connection, stored.alert)
    }
    found = []
    for receiver in config.receivers:
        if is_routed(config, receiver, stored.incident):
            attempts, state = told.get(receiver.name, (0, DeliveryState()))
            times = {sent.kind: sent.at for sent in state.history}
            triggered_at, resolved_at = times.get("trigger"), times.get("resolve")
            is_log = isinstance(receiver, LogSettings)
            found.append(
                ReceiverProgress(receiver.name, triggered_at, resolved_at, attempts, is_log)
            )
    return found
