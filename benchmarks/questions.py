"""What each route and page costs, on a store with 10,000 roles and a year of changes.

To keep the store between runs, or to try other paths: python -m benchmarks.questions DIR [PATH...]
"""

import json
import random
import statistics
import sys
import time
import urllib.request
from collections import defaultdict
from itertools import cycle
from pathlib import Path

from msgspec.structs import replace

from benchmarks.measure import cpu_so_far
from detector.access.directory import listings_of_usage
from detector.access.grants import GrantChange, GrantKind
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey
from detector.policy.catalogue import actions_of
from detector.queries.paste import LONGEST_PASTE
from detector.rules.entry import Entry
from detector.store.alerts import create_alert
from detector.store.incidents import Filter, list_stored, save_incidents
from detector.store.ledger_directory import record_listings
from detector.store.ledger_writes import record_grants
from detector.store.schema import incidents
from detector.store.usage import record_usage
from detector.usage.calls import MOST_CALLS, Usage, Use, coverage_key, coverage_use
from detector.usage.minutes import BITS
from detector.util.durations import DAY, HOUR
from tests.support import iam, workload
from tests.support.environment import isolate
from tests.support.records import (
    ACCOUNT,
    BAD,
    GOOD,
    MALFORMED,
    lines,
    loss,
    policy,
    put,
    seconds_until_now,
)
from tests.support.service import Endpoint, PagerDuty, Service
from tests.support.store import driven

ROLES, EDITS, SHORT_GRANTS, INCIDENTS = 10_000, 60_000, 8_000, 50
MOST_CPU_SECONDS = 0.5
READ = "action=s3:GetObject"
ROLE, PARAMETERS = f"arn:aws:iam::{ACCOUNT}:role", f"arn:aws:ssm:us-east-1:{ACCOUNT}:parameter/"
KEY = SubjectKey(ACCOUNT, "key/shared", "us-east-1")
KEY_ARN = f"arn:aws:kms:us-east-1:{ACCOUNT}:key/shared"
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
    "/api/v1/usage?subject=role/ci&since=90d",
    "/api/v1/usage?subject=key/shared",
    "/api/v1/usage?subject=role/auditor",
    "/api/v1/usage?subject=policy/common",
    "/api/v1/usage?subject=policy/read-all",
    "/api/v1/search?q=app",
    "/api/v1/search?q=a-name-that-nothing-has",
    f"/api/v1/search?q={DENIAL.format('app-7')}",
    "/api/v1/activity?subject=role/ci",
    "/api/v1/activity?subject=role/ci&since=22d",
    "/api/v1/activity?subject=role/ci&since=365d",
    "/api/v1/activity?subject=key/shared",
    "/api/v1/activity?subject=role/jit&since=30d",
    "/api/v1/activity?incident={incident}",
    *(f"/history/role/{name}" for name in ("app-7", "jit", "ci", "auditor", "ap-77")),
    *(f"/history/role/ci?{query}" for query in ("last=22d", "last=365d", "since=300d")),
    "/history/policy/common",
    *(
        f"{start}/incidents/{{{which}}}{end}"
        for which in ("of_policy", "of_holder")
        for start, end in (("/api/v1", ""), ("/api/v1", "/report"), ("", ""), ("", "/post-mortem"))
    ),
    "/api/v1/incidents?limit=200",
    "/api/v1/alerts/{alert}",
    "/alerts/{alert}",
    "POST check",
    "POST explain",
    "POST ledger",
    "/history/policy/read-all",
    "/history/aws-policy/AWSXrayWriteOnlyAccess",
    "/history/serviceaccount/team-7/app-7",
    "/changes",
    "/changes?caller=nobody",
    "/can?subject=role/jit&action=sqs:SendMessage",
    "/who-can?action=logs:PutLogEvents&resource=*",
    "/search?q=a-name-that-nothing-has",
    f"/search?q={DENIAL.format('jit')}",
    "/history/key/shared",
    "/",
    "/incidents/{incident}",
    "DISPATCH",
]
"""`{alert}` has an incident for each role, such as `{incident}`. `{of_policy}` is on a deleted
policy that all roles had, and `{of_holder}` on a role that a narrower one of those has stopped."""


def benchmark(options, folder):
    measure(folder, PATHS)


def measure(folder, paths):
    """Prints the most that a request costs in three tries. The first may find cold caches."""
    if not (folder / "detector.db").exists():
        began = time.monotonic()
        folder.mkdir(parents=True, exist_ok=True)
        build_store(f"sqlite:///{folder}/detector.db")
        print(f"(the store took {time.monotonic() - began:.0f} s to build)")
    pagerduty = PagerDuty(Endpoint())
    service, missed = Service(folder, receivers=[pagerduty.config]).start(), []

    def report(name, cost, status, size):
        print(f"  {cost:5.2f}  {status}  {size / 1000:5,.0f} kB  {name[:80]}", flush=True)
        missed.extend([name] * (cost >= MOST_CPU_SECONDS or status not in (200, 202, 404)))

    try:
        _until_idle(service)
        ids = _ids(service)
        print(f"\n{ROLES:,} roles and a year of changes: CPU-s of the service for one request")
        for path in paths:
            if path == "DISPATCH":
                print(
                    f"  {_dispatch(service):5.2f}  for a change to that alert, which is no request"
                )
            elif path.startswith("POST"):
                for name, body in _bodies(route := path.split()[1], ids).items():
                    cost, text = max(_cost(service, _post, service, route, body) for _ in range(3))
                    report(f"{path}: {name}", cost, 200, len(text))
            else:
                tries = [_cost(service, service.get, path.format(**ids)) for _ in range(3)]
                cost, (status, text) = max(tries)
                report(path, cost, status, len(text))
    finally:
        service.kill()
        pagerduty.endpoint.close()
    assert not missed, f"failed, or cost over {MOST_CPU_SECONDS} CPU-s: {missed}"


