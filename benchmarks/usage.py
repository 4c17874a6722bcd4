"""What usage costs `scan` on varied records, and that its memory and rows do not follow events."""

import gzip
import io
import json
import sqlite3
from contextlib import closing
from functools import partial

import orjson

from benchmarks.dataset import Dataset
from benchmarks.measure import compare, detector, held_to, run
from detector.cloudtrail.call import Call
from detector.decoding.reader import Reader
from detector.policy.catalogue import actions_of, resource_patterns
from detector.util.durations import DAY, format_time
from tests.support.records import ACCOUNT, START, record
from tests.support.shared import SHARED

MOST_MEMORY = 1.25
"""At ten times the events. The caches are bounded, but take a while to fill."""
ROUNDS = 3
SHARE_OF_EVENTS = 0.03
EVENTS_OF_SAME_CALLS = 25_000
"""Enough to pass the limits of usage, after which there are no new calls."""
OTHER_REAL_RECORDS = (
    "json-array/stratus",
    "jsonl/otrf-logstash",
    "jsonl/splunk",
    "jsonl/traildiscover",
    "single-event/cloudtrail-watcher",
)
RECORDS_A_FILE = 50


def benchmark(options, folder):
    _varied_records(folder / "varied", int(options.events * SHARE_OF_EVENTS))
    _same_calls(folder / "same", EVENTS_OF_SAME_CALLS)


def _both_ways(title, path, folder, events):
    (config := folder / "no-usage.yaml").write_text("usage: false")

    def scan(*flags):
        cost, output = run(detector("scan", path, "--format", "json", "--jobs", 1, *flags))
        assert json.loads(output)["events"]["read"] == events
        return cost

    contenders = {"no usage": partial(scan, "--config", config), "detector": scan}
    compare(title, events, contenders, ROUNDS)


def _varied_records(folder, size):
    """Samples of many APIs and callers. Most records of a copy are calls that are new."""
    paths = [path for name in OTHER_REAL_RECORDS for path in (SHARED / "corpus" / name).rglob("*")]
    reader, records = Reader(lambda _: True, clock=2**32), []
    for path in sorted(path for path in paths if path.is_file()):
        for call in reader.read_file(io.BytesIO(path.read_bytes()), path.name):
            if isinstance(call, Call):
                time, account = format_time(START + len(records)), call.account or ACCOUNT
                records.append(call.record | {"eventTime": time, "recipientAccountId": account})
    if not records:
        print(f"\nvaried real records: left out, as {SHARED / 'corpus'} is absent")
        return
    (samples := folder / "samples").mkdir(parents=True)
    for start in range(0, len(records), RECORDS_A_FILE):
        text = orjson.dumps({"Records": records[start : start + RECORDS_A_FILE]})
        (samples / f"{start:06}.json.gz").write_bytes(gzip.compress(text))
    trail, _ = Dataset(samples, size).write(folder)
    _both_ways("scan, real records of many APIs and callers", samples, folder, len(records))
    _both_ways("scan, copies of those", trail, folder, size)


def _same_calls(folder, size):
    print("\nbackfill of the same calls, with ever-new sessions, objects and resources")
    folder.mkdir()
    rows, peaks = [], []
    for events in (size, 10 * size):
        trail, store, config = (folder / f"{events}.{end}" for end in ("jsonl", "db", "yaml"))
        with trail.open("wb") as lines:
            lines.writelines(orjson.dumps(_ever_new(n, events)) + b"\n" for n in range(events))
        config.write_text(f"store: sqlite:///{store}")
        cost, _ = run(detector("backfill", trail, "--config", config))
        with closing(sqlite3.connect(store)) as connection:
            rows += connection.execute("SELECT count(*) FROM usage").fetchone()
        peaks.append(cost.peak_megabytes)
        each = f"{cost.cpu_seconds / events * 1e6:3.0f} µs each"
        print(f"  {events:9,} events  {rows[-1]:,} rows  {peaks[-1]:.0f} MB  {each}", flush=True)
    for what, (small, large), limit in (("rows", rows, 1), ("memory", peaks, MOST_MEMORY)):
        verdict = held_to(limit, large / small, f"{what} at ten times the events")
        print(f"  {what:6} {large / small:.2f} times  {verdict}", flush=True)


_DESCRIBES = [
    (action, resource_patterns(action)[0].replace("*:*:", f"us-east-1:{ACCOUNT}:", 1))
    for name in actions_of("sagemaker").values()
    if name.startswith("Describe") and resource_patterns(action := f"sagemaker:{name}")
]


def _ever_new(number, events):
    """One record of a week, in which no session, object or table comes twice."""
    at, (turn, kind) = number * 7 * DAY // events, divmod(number, 4)
    role = f"worker-{turn % 100}"
    if kind == 0:
        request = {"secretId": role}
        return record(at, "secretsmanager:GetSecretValue", request, by=role, session=f"s{number}")
    if kind == 1:
        bucket = {"accountId": ACCOUNT, "ARN": f"arn:aws:s3:::{role}"}
        listed = [{"ARN": f"{bucket['ARN']}/{number}"}, bucket]
        read = record(at, "s3:GetObject", {"bucketName": role, "key": f"{number}"}, by=role)
        return read | {"resources": listed, "eventCategory": "Data"}
    if kind == 2:  # Past 100 resources for an action.
        return record(at, "dynamodb:DescribeTable", {"tableName": f"t{number}"}, by="tenants")
    action, pattern = _DESCRIBES[turn % len(_DESCRIBES)]  # Past 5,000 calls for a caller.
    arn = pattern.replace("*", "aws", 1).replace("*", f"r{number}")
    return record(at, action, by="inventory") | {"resources": [{"ARN": arn}]}
