"""Any number of events from a folder of real trail files, with fresh ids and planted incidents."""

import gzip
import random
import statistics
import uuid
from datetime import datetime
from itertools import filterfalse

import orjson

from detector.util.durations import HOUR, format_time
from tests.support.records import START, denied, loss, put

ACCOUNTS = 100
DENIED_ROLES_AN_ACCOUNT = 10
EVENTS_PER_INCIDENT = 10_000


class Dataset:
    """The corpus again and again, each copy an hour later and in another account.

    With `iam_writes_in=50`, only one copy in 50 keeps its writes to IAM.
    """

    def __init__(self, corpus, size, denial_share=0.0, iam_writes_in=1):
        paths = sorted(corpus.rglob("*.json.gz"))
        if not paths:
            raise SystemExit(f"{corpus}: no .json.gz trail files; pass a folder with --corpus")
        self._files = [
            orjson.loads(gzip.decompress(path.read_bytes()))["Records"] for path in paths
        ]
        self._oldest = min(_time(each) for records in self._files for each in records)
        reads = statistics.mean(bool(each.get("readOnly")) for file in self._files for each in file)
        self.size, self._denials_among_reads = size, denial_share / reads
        self._iam_writes_in = iam_writes_in
        self.planted = {f"planted-{number}" for number in range(size // EVENTS_PER_INCIDENT)}

    def files(self):
        """Lists of encoded records, in the sizes of the real files."""
        chance, left, unplanted = random.Random(1), self.size, len(self.planted)
        for copy in range(self.size):
            account, at = f"{100_000_000_000 + copy % ACCOUNTS}", copy * HOUR
            for real in self._files:
                kept = filterfalse(_is_iam_write, real) if copy % self._iam_writes_in else real
                records = [self._vary(record, account, at, chance) for record in kept]
                if left <= unplanted * EVENTS_PER_INCIDENT:
                    unplanted -= 1
                    records = _story(unplanted, account, at) + records
                yield records[:left]
                left -= len(records)
                if left <= 0:
                    return

    def write(self, folder):
        """As gzip trail files and as one file of JSON lines. Returns the two paths."""
        trail, jsonl = folder / "trail", folder / "events.jsonl"
        with jsonl.open("wb") as lines:
            for number, records in enumerate(self.files()):
                path = trail / f"{number // 1000:03}" / f"{number:06}.json.gz"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(gzip.compress(b'{"Records":[%b]}' % b",".join(records), 6))
                lines.writelines(each + b"\n" for each in records)
        return trail, jsonl

    def _vary(self, real, account, at, chance):
        at += _time(real) - self._oldest
        # Only reads give way: without its DeleteRole, a teardown would be an incident.
        if real.get("readOnly") and chance.random() < self._denials_among_reads:
            role = f"workload-{chance.randrange(DENIED_ROLES_AN_ACCOUNT)}"
            # On the real record, so that the events stay as large as real ones.
            real = real | denied(at, "secretsmanager:GetSecretValue", by=role, account=account)
        event_id = str(uuid.UUID(int=chance.getrandbits(128)))
        encoded = orjson.dumps(real | {"eventID": event_id, "eventTime": format_time(START + at)})
        return encoded.replace(real["recipientAccountId"].encode(), account.encode())


def _story(number, account, at):
    """Every other one is repaired."""
    where = {"role": f"planted-{number}", "account": account}
    repair = [put(at + 600, **where)] if number % 2 else []
    return [orjson.dumps(each) for each in (*loss(at, **where), *repair)]


def _is_iam_write(record):
    return record["eventSource"] == "iam.amazonaws.com" and not record.get("readOnly")


def _time(record):
    return int(datetime.fromisoformat(record["eventTime"]).timestamp())
