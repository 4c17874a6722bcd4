"""`check --against` against `scan`, on the same events.

The change names no account, so it is replayed for the corpus's busiest user in every account,
whose calls are four fifths of all events. The worst case is apart: data events, of which `scan`
parses none, each for another object, against a change that turns on the object.
"""

import json
from collections import Counter
from functools import partial

import orjson

from benchmarks.dataset import Dataset
from benchmarks.measure import compare, detector, run
from tests.check.plans import allow, call, inline, plan

ALL = [allow("*")]
# What is left of ALL. Each takes away the KMS action that CHECKED names.
CHANGES = {
    "one action": [{"Effect": "Allow", "NotAction": "kms:Decrypt", "Resource": "*"}],
    "all": [allow("iam:ChangePassword")],
    "resources": [allow("*", on="arn:aws:s3:::orders/*")],
}
CHECKED = "Decrypt"
ROUNDS = 1


def benchmark(options, folder):
    dataset = Dataset(options.corpus, options.events)
    paths = dataset.write(folder)
    user, calls = _busiest_user(paths[1])
    for title, path in zip(("gzip trail files", "JSON lines"), paths, strict=True):
        contenders = {"scan": partial(_scan, path)}
        for name, left in CHANGES.items():
            file = folder / f"{name}.json"
            file.write_text(plan(inline(ALL, left, f"user/{user}")))
            contenders[name] = partial(_replay, file, path, dataset.size, f"kms:{CHECKED}", calls)
        compare(f"replay, {title}", dataset.size, contenders, options.rounds or ROUNDS)
    _data_events(options, folder)


def _data_events(options, folder):
    path, file = folder / "objects.jsonl", folder / "objects.json"
    record = call("s3:GetObject")
    with path.open("wb") as lines:
        for number in range(options.events):
            request = {"bucketName": "orders", "key": f"{number % 2}/{number}"}
            own = {"eventID": str(number), "requestParameters": request}
            lines.write(orjson.dumps(record | own) + b"\n")
    # The condition makes the finding a warning, so that the command succeeds.
    unsure = {"Condition": {"Bool": {"aws:SecureTransport": "true"}}}
    file.write_text(
        plan(inline([allow("*", **unsure)], [allow("*", on="arn:aws:s3:::orders/0/*")]))
    )
    replay = partial(_replay, file, path, options.events, "s3:GetObject", options.events // 2)
    contenders = {"scan": partial(_scan, path), "objects": replay}
    compare("replay, S3 data events", options.events, contenders, options.rounds or ROUNDS)


def _busiest_user(jsonl):
    """Its name, and how many of its calls of the checked name succeeded."""
    every, checked = Counter(), Counter()
    with jsonl.open("rb") as lines:
        for record in map(orjson.loads, lines):
            user = record["userIdentity"].get("arn", "").partition(":user/")[2]
            every[user] += bool(user)
            checked[user] += record["eventName"] == CHECKED and "errorCode" not in record
    [(user, _)] = every.most_common(1)
    return user, checked[user]


def _scan(path):
    return run(detector("scan", path, "--jobs", "1", "--format", "json"))[0]


def _replay(file, path, events, action, expected):
    cost, output = run(detector("check", file, "--against", path, "--format", "json"))
    result = json.loads(output)
    calls = (each for finding in result["findings"] for each in finding["calls"])
    assert result["replay"]["events"] == events
    assert sum(each["count"] for each in calls if each["action"] == action) == expected
    return cost
