"""The trail files under an S3 prefix."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple

from detector.decoding.limits import MIB
from detector.decoding.period import Period
from detector.decoding.reader import Readable
from detector.decoding.wrappers import OTHER_LOGS
from detector.scanning.inputs import Input, failing, is_incidental
from detector.sources.aws import as_os_error, blocking_client
from detector.util.durations import HOUR, format_time

AT_ONCE = 16
# Larger objects are streamed when their turn comes, so that memory stays bounded.
LARGEST_PREFETCH = 4 * MIB
# A file lies under the day of its delivery, which can be the day after its events.
DELIVERY_ALLOWANCE = HOUR

_DAY_FOLDER = re.compile(r"(?:^|/)CloudTrail/[^/]+/(\d{4}/(?:\d\d/){0,2})$")
_OTHER_LOGS = re.compile(f"{OTHER_LOGS.pattern}$")


class Object(NamedTuple):
    key: str
    size: int


class Listing(NamedTuple):
    objects: list[Object]
    folders: list[str]
    errors: dict[str, OSError]
    """The error of each folder that could not be listed."""


def bucket_inputs(url: str, period: Period) -> list[Input]:
    name, _, prefix = url.removeprefix("s3://").partition("/")
    try:
        bucket = _Bucket(name)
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


class _Bucket:
    """A bucket to list and read. Every failure is an OSError, as with a local file."""

    def __init__(self, name: str) -> None:
        self._name = name
        with as_os_error("s3:ListBucket"):
            self._s3 = blocking_client("s3", connections=AT_ONCE + 1)
        self._workers = ThreadPoolExecutor(AT_ONCE)
        self._fetching: dict[str, Future[bytes]] = {}

    def find(self, prefix: str, since: int | None, until: int | None) -> Listing:
        """The objects under a prefix, less other services' logs and days outside the period."""
        first = "0" if since is None else _day(since)
        last = "9" if until is None else _day(until + DELIVERY_ALLOWANCE)

        def is_wanted(folder: str) -> bool:
            if dated := _DAY_FOLDER.search(folder):
                return first[: len(dated[1])] <= dated[1] <= last
            return not _OTHER_LOGS.search(folder)

        objects, folders, errors = self._list(prefix)
        # A prefix that is a whole name means that object or folder, not all that start like it.
        if exact := [found for found in objects if found.key == prefix]:
            return Listing(exact, [], {})
        if prefix and f"{prefix}/" in folders:
            objects, folders, errors = self._list(f"{prefix}/")
        while wanted := list(filter(is_wanted, folders)):
            folders = []
            for listing in self._workers.map(self._list, wanted):
                objects += listing.objects
                folders += listing.folders
                errors |= listing.errors
        return Listing(sorted(objects), [], errors)

    def open(self, objects: Sequence[Object], index: int) -> AbstractContextManager[Readable]:
        """Opens one object, and starts to fetch those that follow it."""
        for key, size in objects[index : index + AT_ONCE]:
            if size <= LARGEST_PREFETCH and key not in self._fetching:
                self._fetching[key] = self._workers.submit(self._fetch, key)
        key = objects[index].key
        if fetching := self._fetching.pop(key, None):
            return BytesIO(fetching.result())
        return self._stream(key)

    def _list(self, folder: str) -> Listing:
        listing = Listing([], [], {})
        paginator = self._s3.get_paginator("list_objects_v2")
        try:
            with as_os_error("s3:ListBucket"):
                for page in paginator.paginate(Bucket=self._name, Prefix=folder, Delimiter="/"):
                    # What is empty marks a folder.
                    files = (item for item in page.get("Contents", ()) if item["Size"])
                    listing.objects.extend(Object(item["Key"], item["Size"]) for item in files)
                    listing.folders.extend(
                        item["Prefix"] for item in page.get("CommonPrefixes", ())
                    )
        except OSError as error:
            listing.errors[folder] = error
        return listing

    def _fetch(self, key: str) -> bytes:
        with self._stream(key) as body:
            data: bytes = body.read()
            return data

    @contextmanager
    def _stream(self, key: str) -> Iterator[Any]:
        with (
            as_os_error("s3:GetObject and kms:Decrypt"),
            closing(self._s3.get_object(Bucket=self._name, Key=key)["Body"]) as body,
        ):
            yield body


def _day(moment: int) -> str:
    return format_time(moment)[:10].replace("-", "/") + "/"
