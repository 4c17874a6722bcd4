"""Where the problem of an ended incident goes on: in one that took its place, or in a relapse."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Connection

from detector.access.ledger import FOREVER
from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.fold import Rules
from detector.correlation.incident import Incident
from detector.correlation.suppression import suppresses
from detector.report.alert import worst_first
from detector.store.incidents import StoredIncident, find_incident, on_timelines
from detector.store.timelines import storage_key
from detector.util.grouping import grouped


def open_sequels(
    connection: Connection, found: Sequence[StoredIncident]
) -> dict[str, list[Incident]]:
    """By the id of each ended incident, the open ones in which its problem goes on, worst first."""
    chains = {
        row.incident.id: _with_replacements(connection, row)
        for row in found
        if not row.incident.is_open
    }
    keys = {row.timeline for chain in chains.values() for row in chain}
    still_open = grouped((row.timeline, row) for row in on_timelines(connection, keys, FOREVER))
    sequels = {}
    for incident_id, chain in chains.items():
        own = {
            other.incident.id: other.incident
            for row in chain
            for other in still_open[row.timeline]
            if _goes_on_in(row, other)
        }
        sequels[incident_id] = sorted(own.values(), key=worst_first)
    return sequels


def timelines_of_replacement(withdrawn: Incident) -> set[bytes]:
    """The incident's own timeline, and those of the policies and groups that gave its access."""
    links = filter(None, (loss.access and loss.access.link for loss in withdrawn.losses.values()))
    keys = (SubjectKey.of(withdrawn.account, link) for link in links)
    return set(map(storage_key, [withdrawn.timeline, *keys]))


def replacement_of(old: Incident, rules: Rules, others: Iterable[Incident]) -> str | None:
    """The id of the incident that takes the place of `old`, which is about to be withdrawn.

    `others` are on the `timelines_of_replacement`.
    """

    def takes_its_place(other: Incident) -> bool:
        overlaps = other.covers(old.started_at) or old.covers(other.started_at)
        if other.resolution == "withdrawn" or not overlaps:
            return False
        if other.timeline != old.timeline:
            return bool(other.losses)
        is_same_run = (other.rule, other.key) == (old.rule, old.key)
        shares_an_item = not old.losses.keys().isdisjoint(other.losses)
        return is_same_run or shares_an_item or suppresses(other, old, rules)

    found = min(filter(takes_its_place, others), key=worst_first, default=None)
    return found.id if found else None


def _with_replacements(connection: Connection, stored: StoredIncident) -> list[StoredIncident]:
    """The incident, the one that took its place, and so on."""
    chain = {stored.incident.id: stored}
    while (following := stored.incident.replaced_by) and following not in chain:
        if not (found := find_incident(connection, following)):
            break
        stored = chain[following] = found
    return list(chain.values())


def _goes_on_in(stored: StoredIncident, other: StoredIncident) -> bool:
    """Whether `other` is the incident itself, its relapse, or lacks an item that it lost."""
    ended, later = stored.incident, other.incident
    is_relapse = stored.alert is not None and (stored.alert, ended.key) == (other.alert, later.key)
    return ended.id == later.id or is_relapse or any(map(later.lacks, ended.losses))
