"""IAM's wildcards, `*` and `?`, and the lists of patterns that a statement is made of."""

import re
from functools import lru_cache

from msgspec import Struct


class Patterns(Struct, frozen=True, array_like=True, omit_defaults=True, cache_hash=True):
    """A statement's actions, resources or principals. `negated` is for NotAction and the like."""

    values: tuple[str, ...] = ("*",)
    negated: bool = False

    def split(self) -> list["Patterns"]:
        """One for each value. A negated list means something only as a whole."""
        return [self] if self.negated else [Patterns((value,)) for value in self.values]

    def covers(self, other: "Patterns", *, cased: bool = True) -> bool:
        """Whether this surely matches everything that `other` matches."""
        if other.negated and self.negated:
            return Patterns(other.values).covers(Patterns(self.values), cased=cased)
        if other.negated:
            return "*" in self.values
        if self.negated:
            return not Patterns(self.values).overlaps(other, cased=cased)
        return all(map(_covering(self.values, cased).fullmatch, other.values))

    def overlaps(self, other: "Patterns", *, cased: bool = True) -> bool:
        """Whether something may match both."""
        if self.negated or other.negated:
            negated, plain = (self, other) if self.negated else (other, self)
            return plain.negated or not Patterns(negated.values).covers(plain, cased=cased)
        fold = str if cased else str.lower
        return any(_overlap(fold(a), fold(b)) for a in self.values for b in other.values)


def matches(pattern: str, text: str, *, cased: bool = True) -> bool:
    return bool(
        re.fullmatch(as_regex(pattern), text, re.DOTALL if cased else re.DOTALL | re.IGNORECASE)
    )


def as_regex(pattern: str, one: str = ".") -> str:
    """A regular expression that cannot backtrack without bound, however many stars there are."""
    first, *rest = (one.join(map(re.escape, part.split("?"))) for part in pattern.split("*"))
    if not rest:
        return first
    return first + "".join(f"(?>.*?{part})" for part in rest[:-1]) + f".*{rest[-1]}"


@lru_cache(maxsize=4096)
def _covering(patterns: tuple[str, ...], cased: bool) -> re.Pattern[str]:
    """Matches the text of each pattern that one of `patterns` covers: `?` cannot cover `*`."""
    alternatives = "|".join(as_regex(each, one="[^*]") for each in patterns)
    return re.compile(alternatives or "(?!)", re.DOTALL if cased else re.DOTALL | re.IGNORECASE)


def _overlap(one: str, other: str) -> bool:
    """Exact if either has no wildcard. Otherwise it compares their fixed starts and ends."""
    mine, theirs = re.split(r"[*?]", one), re.split(r"[*?]", other)
    if len(mine) == 1:
        return one == other if len(theirs) == 1 else matches(other, one)
    if len(theirs) == 1:
        return matches(one, other)
    starts_agree = mine[0].startswith(theirs[0]) or theirs[0].startswith(mine[0])
    return starts_agree and (mine[-1].endswith(theirs[-1]) or theirs[-1].endswith(mine[-1]))
