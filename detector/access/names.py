"""Whether two names are likely to be of the same thing, before and after a rename."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from detector.cloudtrail.subjects import subject_name

# A number or a version, Terraform's name_prefix, or the random tail of Pulumi or CloudFormation.
# A random tail is hexadecimal or has digits in two places, which `ec2role` and `s3access` do not.
_SUFFIX = re.compile(
    r"[-_.]?v?\d+$|[-_]?\d{18}[\da-f]{8}$"
    r"|[-_](?=[a-z]*\d)[a-f\d]{5,}$|[-_](?=[a-z]*\d+[a-z]+\d)[a-z\d]{5,}$"
)
_CLOUDFORMATION_SUFFIX = re.compile(r"-(?=(?:.*[A-Z]){4})[A-Za-z\d]{12,13}$")
_SHORTEST_STEM = 3
_DIGITS = re.compile(r"\d+")


class SimilarNames:
    """An index of names, which finds those similar to one without comparing it to them all."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_stem, self._by_whole = defaultdict(set), defaultdict(set)
        for name in set(names):
            self._by_stem[stem_of(name)].add(name)
            self._by_whole[subject_name(name).lower()].add(name)
        self._forward, self._whole = sorted(self._by_stem), sorted(self._by_whole)
        self._backward = sorted(stem[::-1] for stem in self._by_stem)

    def like(self, stem: str) -> list[str]:
        """The names that are similar to any with this stem, or that fit one of the `searches`."""
        if stem.endswith("$"):
            return list(self._by_whole.get(stem[:-1], ()))
        if stem.endswith("*"):
            longer = _starting_with(self._whole, stem[:-1])
            fitting = (whole for whole in longer if not whole[len(stem) - 1 :][:1].isdigit())
            return [name for whole in fitting for name in self._by_whole[whole]]
        half = max(len(stem) - 1, 0) // 2  # A slip leaves the first half or the last as it is.
        candidates = {
            *_starting_with(self._forward, stem[:half]),
            *(other[::-1] for other in _starting_with(self._backward, stem[::-1][:half])),
            *(self._by_stem.keys() & {stem[:length] for length in range(half)}),
        }
        similar = (other for other in candidates if _are_similar_stems(stem, other))
        return [name for other in similar for name in self._by_stem[other]]


def searches(name: str) -> tuple[str, str, str]:
    """Ever narrower searches for `role/tenant-7`: `tenant-8`, `tenant-7-v2`, and itself."""
    whole = subject_name(name).lower()
    return stem_of(name), f"{whole}*", f"{whole}$"


def is_numbered(name: str) -> bool:
    """Whether a number is a word of the name, as in `tenant-7-api` and not in `s3-reader`."""
    return any(map(str.isdigit, re.split(r"[-_.]", name)))


def sibling_in(name: str, model: str) -> str | None:
    """The model's name with another number, as `tenant-8-v2` has `tenant-8` for `tenant-7`."""
    own, whole = subject_name(model).lower(), subject_name(name).lower()
    found = _numbered(*_DIGITS.split(own)).match(whole)
    return found[0] if found and found[0] != own else None


@lru_cache(maxsize=1024)
def _numbered(*words: str) -> re.Pattern[str]:
    return re.compile(_DIGITS.pattern.join(map(re.escape, words)))


def _starting_with(ordered: list[str], start: str) -> list[str]:
    return ordered[bisect_left(ordered, start) : bisect_left(ordered, f"{start}\U0010ffff")]


def are_similar(one: str, other: str) -> bool:
    """Whether, case, path and suffix aside, one name starts with the other or is a slip from it."""
    return _are_similar_stems(stem_of(one), stem_of(other))


def _are_similar_stems(one: str, other: str) -> bool:
    shorter, longer = sorted((one, other), key=len)
    if len(shorter) < _SHORTEST_STEM:
        return shorter == re.split(r"[-_.]", longer)[0]
    return longer.startswith(shorter) or _differ_by_a_slip(shorter, longer)


@lru_cache(maxsize=16384)
def stem_of(name: str) -> str:
    """The name without its path and suffix, in lower case: `api` of `role/API-v2`."""
    whole = subject_name(name)
    stem = _SUFFIX.sub("", _CLOUDFORMATION_SUFFIX.sub("", whole).lower())
    # The digit of `s3` is no suffix.
    is_word = len(stem) >= _SHORTEST_STEM or (stem and not whole[len(stem) :][:1].isalnum())
    return stem if is_word else whole.lower()


def _differ_by_a_slip(shorter: str, longer: str) -> bool:
    """Whether one character is added, changed, or swapped with the next."""
    at = next(n for n, (a, b) in enumerate(zip(shorter, longer, strict=False)) if a != b)
    swapped = longer[at + 1 : at + 2] + longer[at] + longer[at + 2 :]
    return shorter[at:] in (longer[at + 1 :], swapped) or shorter[at + 1 :] == longer[at + 1 :]
