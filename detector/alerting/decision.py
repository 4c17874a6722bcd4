"""What to send next: the difference between an alert and what a receiver already knows.

| The alert                     | The receiver        | Next      |
|-------------------------------|---------------------|-----------|
| fires, and is past its `hold` | has not had it      | `trigger` |
| fires, and has news           | has had it          | `update`  |
| no longer fires               | may have had it     | `resolve` |
| anything else                 |                     | `Wait`    |
"""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from msgspec import msgpack
from msgspec.structs import replace

from detector.alerting.silences import RECHECK_SECONDS, silence_of
from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.incident import Incident
from detector.receivers.base import Memo, NotificationKind
from detector.receivers.settings import Capabilities
from detector.store.alerts import Lifespan
from detector.store.deliveries import DeliveryState, Sent
from detector.store.incidents import StoredIncident
from detector.store.silences import Silence
from detector.util.durations import MINUTE

EDIT_GAP = 2
REFRESH_EVERY = MINUTE
# News of more subjects waits for a lull, and for longer each time: a rollout is not 200 messages.
FIRST_FOLLOW_UP_GAP = 5
LONGEST_FOLLOW_UP_GAP = 5 * MINUTE
RESOLVE_REPEATED_FOR = 5 * MINUTE
ONE_CHANGE_TAKES = 5 * MINUTE
# Longer than a controller's drift poll, so that it has had its chance to undo a restore by hand.
RELAPSE_WAIT = 15 * MINUTE
_CLOCKS_DIFFER_BY = 1
_SHOWN = attrgetter("subject", "resolution", "missing", "count", "impact.denied")


class Send(NamedTuple):
    kind: NotificationKind


class Wait(NamedTuple):
    until: float | None
    """When to look again. None if only a change to the alert can matter."""


@dataclass(frozen=True)
class AlertState:
    """An alert as one receiver should see it at `clock`."""

    members: Sequence[StoredIncident]
    """The incidents that are routed to this receiver, oldest first."""
    silences: Sequence[Silence]
    hold: float
    clock: float

    def is_notifiable(self, member: StoredIncident) -> bool:
        return (
            member.incident.is_open
            and self.clock >= member.opened_at + self.hold
            and not silence_of(member.incident, self.silences)
        )

    @cached_property
    def topics(self) -> dict[str, StoredIncident]:
        """What the receiver should know of, with the incident that each topic comes from."""
        members = filter(self.is_notifiable, self.members)
        return {topic: member for member in members for topic in _topics(member.incident)}

    def fires_until(self) -> float:
        spans = (
            Lifespan(row.timeline, row.ended_at, row.incident.may_relapse) for row in self.members
        )
        return fires_until(spans, self.hold)

    def changes_at(self) -> list[float]:
        """When a hold, a silence or the firing may end, with no new event."""
        times = [self.fires_until()]
        for member in self.members:
            if member.incident.is_open and not self.is_notifiable(member):
                held_until = member.opened_at + self.hold
                times.append(
                    held_until if held_until > self.clock else self.clock + RECHECK_SECONDS
                )
        return list(filter(math.isfinite, times))

    @cached_property
    def digest(self) -> str:
        """A digest that changes whenever a message that shows the alert would."""
        shown = [(*_SHOWN(member.incident), *member.incident.suspects) for member in self.members]
        return hashlib.sha256(msgpack.encode(shown)).hexdigest()[:16]


def fires_until(members: Iterable[Lifespan], hold: float) -> float:
    """When an alert stops firing: never while an incident is open. `members` go oldest first."""
    until: dict[bytes, float] = {}
    for timeline, ended_at, may_relapse in members:
        if ended_at is None:
            return math.inf
        # Once a relapse has come and been mended, an earlier restore by hand needs no watching.
        until[timeline] = ended_at + (max(hold, RELAPSE_WAIT) if may_relapse else hold)
    return max(until.values(), default=-math.inf)


def next_notification(
    alert: AlertState, state: DeliveryState, capabilities: Capabilities
) -> Send | Wait:
    """The next step for one receiver, as the table above has it."""
    if state.sent_at > alert.clock + _CLOCKS_DIFFER_BY:  # The clock has stepped back since.
        state = replace(state, sent_at=0, history=())
    if alert.clock >= alert.fires_until():
        return (
            Send("resolve") if state.owed_resolve else _repeat_resolve(alert, state, capabilities)
        )
    if not state.firing:
        return Send("trigger") if alert.topics else Wait(min(alert.changes_at(), default=None))
    times = _update_times(alert, state, capabilities)
    if any(time <= alert.clock for time in times):
        return Send("update")
    if capabilities.edits:
        times.append(alert.clock + REFRESH_EVERY)
    return Wait(min([*times, *alert.changes_at()], default=None))


def about_to_send(state: DeliveryState, kind: NotificationKind) -> DeliveryState:
    """The state to record before a send, so that a crash in mid-send errs on the safe side."""
    if kind == "resolve":
        return replace(state, firing=False)
    return replace(state, owed_resolve=True)


def after_overrun(state: DeliveryState, kind: NotificationKind, memo: Memo | None) -> DeliveryState:
    """The state after a send that outlived its lease, and so may have arrived after later ones.

    `state` is what those have left, and `memo` is from the late send if it succeeded.
    """
    if kind == "resolve":
        return replace(state, firing=False)
    if state.firing:
        return replace(state, digest="")
    return replace(state, owed_resolve=True, memo=memo or state.memo)


def after_sending(
    state: DeliveryState, kind: NotificationKind, alert: AlertState, memo: Memo
) -> DeliveryState:
    """The state to record once the receiver has accepted a notification."""
    subjects = frozenset(alert.topics)
    is_repeat = {
        "trigger": False,
        "update": subjects <= state.subjects,
        "resolve": not state.owed_resolve,
    }[kind]
    return DeliveryState(
        firing=kind != "resolve",
        owed_resolve=kind != "resolve",
        subjects=frozenset() if kind == "resolve" else state.subjects | subjects,
        digest=alert.digest,
        sent_at=alert.clock,
        updates=state.updates + (not is_repeat) if kind == "update" else 0,
        memo=memo,
        history=state.history if is_repeat else (*state.history, Sent(alert.clock, kind)),
    )


def _update_times(
    alert: AlertState, state: DeliveryState, capabilities: Capabilities
) -> list[float]:
    """The times at which an update falls due: as a repeat, as an edit, or for a new topic."""
    times = []
    if capabilities.repeat_every:
        times.append(state.sent_at + capabilities.repeat_every)
    if capabilities.edits and alert.digest != state.digest:
        times.append(state.sent_at + EDIT_GAP)
    unsent = [member for topic, member in alert.topics.items() if topic not in state.subjects]
    if unsent:
        # A keyed receiver adds an update to the open alert without waking anyone.
        doublings = 0 if capabilities.keyed else min(state.updates, 10)
        gap = min(FIRST_FOLLOW_UP_GAP * 2**doublings, LONGEST_FOLLOW_UP_GAP)
        joined = [member.opened_at + alert.hold for member in unsent]
        lull = min(max(joined) + FIRST_FOLLOW_UP_GAP, min(joined) + MINUTE)
        times.append(max(state.sent_at + gap, lull))
    return times


def _topics(incident: Incident) -> list[str]:
    """The incident's subject, and each item that a later change has lost while it was open.

    A relapse is a new incident with the same topic, so the receiver is not told twice.
    """
    _, name, region = incident.timeline
    subject = str(SubjectKey(str(incident.account), name, region))
    later = (
        f"{subject} {key}"
        for key, loss in incident.losses.items()
        if not loss.back and loss.removal.time > incident.started_at + ONE_CHANGE_TAKES
    )
    return [subject, *later]


def _repeat_resolve(
    alert: AlertState, state: DeliveryState, capabilities: Capabilities
) -> Send | Wait:
    """Repeats a resolve for a while, to a receiver whose peers may have missed it."""
    if not capabilities.repeat_every or not state.history:
        return Wait(None)
    again_at = state.sent_at + capabilities.repeat_every
    if again_at > state.history[-1].at + RESOLVE_REPEATED_FOR:
        return Wait(None)
    return Send("resolve") if again_at <= alert.clock else Wait(again_at)
