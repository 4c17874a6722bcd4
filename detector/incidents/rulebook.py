"""The rules in force, and the earlier versions under which open incidents began.

An incident is judged to its end by the version that opened it, and that version goes on selecting
calls for it. So editing a rule, or switching it off, neither takes back a page nor hides a repair.
"""

import hashlib
from collections.abc import Collection

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from detector.correlation.fold import Rules
from detector.rules.entry import Entry, RuleMatch
from detector.rules.loading import parse_rule, rule_source
from detector.rules.schema import Rule
from detector.rules.selector import Selector
from detector.store.rule_versions import load_version, save_versions, versions_in_use


class Rulebook:
    """The rules in force with their versions, and a selector that also has the pinned ones."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self._sources = {_version(source): source for source in map(_source, rules.values())}
        self._by_version = dict(zip(self._sources, rules.values(), strict=True))
        self.versions = {rule.id: version for version, rule in self._by_version.items()}
        self.selecting = list(rules.values())
        """The rules to select calls by. An earlier version has the id `ID@VERSION`."""
        self.selector = Selector(self.selecting)
        self.outgoing: Collection[str] = ()
        """During a reload, the versions under which work in hand may yet open an incident."""

    def register(self, connection: Connection) -> None:
        """Saves these versions, and starts to select by the earlier ones that are in use."""
        save_versions(connection, self._sources)
        self.refresh(connection)

    def refresh(self, connection: Connection) -> None:
        """Selects by the earlier versions that open incidents have now, and by no others."""
        selecting = list(self.rules.values())
        for version in sorted(
            {*self.outgoing, *versions_in_use(connection)} - self._sources.keys()
        ):
            rule = self.at(connection, version)
            selecting.append(replace(rule, id=f"{rule.id}@{version}"))
        if selecting != self.selecting:
            self.selecting, self.selector = selecting, Selector(selecting)

    def at(self, connection: Connection, version: str) -> Rule:
        """The rule as it was in a version."""
        if version not in self._by_version:
            source = msgspec.json.decode(load_version(connection, version))
            self._by_version[version] = parse_rule(source, f"stored rule {version}")
        return self._by_version[version]


def for_open_incidents(entry: Entry, pinned: Collection[str]) -> Entry:
    """The entry, keeping the matches of an earlier version only if it is one of `pinned`."""
    matches: list[RuleMatch] = []
    for match in entry.matches:
        rule, _, version = match.rule.partition("@")
        if (not version or version in pinned) and replace(match, rule=rule) not in matches:
            matches.append(replace(match, rule=rule))
    return replace(entry, matches=tuple(matches))


def _source(rule: Rule) -> bytes:
    return msgspec.json.encode(rule_source(rule) | {"tests": []}, order="sorted")


def _version(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:16]
