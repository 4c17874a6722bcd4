"""Makes the stored incidents agree with a fold, keeping their ids."""

from collections.abc import Collection
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from detector.access.ledger import FOREVER
from detector.correlation.fold import Rules, rules_covering
from detector.correlation.incident import Incident, assign_ids
from detector.correlation.verdict import is_settled
from detector.incidents.rulebook import Rulebook
from detector.incidents.sequels import replacement_of, timelines_of_replacement
from detector.report.fallback import is_stand_in
from detector.store.incidents import (
    StoredIncident,
    existing_ids,
    on_timelines,
    save_incidents,
    unsettled,
)
from detector.store.timelines import Timeline
from detector.util.durations import DAY
from detector.util.grouping import grouped

INCIDENTS_KEPT = 90 * DAY
_start = attrgetter("rule", "key", "started_at")


class Change(NamedTuple):
    """An incident before and after a fold. `before` is None for a new one."""

    before: Incident | None
    after: Incident


class Reconciler:
    """Reads the incidents that a fold from the checkpoints can change, and writes what differs."""

    def __init__(
        self, connection: Connection, keys: Collection[bytes], rulebook: Rulebook, clock: float
    ) -> None:
        self._connection, self._rulebook, self._clock = connection, rulebook, clock
        self._stored: dict[bytes, list[StoredIncident]] = {key: [] for key in keys}
        self._new: list[StoredIncident] = []
        self._changed: list[tuple[Incident, StoredIncident]] = []
        for stored in unsettled(connection, keys):
            self._stored[stored.timeline].append(stored)

    def rules_for(self, timeline: Timeline) -> Rules:
        """The rules in force on a timeline. An open incident keeps the version that opened it."""
        covering = rules_covering(self._rulebook.rules, timeline.name)
        pinned = self._pinned_versions(timeline).items()
        return {**covering, **{rule: self._rulebook.at(self._connection, v) for rule, v in pinned}}

    def compare(self, timeline: Timeline, rules: Rules, folded: list[Incident]) -> None:
        """Notes how the timeline's stored incidents differ from the folded ones."""
        versions = self._rulebook.versions | self._pinned_versions(timeline)
        pairs, left_over = _match(folded, self._stored[timeline.key])
        for incident, stored in pairs:
            version = versions[incident.rule]
            if stored:
                incident.id = stored.incident.id
                self._update(stored._replace(rule_version=version), incident)
                continue
            # The base can still hold an incident that was stored once and has had its 90 days.
            aged_out = is_settled(incident, int(self._clock - INCIDENTS_KEPT))
            if not (aged_out and incident.last_seen_at <= timeline.base):
                ended_at = None if incident.is_open else self._clock
                self._new.append(
                    StoredIncident(incident, timeline.key, version, self._clock, ended_at)
                )
        for stored in left_over:
            old = stored.incident
            # What has ended under an earlier version of a rule is history, not a mistake.
            judged_again = old.rule in rules and stored.rule_version == versions[old.rule]
            if judged_again and old.resolution != "withdrawn":
                ended = max(int(self._clock), old.last_seen_at)
                self._update(
                    stored,
                    replace(old, resolution="withdrawn", resolved_at=ended, may_relapse=False),
                )

    def save(self) -> list[Change]:
        """Gives the new incidents their ids, and writes all that `compare` has noted."""
        new, taken = [row.incident for row in self._new], set[str]()
        while new:  # Almost always once.
            assign_ids(new, taken)
            if not (clashes := existing_ids(self._connection, [incident.id for incident in new])):
                break
            taken |= clashes
        pairs = [*self._changed, *((None, row) for row in self._new)]
        self._note_replacements([row for _, row in pairs])
        save_incidents(
            self._connection,
            ((row, self._clock if is_news(old, row.incident) else None) for old, row in pairs),
        )
        return [Change(old, row.incident) for old, row in pairs]

    def _note_replacements(self, unsaved: list[StoredIncident]) -> None:
        """Has each newly withdrawn incident name the one that takes its place."""
        for old, row in self._changed:
            if row.incident.resolution == "withdrawn":
                keys = timelines_of_replacement(old)
                rows = [*on_timelines(self._connection, keys, old.started_at), *unsaved]
                others = {near.incident.id: near.incident for near in rows if near.timeline in keys}
                rules = self._rulebook.rules
                row.incident.replaced_by = replacement_of(old, rules, others.values())

    def _pinned_versions(self, timeline: Timeline) -> dict[str, str]:
        stored = self._stored[timeline.key]
        return {row.incident.rule: row.rule_version for row in stored if row.incident.is_open}

    def _update(self, stored: StoredIncident, incident: Incident) -> None:
        if incident == stored.incident:
            return
        row = stored._replace(incident=incident)
        if not incident.is_open:
            row = row._replace(ended_at=stored.ended_at or self._clock)
        elif stored.ended_at:
            row = row._replace(opened_at=self._clock, ended_at=None)
        self._changed.append((stored.incident, row))


def _match(
    folded: list[Incident], stored: list[StoredIncident]
) -> tuple[list[tuple[Incident, StoredIncident | None]], list[StoredIncident]]:
    """Each folded incident with its stored one, if it has one; and the stored ones left over.

    That is the stored incident that began with it, or else the oldest that it overlaps.
    """
    free = sorted(stored, key=_oldest_first)
    by_start = grouped((_start(row.incident), row) for row in free)
    pairs: list[tuple[Incident, StoredIncident | None]] = []
    for incident in folded:
        alike = by_start.get(_start(incident))
        standing = alike and alike[0].incident.resolution != "withdrawn"
        pairs.append((incident, alike.pop(0) if alike and standing else None))
    claimed = {match.incident.id for _, match in pairs if match}
    free = [row for row in free if row.incident.id not in claimed]
    for index, (incident, match) in enumerate(pairs):
        overlapping = (row for row in free if _overlap(row.incident, incident))
        if not match and (match := next(overlapping, None)):
            free.remove(match)
            pairs[index] = (incident, match)
    return pairs, free


def _oldest_first(stored: StoredIncident) -> tuple[bool, int, int]:
    incident = stored.incident
    return incident.resolution == "withdrawn", incident.started_at, _end(incident)


def _overlap(stored: Incident, folded: Incident) -> bool:
    if stored.rule != folded.rule:
        return False
    if stored.key != folded.key:  # The key of one that cannot be read is not known.
        return is_stand_in(stored) and stored.started_at == folded.started_at
    return stored.started_at <= _end(folded) and folded.started_at <= _end(stored)


def _end(incident: Incident) -> int:
    if incident.resolution == "withdrawn":
        return incident.last_seen_at
    return FOREVER if incident.resolved_at is None else incident.resolved_at


def is_news(before: Incident | None, after: Incident) -> bool:
    """Whether alerting must look at the change. One more retry of a failing call is not news."""
    if before is None:
        return after.is_open
    news = attrgetter(
        "resolution", "missing", "may_relapse", "severity", "tags", "holder_tags", "is_drill"
    )
    return bool(news(before) != news(after))
