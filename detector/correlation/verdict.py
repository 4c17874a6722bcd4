"""Turns the state at the end of a fold into the incidents as of the watermark, `now`.

The fold lets every timer run out. Whatever a timer did after the watermark is then masked, so a
state does not depend on when it was computed, and nothing opens or ends by silence while a source
is behind. Opening alone does not wait for a source that is dead.
"""

from bisect import bisect_right
from dataclasses import dataclass

from msgspec.structs import replace

from detector.access.drill import POLICY_NAME, drill_run
from detector.access.ledger import FOREVER, Ledger
from detector.access.profile import profile_before
from detector.cloudtrail.subjects import (
    SubjectKey,
    is_global,
    short_name,
    subject_key,
    subject_name,
)
from detector.correlation.fold import Rules, State, is_weak
from detector.correlation.incident import Incident, Wording
from detector.rules.schema import Rule, YieldTo, consults_ledger
from detector.util.durations import DAY

_NAMES_IN_TITLE = 3
_MOST_HOLDERS_READ = 200
_LOSSES_MATTER_FOR = 30 * DAY
_DRILL_RUNBOOK = "Do nothing. `detector drill` removed an unused policy, and will end this."


@dataclass(frozen=True, slots=True)
class Verdict:
    incidents: list[Incident]
    due_at: int | None
    """When the passing of time will next change the incidents."""
    opens_at: int | None
    """When it will next open one."""
    denials_matter_until: int
    """A denial dated after this changes nothing."""


def conclude(
    state: State, rules: Rules, ledger: Ledger, key: SubjectKey, now: int, live: int = 0
) -> Verdict:
    """The incidents as of `now`, and those that open by `live`, the live watermark.

    This uses up `state`, which cannot be folded further.
    """
    matter_until = max(
        (tracker.denials_matter_until(rule) for rule, tracker in state.tracked(rules)), default=0
    )
    standing: dict[str, list[Incident]] = {}
    openings, expiries = [], []
    for rule, tracker in state.tracked(rules):
        tracker.elapse(rule, FOREVER)
        for incident in (*tracker.ended, *tracker.ongoing()):
            matter_until = max(matter_until, _counts_until(incident, rule))
            if incident.visible_from > max(now, live):
                openings.append(incident.visible_from)
                continue
            if incident.resolution == "quiet" and (expiry := incident.resolved_at or 0) > now:
                expiries.append(expiry)
                incident.resolution = incident.resolved_at = None
            standing.setdefault(rule.id, []).append(incident)
    spans = {rule_id: _Spans(incidents) for rule_id, incidents in standing.items()}
    incidents = [
        _finished(incident, rules[rule_id], key, state.last_used_at)
        for rule_id, found in standing.items()
        for incident in found
        if not is_settled(incident, state.settled_before)
        and not _yields(incident, rules[rule_id], spans)
        and not (is_weak(rules[rule_id]) and _is_superseded(incident, rules, spans))
    ]
    incidents = [_with_profiles(each, ledger, key) for each in incidents]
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


def settle(state: State, rules: Rules, through: int, now: int) -> None:
    """Drops the incidents that nothing after `through` can change, so a state stays small."""
    state.settled_before = cut = max(state.settled_before, min(through, now))
    state.covered, state.meant = (
        {item: time for item, time in each.items() if time > through - _LOSSES_MATTER_FOR}
        for each in (state.covered, state.meant)
    )
    tracked = list(state.tracked(rules))
    # An incident that others may yield to stays for as long as they do.
    newest_events = {
        time for _, tracker in tracked for time in tracker.newest_events(ended_since=cut)
    }
    for rule, tracker in tracked:
        tracker.ended = [
            incident
            for incident in tracker.ended
            if not is_settled(incident, cut) or any(map(incident.covers, newest_events))
        ]
        if tracker.is_blank() and not tracker.ended and tracker.denials_matter_until(rule) < cut:
            del state.trackers[rule.id]


def in_report_order(incident: Incident) -> tuple[int, str, str, str, str, str, int]:
    return (
        incident.started_at,
        incident.account or "",
        incident.subject,
        incident.region or "",
        incident.rule,
        incident.key,
        FOREVER if incident.resolved_at is None else incident.resolved_at,
    )


