"""What each account's usage holds: which holders, and the data events of which services.

The store finds usage only by its holder, so this is how to ask who called in an account, or in
which region a queue is. It is kept as usage itself, with one minute a day, so that it merges and
expires like the rest and is written once a day.
"""

from collections.abc import Iterable, Mapping

from detector.cloudtrail.subjects import SubjectKey, subject_of_arn
from detector.usage.calls import Calls, Usage, Use, coverage_key
from detector.usage.data_events import bucket_kind, data_service
from detector.util.durations import DAY

DATA_EVENTS = "data"
"""The action under which the services are listed. A holder is listed under its subject."""


def listing_key(account: str | None) -> SubjectKey:
    return SubjectKey(account, "holders")


def add_listing(usage: Usage, callers: Mapping[SubjectKey, str]) -> None:
    """Lists the holders of newly counted usage. `callers` has the ARNs of roles and users."""
    for key in [key for key in usage if key != coverage_key(key.account)]:
        listing, days = usage[listing_key(key.account)], set[int]()
        for use, outcomes in usage[key]:
            days.update(outcomes.succeeded)
            if service := data_service(use.action):
                bucket = use.resource if service == "s3" else None
                entry = listing.outcomes(Use(DATA_EVENTS, None, bucket, service))
                entry.succeeded.merge(dict.fromkeys(outcomes.succeeded, 1))
        spelled = key._replace(subject=subject_of_arn(callers.get(key, "")) or key.subject)
        entry = listing.outcomes(Use(key.subject, principal=str(spelled)))
        entry.succeeded.merge(dict.fromkeys(days, 1))


def listed_holders(listing: Calls, since: int) -> list[SubjectKey]:
    """The holders with a success on or after the day of `since`. Callers keep their case."""
    uses = (use for use in _since(listing, since) if use.action != DATA_EVENTS)
    # A role is listed in lower case too, if it was assumed in a batch in which it made no call.
    spellings = sorted((use.principal for use in uses if use.principal), reverse=True)
    return list({SubjectKey.of(*key): key for key in map(SubjectKey.parse, spellings)}.values())


def listed_services(listing: Calls, since: int) -> list[str]:
    """The services with a data event on or after the day of `since`, and such buckets of S3."""
    uses = [use for use in _since(listing, since) if use.action == DATA_EVENTS]
    buckets = ((use.resource or "").partition(":::")[2] for use in uses if use.principal == "s3")
    return [*(use.principal or "" for use in uses), *map(bucket_kind, buckets)]


def _since(listing: Calls, since: int) -> Iterable[Use]:
    return (use for use, own in listing.items() if max(own.succeeded, default=-1) >= since // DAY)
