"""The rules in force, and the earlier versions under which open incidents began.

An incident is judged to its end by the rule that opened it. So a changed threshold, a new
exclusion or a rule switched off never takes back an incident that someone was paged for.
"""

import hashlib

import msgspec
from sqlalchemy import Connection

from detector.correlation.fold import Rules
from detector.rules.loading import parse_rule, rule_source
from detector.rules.schema import Rule
from detector.store.rule_versions import load_version, save_versions, versions_in_use


class Rulebook:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self._sources = {_version(source): source for source in map(_source, rules.values())}
        self._by_version = dict(zip(self._sources, rules.values(), strict=True))
        self.versions = {rule.id: version for version, rule in self._by_version.items()}

    def register(self, connection: Connection) -> list[Rule]:
        """Saves these versions. Returns them, and any removed rule that has an open incident."""
        save_versions(connection, self._sources)
        in_use = (self.at(connection, version) for version in sorted(versions_in_use(connection)))
        return [*self.rules.values(), *(rule for rule in in_use if rule.id not in self.rules)]

    def at(self, connection: Connection, version: str) -> Rule:
        if version not in self._by_version:
            source = msgspec.json.decode(load_version(connection, version))
            self._by_version[version] = parse_rule(source, f"stored rule {version}")
        return self._by_version[version]


def _source(rule: Rule) -> bytes:
    return msgspec.json.encode(rule_source(rule) | {"tests": []}, order="sorted")


def _version(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:16]
