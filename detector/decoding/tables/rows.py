"""Turns a row of an export into a record in CloudTrail's own shape."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from detector.cloudtrail.subjects import subject_name
from detector.decoding.outcomes import Reason, UnreadableError
from detector.decoding.values import parse_if_json

Columns = list[str | None]
"""The field that each column holds."""

_COPIED = (
    "eventVersion",
    "eventTime",
    "eventSource",
    "eventName",
    "eventID",
    "eventType",
    "eventCategory",
    "awsRegion",
    "sourceIPAddress",
    "userAgent",
    "errorCode",
    "errorMessage",
    "requestID",
    "readOnly",
    "recipientAccountId",
)
_PARSED = ("requestParameters", "responseElements", "additionalEventData")
# A query may give each of these a column of its own, with or without the prefix.
_FLATTENED = (
    *("roleName", "groupName", "bucketName", "keyId"),
    *("policyName", "policyArn", "policyDocument"),
)
_REQUEST_PREFIX = "requestParameters."
_ALIASES = {
    **{_REQUEST_PREFIX + name: (name.lower(),) for name in _FLATTENED},
    _REQUEST_PREFIX + "userName": (),
    "issuerArn": ("useridentitysessioncontextsessionissuerarn",),
    "eventTime": ("time", "timestamp", "datetime", "eventtimeutc", "timeutc", "eventdate"),
    "eventSource": ("source", "service"),
    "awsRegion": ("region",),
    "errorCode": ("error",),
    "recipientAccountId": ("account", "accountid"),
    "userName": ("user", "useridentityusername"),
    "userArn": ("arn", "useridentityarn"),
    "userIdentity": (),
    "resources": ("resourcename", "resourcenames"),
    "resourceType": ("resourcetypes",),
    "payload": ("cloudtrailevent", "message", "raw"),
}
_FIELDS = {field.lower().replace(".", ""): field for field in (*_COPIED, *_PARSED, *_ALIASES)}
_FIELDS_BY_ALIAS = {alias: field for field, aliases in _ALIASES.items() for alias in aliases}
_BLANKS = frozenset({"", "-", "–", "—", "null", "none", "n/a", "na", "nan", "#n/a", "\\n"})  # noqa: RUF001
_SERVICE_BY_NAME = (
    (re.compile(r"(Role|User|Group)Policy$|PolicyVersion$|^(Create|Delete)Role$"), "iam"),
    (re.compile(r"BucketPolicy$"), "s3"),
    (re.compile(r"KeyPolicy$"), "kms"),
)
_PARAMETERS = {
    ("iam", "role"): "roleName",
    ("iam", "user"): "userName",
    ("iam", "group"): "groupName",
    ("s3", "bucket"): "bucketName",
    ("kms", "key"): "keyId",
}
_RESOURCE_TYPE = re.compile(r"(?:AWS::)?(\w+)(?:::| )(\w+)")
_POLICY_CHANGE = re.compile(r"(?P<verb>Put|Attach|Delete|Detach)(?P<holder>Role|User|Group)Policy")
_MAP_KEY = re.compile(r"(?:^\{|, )([A-Za-z][\w-]*+)=")
_UNIQUE_ID = re.compile(r"A(?:ROA|IDA|GPA|NPA)[A-Z0-9]{12,}")


class Row(NamedTuple):
    """Cells by field name. A column that the export lacks has no key."""

    cells: dict[str, Any]
    text: bytes = b""


class _Resource(NamedTuple):
    service: str
    kind: str
    name: str


def fields_named(headings: Iterable[str]) -> Columns:
    """The field of each heading. A field goes to one column: an exact name beats an alias."""
    names = [re.sub(r"[^a-z]", "", heading[:64].lower()) for heading in headings]
    fields: Columns = [None] * len(names)
    for known in (_FIELDS, _FIELDS_BY_ALIAS):
        for index, name in enumerate(names):
            if name in known and known[name] not in fields:
                fields[index] = known[name]
    return fields


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and cell.lower() in _BLANKS)


def row_of_object(value: dict[str, Any]) -> Row | None:
    """A row saved as JSON, under Athena's or the console's column names."""
    cells = {
        field: cell
        for field, cell in zip(fields_named(value), value.values(), strict=True)
        if field
    }
    if not cells.keys() >= {"eventName", "eventTime"}:
        return None
    # A whole record that has no error code did not fail. A summary may just not say.
    return Row({"errorCode": None} | cells if "eventVersion" in cells else cells)


def lacks_target(row: Row) -> bool:
    """Whether the export cannot say what the call acted on. A name with no type is of no use."""
    cells = row.cells
    if any(field.startswith("requestParameters") for field in cells):
        return False
    listed = cells.get("resources")
    if isinstance(listed, list) or str(listed).startswith("["):
        return False
    return listed is None or not (is_blank(listed) or _resources(cells))


def record_of(row: Row) -> dict[str, Any]:
    cells = {field: cell for field, cell in row.cells.items() if not is_blank(cell)}
    record = {field: cells[field] for field in _COPIED if field in cells}
    record |= {field: parse_if_json(cells[field]) for field in _PARSED if field in cells}
    name = record.setdefault("eventName", None)
    if isinstance(name, str) and not re.fullmatch(r"[A-Za-z][\w.:-]*", name):
        raise UnreadableError(Reason.BAD_FIELD, "the event name is not a name")
    record["userIdentity"] = _identity(cells)
    if "requestParameters" in row.cells:
        record.setdefault("eventSource", _source(str(name), []))
        if isinstance(text := record.get("requestParameters"), str):
            record["requestParameters"] = _map_fields(text)
        if not isinstance(record.get("requestParameters", {}), dict):
            raise UnreadableError(Reason.BAD_FIELD, "the request parameters are not JSON")
        return record
    resources = _resources(cells)
    source = str(record.setdefault("eventSource", _source(str(name), resources)))
    record["requestParameters"] = _request(source.partition(".")[0].lower(), str(name), resources)
    record["requestParameters"] |= {
        field.removeprefix(_REQUEST_PREFIX): cell
        for field, cell in cells.items()
        if field.startswith(_REQUEST_PREFIX)
    }
    return record


def is_unplaced_change(record: dict[str, Any]) -> bool:
    """Whether a removal or a failed put says too little to be matched with its other half."""
    change = _POLICY_CHANGE.fullmatch(str(record["eventName"]))
    if change is None:
        return False
    request = record.get("requestParameters") or {}
    names_holder = f"{change['holder'].lower()}Name" in request
    if change["verb"] in ("Put", "Attach"):
        return "errorCode" in record and not (names_holder or "errorMessage" in record)
    names_policy = "policyName" in request or "policyArn" in request
    return "errorCode" not in record and not (names_holder and names_policy)


def _map_fields(text: str) -> dict[str, str] | None:
    """Parses a map as CloudTrail Lake and Athena print it: {roleName=api, policyName=app}."""
    before, *pairs = _MAP_KEY.split(text[:-1])
    if before or not text.endswith("}"):
        return None
    return dict(zip(pairs[::2], pairs[1::2], strict=True))


def _source(name: str, resources: list[_Resource]) -> str:
    """The event source, inferred for the console's older export, which has none."""
    services = [service for pattern, service in _SERVICE_BY_NAME if pattern.search(name)]
    services += [resource.service for resource in resources]
    return f"{services[0]}.amazonaws.com" if services else "unknown"


