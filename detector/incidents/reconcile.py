"""Makes the stored incidents agree with a fold, keeping their ids."""

from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace
from sqlalchemy import Connection

from detector.correlation.fold import Rules
from detector.correlation.incident import Incident, incident_id
from detector.correlation.shapes.tracker import FOREVER
from detector.correlation.verdict import is_settled
from detector.incidents.rulebook import Rulebook
from detector.store.incidents import INCIDENTS_KEPT, decode_incident
from detector.store.schema import incidents, snapshots, timelines
from detector.store.snapshots import AT_CHECKPOINT


class Change(NamedTuple):
    id: str
    before: Incident | None
    after: Incident


class _Stored(NamedTuple):
    id: str
    rule_version: str
    opened_at: float
    ended_at: float | None
    incident: Incident


class Reconciler:
    """Reads the incidents that a fold from the checkpoints can change; writes what differs."""

    def __init__(
        self, connection: Connection, keys: Collection[bytes], rulebook: Rulebook, clock: float
    ) -> None:
        self._connection, self._rulebook, self._clock = connection, rulebook, clock
        self._stored: dict[bytes, list[_Stored]] = {key: [] for key in keys}
        self._new: list[tuple[bytes, str, Incident]] = []
        self._changed: list[tuple[_Stored, str, Incident]] = []
        for row in connection.execute(_unsettled(list(keys))):
            incident = decode_incident(row.body)
            stored = _Stored(row.id, row.rule_version, row.opened_at, row.ended_at, incident)
            self._stored[row.timeline].append(stored)
        self._pinned = {
            key: {each.incident.rule: each.rule_version for each in found if each.incident.is_open}
            for key, found in self._stored.items()
        }
        self._versions = {
            version: rulebook.at(connection, version)
            for pinned in self._pinned.values()
            for version in pinned.values()
        }

    def rules_of_open_incidents(self, key: bytes) -> Rules:
        return {rule: self._versions[version] for rule, version in self._pinned[key].items()}

    def compare(self, key: bytes, rules: Rules, folded: list[Incident], base: int) -> None:
        versions = self._rulebook.versions | self._pinned[key]
        pairs, left_over = _match(folded, self._stored[key])
        for incident, stored in pairs:
            version = versions[incident.rule]
            if stored is None:
                # The base can still hold an incident that was stored once and has had its 90 days.
                aged_out = is_settled(incident, int(self._clock - INCIDENTS_KEPT))
                if not (aged_out and incident.last_seen_at <= base):
                    self._new.append((key, version, incident))
            elif stored.incident != incident:
                self._changed.append((stored, version, incident))
        for stored in left_over:
            old = stored.incident
            # What has ended under an earlier version of a rule is history, not a mistake.
            judged_again = old.rule in rules and stored.rule_version == versions[old.rule]
            if judged_again and old.resolution != "withdrawn":
                ended = max(int(self._clock), old.last_seen_at)
                withdrawn = replace(
                    old, resolution="withdrawn", resolved_at=ended, may_relapse=False
                )
                self._changed.append((stored, stored.rule_version, withdrawn))

    def save(self) -> list[Change]:
        return [*self._update(), *self._insert()]

    def _insert(self) -> list[Change]:
        if not self._new:
            return []
        taken = self._ids_taken()
        changes, rows = [], []
        for key, version, incident in self._new:
            new_id = incident_id(incident, taken)
            taken.add(new_id)
            changes.append(Change(new_id, None, incident))
            review_at = self._clock if incident.is_open else None
            row = self._row(incident, version, None)
            rows.append({**row, "id": new_id, "timeline": key, "review_at": review_at})
        self._connection.execute(incidents.insert(), rows)
        return changes

    def _ids_taken(self) -> set[str]:
        """The stored ids that a new incident would otherwise get. Almost always none."""
        taken: set[str] = set()
        while True:
            wanted = set(taken)
            for _, _, incident in self._new:
                wanted.add(incident_id(incident, wanted))
            query = sa.select(incidents.c.id).where(incidents.c.id.in_(wanted - taken))
            if not (clashes := set(self._connection.scalars(query))):
                return taken
            taken |= clashes

    def _update(self) -> list[Change]:
        rows = [
            {
                **self._row(incident, version, stored),
                "changed_id": stored.id,
                "review": self._clock if _is_news(stored.incident, incident) else None,
            }
            for stored, version, incident in self._changed
        ]
        if rows:
            review_at = sa.func.coalesce(
                sa.bindparam("review", type_=sa.Double), incidents.c.review_at
            )
            update = incidents.update().where(incidents.c.id == sa.bindparam("changed_id"))
            self._connection.execute(update.values(review_at=review_at), rows)
        return [Change(stored.id, stored.incident, after) for stored, _, after in self._changed]

    def _row(self, incident: Incident, version: str, stored: _Stored | None) -> dict[str, Any]:
        opened_at, ended_at = (stored.opened_at, stored.ended_at) if stored else (self._clock, None)
        if not incident.is_open:
            ended_at = ended_at or self._clock
        elif ended_at:
            opened_at, ended_at = self._clock, None
        return {
            "rule": incident.rule,
            "rule_version": version,
            "severity": incident.severity,
            "account": incident.account,
            "subject": incident.subject,
            "caller": incident.latest.caller,
            "started_at": incident.started_at,
            "resolved_at": incident.resolved_at,
            "may_relapse": incident.may_relapse,
            "opened_at": opened_at,
            "ended_at": ended_at,
            "body": msgspec.msgpack.encode(incident),
        }


