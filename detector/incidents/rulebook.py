"""The rules in force, and the earlier versions under which open incidents began.

An incident is judged to its end by the rule that opened it. So a changed threshold, a new
exclusion or a rule switched off never takes back an incident that someone was paged for.
"""

import hashlib

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from detector.correlation.fold import Rules
from detector.rules.loading import parse_rule, rule_source
from detector.rules.schema import Rule
from detector.store.database import upsert
from detector.store.schema import incidents, rule_versions


class Rulebook:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self._sources = {_version(source): source for source in map(_source, rules.values())}
        self._by_version = dict(zip(self._sources, rules.values(), strict=True))
        self.versions = {rule.id: version for version, rule in self._by_version.items()}

    def register(self, connection: Connection) -> list[Rule]:
        """Saves these versions. Returns the rules to select by: these, and any that are gone but
        still have an open incident, whose repair must be seen."""
        if self._sources:
            rows = [{"version": key, "source": self._sources[key]} for key in sorted(self._sources)]
            connection.execute(upsert(connection, rule_versions).on_conflict_do_nothing(), rows)
        orphaned = sa.select(incidents.c.rule_version).where(
            incidents.c.ended_at.is_(None), incidents.c.rule.not_in(self.rules)
        )
        retired = [self.at(connection, each) for each in connection.scalars(orphaned.distinct())]
        return [*self.rules.values(), *retired]

    def at(self, connection: Connection, version: str) -> Rule:
        if version not in self._by_version:
            query = sa.select(rule_versions.c.source).where(rule_versions.c.version == version)
            source = msgspec.json.decode(connection.execute(query).scalar_one())
            self._by_version[version] = parse_rule(source, f"stored rule {version}")
        return self._by_version[version]


def _source(rule: Rule) -> bytes:
    return msgspec.json.encode(rule_source(rule) | {"tests": []}, order="sorted")


def _version(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:16]
