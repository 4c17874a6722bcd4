"""Shifts the clocks of a process by what `SkewedClock` has written."""

import os
import time
from pathlib import Path

_FILE = Path(os.environ["SKEWED_CLOCK"])
_wall, _monotonic = time.time, time.monotonic
time.time = lambda: _wall() + float(_FILE.read_text().split()[0])
time.monotonic = lambda: _monotonic() + float(_FILE.read_text().split()[1])
