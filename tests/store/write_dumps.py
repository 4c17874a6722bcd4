"""Has the services of the two earlier releases write the stores in `releases/`.

    python -m tests.store.write_dumps 0.1/.venv/bin/detector 0.2/.venv/bin/detector

The first is commit 22d960b, of format 0001, and the second a253e5f, of format 0008. Each reads
`story.py` from a file, and pages a PagerDuty on loopback, under a clock that is set to the story's.
"""

import gzip
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from tests.rules.examples import save
from tests.store import story
from tests.support.environment import isolate
from tests.support.faults import SkewedClock
from tests.support.records import IDS
from tests.support.service import Endpoint, PagerDuty, Service

FOLDER = Path(__file__).with_name("releases")


class Release(Service):
    """The service of the release whose command is `program`."""

    def __init__(self, program, folder, receiver):
        self.program, self.clock = program, SkewedClock(folder)
        rules = str(save(folder, story.OWN_RULE))
        super().__init__(
            folder, self.clock.env, rules=rules, overrides=story.OVERRIDES, receivers=[receiver]
        )

    def launch(self):
        with self._log.open("ab") as log:
            command = [self.program, "run", "--config", self.config_file]
            self.process = subprocess.Popen(command, env=os.environ | self.env, stderr=log)

    def command(self, *args):
        command = [self.program, *args, "--config", self.config_file]
        subprocess.run(command, env=os.environ | self.env, check=True, capture_output=True)

    def count(self, rows):
        with closing(sqlite3.connect(self.folder / "detector.db", timeout=60)) as store:
            return store.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]

    @contextmanager
    def running_at(self, now, records):
        """Reads the records, and stops once its timers, clean-up and pages are done."""
        self.clock.set(now - time.time())
        self.feed([*records, story.heartbeat(now)])
        try:
            self.start()
            self.until(lambda: self.count(f"watermark WHERE now >= {now}"))
            self._settle(now)
            yield
            self._settle(now)
            self.stop()
        finally:
            self.kill()

    def _settle(self, now):
        pending = (
            f"timelines WHERE sweep_at < {now} OR due_at < {now}",
            "incidents WHERE review_at IS NOT NULL",
            f"deliveries WHERE wake_at < {now + 30}",
        )
        self.until(lambda: not any(map(self.count, pending)))
        time.sleep(0.5)  # The ledger is cleaned up just after the timelines.

    def break_things(self, recordings):
        with self.running_at(story.NINE + 29 * 60, story.broken(recordings)):
            for each in self.incidents("open"):
                if each["subject"] in story.RESOLVED_BY_HAND:
                    self.command("incidents", "resolve", each["id"], "--reason", "meant")

    def live_until(self, day):
        with self.running_at(story.NINE + day * story.DAY + 29 * 60, story.meanwhile(day)):
            pass

    def fork(self, program):
        """A service of that release with a copy of this one's store."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        (folder / "detector.db").write_bytes(self._copy().serialize())
        return Release(program, folder, self.config["receivers"][0])

    def dump(self, path):
        text = "\n".join(self._copy().iterdump())
        path.write_bytes(gzip.compress(text.encode(), mtime=0))

    def _copy(self):
        """The store, without its place in a file that the next reader will not have."""
        copy = sqlite3.connect(":memory:")
        with closing(sqlite3.connect(self.folder / "detector.db")) as store:
            store.backup(copy)
        copy.executescript("DELETE FROM positions; DELETE FROM replicas")
        return copy


def write_dumps(first, second, work, folder=FOLDER, recordings=story.RECORDINGS):
    receiver = PagerDuty(Endpoint()).config
    for name, program in (("0001", first), ("0008", second)):
        IDS.seed(name)
        release = Release(program, Path(tempfile.mkdtemp(dir=work)), receiver)
        release.break_things(recordings)
        release.dump(folder / f"{name}-day-0.sql.gz")
        if program == first:
            mended, upgraded = release.fork(first), release.fork(second)
            with mended.running_at(story.NINE + 55 * 60, story.mends(0, recordings)):
                pass
            mended.dump(folder / "0001-mended-day-0.sql.gz")
            with mended.running_at(story.NINE + 15 * story.DAY, []):
                pass
            mended.dump(folder / "0001-mended-day-15.sql.gz")
            upgraded.live_until(20)
            upgraded.dump(folder / "0001-then-0008-day-20.sql.gz")
        for day in (15, 20):
            release.live_until(day)
        release.dump(folder / f"{name}-day-20.sql.gz")
    release.configure(history="30d")
    release.live_until(40)
    release.dump(folder / "0008-day-40.sql.gz")


if __name__ == "__main__":
    isolate()
    with tempfile.TemporaryDirectory() as temporary:
        write_dumps(*(Path(each).absolute() for each in sys.argv[1:]), temporary)
