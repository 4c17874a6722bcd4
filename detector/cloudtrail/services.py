"""How CloudTrail names each service's calls, and in which region it records them."""

import re
from functools import lru_cache

IAM_REGIONS = {"aws": "us-east-1", "aws-us-gov": "us-gov-west-1", "aws-cn": "cn-north-1"}
ACTION_PREFIXES = {"monitoring": "cloudwatch", "email": "ses", "tagging": "tag"}
"""By endpoint, the services whose endpoint is not named like their IAM actions."""
PERMISSION_PREFIXES = {
    "amazonmq": "mq",
    "application-insights": "applicationinsights",
    "kinesisanalyticsv2": "kinesisanalytics",
    "metering-marketplace": "aws-marketplace",
    "pinpoint": "mobiletargeting",
    "servicecatalog-appregistry": "servicecatalog",
    "taxconsole": "tax",
}
"""IAM's prefixes for services that rules name by endpoint, so that only denials are translated."""
VERSIONED_SERVICES = ("cloudfront", "lambda")
"""The services whose event names end in an API version, as in CreateFunction20150331."""
GLOBAL_SERVICES = dict.fromkeys(
    ("account", "cloudfront", "iam", "organizations", "route53", "route53domains", "shield", "waf"),
    "us-east-1",
) | dict.fromkeys(("globalaccelerator", "networkmanager"), "us-west-2")
"""Each global service, with the one region in which its calls are recorded."""

_PARTITIONS = {"us-gov-": "aws-us-gov", "cn-": "aws-cn", "eusc-": "aws-eusc"}
_PARTITIONS |= dict.fromkeys(("us-iso", "eu-iso"), "aws-iso")
_API_VERSION = re.compile(r"(20\d{6}|20\d\d_\d\d_\d\d)(v\d+)?$")


@lru_cache(maxsize=8192)
def action_of(event_source: str, event_name: str) -> str:
    """`iam:PutRolePolicy` from `iam.amazonaws.com` and `PutRolePolicy`."""
    service = event_source.partition(".")[0].lower()
    return f"{ACTION_PREFIXES.get(service, service)}:{_API_VERSION.sub('', event_name)}"


def partition_of_region(region: str) -> str:
    return next((name for start, name in _PARTITIONS.items() if region.startswith(start)), "aws")


def recording_region(service: str, region: str) -> str:
    """Where CloudTrail records the calls to `service` of someone who works in `region`."""
    if service not in GLOBAL_SERVICES:
        return region
    partition = partition_of_region(region)
    return GLOBAL_SERVICES[service] if partition == "aws" else IAM_REGIONS.get(partition, region)
