"""Actions: which AWS refuses, and which it accepts although they do not exist."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache

from detector.policy.catalogue import actions_of, service_names
from detector.policy.finding import Cause, Diagnosis, Level, quoted
from detector.policy.types import PolicyType

_SERVICE = re.compile(r"[A-Za-z0-9.-]+")
_ONLY_SERVICE = {PolicyType.TRUST: "sts", PolicyType.BUCKET: "s3"}


@dataclass(slots=True)
class LookupBudget:
    """The catalogue lookups that one document may still cost. Errors never depend on it."""

    lookups: int = 1000  # More actions than fit in a policy that IAM accepts.
    suggestions: int = 25

    def is_unknown(self, action: str) -> bool:
        self.lookups -= 1
        return self.lookups >= 0 and not _is_known(action)

    def suggest(self, service: str, name: str) -> str | None:
        self.suggestions -= 1
        return _nearest_action(service, name) if self.suggestions >= 0 else None


def check_action(
    path: str, action: str, kind: PolicyType, budget: LookupBudget
) -> Iterator[Diagnosis]:
    def invalid(problem: str, fix: str, level: Level = "error") -> Diagnosis:
        return Diagnosis(Cause.INVALID_ACTION, f"{quoted(action)} {problem}", fix, path, (), level)

    service, colon, name = action.strip().partition(":")
    only = _ONLY_SERVICE.get(kind)
    if action == "*":
        if kind is PolicyType.TRUST:
            yield invalid("is wider than a trust policy allows.", "Use sts:AssumeRole.", "warning")
    elif not colon or not service:
        yield invalid("has no service prefix.", "Write it as service:Action, as in s3:GetObject.")
    elif ":" in name:
        mended = f"{service}:{name.rpartition(':')[2]}"
        better = quoted(mended) if _is_known(mended) else "one service:Action to a string"
        yield invalid("has more than one colon.", f"Write {better}.")
    elif not _SERVICE.fullmatch(service):
        fix = 'Name one service, without wildcards or spaces, or write "*" for every action.'
        level: Level = "warning" if action == "*:*" else "error"
        yield invalid("has an invalid service prefix.", fix, level)
    elif only and service.lower() != only:
        fix = "Move it to a permissions policy."
        yield invalid(f"is in a {kind} policy, which takes only {only}: actions.", fix)
    elif kind is not PolicyType.TOPIC and budget.is_unknown(action):  # SNS has its own list.
        nearest = budget.suggest(service.lower(), name.strip().lower())
        fix = f"Did you mean {nearest}?" if nearest else "Check its spelling."
        if kind is PolicyType.BUCKET:
            # Only a warning, since S3 may know actions that are newer than the catalogue.
            yield invalid("matches no known action, and S3 refuses those.", fix, "warning")
        else:
            detail = f"{quoted(action)} matches no known action. IAM accepts it, to no effect."
            yield Diagnosis(Cause.UNKNOWN_ACTION, detail, fix, path, level="warning")


def nearest(word: str, choices: Iterable[str]) -> str | None:
    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower()[:100], by_lower, n=1, cutoff=0.7)
    return by_lower[close[0]] if close else None


@lru_cache(maxsize=4096)
def _is_known(action: str) -> bool:
    service, _, name = action.lower().partition(":")
    names = actions_of(service)
    if "*" in name or "?" in name:
        return any(fnmatchcase(known, name) for known in names)
    return name in names


@lru_cache(maxsize=4096)
def _nearest_action(service: str, name: str) -> str | None:
    known = service if service in service_names() else nearest(service, sorted(service_names()))
    if known is None:
        return None
    if "*" in name and _is_known(f"{known}:{name}"):
        return f"{known}:{name}"
    close = nearest(name.replace("*", ""), actions_of(known).values())
    return close and f"{known}:{close}"
