"""The shape `repeat`: the same thing keeps happening.

no run --match--> run --`count` matches over `lasting`--> OPEN
OPEN --until--> restored
OPEN --`quiet` passes with no match--> quiet
OPEN --destroy--> deleted
OPEN --resolve--> manual, and the rest of the run is ignored
"""

from msgspec import Struct

from detector.correlation.incident import Incident, Resolution
from detector.correlation.shapes.tracker import ByRole, MatchedEntry, Tracker
from detector.rules.entry import Entry, EventRole
from detector.rules.schema import RepeatRule


class Run(Struct, omit_defaults=True):
    last_at: int
    draft: Incident | None
    """The run as an incident. None after a manual resolve, so that it is not reported again."""
    is_incident: bool = False


class RepeatTracker(Tracker[RepeatRule], tag="repeat", kw_only=True):
    runs: dict[str, Run] = {}

    @staticmethod
    def could_open(rule: RepeatRule, matched: ByRole, timeline: list[Entry]) -> bool:
        runs: dict[str, tuple[int, int]] = {}
        for time, key in matched.get(EventRole.MATCH, ()):
            last_at, count = runs.get(key or "", (time, 0))
            count = count + 1 if time <= last_at + rule.quiet else 1
            if count >= rule.count:
                return True
            runs[key or ""] = time, count
        return False

    def step(self, rule: RepeatRule, matched: MatchedEntry) -> None:
        key = matched.match.item or ""
        match matched.match.role:
            case EventRole.MATCH if not matched.excluded:
                self._extend(rule, matched, key)
            case EventRole.UNTIL if key in self.runs:
                self._finish(key, "restored", matched)
            case EventRole.DESTROY:
                for run_key in list(self.runs):
                    self._finish(run_key, "deleted", matched)
            case EventRole.RESOLVE:
                incident = self.resolve_by_hand(matched.entry, matched.match)
                if incident and key in self.runs and self.runs[key].draft is incident:
                    self.runs[key].draft = None

    def elapse(self, rule: RepeatRule, time: int) -> None:
        for key, run in list(self.runs.items()):
            if run.last_at + rule.quiet <= time:
                del self.runs[key]
                if run.draft and run.is_incident:
                    self.end(run.draft, "quiet", run.last_at + rule.quiet)

    def ongoing(self) -> list[Incident]:
        return [run.draft for run in self.runs.values() if run.draft and run.is_incident]

    def is_blank(self) -> bool:
        return not self.runs

    def _extend(self, rule: RepeatRule, matched: MatchedEntry, key: str) -> None:
        event, time = matched.event, matched.event.time
        if key not in self.runs:
            subject = matched.entry.subject
            first = Incident(
                subject=subject, key=key, started_at=time, last_seen_at=time, latest=event
            )
            self.runs[key] = Run(time, first)
        run = self.runs[key]
        run.last_at = time
        if draft := run.draft:
            draft.record(event, None)
            run.is_incident |= draft.count >= rule.count and time - draft.started_at >= rule.lasting

    def _finish(self, key: str, resolution: Resolution, matched: MatchedEntry) -> None:
        run = self.runs.pop(key)
        if run.draft and run.is_incident:
            run.draft.note("deleted" if resolution == "deleted" else "put", matched.event)
            run.draft.resolved_by = matched.event.caller
            self.end(run.draft, resolution, matched.event.time)
