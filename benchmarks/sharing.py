"""One managed policy that every role of an account has: the cost of an event, and of a version."""

import time
from contextlib import ExitStack, closing

from benchmarks.measure import paged_at
from benchmarks.scaling import compare_costs
from tests.support import iam
from tests.support.records import loss, policy, seconds_until_now
from tests.support.service import Endpoint, PagerDuty, Service
from tests.support.store import driven

FEW, MANY = 1_000, 10_000
WIDE, NARROW = policy("s3:GetObject", "sqs:SendMessage"), policy("s3:GetObject")
EVENTS = {
    "a put": lambda at, role: iam.put(at, holder=role),
    "a denial": lambda at, role: iam.denied(at, "sns:Publish", role),
    "a detach": lambda at, role: iam.detach(at, holder=role),
    "a refused attach": lambda at, role: iam.attach(at, "other", role, error=iam.LIMIT),
}
VERSIONS = {
    "narrower": lambda at: [iam.new_version(at, NARROW)],
    "narrower, in a run that fails": lambda at: [
        iam.new_version(at, NARROW),
        iam.create_policy(at + 1, "shared-2", WIDE, error=iam.LIMIT),
    ],
    "narrower, and read late": lambda at: [iam.new_version(at - 200, NARROW)],
}


def benchmark(options, folder):
    print(f"\ncost on SQLite, with {FEW:,} and with {MANY:,} roles that share a policy, of")
    with ExitStack() as stack:
        stores = {n: stack.enter_context(driven(f"sqlite:///{folder}/{n}.db")) for n in (FEW, MANY)}
        for size, store in stores.items():
            for batch in _account(size, iam.LONG_AGO):
                store.file(batch)
        for turn, (name, event) in enumerate(EVENTS.items()):

            def one_more(size, event=event, start=turn * FEW):
                return lambda n: event(start + n, f"role/role-{n * 7919 % size}")

            compare_costs(name, [(stores[size], one_more(size)) for size in stores], batches=20)
    print(f"\nanother role's page, behind a version of a policy that {MANY:,} roles have")
    for name, version in VERSIONS.items():
        print(f"  {name:32} {_delay(folder / name, version):.1f} s", flush=True)


def _account(size, at):
    """Batches of records that create the policy and its holders."""
    yield [iam.create_policy(at, document=WIDE)]
    for start in range(0, size, FEW):
        roles = [f"role/role-{n}" for n in range(start, start + FEW)]
        yield [e for role in roles for e in (iam.create(at, role), iam.attach(at + 1, holder=role))]


def _delay(folder, version):
    now = seconds_until_now()
    with closing(Endpoint()) as endpoint:
        pagerduty = PagerDuty(endpoint)
        service = Service(folder, receivers=[pagerduty.config]).start()

        def page_after(records, name):
            service.feed([*records, *loss(now - 60, role=name, by=name)])
            paged_at(endpoint, name, timeout=300)

        try:
            holders = [each for batch in _account(MANY, now - 3600) for each in batch]
            page_after(holders, "first")
            # Each of them is being denied something else, and so depends on the policy.
            roles = (f"role/role-{n}" for n in range(MANY))
            page_after([iam.denied(now - 200, "sns:Publish", role) for role in roles], "second")
            began = time.monotonic()
            page_after(version(now - 100), "timed")
            return time.monotonic() - began
        finally:
            service.kill()
