"""`check` from the stored usage of 1,000 accounts, against a `check` that replays nothing.

Every account has the same roles, as a fleet does. The plan narrows all those of one account, whose
calls are hourly for five weeks. The other accounts' calls are each made once.
"""

import json
import statistics

from benchmarks.measure import cpu_so_far, detector, ratio, run
from detector.util.durations import DAY, HOUR
from tests.check.plans import allow, call, document, inline, kept, plan, role
from tests.support.records import ACCOUNT, lines, put, record
from tests.support.service import Service

MOST_TIMES = 3
ACCOUNTS, DAYS, ROUNDS = 1000, 35, 3
ROLES = [f"app-{number}" for number in range(10)]
CALLS = [
    ("ec2:DescribeVpcs", None),
    ("ssm:GetParameter", None),
    ("kms:Decrypt", None),
    ("ecr:BatchGetImage", {"repositoryName": "app"}),
    ("s3:GetObject", {"bucketName": "orders", "key": "a"}),
    ("s3:PutObject", {"bucketName": "logs", "key": "a"}),
    *(("secretsmanager:GetSecretValue", {"secretId": name}) for name in ("db", "cache")),
    *(("dynamodb:Query", {"tableName": name}) for name in ("orders", "users")),
]
BEFORE = [allow(*{f"{action.partition(':')[0]}:*" for action, _ in CALLS})]
AFTER = [
    allow("ec2:*", "ecr:*"),
    allow("kms:*", Condition={"Bool": {"aws:SecureTransport": "true"}}),
    allow("s3:*", "dynamodb:*", on=["arn:aws:s3:::orders/*", "arn:aws:dynamodb:*:*:table/users"]),
]


def benchmark(options, folder):
    service, trail = Service(folder), folder / "history.jsonl"
    with trail.open("w") as file:
        for account in [ACCOUNT, *(f"{10**11 + number}" for number in range(ACCOUNTS - 1))]:
            file.write(lines(_events_of(account)))
    run(detector("backfill", "--config", service.config_file, trail))

    edits = (inline(BEFORE, AFTER, f"role/{name}", "app") for name in ROLES)
    edits = [edit | {"address": f"aws_iam_role_policy.p{n}"} for n, edit in enumerate(edits)]
    (change := folder / "plan.json").write_text(plan(kept("aws_iam_role.r", role()), *edits))
    # With its findings suppressed, the command succeeds and still lists them.
    (accepted := folder / "accepted.yaml").write_text("[{cause: breaks-recent-calls, reason: No.}]")
    check = ("check", change, "--suppressions", accepted, "--format", "json")

    against, expected = _check(*check, "--against", trail)
    assert {level for _, level, _ in expected} == {"error", "warning"}
    seconds = {name: [] for name in ("plain", "--config", "--url, with the service's")}
    try:
        service.start()
        for _ in range(options.rounds or ROUNDS):
            sources = ((), ("--config", service.config_file), ("--url", service.url))
            for own, source in zip(seconds.values(), sources, strict=True):
                served = cpu_so_far(service.process.pid)
                cost, found = _check(*check, *source)
                served = cpu_so_far(service.process.pid) - served
                own.append(cost + (served if "--url" in source else 0))
                assert found == (expected if source else set())
    finally:
        service.kill()

    calls = ACCOUNTS * len(ROLES) * len(CALLS)
    print(f"\ncheck of one plan, with {calls:,} calls of {ACCOUNTS:,} accounts stored")
    for name, own in seconds.items():
        print(f"  {name:26} {statistics.median(own):5.2f} CPU-s  {ratio(own, seconds['plain'])}")
        assert statistics.median(own) <= MOST_TIMES * statistics.median(seconds["plain"])
    print(f"  {'--against':26} {against:5.2f} CPU-s")


def _events_of(account):
    times = range(HOUR, DAYS * DAY, HOUR) if account == ACCOUNT else [DAYS * DAY]
    for name in ROLES:
        yield record(0, "iam:CreateRole", {"roleName": name}, account=account)
        yield put(1, role=name, document=document(*BEFORE), account=account)
        for action, request in CALLS:
            yield from (
                call(action, request, by=f"role/{name}", at=at, account=account) for at in times
            )


def _check(*args):
    """Its CPU time, and each principal, level and action that it says would break."""
    cost, output = run(detector(*args))
    findings = json.loads(output)["suppressed"]
    found = {
        (f["principal"], f["level"], calls["action"]) for f in findings for calls in f["calls"]
    }
    return cost.cpu_seconds, found
