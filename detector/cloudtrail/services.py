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
"""More of those. Rules name these services by their endpoint, so only denials are translated."""
VERSIONED_SERVICES = ("cloudfront", "lambda")
"""Their event names end in an API version, as in CreateFunction20150331."""
GLOBAL_SERVICES = dict.fromkeys(
    ("account", "cloudfront", "iam", "organizations", "route53", "route53domains", "shield", "waf"),
    "us-east-1",
) | dict.fromkeys(("globalaccelerator", "networkmanager"), "us-west-2")
"""Each with the one region in which its calls are recorded."""

_API_VERSION = re.compile(r"(20\d{6}|20\d\d_\d\d_\d\d)(v\d+)?$")


@lru_cache(maxsize=8192)
def action_of(event_source: str, event_name: str) -> str:
    """`iam:PutRolePolicy` from `iam.amazonaws.com` and `PutRolePolicy`."""
    service = event_source.partition(".")[0].lower()
    return f"{ACTION_PREFIXES.get(service, service)}:{_API_VERSION.sub('', event_name)}"


def recording_region(service: str, region: str) -> str:
    """Where CloudTrail records the calls to `service` of someone who works in `region`."""
    if service not in GLOBAL_SERVICES:
        return region
    if region.startswith("us-gov-"):
        return IAM_REGIONS["aws-us-gov"]
    return IAM_REGIONS["aws-cn"] if region.startswith("cn-") else GLOBAL_SERVICES[service]
