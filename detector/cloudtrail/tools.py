"""Which tool made a call, going by its user agent."""

from functools import lru_cache
from typing import NamedTuple


class Tool(NamedTuple):
    id: str
    name: str
    markers: tuple[str, ...]
    reconciles: bool = False
    """The tool retries for ever, and undoes what others change."""
    keeps_state: bool = False
    """The tool believes that what it has written is in place."""


# The first match wins: Crossplane, Pulumi and OpenTofu also name the Terraform code they run.
_TOOLS = (
    Tool(
        "crossplane",
        "Crossplane",
        ("crossplane", "upbound-provider"),
        reconciles=True,
        keeps_state=True,
    ),
    Tool("ack", "ACK", ("aws-controllers-k8s",), reconciles=True, keeps_state=True),
    Tool("pulumi", "Pulumi", ("pulumi",), keeps_state=True),
    Tool("opentofu", "OpenTofu", ("opentofu",), keeps_state=True),
    Tool("terraform", "Terraform", ("terraform",), keeps_state=True),
    Tool("cloudformation", "CloudFormation", ("cloudformation.amazonaws.com",), keeps_state=True),
    Tool("cdk", "CDK", ("aws-cdk",)),
    Tool("detector", "the detector's command line", ("cloudtrail-detector",)),
    Tool("aws-cli", "the AWS CLI", ("aws-cli/",)),
    Tool("console", "the AWS console", ("console.", "signin.amazonaws.com", "mozilla/")),
)
TOOLS = {tool.id: tool for tool in _TOOLS}


@lru_cache(maxsize=1024)
def tool_of(user_agent: str) -> str | None:
    agent = user_agent.lower()
    return next((tool.id for tool in _TOOLS if any(mark in agent for mark in tool.markers)), None)
