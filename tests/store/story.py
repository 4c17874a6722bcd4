"""The events from which earlier releases wrote the stores in `releases/`, and their mends.

Times are seconds after 09:00 on the day of the recordings. The dumps hold these events, so a change
here needs new dumps: see `write_dumps.py`.
"""

import json
from datetime import datetime

from tests.support import iam
from tests.support.drills import drill_loss, drill_put
from tests.support.iam import LIMIT, LONG_AGO
from tests.support.records import GOOD, MALFORMED, START, policy, record, shifted
from tests.test_recordings import BROKEN, records_of

DAY = 86400
NINE = int(datetime.fromisoformat("2026-03-03T09:00:00Z").timestamp())
RECORDINGS = [
    "attach-swap-typo",
    "bucket-replace-refused",
    "drops-action-managed",
    "drops-policy-in-use",
    "each-inline-remove-last",
    "group-policy-rename-denied",
    "inline-edit-denied",
    "inline-rename-malformed",
    "member-swap-denied",
    "policy-description-denied",
    "policy-description-malformed",
    "retire-and-new-denied",
    "role-path-loses-policies",
    "role-path-put-refused",
    "role-rename-create-denied",
    "role-rename-put-refused",
    "rp-prefix-malformed",
    "to-managed-create-refused",
]
OWN_RULE = {
    "id": "my-targets-lost",
    "severity": "critical",
    "title": "{subject} lost its targets",
    "shape": "replace",
    "subject": "requestParameters.rule",
    "remove": "events:RemoveTargets",
    "apply": "events:PutTargets",
}
OVERRIDES = {"iam-attachment-lost": {"within": "1h"}}
RESOLVED_BY_HAND = ("role/given-up", "role/undone-on-purpose")

_TARGETS = {"rule": "nightly"}
_QUEUE = "https://sqs.us-east-1.amazonaws.com/111122223333/jobs"
_SENDER = {"Effect": "Allow", "Principal": {"Service": "sns.amazonaws.com"}, "Action": "sqs:*"}
_ADMITS = json.dumps({"Statement": [_SENDER | {"Resource": "*"}]})


def broken(recordings=RECORDINGS):
    """All that has happened by 09:29."""
    recorded = [each for name in recordings for each in records_of(name, BROKEN)]
    return [*recorded, *_dated(call for calls, _ in _stories() for call in calls)]


def mends(day, recordings=RECORDINGS):
    """The calls that mend it all, from 09:30 on that day."""
    recorded = [e for name in recordings for e in records_of(name) if e["eventTime"] > BROKEN]
    return shifted(
        [*recorded, *_dated(call for _, calls in _stories() for call in calls)], day * DAY
    )


def meanwhile(day):
    """A retry and a denial at 09:20 on a later day, so that two timelines keep some entries."""
    at = day * DAY + 1200
    retry = iam.put(at, holder="role/retried", error=MALFORMED, by="retried-ci")
    return _dated([retry, iam.denied(at, holder="role/billing")])


def heartbeat(time):
    """A call that no rule wants. The service trusts its clock once an event bears it out."""
    return record(int(time) - START, "iam:ListRoles")


def _dated(records):
    return shifted(list(records), NINE - START)


def _set_queue_policy(at, document, **options):
    request = {"queueUrl": _QUEUE, "attributes": {"Policy": document}}
    return record(at, "sqs:SetQueueAttributes", request, by="queue-ci", **options)


def _inline(holder, *calls):
    """A standing inline policy that its own deployer deletes at 09:00, and puts back at 09:30."""
    own = {"holder": holder, "by": f"{holder.partition('/')[2]}-ci"}
    before = [iam.put(LONG_AGO, **own), iam.delete(0, **own)]
    return [*before, *(each for call in calls for each in call(own))], [iam.put(1800, **own)]


def _stories():
    """Pairs of the calls that break something, and those that mend it."""

    def refused(own):
        return [iam.put(1, error=MALFORMED, **own)]

    def rewritten(own):
        return [iam.put(-10, **own)]

    def denied(own):
        return [iam.denied(at, holder=own["holder"]) for at in (600, 1500)]

    def refused_as_managed(own):
        return [iam.create_policy(1, "billing", error=LIMIT, by=own["by"])]

    def member_denied(own):
        joined = iam.join(LONG_AGO, "readers", "ops", by=own["by"])
        return [joined, iam.denied(600, holder="user/ops")]

    yield drill_loss(), [drill_put(1800)]
    yield _inline("role/retried", refused)
    yield _inline("role/given-up", refused)
    yield _inline("role/undone-on-purpose", rewritten)
    yield _inline("role/denied", denied)
    yield _inline("role/billing", refused_as_managed)
    yield _inline("group/readers", member_denied)
    # Both releases ended this by silence after an hour. Today's rule would wait for 26.
    night = {"holder": "role/night-job", "by": "night-ci"}
    yield (
        [
            iam.put(LONG_AGO, **night),
            iam.delete(-10_000, **night),
            iam.denied(-9_900, holder=night["holder"]),
        ],
        [iam.put(1800, **night)],
    )
    # Only the override's longer window links this refusal to the detachment.
    slow = {"holder": "role/slow", "name": "slow"}
    yield (
        [
            iam.create_policy(LONG_AGO, "slow", GOOD, by="slow-ci"),
            iam.attach(LONG_AGO + 1, by="slow-ci", **slow),
            iam.detach(0, by="slow-ci", **slow),
            iam.attach(1200, error=LIMIT, by="admin", **slow),
        ],
        [iam.attach(1800, by="admin", **slow)],
    )
    # A policy that was put and removed at once is a warning.
    brief = {"holder": "role/brief", "by": "brief-ci", "document": policy("sqs:SendMessage")}
    yield (
        [iam.put(0, **brief), iam.delete(10, holder="role/brief", by="brief-ci")],
        [iam.put(1800, **brief)],
    )
    yield (
        [
            _set_queue_policy(LONG_AGO, _ADMITS),
            _set_queue_policy(0, ""),
            _set_queue_policy(1, _ADMITS, error=("InvalidAttributeValue", "Invalid value")),
        ],
        [_set_queue_policy(1800, _ADMITS)],
    )
    yield (
        [
            record(0, OWN_RULE["remove"], _TARGETS, by="events-ci"),
            record(1, OWN_RULE["apply"], _TARGETS, by="events-ci", error=LIMIT),
        ],
        [record(1800, OWN_RULE["apply"], _TARGETS, by="events-ci")],
    )
