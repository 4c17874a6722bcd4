"""What each route and page costs, on a store with 10,000 roles and a year of changes.

To keep the store between runs, or to try other paths: python -m benchmarks.questions DIR [PATH...]
"""

import json
import os
import random
import sys
import time
from collections import defaultdict
from pathlib import Path

from detector.access.directory import listings_of_usage
from detector.access.grants import GrantChange, GrantKind
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey
from detector.rules.entry import Entry
from detector.store.ledger_directory import record_listings
from detector.store.ledger_writes import record_grants
from detector.store.usage import record_usage
from detector.usage.calls import Usage, Use, coverage_key, coverage_use
from detector.util.durations import DAY, HOUR
from tests.support import workload
from tests.support.environment import isolate
from tests.support.records import ACCOUNT, loss, seconds_until_now
from tests.support.service import Service
from tests.support.store import driven

ROLES, EDITS, SHORT_GRANTS, CALLS_OF_CI, INCIDENTS = 10_000, 60_000, 8_000, 1_000, 50
MOST_CPU_SECONDS = 0.5
READ = "action=s3:GetObject"
DENIAL = (
    f"User:+arn:aws:sts::{ACCOUNT}:assumed-role/{{}}/x+is+not+authorized+to+perform:+s3:GetObject"
    "+on+resource:+arn:aws:s3:::data-7/key"
)

PATHS = [
    "/api/v1/history?subject=role/app-7",
    "/api/v1/history?subject=role/jit",
    "/api/v1/history?subject=role/jit&at=20d",
    "/api/v1/history?subject=role/auditor",
    "/api/v1/history?subject=policy/common",
    "/api/v1/history?subject=aws-policy/AWSXrayWriteOnlyAccess",
    "/api/v1/history?subject=role/ap-77",
    f"/api/v1/can?subject=role/app-7&{READ}&resource=arn:aws:s3:::data-7/key",
    "/api/v1/can?subject=role/jit&action=sqs:SendMessage",
    f"/api/v1/can?subject=serviceaccount/team-7/app-7&{READ}",
    "/api/v1/changes",
    "/api/v1/changes?limit=1000",
    f"/api/v1/changes?account={ACCOUNT}&since=1h",
    "/api/v1/changes?account=444455556666",
    "/api/v1/changes?caller=person-3@",
    "/api/v1/changes?caller=nobody",
    f"/api/v1/who-can?{READ}&resource=bucket/data-7",
    "/api/v1/who-can?action=logs:PutLogEvents&resource=*",
    "/api/v1/usage?subject=role/app-7",
    "/api/v1/usage?subject=role/ci",
    "/api/v1/usage?subject=role/auditor",
    "/api/v1/usage?subject=policy/common",
    "/api/v1/usage?subject=policy/read-all",
    "/api/v1/search?q=app",
    "/api/v1/search?q=a-name-that-nothing-has",
    f"/api/v1/search?q={DENIAL.format('app-7')}",
    "/api/v1/activity?subject=role/ci",
    "/api/v1/activity?subject=role/ci&since=365d",
    "/api/v1/activity?subject=role/jit&since=30d",
    "/api/v1/activity?incident={incident}",
    *(f"/history/role/{name}" for name in ("app-7", "jit", "ci", "auditor", "ap-77")),
    "/history/role/ci?last=365d",
    "/history/policy/common",
    "/history/policy/read-all",
    "/history/aws-policy/AWSXrayWriteOnlyAccess",
    "/history/serviceaccount/team-7/app-7",
    "/changes",
    "/changes?caller=nobody",
    "/can?subject=role/jit&action=sqs:SendMessage",
    "/who-can?action=logs:PutLogEvents&resource=*",
    "/search?q=a-name-that-nothing-has",
    f"/search?q={DENIAL.format('jit')}",
    "/",
    "/incidents/{incident}",
    "/alerts/{alert}",
]
"""`{incident}` and `{alert}` stand for the ids of one of the store's."""


def benchmark(options, folder):
    measure(folder, PATHS)


def measure(folder, paths):
    """Prints the most that a request costs in three tries. The first may find cold caches."""
    if not (folder / "detector.db").exists():
        began = time.monotonic()
        folder.mkdir(parents=True, exist_ok=True)
        build_store(f"sqlite:///{folder}/detector.db")
        print(f"(the store took {time.monotonic() - began:.0f} s to build)")
    service, missed = Service(folder).start(), []
    try:
        service.until(lambda: _cost(service, lambda: time.sleep(0.5))[0] < 0.05)
        incident = json.loads(service.get("/api/v1/incidents?limit=1")[1])["incidents"][0]
        print(f"\n{ROLES:,} roles and a year of changes: CPU-s of the service for one request")
        for path in paths:
            filled = path.format(incident=incident["id"], alert=incident["alert_id"])
            tries = [_cost(service, service.get, filled) for _ in range(3)]
            cost, (status, text) = max(tries)
            print(f"  {cost:5.2f}  {status}  {len(text) / 1000:5,.0f} kB  {path[:80]}", flush=True)
            missed += [path] * (cost >= MOST_CPU_SECONDS or status not in (200, 404))
    finally:
        service.kill()
    assert not missed, f"failed, or cost over {MOST_CPU_SECONDS} CPU-s: {missed}"


