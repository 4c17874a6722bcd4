"""Turns the state at the end of a fold into the incidents as of the watermark, `now`.

The fold lets every timer run out. Whatever a timer did after the watermark is then masked, so a
state does not depend on when it was computed, and nothing opens or ends by silence while a source
is behind. Opening alone does not wait for a source that is dead.
"""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from detector.access.drill import drill_run
from detector.access.ledger import FOREVER
from detector.cloudtrail.subjects import SubjectKey, is_global, subject_key
from detector.correlation.background import with_background
from detector.correlation.fold import Rules, State
from detector.correlation.incident import Incident, Loss, Wording
from detector.correlation.subject import Subject
from detector.correlation.suppression import unsuppressed
from detector.correlation.titles import title_of
from detector.rules.schema import Rule, consults_ledger

_DRILL_RUNBOOK = "Do nothing. `detector drill` removed an unused policy, and will end this."


@dataclass(frozen=True, slots=True)
class Verdict:
    incidents: list[Incident]
    due_at: int | None
    """When the passing of time will next change the incidents."""
    opens_at: int | None
    """When the passing of time will next open an incident."""
    denials_matter_until: int
    """A denial dated after this changes nothing."""


def conclude(
    state: State,
    rules: Rules,
    subject: Subject,
    now: int,
    live: int = 0,
    deferred_to: int | None = None,
) -> Verdict:
    """The incidents as of `now`, and those that open by `live`, the live watermark.

    `deferred_to` is the first timer that the fold has left. This uses up `state`.
    """
    standing, expiries = [], []
    openings, matter_until = ([], 0) if deferred_to is None else ([deferred_to], FOREVER)
    for rule, part in state.of_rules(rules):
        matter_until = max(matter_until, part.denials_matter_until(rule))
        part.elapse(rule, FOREVER)
        for incident in (*part.ended, *part.ongoing()):
            matter_until = max(matter_until, _counts_until(incident, rule))
            if incident.visible_from > max(now, live):
                openings.append(incident.visible_from)
                continue
            if incident.ended_by_timer and (expiry := incident.resolved_at or 0) > now:
                expiries.append(expiry)
                incident.resolution = incident.resolved_at = incident.resolved_by = None
                incident.is_presumed_mended = False
            standing.append(_finished(incident, rule, subject.key, state.last_used_at))
    incidents = [
        _told(incident, rules[incident.rule], subject)
        for incident in unsuppressed(standing, rules)
        if not is_settled(incident, state.settled_before)
    ]
    return Verdict(
        sorted(incidents, key=in_report_order),
        due_at=min(openings + expiries, default=None),
        opens_at=min(openings, default=None),
        denials_matter_until=matter_until,
    )


def _counts_until(incident: Incident, rule: Rule) -> int:
    """The last time at which a denial is part of an incident that has ended."""
    if incident.resolution == "deleted" and consults_ledger(rule):
        return (incident.resolved_at or 0) + rule.successor_within
    return incident.resolved_at or 0


def is_settled(incident: Incident, before: int) -> bool:
    return incident.resolved_at is not None and incident.resolved_at < before


def settled(state: State, rules: Rules, through: int, now: int) -> State:
    """A copy of `state` to save, without the incidents that nothing after `through` can change.

    A rule that is switched off misses entries, so its state is left out too.
    """
    cut = max(state.settled_before, min(through, now))
    parts = list(state.of_rules(rules))
    # An incident that may suppress others stays for as long as they do.
    newest_events = {time for _, part in parts for time in part.newest_events(ended_since=cut)}
    trackers: dict[str, Any] = {}
    episodes: dict[str, Any] = {}
    for rule, part in parts:
        ended = [
            incident
            for incident in part.ended
            if not is_settled(incident, cut) or any(map(incident.covers, newest_events))
        ]
        if ended or not part.is_blank() or part.denials_matter_until(rule) >= cut:
            (episodes if consults_ledger(rule) else trackers)[rule.id] = replace(part, ended=ended)
    kept = replace(state.episodes, by_rule=episodes)
    kept.forget_before(through)
    return replace(state, trackers=trackers, episodes=kept, settled_before=cut)


def in_report_order(incident: Incident) -> tuple[int, str, str, str, str, str, int]:
    where = incident.account or "", incident.subject, incident.region or ""
    end = FOREVER if incident.resolved_at is None else incident.resolved_at
    return incident.started_at, *where, incident.rule, incident.key, end


def _told(incident: Incident, rule: Rule, subject: Subject) -> Incident:
    """The incident with its background and title, which only one that is shown needs."""
    incident = with_background(incident, rule, subject.ledger, subject.key)
    return replace(incident, title=title_of(incident, rule))


def _finished(
    incident: Incident, rule: Rule, key: SubjectKey, last_used_at: int | None
) -> Incident:
    is_drill = bool(incident.losses) and all(map(_is_drill, incident.losses.values()))
    is_lowered = rule.severity == "critical" and incident.is_doubtful
    return replace(
        incident,
        rule=rule.id,
        severity="warning" if is_lowered else rule.severity,
        last_used_at=last_used_at if incident.is_open else None,
        is_drill=is_drill,
        runbook=_DRILL_RUNBOOK if is_drill else rule.runbook.strip(),
        wording=Wording.of(rule),
        account=key.account,
        predecessor=None if subject_key(incident.subject) == key.subject else key.subject,
        region=incident.latest.service_region if is_global(key.subject) else key.region,
        events=sorted(incident.events, key=lambda noted: noted.event.time),
    )


def _is_drill(loss: Loss) -> bool:
    """Whether the loss is a drill's policy, and no later edit under that name lost more."""
    lost_more = loss.access is not None and len(loss.access.statements) > 1
    return bool(drill_run(loss.name, loss.document)) and not lost_more
