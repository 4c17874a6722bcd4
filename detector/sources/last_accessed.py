"""Reads IAM's last-accessed report of one role."""

import asyncio
from functools import partial
from itertools import count

from detector.sources.aws import Client, patiently
from detector.util.backoff import backoff

PERMISSIONS = "iam:GenerateServiceLastAccessedDetails and iam:GetServiceLastAccessedDetails"
_LONGEST_POLL = 15
_MOST_ITEMS = 1000


class ReportFailedError(Exception):
    """IAM took the job, and could not make the report."""


async def read_report(iam: Client, arn: str) -> dict[str, int]:
    """When the role last tried each service, such as `s3`. One that it never tried is left out.

    IAM makes the report in a job, which only the session that started it may ask about.
    """
    job = await patiently(partial(iam.generate_service_last_accessed_details, Arn=arn))
    get = partial(iam.get_service_last_accessed_details, JobId=job["JobId"], MaxItems=_MOST_ITEMS)
    for polls in count(1):
        await asyncio.sleep(backoff(polls, _LONGEST_POLL))
        if (page := await patiently(get))["JobStatus"] != "IN_PROGRESS":
            break
    if page["JobStatus"] != "COMPLETED":
        reason = page.get("Error", {}).get("Message", page["JobStatus"])
        raise ReportFailedError(f"IAM could not make the report: {reason}")
    services = page["ServicesLastAccessed"]
    while page.get("IsTruncated"):
        page = await patiently(partial(get, Marker=page["Marker"]))
        services += page["ServicesLastAccessed"]
    return {
        service["ServiceNamespace"].lower(): int(tried_at.timestamp())
        for service in services
        if (tried_at := service.get("LastAuthenticated"))
    }
