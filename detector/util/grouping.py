"""Grouping values by a key, without sorting them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


def grouped(pairs: Iterable[tuple[K, V]]) -> defaultdict[K, list[V]]:
    """The values under each key, both in the order in which they came."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups
