"""Real calls that are in use, and then denied."""

import gzip
import json

import pytest

from detector.util.durations import DAY, HOUR
from tests.support.records import seconds_of, shifted
from tests.support.shared import SHARED, needs_shared
from tests.support.store import folded_in_memory

pytestmark = [needs_shared, pytest.mark.slow]
_ANOTHER_CALL = {
    "eventID": "other",
    "userIdentity": {"invokedBy": "sns.amazonaws.com"},
    "requestParameters": None,
    "resources": None,
}
DENIED = {"errorCode": "AccessDenied", "errorMessage": "Access Denied", "responseElements": None}


def is_workload_call(record):
    """Whether a role or user made the call outside the console, and needed a permission for it."""
    return (
        record["userIdentity"].get("type") in ("AssumedRole", "IAMUser")
        and not ("sessionCredentialFromConsole" in record or "Mozilla" in record["userAgent"])
        and record["eventName"] not in ("GetCallerIdentity", "ConsoleLogin")
    )


def real_calls():
    """By caller and name, one success of each call that a workload makes in a real trail."""
    files = sorted((SHARED / "corpus/s3-trail/invictus").rglob("*.gz"))
    records = (
        one for path in files for one in json.loads(gzip.decompress(path.read_bytes()))["Records"]
    )
    return {
        (one["userIdentity"]["principalId"].partition(":")[0], one["eventName"]): one
        for one in records
        if is_workload_call(one) and "errorCode" not in one
    }


def repeated(record, offsets, **changes):
    return [
        shifted([record], offset)[0] | changes | {"eventID": f"{record['eventID']}+{offset}"}
        for offset in offsets
    ]


@pytest.mark.parametrize("keeps_request", [True, False])
def test_each_pages_when_its_later_successes_become_denials(keeps_request):
    later, silent = [3 * DAY + hours * HOUR for hours in range(3)], []
    denied = DENIED if keeps_request else DENIED | {"requestParameters": None, "resources": None}
    for name, record in (calls := real_calls()).items():
        worked = repeated(record, [0, DAY, 2 * DAY])
        other = record | _ANOTHER_CALL
        story = [*worked, *repeated(record, later, **denied), *repeated(other, later)]
        found = folded_in_memory(story, seconds_of(story[-1]) + 60).values()
        if not any(one.severity == "critical" and one.is_open for one in found):
            silent.append(name)
    assert silent == []
    assert len(calls) > 100
