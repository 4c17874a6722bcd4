"""The API call that shows what is in an item's place now."""

import re
from functools import cache
from typing import Any, NamedTuple

from detector.access.grants import GrantKind
from detector.cloudtrail.subjects import PRINCIPAL_KINDS, resource_name
from detector.recovery.plan import RestoreCall
from detector.recovery.state import Grant

_VERB = re.compile(r"[A-Z][a-z]+")
_VERBS_THAT_ONLY_ADD = ("Add", "Associate", "Attach", "Authorize", "Create", "Register")


class Reading(NamedTuple):
    call: str
    parameters: dict[str, Any]
    path: str
    """Where the answer has the item, with dots between keys. It is absent if that is empty."""
    is_list: bool = False
    """The path leads to a list, and the item is in place only if the list names it."""
    listed_as: str | None = None
    """The item's name in that list, if it is not its own."""


def reading_of(call: RestoreCall) -> Reading | None:
    """The rule's `read` for a resource's item, or else the `Get` call of the same name."""
    if call.read and call.kind is GrantKind.ACCESS_POLICY:
        read, policy = call.read, call.parameters.get("policyArn")
        return Reading(read.call, read.parameters, read.path, is_list=True, listed_as=policy)
    if call.read:
        return Reading(call.read.call, call.read.parameters, call.read.path, call.document is None)
    service, _, operation = (call.call or "").partition(":")
    name = _VERB.sub("Get", operation, count=1)
    if (shapes := _shapes(service, name)) is None:
        return None
    takes, gives = shapes
    if not set(takes.required_members) <= call.parameters.keys():
        return None
    asked = {key: value for key, value in call.parameters.items() if key in takes.members}
    written = [key for key in call.parameters if key in gives.members and key not in asked]
    document = next((key for key in written if call.parameters[key] == call.document), None)
    return Reading(f"{service}:{name}", asked, document or next(iter(written), "@"))


def principal_reading(subject: str, grant: Grant) -> Reading | None:
    """The call that shows one slot of a role, user or group, or None for any other holder."""
    if not subject.startswith(PRINCIPAL_KINDS):
        return None
    of = subject.partition("/")[0].title()
    named = {f"{of}Name": resource_name(subject)}
    match grant.kind:
        case GrantKind.INLINE:
            parameters = named | {"PolicyName": grant.name}
            return Reading(f"iam:Get{of}Policy", parameters, "PolicyDocument")
        case GrantKind.ATTACHMENT:
            return Reading(f"iam:ListAttached{of}Policies", named, "AttachedPolicies", is_list=True)
        case GrantKind.MEMBERSHIP:
            return Reading("iam:ListGroupsForUser", named, "Groups", is_list=True)
        case GrantKind.BOUNDARY:
            return Reading(f"iam:Get{of}", named, f"{of}.PermissionsBoundary", is_list=True)
        case GrantKind.TRUST:
            return Reading("iam:GetRole", named, "Role.AssumeRolePolicyDocument")
    return Reading(f"iam:Get{of}", named, f"{of}.Arn")


def only_adds(call: RestoreCall) -> bool:
    """Whether the call cannot overwrite anything, and so is safe without a look first."""
    return (call.call or "").partition(":")[2].startswith(_VERBS_THAT_ONLY_ADD)


@cache
def _shapes(service: str, operation: str) -> tuple[Any, Any] | None:
    """What an operation takes and gives, from the API models that come with botocore."""
    from botocore.exceptions import DataNotFoundError  # botocore is slow to import.
    from botocore.loaders import Loader
    from botocore.model import ServiceModel

    try:
        model = ServiceModel(Loader().load_service_model(service, "service-2"))
    except DataNotFoundError:
        return None
    if operation not in model.operation_names:
        return None
    found = model.operation_model(operation)
    shapes = found.input_shape, found.output_shape
    return shapes if all(shapes) else None
