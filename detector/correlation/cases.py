"""Runs the cases in a rule file through the selection and the fold that real events go through."""

import json
from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict

from detector.cloudtrail.call import Call
from detector.correlation.fold import Rules
from detector.correlation.incident import Incident
from detector.correlation.timelines import Timelines
from detector.rules.schema import Case, CaseEvent, Rule
from detector.rules.selector import Selector
from detector.usage.counter import UsageCounter
from detector.util.durations import format_time

_ACCOUNT = "111122223333"
_START = 1_735_689_600  # 2025-01-01T00:00:00Z


class CaseRunner:
    """Runs each case with every rule in force, so that yielding is tested too."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._selector = Selector(rules.values())

    def problem_with(self, rule: Rule, case: Case) -> str | None:
        """A message that says how the case failed, or None if the case passes."""
        calls = list(_calls(case))
        timelines = Timelines()
        counter = UsageCounter()
        for call in calls:
            timelines.add(self._selector.select(call))
            counter.add_call(call)
        timelines.all_usage.merge(counter.take())
        now = max(call.time for call in calls) if case.now is None else _START + case.now
        everything = timelines.incidents(self._rules, now)
        own = [incident for incident in everything if incident.rule == rule.id]
        if not case.fires:
            return f'expected no incident, got "{own[0].title}"' if own else None
        if not own:
            others = ", ".join(sorted({incident.rule for incident in everything}))
            return (
                f"expected an incident, got none; the rule selected {self._selected(rule, calls)} "
                f"of {len(calls)} events" + (f", and these fired: {others}" if others else "")
            )
        nearest = min((list(_differences(case, incident)) for incident in own), key=len)
        return "; ".join(nearest) or None

    def _selected(self, rule: Rule, calls: list[Call]) -> int:
        appended = (entry for call in calls for _, entry in self._selector.select(call))
        return sum(any(match.rule == rule.id for match in entry.matches) for entry in appended)


def _differences(case: Case, incident: Incident) -> Iterator[str]:
    status = "open" if incident.is_open else "resolved"
    for key, wanted in asdict(case.expect).items() if case.expect else ():
        got = status if key == "status" else getattr(incident, key)
        if isinstance(wanted, list):
            wanted = sorted(wanted, key=str.lower)
        if wanted not in (None, got):
            yield f"expected {key} {json.dumps(wanted)}, got {json.dumps(got)}"


def _calls(case: Case) -> Iterator[Call]:
    offset = -1
    for number, event in enumerate(case.events):
        first = offset + 1 if event.at is None else event.at
        for repeat in range(event.times):
            offset = first + repeat * event.every
            record = _record(case, event, _START + offset)
            account = str(record["recipientAccountId"])
            yield Call(record, f"{number:06}-{repeat:04}", _START + offset, account)


def _record(case: Case, event: CaseEvent, time: int) -> dict[str, Any]:
    service, _, name = event.action.partition(":")
    is_arn = event.caller.startswith("arn:")
    arn = event.caller if is_arn else f"arn:aws:sts::{_ACCOUNT}:assumed-role/{event.caller}/session"
    return {
        "eventTime": format_time(time),
        "eventSource": f"{service}.amazonaws.com",
        "eventName": name,
        "awsRegion": "us-east-1",
        "recipientAccountId": _ACCOUNT,
        "userIdentity": {"arn": arn},
        "requestParameters": case.request | event.request,
        "errorCode": event.error,
        "errorMessage": event.message,
    } | event.record
