"""The inputs that are fetched from AWS."""

from collections.abc import Iterable, Iterator
from functools import partial
from io import BytesIO
from itertools import groupby

from detector.decoding.period import Period
from detector.scanning.bucket import Bucket
from detector.scanning.inputs import Input, failing, is_incidental
from detector.scanning.lookup import SECONDS_BETWEEN_CALLS, EventHistory, Query
from detector.util.durations import format_time
from detector.util.terminal import complain


def bucket_inputs(url: str, period: Period) -> list[Input]:
    name, _, prefix = url.removeprefix("s3://").partition("/")
    try:
        bucket = Bucket(name)
    except OSError as error:
        return [failing(url, error)]
    objects, _, errors = bucket.find(prefix, period.since, period.until)
    inputs = [failing(f"s3://{name}/{folder}", error) for folder, error in errors.items()]
    inputs += [
        Input(f"s3://{name}/{key}", partial(bucket.open, objects, index), size, is_incidental(key))
        for index, (key, size) in enumerate(objects)
    ]
    when = "" if period == Period() else " for this period"
    return inputs or [failing(url, OSError(f"there are no files{when} under this prefix"))]


def lookup_inputs(queries: Iterable[Query], since: int, until: int) -> Iterator[Input]:
    """A page each, asked for as it is needed."""
    for region, group in groupby(queries, lambda query: query.region):
        names = [query.event_name for query in group]
        complain(
            f"Looking up {len(names)} calls in {region}, from {format_time(since)} to "
            f"{format_time(until)}. At AWS's rate limit this takes "
            f"{len(names) * SECONDS_BETWEEN_CALLS:.0f}s or more."
        )
        try:
            history = EventHistory(region)
            for name in names:
                for number, page in enumerate(history.pages(name, since, until), 1):
                    yield Input(f"{name} in {region}, page {number}", partial(BytesIO, page))
        except OSError as error:
            yield failing(f"the event history of {region}", error)