def _ids(service):
    def on(subject):
        path = f"/api/v1/incidents?brief=true&subject={subject}"
        return json.loads(service.get(path)[1])["incidents"][0]

    wanted = {"incident": "role/app-101", "of_policy": "policy/gone", "of_holder": "role/auditor"}
    return {name: on(subject)["id"] for name, subject in wanted.items()} | {
        "alert": on(wanted["incident"])["alert_id"]
    }


def _bodies(route, ids):
    """By name, the costliest requests of a route."""
    roles = [[ACCOUNT, f"role/app-{number}", None] for number in range(1000)]
    common, ci = [ACCOUNT, "policy/common", None], [ACCOUNT, "role/ci", None]
    denial = (
        f"User: arn:aws:sts::{ACCOUNT}:assumed-role/{{}}/x is not authorized to perform: "
        "s3:GetObject on resource: arn:aws:s3:::b{}/key\n"
    )
    denials = "".join(denial.format("jit", number) for number in range(1000))
    return {
        "check": {
            "1,000 roles": {"items": [["change", *role] for role in roles]},
            "a policy that all have": {"items": [["change", *common]]},
            "an SCP's account": {"items": [["organization"], ["callers", ACCOUNT]]},
            "5,000 calls": {"items": [["calls", *ci]]},
            "a key that all use": {"items": [["calls", *KEY]]},
            "1,000 names that fit": {"items": [["matches", ACCOUNT, "role/app-7???"]]},
        },
        "explain": {
            "the longest text": {"text": denials[:LONGEST_PASTE]},
            "a key that all use": {"text": f"AccessDenied when calling kms:Decrypt on {KEY_ARN}"},
        },
        "ledger": {
            "the incident": {"incident": ids["of_policy"]},
            "its holders": {"holders": [ACCOUNT, "policy/gone", None]},
            "a year of 1,000 roles": {"rows": roles},
            "16,000 changes": {"rows": [[ACCOUNT, "role/jit", None]]},
        },
    }[route]


def _post(service, route, body):
    request = urllib.request.Request(f"{service.url}/api/v1/{route}", json.dumps(body).encode())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return response.read()


def _dispatch(service):
    """What it costs to mend one role of the large alert, and so to check the alert again.

    It is the median of three, since the clean-up of the store can fall into any one.
    """
    listed = json.loads(service.get("/api/v1/incidents?brief=true&status=open&subject=app-1")[1])
    costs = []
    for incident in listed["incidents"][:3]:
        role = incident["subject"].removeprefix("role/")
        _until_idle(service)
        with service.trail.open("a") as trail:
            trail.write(lines([put(seconds_until_now(), role=role, document=GOOD)]))
        costs.append(_cost(service, lambda: (time.sleep(1), _until_idle(service)))[0])
    return statistics.median(costs)


def _until_idle(service):
    service.until(lambda: _cost(service, lambda: time.sleep(0.5))[0] < 0.05)


def _cost(service, work, *args):
    before, result = cpu_so_far(service.process.pid), work(*args)
    return cpu_so_far(service.process.pid) - before, result


def build_store(url):
    """Writes the ledger and usage directly, and folds only the few records of the incidents."""
    now, chance = int(time.time()), random.Random(1)
    with driven(url) as store:
        with store.store.transaction() as connection:
            connection.exec_driver_sql("PRAGMA cache_size = -400000")
            record_grants(connection, _changes(now, chance), now)
            record_usage(connection, usage := _usage(now, chance), now + 30 * DAY)
            record_listings(connection, listings_of_usage(usage), now)
        at = store.clock = seconds_until_now()
        losses = [one for n in range(INCIDENTS) for one in loss(at - 600, role=f"app-{n + 100}")]
        store.file([*losses, workload.create_scp(at - 900, "ec2:*"), workload.attach_scp(at - 800)])
        narrowed = iam.new_version(at - 500, policy("logs:PutLogEvents"), "common", by="platform")
        refused = iam.create_policy(at - 399, "gone", BAD, error=MALFORMED)
        store.file([narrowed, iam.denied(at - 450, "kms:Decrypt", "role/auditor")])
        store.file([iam.delete_policy(at - 400, "gone"), refused])
        store.catch_up(at)
        with store.store.transaction() as connection:
            _enlarge_alert(connection)


