"""The shape `repeat`: the same thing keeps happening."""

from msgspec import Struct

from detector.correlation.incident import Incident, Resolution
from detector.correlation.tracker import Move, Tracker
from detector.rules.entry import Entry, Part
from detector.rules.schema import RepeatRule


class Run(Struct, omit_defaults=True):
    last_at: int
    draft: Incident | None
    """None after a manual resolve: the run goes on, and is not reported again."""
    is_incident: bool = False


class Repeat(Tracker[RepeatRule], tag="repeat", kw_only=True):
    runs: dict[str, Run] = {}

    @staticmethod
    def could_open(rule: RepeatRule, parts: list[Part], timeline: list[Entry]) -> bool:
        return parts.count(Part.MATCH) >= rule.count

    def step(self, rule: RepeatRule, move: Move) -> None:
        key = move.mark.item or ""
        match move.mark.part:
            case Part.MATCH if not move.excluded:
                self._extend(rule, move, key)
            case Part.UNTIL if key in self.runs:
                self._finish(key, "restored", move)
            case Part.DESTROY:
                for each in list(self.runs):
                    self._finish(each, "deleted", move)
            case Part.RESOLVE:
                incident = self.dismiss(move)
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

    def _extend(self, rule: RepeatRule, move: Move, key: str) -> None:
        event, time = move.event, move.event.time
        if key not in self.runs:
            subject = move.entry.subject
            first = Incident(
                subject=subject, key=key, started_at=time, last_seen_at=time, latest=event
            )
            self.runs[key] = Run(time, first)
        run = self.runs[key]
        run.last_at = time
        if draft := run.draft:
            draft.record(event, None)
            run.is_incident |= draft.count >= rule.count and time - draft.started_at >= rule.lasting

    def _finish(self, key: str, resolution: Resolution, move: Move) -> None:
        run = self.runs.pop(key)
        if run.draft and run.is_incident:
            run.draft.note("deleted" if resolution == "deleted" else "put", move.event)
            run.draft.resolved_by = move.event.caller
            self.end(run.draft, resolution, move.event.time)
