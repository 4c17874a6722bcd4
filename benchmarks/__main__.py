import argparse
import importlib
import tempfile
import time
from pathlib import Path

from benchmarks.measure import MISSED
from tests.support.environment import isolate
from tests.support.shared import SHARED

PARTS = (
    "starting",
    "scanning",
    "replay",
    "review",
    "streaming",
    "queueing",
    "replicas",
    "backlog",
    "scaling",
    "sharing",
    "load",
    "questions",
    "sizing",
    "usage",
    "usage_size",
    "idle",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("--only", choices=PARTS, action="append", help="one part; can be repeated")
parser.add_argument("--corpus", type=Path, default=SHARED / "corpus/s3-trail/invictus")
parser.add_argument("--events", type=int, default=1_000_000)
parser.add_argument("--rounds", type=int, help="by default, 1 to 3: what fits in 40 minutes")
options = parser.parse_args()

isolate()
for part in options.only or PARTS:
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        importlib.import_module(f"benchmarks.{part}").benchmark(options, Path(folder))
    print(f"({part} took {time.monotonic() - began:.0f} s)", flush=True)
if MISSED:
    raise SystemExit("\n".join(["", "Limits that were missed:", *MISSED]))