def _enlarge_alert(connection):
    """Copies one role's incident until there is one for each role, and puts them in one alert."""
    [model] = list_stored(connection, Filter(name="app-100"))
    copies = (
        model._replace(
            incident=replace(model.incident, id=f"{number:016x}", subject=f"role/copy-{number}"),
            timeline=number.to_bytes(16),
        )
        for number in range(ROLES - INCIDENTS)
    )
    save_incidents(connection, ((copy, None) for copy in copies))
    create_alert(connection, model.incident.id, "rollout")
    of_rule = incidents.update().where(incidents.c.rule == model.incident.rule)
    connection.execute(of_rule.values(alert=model.incident.id, review_at=None))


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

    def inline(at, role, name, document):
        change(at, "iam:PutRolePolicy", role, GrantChange(GrantKind.INLINE, True, name, document))

    def attach(at, role, name, account=ACCOUNT):
        arn = f"arn:aws:iam::{account}:policy/{name}"
        change(at, "iam:AttachRolePolicy", role, GrantChange(GrantKind.ATTACHMENT, True, arn))

    services = ("ec2", "s3", "iam", "rds", *(f"service{number}" for number in range(296)))
    reads = [f"{name}:{verb}*" for name in services for verb in ("Get", "List", "Describe", "View")]
    shared = {"common": ["logs:PutLogEvents", "kms:Decrypt"], "gone": ["sns:Publish"]}
    for name, actions in (shared | {"read-all": reads}).items():
        version = GrantChange(GrantKind.POLICY, True, "", _document((actions, "*")))
        change(start, "iam:CreatePolicy", f"policy/{name}", created, version)
    for number, name in enumerate([*(f"app-{n}" for n in range(ROLES)), "jit", "ci", "auditor"]):
        role, at = f"role/{name}", start + 60 + number * 10
        trust = GrantChange(GrantKind.TRUST, True, "", _trust(number))
        change(at, "iam:CreateRole", role, created, trust)
        inline(at + 1, role, "app", _own_policy(number, 0))
        attach(at + 2, role, "common")
        attach(at + 3, role, "AWSXrayWriteOnlyAccess", "aws")
        attach(at + 4, role, "gone")
        detach = GrantChange(GrantKind.ATTACHMENT, False, iam.arn("gone"))
        change(now - 1200 + number // 20, "iam:DetachRolePolicy", role, detach)
    own = _document(*(([action], f"{PARAMETERS}p*") for action in _actions_of_ci()))
    inline(start + 2 * DAY, "role/ci", "parameters", own)
    attach(now - 9 * DAY, "role/auditor", "read-all")
    for version in range(EDITS):
        number, at = chance.randrange(ROLES), start + 2 * DAY + version * 363 * DAY // EDITS
        inline(at, f"role/app-{number}", "app", _own_policy(number, version % 3))
    for number in range(SHORT_GRANTS):
        at, name = now - 2 * HOUR - number * 300, f"grant-{number}"
        inline(at, "role/jit", name, _document((["s3:*"], f"arn:aws:s3:::b{number}/*")))
        removal = GrantChange(GrantKind.INLINE, False, name)
        change(at + HOUR + 3, "iam:DeleteRolePolicy", "role/jit", removal)
    bucket_policy = json.loads(_document((["s3:GetObject"], "arn:aws:s3:::data-7/*")))
    bucket_policy["Statement"][0]["Principal"] = {"AWS": "arn:aws:iam::444455556666:root"}
    grant = GrantChange(GrantKind.BUCKET_POLICY, True, "", json.dumps(bucket_policy))
    change(now - DAY, "s3:PutBucketPolicy", "bucket/data-7", grant)
    return entries


def _actions_of_ci():
    return [f"ssm:{name}" for name in list(actions_of("ssm").values())[:50]]


def _usage(now, chance):
    """Each role makes two calls a day for a week, one of them on a key that all use.

    `ci` makes as many calls as are kept apart, each daily for a year and at no set time.
    """
    usage, today = Usage(), now // DAY

    def called(key, use, days, minutes=(BITS[540],)):
        times = zip(range(today - days, today), chance.choices(minutes, k=days), strict=True)
        usage[key].outcomes(use).succeeded.update(times)

    for category in ("read", "write", "kms"):
        called(coverage_key(ACCOUNT), coverage_use(category), 365)
    for number in range(ROLES):
        for action in ("ssm:GetParameter", "kms:Decrypt"):
            called(SubjectKey(ACCOUNT, f"role/app-{number}"), Use(action, "us-east-1"), 7)
        called(KEY, Use("kms:Decrypt", "us-east-1", KEY_ARN, f"{ROLE}/app-{number}"), 7)
    for number, action in zip(range(MOST_CALLS), cycle(_actions_of_ci())):
        use = Use(action, "us-east-1", f"{PARAMETERS}p{number}")
        called(SubjectKey(ACCOUNT, "role/ci"), use, 365, BITS)
    return usage


if __name__ == "__main__":
    isolate()
    measure(Path(sys.argv[1]), sys.argv[2:] or PATHS)
