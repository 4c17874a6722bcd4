"""The base of every shape: the state of one rule without `grants` on one timeline."""

from typing import NamedTuple

from msgspec.structs import replace

from detector.cloudtrail.event import Event
from detector.correlation.rule_state import R, RuleState
from detector.rules.entry import Entry, EventRole, RuleMatch

ByRole = dict[EventRole, list[tuple[int, str | None]]]
"""The time and item of each of a rule's matches, oldest first."""


class MatchedEntry(NamedTuple):
    """An entry as one rule sees it."""

    entry: Entry
    match: RuleMatch
    excluded: bool
    """The call opens no incident, but can repair one: its caller or its time is excluded."""

    @property
    def event(self) -> Event:
        event, document = self.entry.event, self.match.document
        return replace(event, document=document) if document else event


class Tracker(RuleState[R], tag_field="shape", kw_only=True):
    @staticmethod
    def could_open(rule: R, matched: ByRole, timeline: list[Entry]) -> bool:
        """False if the timeline, of which `rule` has `matched` these, cannot open an incident."""
        raise NotImplementedError

    def step(self, rule: R, matched: MatchedEntry) -> None:
        raise NotImplementedError
