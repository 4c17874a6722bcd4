"""Which tool made a call, going by its user agent."""

from functools import lru_cache
from typing import NamedTuple


class Tool(NamedTuple):
    id: str
    name: str
    markers: tuple[str, ...]
    reconciles: bool = False
    """It retries for ever, and undoes what others change."""


# The first match wins: Crossplane, Pulumi and OpenTofu also name the Terraform code they run.
_TOOLS = (
    Tool("crossplane", "Crossplane", ("crossplane", "upbound-provider"), reconciles=True),
    Tool("ack", "ACK", ("aws-controllers-k8s",), reconciles=True),
    Tool("pulumi", "Pulumi", ("pulumi",)),
    Tool("opentofu", "OpenTofu", ("opentofu",)),
    Tool("terraform", "Terraform", ("terraform",)),
    Tool("cloudformation", "CloudFormation", ("cloudformation.amazonaws.com",)),
    Tool("cdk", "CDK", ("aws-cdk",)),
    Tool("aws-cli", "the AWS CLI", ("aws-cli/",)),
    Tool("console", "the AWS console", ("console.", "signin.amazonaws.com", "mozilla/")),
)
TOOLS = {tool.id: tool for tool in _TOOLS}


@lru_cache(maxsize=1024)
def tool_of(user_agent: str) -> str | None:
    agent = user_agent.lower()
    return next((tool.id for tool in _TOOLS if any(mark in agent for mark in tool.markers)), None)
