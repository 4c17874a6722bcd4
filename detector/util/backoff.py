"""How long to wait before trying again."""

import random


def backoff(failures: int, longest: float, first: float = 1) -> float:
    """Seconds to wait after so many failures in a row, spread so that replicas do not march."""
    return min(longest, first * 2.0 ** min(failures - 1, 30)) * random.uniform(0.75, 1)
