"""What a receiver is owed: the difference between an alert and what it was last told."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from detector.alerting.grouping import SILENCE_RECHECK
from detector.cloudtrail.subjects import subject_key
from detector.receivers.base import Memo, NotificationKind
from detector.receivers.settings import Capabilities
from detector.store.alerts import Member
from detector.store.deliveries import DeliveryState, Sent
from detector.store.silences import Silence
from detector.util.durations import MINUTE

EDIT_GAP = 2
REFRESH_EVERY = MINUTE
# News of more subjects waits for a lull, and for longer each time: a rollout is not 200 messages.
FIRST_FOLLOW_UP_GAP = 5
LONGEST_FOLLOW_UP_GAP = 5 * MINUTE
RESOLVE_REPEATED_FOR = 5 * MINUTE
ONE_CHANGE_TAKES = 5 * MINUTE


@dataclass(frozen=True, slots=True)
class AlertState:
    """An alert as one receiver should see it at `clock`."""

    members: Sequence[Member]
    """The incidents that are routed to this receiver, oldest first."""
    silences: Sequence[Silence]
    hold: float
    clock: float

    def is_notifiable(self, member: Member) -> bool:
        incident = member.incident
        about = (incident.account, incident.subject, incident.latest.caller, incident.rule)
        return (
            incident.is_open
            and self.clock >= member.opened_at + self.hold
            and not any(silence.covers(*about) for silence in self.silences)
        )

    def notifiable(self) -> dict[str, Member]:
        """By what there is to tell: a relapse is a new incident, and no news."""
        members = filter(self.is_notifiable, self.members)
        return {news: member for member in members for news in _news(member)}

    def is_firing(self) -> bool:
        # Once a relapse has come and been mended, an earlier restore by hand needs no watching.
        newest = {_subject(member): member for member in self.members}
        releases = (member.releases_at(self.hold) for member in newest.values())
        return any(member.incident.is_open for member in self.members) or any(
            release and self.clock < release for release in releases
        )

    def changes_at(self) -> list[float]:
        """When the above may change with no new event."""
        times = []
        for member in self.members:
            if (release := member.releases_at(self.hold)) is not None:
                times.append(release)
            elif not self.is_notifiable(member):
                held_until = member.opened_at + self.hold
                times.append(
                    held_until if held_until > self.clock else self.clock + SILENCE_RECHECK
                )
        return [time for time in times if time > self.clock]

    def digest(self) -> str:
        incidents = (member.incident for member in self.members)
        shown = [(e.subject, e.resolution, e.missing, e.count, e.impact.denied) for e in incidents]
        return hashlib.sha256(repr(shown).encode()).hexdigest()[:16]


def next_notification(
    alert: AlertState, state: DeliveryState, capabilities: Capabilities
) -> NotificationKind | float | None:
    """What to send now; else when to look again; else None, until the alert changes."""
    if not alert.is_firing():
        return "resolve" if state.owed_resolve else _repeat_resolve(alert, state, capabilities)
    if not state.firing:
        return "trigger" if alert.notifiable() else min(alert.changes_at(), default=None)
    times = _update_times(alert, state, capabilities)
    if any(time <= alert.clock for time in times):
        return "update"
    if capabilities.edits:
        times.append(alert.clock + REFRESH_EVERY)
    return min([*times, *alert.changes_at()], default=None)


def about_to_send(state: DeliveryState, kind: NotificationKind) -> DeliveryState:
    """Recorded first, so that a crash in mid-send leaves the safer belief."""
    if kind == "resolve":
        return replace(state, firing=False)
    return replace(state, owed_resolve=True)


def after_sending(
    state: DeliveryState, kind: NotificationKind, alert: AlertState, memo: Memo
) -> DeliveryState:
    subjects = frozenset(alert.notifiable())
    is_repeat = {
        "trigger": False,
        "update": subjects <= state.subjects,
        "resolve": not state.owed_resolve,
    }[kind]
    return DeliveryState(
        firing=kind != "resolve",
        owed_resolve=kind != "resolve",
        subjects=frozenset() if kind == "resolve" else state.subjects | subjects,
        digest=alert.digest(),
        sent_at=alert.clock,
        updates=state.updates + (not is_repeat) if kind == "update" else 0,
        memo=memo,
        history=state.history if is_repeat else (*state.history, Sent(alert.clock, kind)),
    )


def _subject(member: Member) -> str:
    return f"{member.incident.account} {subject_key(member.incident.subject)}"


def _news(member: Member) -> list[str]:
    """Its subject, and each item that a later change has lost while the incident was open."""
    incident, subject = member.incident, _subject(member)
    later = (
        f"{subject} {key}"
        for key, loss in incident.losses.items()
        if not loss.back and loss.removal.time > incident.started_at + ONE_CHANGE_TAKES
    )
    return [subject, *later]


def _update_times(
    alert: AlertState, state: DeliveryState, capabilities: Capabilities
) -> list[float]:
    times = []
    if capabilities.repeat_every:
        times.append(state.sent_at + capabilities.repeat_every)
    if capabilities.edits and alert.digest() != state.digest:
        times.append(state.sent_at + EDIT_GAP)
    unsent = [each for subject, each in alert.notifiable().items() if subject not in state.subjects]
    if unsent:
        # A keyed receiver adds an update to the open alert without waking anyone.
        doublings = 0 if capabilities.keyed else min(state.updates, 10)
        gap = min(FIRST_FOLLOW_UP_GAP * 2**doublings, LONGEST_FOLLOW_UP_GAP)
        joined = [member.opened_at + alert.hold for member in unsent]
        lull = min(max(joined) + FIRST_FOLLOW_UP_GAP, min(joined) + MINUTE)
        times.append(max(state.sent_at + gap, lull))
    return times


def _repeat_resolve(
    alert: AlertState, state: DeliveryState, capabilities: Capabilities
) -> NotificationKind | float | None:
    if not capabilities.repeat_every or not state.history:
        return None
    again_at = state.sent_at + capabilities.repeat_every
    if again_at > state.history[-1].at + RESOLVE_REPEATED_FOR:
        return None
    return "resolve" if again_at <= alert.clock else again_at
