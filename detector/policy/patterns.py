"""IAM's wildcards, `*` and `?`, and the lists of patterns that a statement is made of."""

import re
from functools import lru_cache

from msgspec import Struct

VARIABLE = re.compile(r"\$\{([^{},]*+)(?:,\s*+'([^']*+)'\s*+)?\}")
"""A policy variable. The groups are its key and its default."""

_PRIVATE_USE = {code: 0xE100 + code for code in range(128)}

Texts = tuple[str, ...]


class AnyOf(str):
    """One value that matches this pattern, it is not known which: some object in a bucket."""

    __slots__ = ()


class Patterns(Struct, frozen=True, array_like=True, omit_defaults=True, cache_hash=True):
    """A statement's actions, resources or principals. `negated` is for NotAction and the like."""

    values: Texts = ("*",)
    negated: bool = False
    excepted: Texts = ()
    """Patterns taken out of `values`: what a negated list leaves of another. No document has it."""

    def sides(self) -> tuple[Texts, Texts]:
        """The patterns to match one of, and those to match none of."""
        return (("*",), self.values) if self.negated else (self.values, self.excepted)

    def split(self) -> list["Patterns"]:
        """A list for each value. A negated list stays whole, as it means nothing in parts."""
        if self.negated:
            return [self]
        return [Patterns((value,), excepted=self.excepted) for value in self.values]

    def covers(self, other: "Patterns", *, cased: bool = True) -> bool:
        """Whether this surely matches everything that `other` matches."""
        (mine, my_gaps), (theirs, their_gaps) = self.sides(), other.sides()
        return not _uncovered(theirs, mine, cased) and not (
            my_gaps and _overlapping(_uncovered(my_gaps, their_gaps, cased), theirs, cased)
        )

    def overlaps(self, other: "Patterns", *, cased: bool = True) -> bool:
        """Whether something may match both."""
        (mine, my_gaps), (theirs, their_gaps) = self.sides(), other.sides()
        mine, theirs = _uncovered(mine, their_gaps, cased), _uncovered(theirs, my_gaps, cased)
        return bool(_overlapping(mine, theirs, cased))

    def common(self, other: "Patterns", *, cased: bool = True) -> list["Patterns"]:
        """What surely matches both. It is exact unless two patterns overlap only in part."""
        if other.covers(self, cased=cased):
            return self.split()
        if not self.overlaps(other, cased=cased):
            return []
        (mine, my_gaps), (theirs, their_gaps) = self.sides(), other.sides()
        gaps = tuple(sorted({*my_gaps, *their_gaps}))
        merged = (_merged_arn(a, b) for a in mine if a.startswith("arn:") for b in theirs)
        values = tuple(sorted({*mine, *_overlapping(theirs, mine, cased), *merged}))
        found = []
        for value in _uncovered(values, gaps, cased):
            if not any(_uncovered((value,), side, cased) for side in (mine, theirs)):
                excepted = _overlapping(gaps, (value,), cased)
                if value == "*" and excepted:
                    found.append(Patterns(excepted, negated=True))
                else:
                    found.append(Patterns((value,), excepted=excepted))
        return found


def matches(pattern: str, text: str, *, cased: bool = True) -> bool:
    if not cased:
        pattern, text = pattern.lower(), text.lower()
    if "*" not in pattern and "?" not in pattern:
        return pattern == text
    return bool(any_pattern((pattern,)).fullmatch(text))


@lru_cache(maxsize=16384)  # One managed policy can have more patterns than `re` caches.
def any_pattern(patterns: Texts) -> re.Pattern[str]:
    """Matches what one of the patterns does, of which there must be some."""
    return re.compile("|".join(map(as_regex, patterns)), re.DOTALL)


def as_regex(pattern: str, one: str = ".") -> str:
    """A regular expression that cannot backtrack without bound, however many stars there are."""
    first, *rest = (one.join(map(re.escape, part.split("?"))) for part in pattern.split("*"))
    if not rest:
        return first
    return first + "".join(f"(?>.*?{part})" for part in rest[:-1] if part) + f".*{rest[-1]}"


@lru_cache(maxsize=16384)
def _uncovered(patterns: Texts, by: Texts, cased: bool) -> Texts:
    """The patterns that no single one of `by` covers."""
    covering = _covering(by, cased)
    return tuple(pattern for pattern in patterns if not covering.fullmatch(_sealed(pattern, cased)))


@lru_cache(maxsize=4096)
def _covering(patterns: Texts, cased: bool) -> re.Pattern[str]:
    """Matches each sealed pattern that one of these covers. `?` covers no `*` and no variable."""
    regexes = (as_regex(_sealed(pattern, cased), one="[^*\ue100-\ue17f]") for pattern in patterns)
    return re.compile("|".join(regexes) if patterns else "(?!)", re.DOTALL)


def _sealed(pattern: str, cased: bool) -> str:
    """Respells each variable in private-use characters, so `*user*` misses `${aws:username}`."""
    sealed = VARIABLE.sub(lambda match: match[0].translate(_PRIVATE_USE), pattern)
    return sealed if cased else sealed.lower()


@lru_cache(maxsize=4096)
def _overlapping(patterns: Texts, others: Texts, cased: bool) -> Texts:
    """The patterns that may match something that one of `others` matches."""
    theirs = _outlines(others, cased)
    pairs = zip(patterns, _outlines(patterns, cased), strict=True)
    return tuple(
        pattern for pattern, mine in pairs if any(_overlap(mine, other) for other in theirs)
    )


@lru_cache(maxsize=4096)
def _outlines(patterns: Texts, cased: bool) -> list[tuple[str, str, str]]:
    """Each pattern with `*` for its variables, then its fixed start and its fixed end."""
    texts = (VARIABLE.sub("*", pattern if cased else pattern.lower()) for pattern in patterns)
    return [(text, (parts := re.split(r"[*?]", text))[0], parts[-1]) for text in texts]


def _overlap(one: tuple[str, str, str], other: tuple[str, str, str]) -> bool:
    """Whether two outlines may match one text. With a wildcard in both, only their ends decide."""
    (mine, my_start, my_end), (theirs, their_start, their_end) = one, other
    if not (my_start.startswith(their_start) or their_start.startswith(my_start)):
        return False
    if mine == my_start:
        return matches(theirs, mine)
    if theirs == their_start:
        return matches(mine, theirs)
    return my_end.endswith(their_end) or their_end.endswith(my_end)


def _merged_arn(one: str, other: str) -> str:
    """A guess, field by field, at an ARN pattern that both cover. The caller must check it."""
    mine, theirs = ([*arn.split(":", 5), *"*****"][:6] for arn in (one, other))
    return ":".join(map(_merged_field, mine, theirs))


def _merged_field(one: str, other: str) -> str:
    if "*" not in one or not _uncovered((one,), (other,), True):
        return one
    if "*" not in other or not _uncovered((other,), (one,), True):
        return other
    mine, theirs = one.split("*"), other.split("*")
    start, end = (max(mine[index], theirs[index], key=len) for index in (0, -1))
    return "*".join([start, *mine[1:-1], *theirs[1:-1], end])