def _resources(cells: dict[str, Any]) -> list[_Resource]:
    listed = parse_if_json(cells.get("resources") or [])
    if isinstance(listed, list):
        items = [_lowered(each) for each in listed if isinstance(each, dict)]
        pairs = [
            (each.get("resourcetype", each.get("type")), each.get("resourcename", each.get("arn")))
            for each in items
        ]
    elif str(listed).startswith("["):
        raise UnreadableError(Reason.BAD_FIELD, "the list of resources is not JSON")
    elif re.search(r" and \d+ more$", str(listed)):  # The console's table shows only the first.
        return []
    else:
        types, names = (
            re.split(r"\s*[,;\n]\s*", str(cells.get(field, "")))
            for field in ("resourceType", "resources")
        )
        pairs = list(zip(types * len(names) if len(types) == 1 else types, names, strict=False))
    return [
        _Resource(match[1].lower(), match[2].lower(), name)
        for resource_type, name in pairs
        if name and isinstance(name, str) and (match := _RESOURCE_TYPE.match(str(resource_type)))
    ]


def _request(service: str, action: str, resources: list[_Resource]) -> dict[str, str]:
    """Request parameters from the resources, which list one thing by name, ARN and unique id."""
    request: dict[str, str] = {}
    own = [
        each
        for each in resources
        if each.service == service and not _UNIQUE_ID.fullmatch(each.name)
    ]
    for each in sorted(own, key=lambda each: (each.name.startswith("arn:"), each.name)):
        if parameter := _PARAMETERS.get((service, each.kind)):
            request.setdefault(parameter, subject_name(each.name.removeprefix("arn:aws:s3:::")))
    if policies := [each.name for each in own if (service, each.kind) == ("iam", "policy")]:
        policy = max(policies, key=lambda name: name.startswith("arn:"))
        if re.fullmatch(r"(Put|Delete|Get)(Role|User|Group)Policy|CreatePolicy", action):
            request["policyName"] = subject_name(policy)
        else:
            request["policyArn"] = policy
    if not request and resources:
        request["resourceName"] = min(each.name for each in own or resources)
    return request


def _identity(cells: dict[str, Any]) -> dict[str, Any]:
    given = parse_if_json(cells.get("userIdentity"))
    if isinstance(given, dict):
        own = _lowered(given)
        issuer = _lowered(_lowered(own.get("sessioncontext")).get("sessionissuer"))
    else:
        # Athena prints a struct as {type=AssumedRole, arn=..., sessioncontext={...}}.
        text = str(given or "")
        own = _struct_fields(re.split("(?i)sessioncontext=", text)[0])
        found = re.search(r"(?i)sessionissuer=\{([^}]*)", text)
        issuer = _struct_fields(found[1]) if found else {}
    keys = ("type", "principalId", "arn", "accountId", "invokedBy", "userName")
    identity = {key: own[key.lower()] for key in keys if not is_blank(own.get(key.lower()))}
    if not is_blank(role := issuer.get("arn", cells.get("issuerArn"))):
        identity["sessionContext"] = {"sessionIssuer": {"arn": role}}
    for field, key in (("userName", "userName"), ("userArn", "arn")):
        if field in cells:
            identity.setdefault(key, cells[field])
    return identity


def _struct_fields(text: str) -> dict[str, Any]:
    pairs = (part.partition("=") for part in text.strip("{}, ").split(", "))
    return {key.lower(): value for key, _, value in pairs}


def _lowered(value: Any) -> dict[str, Any]:
    return {key.lower(): each for key, each in value.items()} if isinstance(value, dict) else {}
