"""`scan` with all rules on, against the floor, DuckDB, and itself without usage."""

import json
import statistics
import time
from functools import partial

from benchmarks.dataset import Dataset
from benchmarks.measure import compare, contender, detector, ratio, run

ROUNDS = 2
MOST_CPU_OF_USAGE = 1.35


def benchmark(options, folder):
    dataset = Dataset(options.corpus, options.events)
    trail, jsonl = dataset.write(folder)
    quiet = Dataset(options.corpus, options.events, iam_writes_in=50)
    (folder / "quiet").mkdir()
    (no_usage := folder / "no-usage.yaml").write_text("usage: false")
    contenders = {
        "floor": _floor,
        "DuckDB": _duckdb,
        "detector": _scan,
        "no usage": partial(_scan, flags=("--config", no_usage)),
    }
    for title, path, events, limit in (
        ("gzip trail files", trail, dataset, MOST_CPU_OF_USAGE),
        ("gzip trail files with rare IAM writes", quiet.write(folder / "quiet")[0], quiet, None),
        ("JSON lines", jsonl, dataset, MOST_CPU_OF_USAGE),
    ):
        checked = {name: partial(measure, path, events) for name, measure in contenders.items()}
        compare(f"scan, {title}", events.size, checked, options.rounds or ROUNDS, limit)
    _on_two_cores(trail, options.rounds or ROUNDS)


def check_incidents(incidents, dataset):
    assert {each["subject"].removeprefix("role/") for each in incidents} == dataset.planted
    assert sum(each["status"] == "resolved" for each in incidents) == len(dataset.planted) // 2


def _on_two_cores(trail, rounds):
    seconds, outputs = {1: [], 2: []}, set()
    for _ in range(rounds):
        for jobs, own in seconds.items():
            began = time.monotonic()
            outputs.add(run(detector("scan", trail, "--format", "json", "--jobs", jobs))[1])
            own.append(time.monotonic() - began)
    assert len(outputs) == 1
    one, two = map(statistics.median, seconds.values())
    print("\nscan, gzip trail files, by the clock, with identical output")
    print(f"  one process {one:.1f} s, two {two:.1f} s  {ratio(*seconds.values())}", flush=True)


def _floor(path, dataset):
    cost, output = run([*contender("floor"), path])
    assert int(output) == dataset.size
    return cost


def _duckdb(path, dataset):
    cost, output = run([*contender("duckdb_join"), path])
    assert set(output.split()) == dataset.planted
    return cost


def _scan(path, dataset, flags=()):
    cost, output = run(detector("scan", path, "--format", "json", "--jobs", 1, *flags))
    result = json.loads(output)
    assert result["events"] == {"read": dataset.size, "rejected": 0, "skipped": 0}
    check_incidents(result["incidents"], dataset)
    return cost