class _Spans:
    """The incidents of one rule, searchable by time: a flapping subject can have thousands."""

    def __init__(self, incidents: list[Incident]) -> None:
        self._incidents = sorted(incidents, key=lambda each: (each.started_at, each.key))
        self._reach: list[int] = []
        reach = 0
        for incident in self._incidents:
            reach = max(reach, FOREVER if incident.resolved_at is None else incident.resolved_at)
            self._reach.append(reach)

    def covering(self, time: int) -> list[Incident]:
        first = bisect_right(self._reach, time - 1)
        last = bisect_right(self._incidents, time, key=lambda each: each.started_at)
        return [each for each in self._incidents[first:last] if each.covers(time)]


def _yields(incident: Incident, rule: Rule, spans: dict[str, _Spans]) -> bool:
    for each in rule.yields_to:
        to = YieldTo(rule=each) if isinstance(each, str) else each
        for other in spans[to.rule].covering(incident.last_seen_at) if to.rule in spans else ():
            if other is incident:
                break  # Within its own rule, an incident yields only to older ones.
            if other.is_drill and not _is_caused_by_drill(incident):
                continue  # Most receivers do not hear of a drill, so it speaks for nothing real.
            if not to.same_item or incident.losses.keys() <= other.losses.keys():
                return True
    return False


def _is_caused_by_drill(incident: Incident) -> bool:
    """Whether it is a drill, or about the refusals of drills that follow each other closely."""
    return incident.is_drill or bool(
        drill_run(POLICY_NAME, incident.latest.document, malformed=True)
    )


def _is_superseded(warning: Incident, rules: Rules, spans: dict[str, _Spans]) -> bool:
    """Whether firmer signs have put all of its losses into other incidents."""
    firm = (each for rule_id, each in spans.items() if not is_weak(rules[rule_id]))
    others = (other for each in firm for other in each.covering(warning.last_seen_at))
    about_losses = (each for each in others if any(e.access for e in each.losses.values()))
    return warning.losses.keys() <= {item for each in about_losses for item in each.losses}


def _with_profiles(incident: Incident, ledger: Ledger, key: SubjectKey) -> Incident:
    """Adds tags and trust as of the start, or for a role that was deleted, as of that."""
    losses = (each.access for each in incident.losses.values())
    time = next((each.time for each in losses if each and each.with_holder), incident.started_at)
    until = FOREVER if incident.resolved_at is None else incident.resolved_at - 1
    tags, trust = profile_before(ledger, key, time, until)
    holder_tags = {
        name: found
        for name in incident.holders[:_MOST_HOLDERS_READ]
        if (found := profile_before(ledger, SubjectKey.of(key.account, name), time, until).tags)
    }
    return replace(incident, tags=tags, trust=trust, holder_tags=holder_tags)


def _finished(
    incident: Incident, rule: Rule, key: SubjectKey, last_used_at: int | None
) -> Incident:
    names = [short_name(name) for name in incident.missing or incident.removed]
    more = len(names) - _NAMES_IN_TITLE
    title = rule.title.format(
        subject=incident.subject,
        account=key.account or "an unknown account",
        region=key.region or incident.latest.region or "an unknown region",
        missing=", ".join(names[:_NAMES_IN_TITLE]) + (f" and {more} more" if more > 0 else ""),
        action=incident.latest.action,
        error_code=incident.latest.error_code or "no error",
        caller=subject_name(incident.latest.caller or "an unknown caller"),
    )
    return replace(
        incident,
        rule=rule.id,
        severity="warning"
        if rule.severity == "critical" and incident.is_harmless
        else rule.severity,
        last_used_at=last_used_at if incident.is_open else None,
        title=f"Drill: {title}" if incident.is_drill else title,
        runbook=_DRILL_RUNBOOK if incident.is_drill else rule.runbook.strip(),
        wording=Wording.of(rule),
        account=key.account,
        predecessor=None if subject_key(incident.subject) == key.subject else key.subject,
        region=incident.latest.service_region if is_global(key.subject) else key.region,
        events=sorted(incident.events, key=lambda noted: noted.event.time),
    )


def settled(state: State, rules: Rules, through: int, now: int) -> State:
    """A copy of `state` to save. The original keeps ended incidents that are not stored yet."""
    # A rule that is switched off misses entries, so its state would be wrong if it came back.
    trackers = {rule.id: replace(tracker) for rule, tracker in state.tracked(rules)}
    copy = replace(state, trackers=trackers)
    settle(copy, rules, through, now)
    return copy
