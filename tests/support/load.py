"""Stories of heavy load, at any size. Their cost must grow no faster than their events."""

import hashlib
from typing import NamedTuple

from tests.support import iam
from tests.support.iam import LIMIT, LONG_AGO
from tests.support.records import loss

THROTTLED = ("Throttling", "Rate exceeded")


class Load(NamedTuple):
    before: list
    """The records that set the scene."""
    commits: list
    """The lists of records whose cost is measured. Each is read before the next is written."""
    incidents: int
    """How many are open at the end."""


def throttled_apply(size):
    """A healthy apply swaps a policy on each role. IAM throttles each attach once."""
    roles, calls = _unlike_roles(size), []
    for number, role in enumerate(roles):
        at = number * 100 // size
        calls += [
            iam.attach(at, holder=role, error=THROTTLED),
            iam.attach(at + 1, holder=role),
            iam.delete(at + 2, holder=role),
        ]
    return Load([iam.put(LONG_AGO, holder=role) for role in roles], [calls], incidents=0)


def refused_rollout(size):
    """One apply moves each tenant to a managed policy, and a quota refuses every one."""
    before, calls = [], []
    for number in range(size):
        name, at = f"tenant-{number}", number * 60 // size
        before.append(iam.put(LONG_AGO, name, holder=f"role/{name}"))
        calls += [
            iam.delete(at, name, f"role/{name}"),
            iam.create_policy(at + 1, name, error=LIMIT),
        ]
    return Load(before, [calls], incidents=size)


def denials_on_many_objects(size):
    """A role loses S3, and is denied on each object. It had as many routine denials before."""
    routine = [iam.denied(-80_000 + n * 79_000 // size, "ec2:DescribeTags") for n in range(size)]
    denials = [
        iam.denied(5 + n * 900 // size, resource=f"arn:aws:s3:::data/part-{n}") for n in range(size)
    ]
    return Load([iam.put(3 * LONG_AGO), *routine], [[iam.delete(0), *denials]], incidents=1)


def busy_ci_role(size):
    """A CI role has left incidents open, and goes on to create a tenth as many unrelated roles."""
    roles, before = _unlike_roles(size + size // 10), []
    for role in roles[:size]:
        before += [iam.put(LONG_AGO, holder=role), *loss(-10_000, role=role.removeprefix("role/"))]
    return Load(before, [[iam.create(0, role)] for role in roles[size:]], incidents=size)


def _unlike_roles(count):
    """Roles whose names are too far apart for one to pass as another's successor."""
    digests = (hashlib.sha256(str(number).encode()).digest() for number in range(count))
    return ["role/" + "".join(chr(97 + byte % 26) for byte in each[:12]) for each in digests]