def _cost(service, work, *args):
    def spent():
        fields = Path(f"/proc/{service.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    before, result = spent(), work(*args)
    return spent() - before, result


def build_store(url):
    """Writes the ledger and usage directly, and folds only the few records of the incidents."""
    now, chance = int(time.time()), random.Random(1)
    with driven(url) as store:
        with store.store.transaction() as connection:
            connection.exec_driver_sql("PRAGMA cache_size = -400000")
            record_grants(connection, _changes(now, chance), now)
            record_usage(connection, usage := _usage(now), now + 30 * DAY)
            record_listings(connection, listings_of_usage(usage), now)
        at = store.clock = seconds_until_now()
        losses = [one for n in range(INCIDENTS) for one in loss(at - 600, role=f"app-{n + 100}")]
        store.file([*losses, workload.create_scp(at - 900, "ec2:*"), workload.attach_scp(at - 800)])


def _document(*statements):
    allows = [{"Effect": "Allow", "Action": one[0], "Resource": one[1]} for one in statements]
    return json.dumps({"Version": "2012-10-17", "Statement": allows})


def _own_policy(number, version):
    return _document(
        (["s3:GetObject", "s3:PutObject"], f"arn:aws:s3:::data-{number}/*"),
        (["sqs:SendMessage"], f"arn:aws:sqs:us-east-1:{ACCOUNT}:jobs-{number}-{version}"),
        (["ssm:GetParameter", "s3:ListAllMyBuckets"], "*"),
    )


def _trust(number):
    claim = {"eks.example.com:sub": f"system:serviceaccount:team-{number % 200}:app-{number}"}
    statement = {
        "Effect": "Allow",
        "Action": "sts:AssumeRoleWithWebIdentity",
        "Principal": {"Federated": f"arn:aws:iam::{ACCOUNT}:oidc-provider/eks.example.com"},
        "Condition": {"StringEquals": claim},
    }
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


def _changes(now, chance):
    """All in one account, which is the worst case: twice the roles that IAM lets it have."""
    entries, start, ids = defaultdict(list), now - 365 * DAY, iter(range(10**9))
    created = GrantChange(GrantKind.EXISTENCE, True, "/")

    def change(at, action, subject, *grants):
        caller, session = f"arn:aws:iam::{ACCOUNT}:role/ci", f"person-{chance.randrange(500)}@corp"
        event = Event(f"event-{next(ids)}", at, action, caller, session, "terraform", "us-east-1")
        entries[SubjectKey.of(ACCOUNT, subject)].append(Entry(subject, event, grants=grants))

    def put(at, role, name, document):
        change(at, "iam:PutRolePolicy", role, GrantChange(GrantKind.INLINE, True, name, document))

    def attach(at, role, name, account=ACCOUNT):
        arn = f"arn:aws:iam::{account}:policy/{name}"
        change(at, "iam:AttachRolePolicy", role, GrantChange(GrantKind.ATTACHMENT, True, arn))

    services = ("ec2", "s3", "iam", "rds", *(f"service{number}" for number in range(296)))
    reads = [f"{name}:{verb}*" for name in services for verb in ("Get", "List", "Describe", "View")]
    for name, actions in (("common", ["logs:PutLogEvents", "kms:Decrypt"]), ("read-all", reads)):
        version = GrantChange(GrantKind.POLICY, True, "", _document((actions, "*")))
        change(start, "iam:CreatePolicy", f"policy/{name}", created, version)
    for number, name in enumerate([*(f"app-{n}" for n in range(ROLES)), "jit", "ci", "auditor"]):
        role, at = f"role/{name}", start + 60 + number * 10
        trust = GrantChange(GrantKind.TRUST, True, "", _trust(number))
        change(at, "iam:CreateRole", role, created, trust)
        put(at + 1, role, "app", _own_policy(number, 0))
        attach(at + 2, role, "common")
        attach(at + 3, role, "AWSXrayWriteOnlyAccess", "aws")
    attach(now - 9 * DAY, "role/auditor", "read-all")
    for version in range(EDITS):
        number, at = chance.randrange(ROLES), start + 2 * DAY + version * 363 * DAY // EDITS
        put(at, f"role/app-{number}", "app", _own_policy(number, version % 3))
    for number in range(SHORT_GRANTS):
        at, name = now - 2 * HOUR - number * 300, f"grant-{number}"
        put(at, "role/jit", name, _document((["s3:*"], f"arn:aws:s3:::b{number}/*")))
        removal = GrantChange(GrantKind.INLINE, False, name)
        change(at + HOUR + 3, "iam:DeleteRolePolicy", "role/jit", removal)
    bucket_policy = json.loads(_document((["s3:GetObject"], "arn:aws:s3:::data-7/*")))
    bucket_policy["Statement"][0]["Principal"] = {"AWS": "arn:aws:iam::444455556666:root"}
    policy = GrantChange(GrantKind.BUCKET_POLICY, True, "", json.dumps(bucket_policy))
    change(now - DAY, "s3:PutBucketPolicy", "bucket/data-7", policy)
    return entries


def _usage(now):
    """Each role makes two calls a day for a week, and `ci` a thousand for a year."""
    usage, today = Usage(), now // DAY

    def called(key, use, days):
        usage[key].outcomes(use).succeeded.merge(
            dict.fromkeys(range(today - days, today), 1 << 540)
        )

    for category in ("read", "write"):
        called(coverage_key(ACCOUNT), coverage_use(category), 365)
    for number in range(ROLES):
        for action in ("ssm:GetParameter", "kms:Decrypt"):
            called(SubjectKey(ACCOUNT, f"role/app-{number}"), Use(action, "us-east-1"), 7)
    for number in range(CALLS_OF_CI):
        arn = f"arn:aws:ssm:us-east-1:{ACCOUNT}:parameter/p{number}"
        called(SubjectKey(ACCOUNT, "role/ci"), Use(f"ssm:Get{number % 50}", "us-east-1", arn), 365)
    return usage


if __name__ == "__main__":
    isolate()
    measure(Path(sys.argv[1]), sys.argv[2:] or PATHS)
