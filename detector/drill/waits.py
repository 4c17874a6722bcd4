"""What each waiting stage needs to see in the service's account of a drill.

Each function raises DrillError if its stage can no longer pass.
"""

from collections.abc import Sequence
from typing import NamedTuple

from detector.alerting.drills import DrillProgress, ReceiverProgress
from detector.drill.role import DrillError
from detector.util.text import counted, listed

_SEE_DOCTOR = "`detector doctor` checks the trail, the rules and the sources"


class Finding(NamedTuple):
    passed: bool
    detail: str


def receivers_ask(progress: DrillProgress) -> Finding:
    _require_receivers(progress)
    return Finding(True, f"{_names(progress.receivers)} should hear of it")


def policy_is_read(progress: DrillProgress) -> Finding:
    if progress.policy_in_place:
        return Finding(True, "the service has read that call")
    return Finding(False, f"the service has not read that call; {_SEE_DOCTOR}")


def incident_is_open(progress: DrillProgress) -> Finding:
    if progress.severity == "critical":
        return Finding(True, f"incident {progress.incident} is open")
    if progress.incident:
        return Finding(False, f"incident {progress.incident} is not critical; check `overrides`")
    if progress.policy_in_place:
        return Finding(False, f"the service has not read the removal; {_SEE_DOCTOR}")
    return Finding(
        False,
        "the removal was read, but opened no incident; check that iam-inline-policy-lost is on "
        "and does not exclude this role or caller, and that failed calls are forwarded",
    )


def alert_is_accepted(progress: DrillProgress) -> Finding:
    _require_receivers(progress)
    if not (waiting := [receiver for receiver in progress.receivers if not receiver.triggered_at]):
        return Finding(True, f"{_names(progress.receivers)} accepted the alert")
    if progress.resolution:
        raise DrillError(f"the incident ended as {progress.resolution} before it was sent")
    if progress.silence:
        raise DrillError(f"silence {progress.silence} mutes it, as it would a real one")
    return _not_accepted("alert", waiting)


def incident_is_restored(progress: DrillProgress) -> Finding:
    if progress.resolution == "restored":
        return Finding(True, "the incident has ended")
    if progress.resolution:
        raise DrillError(f"the incident ended as {progress.resolution}, not as restored")
    return Finding(False, f"the incident is still open; {_SEE_DOCTOR}")


def resolve_is_accepted(progress: DrillProgress) -> Finding:
    _require_receivers(progress)
    if waiting := [receiver for receiver in progress.receivers if not receiver.resolved_at]:
        return _not_accepted("resolve", waiting)
    return Finding(True, f"{_names(progress.receivers)} accepted the resolve")


def _require_receivers(progress: DrillProgress) -> None:
    if not progress.receivers:
        raise DrillError(
            "no receiver would hear of it; set `drills: true` on one that takes this account's "
            "critical incidents"
        )
    if all(receiver.is_log for receiver in progress.receivers):
        raise DrillError(
            "only the log would hear of it, which proves nothing about a page; set `drills: true` "
            "on a receiver that reaches a person"
        )


def _not_accepted(what: str, waiting: Sequence[ReceiverProgress]) -> Finding:
    if failing := [
        f"{receiver.name} ({counted(receiver.attempts, 'attempt')})"
        for receiver in waiting
        if receiver.attempts
    ]:
        detail = f"the {what} was not accepted by {listed(failing)}; the service's log says why"
    else:
        detail = f"no {what} was sent to {_names(waiting)}; it waits for `hold` and for a backlog"
    return Finding(False, detail)


def _names(receivers: Sequence[ReceiverProgress]) -> str:
    return listed([receiver.name for receiver in receivers])
