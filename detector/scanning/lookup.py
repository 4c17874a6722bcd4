"""CloudTrail's event history, through LookupEvents. It needs no trail."""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from io import BytesIO
from itertools import groupby
from typing import Any, NamedTuple

import orjson
from botocore.exceptions import ClientError, HTTPClientError
from botocore.session import Session

from detector.cloudtrail.error_codes import is_throttling
from detector.cloudtrail.services import VERSIONED_SERVICES, recording_region
from detector.rules.entry import EventRole
from detector.rules.needs import Need, needs_of, rests_on_denials
from detector.rules.schema import Rule
from detector.scanning.inputs import Input, failing
from detector.sources.aws import (
    AWS_ERRORS,
    as_os_error,
    blocking_client,
    default_region,
    error_code,
    explained,
)
from detector.util.backoff import backoff
from detector.util.durations import DAY, format_time
from detector.util.terminal import complain

KEPT_SECONDS = 90 * DAY
# An account may ask twice a second in each region, all of its callers together.
SECONDS_BETWEEN_CALLS = 0.52
ATTEMPTS = 8


class Query(NamedTuple):
    region: str
    event_name: str


class Plan(NamedTuple):
    queries: list[Query]
    unserved: dict[str, str]
    """By rule, why these queries may miss what it would find."""


def plan_for(rules: Iterable[Rule]) -> Plan:
    """A query for each call that a rule names, since LookupEvents filters on one field only."""
    with explained("--lookup", "cloudtrail:LookupEvents"):
        region = default_region()
    queries, unserved = set(), {}
    for rule in rules:
        needs = needs_of(rule, set(EventRole) - {EventRole.DENIAL})
        named = {need for need in needs if "*" not in need.name}
        for need in named:
            # A name with no service may be one of IAM's, or a regional one.
            for service in [need.service] if need.service else ["iam", ""]:
                where = recording_region(service, region)
                queries |= {Query(where, name) for name in _event_names(need)}
        if named != needs:
            unserved[rule.id] = "a lookup finds only the calls that a rule names in full"
        elif rests_on_denials(rule):
            unserved[rule.id] = "a lookup cannot ask for denials"
    return Plan(sorted(queries), unserved)


def lookup_inputs(queries: Iterable[Query], since: int, until: int) -> Iterator[Input]:
    """An input for each page of the answers, which is asked for when it is needed."""
    for region, group in groupby(queries, lambda query: query.region):
        names = [query.event_name for query in group]
        complain(
            f"Looking up {len(names)} calls in {region}, from {format_time(since)} to "
            f"{format_time(until)}. At AWS's rate limit this takes "
            f"{len(names) * SECONDS_BETWEEN_CALLS:.0f}s or more."
        )
        try:
            history = _EventHistory(region)
            for name in names:
                for number, page in enumerate(history.pages(name, since, until), 1):
                    yield Input(f"{name} in {region}, page {number}", partial(BytesIO, page))
        except OSError as error:
            yield failing(f"the event history of {region}", error)


class _EventHistory:
    """The event history of one region. Every failure is an OSError."""

    def __init__(self, region: str) -> None:
        with as_os_error("cloudtrail:LookupEvents"):
            # botocore's own retries would not keep the pace.
            self._client = blocking_client("cloudtrail", region, attempts=1)
        self._next_call_at = 0.0

    def pages(self, event_name: str, since: int, until: int) -> Iterator[bytes]:
        request = {
            "LookupAttributes": [{"AttributeKey": "EventName", "AttributeValue": event_name}],
            "StartTime": since,
            "EndTime": until,
            "MaxResults": 50,
        }
        while True:
            with as_os_error("cloudtrail:LookupEvents"):
                page = self._call(request)
            records = (event.get("CloudTrailEvent") for event in page.get("Events", ()))
            yield orjson.dumps({"Events": [{"CloudTrailEvent": record} for record in records]})
            if not page.get("NextToken"):
                return
            request["NextToken"] = page["NextToken"]

    def _call(self, request: dict[str, Any]) -> Any:
        for attempt in range(1, ATTEMPTS):
            try:
                return self._call_in_turn(request)
            except AWS_ERRORS as error:
                if not _is_passing(error):
                    raise
                time.sleep(backoff(attempt, 10, first=SECONDS_BETWEEN_CALLS))
        return self._call_in_turn(request)

    def _call_in_turn(self, request: dict[str, Any]) -> Any:
        time.sleep(max(0, self._next_call_at - time.monotonic()))
        self._next_call_at = time.monotonic() + SECONDS_BETWEEN_CALLS
        return self._client.lookup_events(**request)


def _is_passing(error: Exception) -> bool:
    if isinstance(error, ClientError):
        status: int = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        return is_throttling(error_code(error)) or status == 429 or status >= 500
    return isinstance(error, HTTPClientError)


def _event_names(need: Need) -> list[str]:
    """Each name under which CloudTrail may have recorded the call."""
    name = need.name
    if need.service not in VERSIONED_SERVICES or name[-1].isdigit():
        return [name]
    # The version is the date in the call's URL.
    model = Session().get_service_model(need.service)
    known = name in model.operation_names
    date = model.operation_model(name).http["requestUri"][1:11] if known else model.api_version
    if need.service == "cloudfront":
        return [name, name + date.replace("-", "_")]
    return [name, *(name + date.replace("-", "") + suffix for suffix in ("", "v2"))]
