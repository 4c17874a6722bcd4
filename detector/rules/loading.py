"""Loads the built-in rules and the user's folders, and applies the config's overrides."""

import logging
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import msgspec

from detector.rules.routes import routes_of
from detector.rules.schema import Rule, consults_ledger
from detector.util.errors import UserError
from detector.util.yamlfile import convert, read_yaml

_SELECTING_KEYS = {"remove", "apply", "revise", "subject", "item"}
_TRACKER_KEYS = sorted({*_SELECTING_KEYS, "create", "destroy", "subject_type", "document"})
Overrides = Mapping[str, Mapping[str, Any]]


def builtin_folder() -> Path:
    """The built-in rules' folder: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent.parent
    shipped = package / "builtin_rules"
    return shipped if shipped.is_dir() else package.parent / "rules"


def load_rules(folders: Iterable[Path] = (), overrides: Overrides | None = None) -> dict[str, Rule]:
    """The built-in rules and those in `folders`. A user's rule replaces a built-in of its id."""
    rules = dict(builtin_rules())
    origins: dict[str, Path] = {}
    for path in rule_files(folders):
        rule = parse_rule(read_yaml(path), path)
        if rule.id in origins:
            raise UserError(f"{path}: id: `{rule.id}` is taken by {origins[rule.id]}")
        rules[rule.id], origins[rule.id] = rule, path
    for rule_id, path in origins.items():
        _check_yields_to(rules[rule_id], rules, path)
    rules = _overridden(rules, overrides or {})
    # What a built-in says beside `grants`, the ledger does too.
    shipped = list(filter(consults_ledger, builtin_rules().values()))
    for rule, key in product(filter(consults_ledger, rules.values()), _TRACKER_KEYS):
        if all(getattr(rule, key) != getattr(builtin, key) for builtin in shipped):
            message = "rule %s: `%s` has no effect, since a rule with `grants` reads the ledger"
            logging.getLogger("detector").warning(message, rule.id, key)
    return rules


@cache
def builtin_rules() -> Mapping[str, Rule]:
    rules = (parse_rule(read_yaml(path), path) for path in rule_files([builtin_folder()]))
    return {rule.id: rule for rule in rules}


def rule_files(folders: Iterable[Path]) -> list[Path]:
    files: dict[Path, Path] = {}
    for folder in folders:
        found = [folder] if folder.is_file() else _yaml_files(folder)
        if not found:
            raise UserError(f"{folder}: Expected a folder that holds .yaml rule files")
        files.update({path.resolve(): path for path in found})
    return list(files.values())


def parse_rule(source: object, origin: object) -> Rule:
    if not isinstance(source, dict):
        keys = "id, severity, title and shape"
        raise UserError(f"{origin}: Expected one rule: a map with the keys {keys}")
    rule: Rule = convert(source, Rule, origin)
    try:
        list(routes_of(rule))
    except ValueError as error:
        raise UserError(f"{origin}: {error}") from None
    return rule


def rule_source(rule: Rule) -> dict[str, Any]:
    """Plain values from which `parse_rule` builds the same rule."""
    source: dict[str, Any] = msgspec.to_builtins(rule, enc_hook=int)
    return source


def _yaml_files(folder: Path) -> list[Path]:
    # A Kubernetes ConfigMap mount holds each file a second time, in a hidden folder.
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in (".yaml", ".yml")
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def _check_yields_to(rule: Rule, rules: dict[str, Rule], origin: object) -> None:
    for other in () if rule.yields_to == "auto" else rule.yields_to:
        name = other if isinstance(other, str) else other.rule
        if name not in rules:
            raise UserError(f"{origin}: yields_to: Expected the id of a rule, got `{name}`")


def _overridden(rules: dict[str, Rule], overrides: Overrides) -> dict[str, Rule]:
    disabled = set()
    for rule_id, override in overrides.items():
        place = f"overrides.{rule_id}"
        if rule_id not in rules:
            raise UserError(f"{place}: no such rule; `detector rules list` shows the ids")
        changes = dict(override)
        enabled = convert(changes.pop("enabled", True), bool, f"{place}.enabled")
        if fixed := changes.keys() & {"id", "shape"}:
            raise UserError(f"{place}: `{min(fixed)}` cannot be overridden")
        source = rule_source(rules[rule_id])
        if "title" in changes:
            source.pop("headline", None)  # It would hide the new title.
        if changes.keys() & _SELECTING_KEYS and (source | changes).get("remove"):
            source.pop("grants", None)  # The ledger would see the calls that they now leave out.
        rules[rule_id] = parse_rule(source | changes, place)
        _check_yields_to(rules[rule_id], rules, place)
        if not enabled:
            disabled.add(rule_id)
    return {rule_id: rule for rule_id, rule in rules.items() if rule_id not in disabled}
