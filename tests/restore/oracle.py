"""Says what each role, user and group in an emulated account may do. It uses no detector code.

Its policies speak of a few actions and resources only, so it simply tries every request.
"""

from fnmatch import fnmatchcase
from itertools import product

ACTIONS = [
    "s3:GetObject",
    "s3:PutObject",
    "s3:DeleteBucket",
    "sqs:SendMessage",
    "iam:PassRole",
    "kms:Decrypt",
]
RESOURCES = ["arn:aws:s3:::a/public/x", "arn:aws:s3:::a/y", "arn:aws:s3:::b/z"]
REQUESTS = list(product(ACTIONS, RESOURCES, ("true", "false")))
OUTSIDERS = ["arn:aws:iam::200000000002:root", "arn:aws:iam::300000000003:root"]
_TRUST = "AssumeRolePolicyDocument"
_TYPES = ("Role", "User", "Group")


def abilities(iam):
    """Every pair of a holder and a request that it may make.

    Whoever a role trusts is a holder too, such as `ARN as api`.
    """
    details = iam.get_account_authorization_details(Filter=[*_TYPES, "LocalManagedPolicy"])
    policies = {
        policy["Arn"]: version["Document"]
        for policy in details["Policies"]
        for version in policy["PolicyVersionList"]
        if version["IsDefaultVersion"]
    }
    holders = {(of, e[f"{of}Name"]): e for of in _TYPES for e in details[f"{of}DetailList"]}

    def documents(of, name):
        detail = holders[of, name]
        return [
            *(each["PolicyDocument"] for each in detail.get(f"{of}PolicyList", ())),
            *(policies[each["PolicyArn"]] for each in detail["AttachedManagedPolicies"]),
            *(each for group in detail.get("GroupList", ()) for each in documents("Group", group)),
        ]

    found = set()
    for of, name in holders:
        role = iam.get_role(RoleName=name)["Role"] if of == "Role" else {}
        boundary = role.get("PermissionsBoundary", {}).get("PermissionsBoundaryArn")
        layers = [documents(of, name), *([[policies[boundary]]] if boundary else [])]
        allowed = [request for request in REQUESTS if all(_allows(e, request) for e in layers)]
        trusted = [outsider for outsider in OUTSIDERS if outsider in str(role.get(_TRUST))]
        found |= set(product([name, *(f"{outsider} as {name}" for outsider in trusted)], allowed))
    return found


def _allows(documents, request):
    effects = {s["Effect"] for each in documents for s in each["Statement"] if _applies(s, request)}
    return effects == {"Allow"}


def _applies(statement, request):
    action, resource, is_secure = request
    wanted = statement.get("Condition", {}).get("Bool", {}).get("aws:SecureTransport", is_secure)
    return (
        wanted == is_secure
        and _matches(statement, "Action", action)
        and _matches(statement, "Resource", resource)
    )


def _matches(statement, element, value):
    patterns = statement.get(element) or statement[f"Not{element}"]
    return any(fnmatchcase(value, each) for each in patterns) == (element in statement)
