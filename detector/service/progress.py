"""Whether each of the service's loops is still going round."""

import time

# Longer than any deadline or pause within one round.
STALLED_AFTER = 60


class Progress:
    def __init__(self) -> None:
        self._made_at: dict[str, float] = {}

    def made(self, loop: str) -> None:
        self._made_at[loop] = time.monotonic()

    def ended(self, loop: str) -> None:
        self._made_at.pop(loop, None)

    def seconds_without(self) -> dict[str, float]:
        now = time.monotonic()
        return {loop: now - made_at for loop, made_at in self._made_at.items()}

    def stalled(self) -> list[str]:
        return [loop for loop, seconds in self.seconds_without().items() if seconds > STALLED_AFTER]