def _unsettled(keys: list[bytes]) -> sa.CompoundSelect[Any]:
    """In two parts, so that each is a range of the index and old incidents cost nothing."""
    own = (
        sa.select(incidents)
        .select_from(timelines.outerjoin(snapshots, AT_CHECKPOINT))
        .join(incidents, incidents.c.timeline == timelines.c.key)
        .where(timelines.c.key.in_(keys))
    )
    recent = incidents.c.resolved_at >= sa.func.coalesce(snapshots.c.settled_before, 0)
    return sa.union_all(own.where(incidents.c.resolved_at.is_(None)), own.where(recent))


def _match(
    folded: list[Incident], stored: list[_Stored]
) -> tuple[list[tuple[Incident, _Stored | None]], list[_Stored]]:
    """Pairs each folded incident with the stored one that began with it, else the oldest that it
    overlaps. Also returns the stored ones left over."""
    free = sorted(stored, key=_oldest_first)
    by_start: dict[tuple[str, str, int], list[_Stored]] = {}
    for each in free:
        by_start.setdefault(_start(each.incident), []).append(each)
    pairs: list[tuple[Incident, _Stored | None]] = []
    for incident in folded:
        alike = by_start.get(_start(incident))
        standing = alike and alike[0].incident.resolution != "withdrawn"
        pairs.append((incident, alike.pop(0) if alike and standing else None))
    claimed = {match.id for _, match in pairs if match}
    free = [each for each in free if each.id not in claimed]
    for index, (incident, match) in enumerate(pairs):
        if not match and (match := next((e for e in free if _overlap(e.incident, incident)), None)):
            free.remove(match)
            pairs[index] = (incident, match)
    return pairs, free


def _start(incident: Incident) -> tuple[str, str, int]:
    return incident.rule, incident.key, incident.started_at


def _oldest_first(stored: _Stored) -> tuple[bool, int, int]:
    incident = stored.incident
    return incident.resolution == "withdrawn", incident.started_at, _end(incident)


def _overlap(one: Incident, other: Incident) -> bool:
    same_story = (one.rule, one.key) == (other.rule, other.key)
    return same_story and one.started_at <= _end(other) and other.started_at <= _end(one)


def _end(incident: Incident) -> int:
    if incident.resolution == "withdrawn":
        return incident.last_seen_at
    return FOREVER if incident.resolved_at is None else incident.resolved_at


def _is_news(before: Incident, after: Incident) -> bool:
    """One more retry of the failing call is not."""
    was, is_now = ((each.resolution, each.missing, each.may_relapse) for each in (before, after))
    return was != is_now
