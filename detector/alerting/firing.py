"""Whether an alert still fires: while an incident is open, and for a while after it ends."""

import math
from collections.abc import Iterable

from detector.store.alerts import Lifespan
from detector.util.durations import MINUTE

# Longer than a controller's drift poll, so that it has had its chance to undo a restore by hand.
RELAPSE_WAIT = 15 * MINUTE


def fires_until(members: Iterable[Lifespan], hold: float) -> float:
    """When an alert stops firing: never while an incident is open. `members` go oldest first."""
    until: dict[bytes, float] = {}
    for timeline, ended_at, may_relapse in members:
        if ended_at is None:
            return math.inf
        # Once a relapse has come and been mended, an earlier restore by hand needs no watching.
        until[timeline] = ended_at + (max(hold, RELAPSE_WAIT) if may_relapse else hold)
    return max(until.values(), default=-math.inf)
