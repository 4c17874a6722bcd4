"""A subject's calls, denials and changes on one time axis, cut into a fixed number of steps."""

from collections.abc import Iterable

from detector.access.changes import Reach, change_call, changes_key
from detector.access.ledger import FOREVER
from detector.cloudtrail.subjects import SubjectKey, subject_name
from detector.policy.permissions import action_names
from detector.queries.changes import Change
from detector.queries.history import changes_to, target_moments
from detector.queries.ledger import end_time, start_time
from detector.queries.paging import fill_page, start_place, what_is_older
from detector.queries.questions import ActivityQuestion
from detector.queries.targets import Target, find_target
from detector.queries.usage import coverage_since
from detector.report.access import Json
from detector.store.incidents import require_incident
from detector.store.ledger import StoredLedger
from detector.store.ledger_queries import Moment
from detector.store.packed_minutes import PackedCalls
from detector.usage.calls import Outcomes, Use, resource_holder
from detector.usage.minutes import Minutes
from detector.util.durations import DAY, HOUR, MINUTE, format_time
from detector.util.errors import UserError
from detector.util.grouping import grouped

_MOST_STEPS, _MOST_ROWS, _MOST_CHANGES, _MOST_RESOURCES = 180, 12, 50, 5
_STEPS = (MINUTE, 2 * MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, DAY, 3 * DAY)
_AROUND_AN_INCIDENT, _BY_DEFAULT, _LONGEST = HOUR, 7 * DAY, 500 * DAY


def describe_activity(ledger: StoredLedger, question: ActivityQuestion, clock: float) -> Json:
    target, since, until = _scope(ledger, question, clock)
    step = next(step for step in _STEPS if until // step - since // step < _MOST_STEPS)
    start, end = since - since % step, until - until % step + step - 1
    calls = ledger.load_usage(target.key, None)
    by_action = _by_action(calls, start, end, step)

    def last_at(action: str) -> tuple[int, int]:
        outcomes = by_action[action]
        return outcomes.denied.last(start, end) or 0, outcomes.succeeded.last(start, end) or 0

    def counts(outcomes: Outcomes) -> Json:
        both = {"succeeded": outcomes.succeeded, "denied": outcomes.denied}
        return {name: _per_step(minutes, start, end, step) for name, minutes in both.items()}

    def describe(action: str) -> Json:
        denied, succeeded = (format_time(time) if time else None for time in last_times[action])
        last = {"last_succeeded_at": succeeded, "last_denied_at": denied}
        return {"action": action} | last | counts(by_action[action])

    last_times = {action: last_at(action) for action in sorted(by_action)}
    seen = [action for action, times in last_times.items() if any(times)]
    actions, total = sorted(seen, key=last_times.__getitem__, reverse=True), Outcomes()
    for outcomes in by_action.values():
        total.merge(outcomes)
    may_be_denied = (use for use in calls if last_times.get(use.action, (0, 0))[0])
    spans = ((use, calls.spans(use, start)[1]) for use in may_be_denied)
    denied = [use for use, span in spans if span and span.first_at <= end]
    coverage = coverage_since(ledger, target.key.account, start)
    return target.as_json() | {
        "from": format_time(start),
        "to": format_time(end),
        "step": step,
        "unit": "days" if step >= DAY else "minutes",
        **counts(total),
        "actions": list(map(describe, actions[:_MOST_ROWS])),
        "more_actions": len(actions[_MOST_ROWS:]),
        **_changes(ledger, target, calls, denied, start, end, question.cursor),
        "coverage": coverage.as_json() | {"sentence": coverage.sentence()},
    }


def _scope(
    ledger: StoredLedger, question: ActivityQuestion, clock: float
) -> tuple[Target, int, int]:
    until, length = int(clock), _BY_DEFAULT
    if question.incident and not question.subject:
        incident = require_incident(ledger.connection, question.incident).incident
        target = Target(incident.timeline)
        until, length = incident.started_at + _AROUND_AN_INCIDENT, 2 * _AROUND_AN_INCIDENT
    elif question.subject and not question.incident:
        target = find_target(ledger, question.subject, question.account, question.region, FOREVER)
    else:
        raise UserError("expected either `subject` or `incident`")
    until = end_time("--until", question.until, clock) if question.until else until
    since = start_time(question.since, clock) if question.since else until - length
    if since > until:
        raise UserError("the period ends before it begins")
    return target, max(since, until - _LONGEST, 0), max(until, 0)


def _by_action(calls: PackedCalls, start: int, end: int, step: int) -> dict[str, Outcomes]:
    """The outcomes of each action on the days of the period. Last-accessed shows no outcome."""
    uses = grouped((use.action, use) for use in calls if not use.is_whole_service)
    days = range(start // DAY, end // DAY + 1)
    return {action: calls.union(own, days, by_day=step >= DAY) for action, own in uses.items()}


def _per_step(minutes: Minutes, start: int, end: int, step: int) -> list[int]:
    """How many minutes of each step are in the set; in steps of whole days, how many days."""
    times, one_step = range(start, end, step), (1 << step // MINUTE) - 1
    if step >= DAY:
        return [sum(day in minutes for day in range(at // DAY, (at + step) // DAY)) for at in times]
    return [
        (minutes.get(at // DAY, 0) >> at % DAY // MINUTE & one_step).bit_count() for at in times
    ]


def _changes(
    ledger: StoredLedger,
    target: Target,
    calls: Iterable[Use],
    denied: list[Use],
    start: int,
    end: int,
    cursor: str | None,
) -> Json:
    """The changes to the subject, to the resources that it was denied, and others near it."""
    key = target.key
    holders = (resource_holder(use.action, use.resource, key.account) for use in denied)
    resources = sorted(set(filter(None, holders)), key=str)[:_MOST_RESOURCES]
    names = {key.subject, *(use.resource or "" for use in calls)}
    names = {subject_name(name).rpartition(":")[2].lower() for name in names}

    def describe(moment: Moment) -> list[Json]:
        return [
            change.brief()
            | {"gained": len(action_names(change.gave)), "lost": len(action_names(change.took))}
            for change in changes_to(ledger, key, moment)
            if not change.what or change.key in target.associations or _is_near(change, key, names)
        ]

    others = (*resources, changes_key(key.account), changes_key(None))
    moments = target_moments(ledger, target, start, start_place(cursor, end), *others)
    page = fill_page(moments, describe, _MOST_CHANGES)
    unique = {change["event_id"]: change for change in reversed(page.items)}
    return {"changes": list(unique.values()), **what_is_older(page)}


def _is_near(change: Change, key: SubjectKey, names: set[str]) -> bool:
    """Whether a change that the ledger cannot work out may bear on the subject."""
    call = change_call(change.event.action)
    if call is None or call.reach is Reach.NAMED:
        return any(subject_name(name).rpartition(":")[2].lower() in names for name in change.names)
    is_permission_set = "/awsreservedsso_" in key.subject
    return change.may_reach(key.account) and (
        call.reach is not Reach.PERMISSION_SET or is_permission_set
    )
