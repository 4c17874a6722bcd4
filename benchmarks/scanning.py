"""`scan` with all rules on, against the floor and DuckDB."""

import json
from functools import partial

from benchmarks.dataset import Dataset
from benchmarks.measure import compare, contender, detector, run


def benchmark(options, folder):
    dataset = Dataset(options.corpus, options.events)
    for title, path in zip(("gzip trail files", "JSON lines"), dataset.write(folder), strict=True):
        contenders = {"floor": _floor, "DuckDB": _duckdb, "detector": _scan}
        checked = {name: partial(each, path, dataset) for name, each in contenders.items()}
        compare(f"scan, {title}", dataset.size, checked, options.rounds)


def check_incidents(incidents, dataset):
    assert {each["subject"].removeprefix("role/") for each in incidents} == dataset.planted
    assert sum(each["status"] == "resolved" for each in incidents) == len(dataset.planted) // 2


def _floor(path, dataset):
    cost, output = run([*contender("floor"), path])
    assert int(output) == dataset.size
    return cost


def _duckdb(path, dataset):
    cost, output = run([*contender("duckdb_join"), path])
    assert set(output.split()) == dataset.planted
    return cost


def _scan(path, dataset):
    cost, output = run(detector("scan", path, "--format", "json"))
    result = json.loads(output)
    assert result["events"] == {"read": dataset.size, "rejected": 0, "skipped": 0}
    check_incidents(result["incidents"], dataset)
    return cost
