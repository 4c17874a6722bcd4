"""Turns a row of an export into a record in CloudTrail's own shape."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.cloudtrail.subjects import subject_name
from detector.decoding.outcomes import Reason, UnreadableError
from detector.decoding.tables.cells import is_blank, plain_name
from detector.decoding.tables.schemas import OBJECT_FIELDS, Schema, schema_of
from detector.decoding.tables.structs import parse_nested
from detector.util.nested import text_at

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
    "sessionCredentialFromConsole",
)
# A query may give each of these a column of its own, with or without the prefix.
_FLATTENED = (
    *("roleName", "groupName", "bucketName", "keyId"),
    *("policyName", "policyArn", "policyDocument"),
)
_REQUEST_PREFIX = "requestParameters."
_IDENTITY = {
    "userType": "type",
    "principalId": "principalId",
    "userArn": "arn",
    "userAccount": "accountId",
    "invokedBy": "invokedBy",
    "userName": "userName",
}
# What the console, Athena, Sentinel and people call each field, as `plain_name` spells it.
_ALIASES = {
    **{_REQUEST_PREFIX + name: (name.lower(),) for name in _FLATTENED},
    _REQUEST_PREFIX + "userName": (),
    "issuerArn": ("useridentitysessioncontextsessionissuerarn", "sessionissuerarn"),
    "eventTime": (
        *("time", "timestamp", "datetime", "eventtimeutc", "timeutc", "eventdate"),
        *("timegenerated", "timegeneratedutc"),
    ),
    "eventSource": ("source", "service"),
    "eventID": ("awseventid",),
    "eventType": ("eventtypename",),
    "requestID": ("awsrequestid",),
    "awsRegion": ("region",),
    "errorCode": ("error",),
    "recipientAccountId": ("account", "accountid"),
    "userType": ("useridentitytype",),
    "principalId": ("useridentityprincipalid",),
    "userName": ("user", "useridentityusername"),
    "userArn": ("arn", "useridentityarn"),
    "userAccount": ("useridentityaccountid",),
    "invokedBy": ("useridentityinvokedby",),
    "userIdentity": (),
    "managementEvent": (),
    "resources": ("resourcename", "resourcenames"),
    "resourceType": ("resourcetypes",),
    "payload": ("cloudtrailevent", "message", "raw"),
}
_FIELDS = {field.lower().replace(".", ""): field for field in (*_COPIED, *OBJECT_FIELDS, *_ALIASES)}
_FIELDS_BY_ALIAS = {alias: field for field, aliases in _ALIASES.items() for alias in aliases}
_SERVICE_BY_NAME = (
    (re.compile(r"(Role|User|Group)Policy$|PolicyVersion$|^(Create|Delete)Role$"), "iam"),
    (re.compile(r"BucketPolicy$"), "s3"),
    (re.compile(r"KeyPolicy$"), "kms"),
)
_PARAMETERS = {
    (row.service, row.name): row.named_by[0]
    for row in map(RESOURCE_TYPES.__getitem__, ("role", "user", "group", "bucket", "key"))
}
_RESOURCE_TYPE = re.compile(r"(?:AWS::)?(\w+)(?:::| )(\w+)")
_POLICY_CHANGE = re.compile(r"(?P<verb>Put|Attach|Delete|Detach)(?P<holder>Role|User|Group)Policy")
_UNIQUE_ID = re.compile(r"A(?:ROA|IDA|GPA|NPA)[A-Z0-9]{12,}")
_NO_CODE = "UnknownError"


class Row(NamedTuple):
    """Cells by field name. A column that the export lacks has no key."""

    cells: dict[str, Any]
    text: bytes = b""
    whole: bool = False
    """The row is all of a record, and has no key for what the record did not have."""


class _Resource(NamedTuple):
    service: str
    kind: str
    name: str


def fields_named(headings: Iterable[str]) -> Columns:
    """The field of each heading. A field goes to one column: an exact name beats an alias."""
    # Sentinel has AwsRequestId, which it no longer fills, before AwsRequestId_.
    names = ["requestid" if text == "AwsRequestId_" else plain_name(text) for text in headings]
    fields: Columns = [None] * len(names)
    for known in (_FIELDS, _FIELDS_BY_ALIAS):
        for index, name in enumerate(names):
            if name in known and known[name] not in fields:
                fields[index] = known[name]
    return fields


def row_of_object(value: dict[str, Any], schema: Schema | None = None) -> Row | None:
    """A row saved as JSON, under the paths of a schema or the names of an export's columns."""
    if schema := schema or schema_of(list(value)):
        cells = schema.cells_of(value) or {}
    else:
        named = zip(fields_named(value), value.values(), strict=True)
        cells = {field: cell for field, cell in named if field}
    if not (cells.keys() >= {"eventName", "eventTime"} or (schema and "payload" in cells)):
        return None
    # A whole record that has no error code did not fail. A summary may just not say.
    whole = "eventVersion" in cells
    return Row({"errorCode": None} | cells if whole else cells, whole=whole)


def lacks_result(row: Row) -> bool:
    """Whether the export cannot say that the call succeeded, or else which error it had."""
    cells = row.cells
    return _failed_without_code(cells) or not ("errorCode" in cells or _outcome(cells) == "success")


def lacks_request(row: Row, record: dict[str, Any]) -> bool:
    """Whether the export has no request parameters, or has lost the document in them."""
    if row.cells.get("isAmbiguous"):
        return True
    if "requestParameters" not in row.cells:
        return not _had_no_request(row)
    return (record.get("requestParameters") or {}).get("bucketPolicy", "") is None


def lacks_target(row: Row) -> bool:
    """Whether the export cannot say what the call acted on. A name with no type is of no use."""
    cells = row.cells
    if any(field.startswith("requestParameters") for field in cells) or _had_no_request(row):
        return False
    listed = cells.get("resources")
    if isinstance(listed, list | dict) or str(listed).startswith("["):
        return False
    return listed is None or not (is_blank(listed) or _resources(cells))


def record_of(row: Row) -> dict[str, Any]:
    cells = {field: cell for field, cell in row.cells.items() if not is_blank(cell)}
    record = {field: cells[field] for field in _COPIED if field in cells}
    record |= {field: parse_nested(cells[field]) for field in OBJECT_FIELDS if field in cells}
    name = record.setdefault("eventName", None)
    if isinstance(name, str) and not re.fullmatch(r"[A-Za-z][\w.:-]*", name):
        raise UnreadableError(Reason.BAD_FIELD, "the event name is not a name")
    record["userIdentity"] = _identity(cells)
    if str(cells.get("managementEvent")).lower() == "false":
        record["managementEvent"] = False
    if _failed_without_code(cells):
        record["errorCode"] = _NO_CODE
    if arns := _resource_arns(cells):
        record["resources"] = arns
    if "requestParameters" in row.cells:
        record.setdefault("eventSource", _source(str(name), []))
        request = record.get("requestParameters", {})
        if not isinstance(request, dict):
            raise UnreadableError(Reason.BAD_FIELD, "the request parameters are not JSON")
        # A policy that is printed as a map has lost its quotes, and must not be restored from.
        if isinstance(request.get("bucketPolicy"), dict) and _is_printed(cells):
            request["bucketPolicy"] = None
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


def _had_no_request(row: Row) -> bool:
    """Whether a whole record has left out its parameters because CloudTrail's had none."""
    name = str(row.cells.get("eventName"))
    changes_policy = any(pattern.search(name) for pattern, _ in _SERVICE_BY_NAME)
    return row.whole and not (changes_policy and is_blank(row.cells.get("errorCode")))


def _outcome(cells: dict[str, Any]) -> str:
    return str(cells.get("outcome")).lower()


def _failed_without_code(cells: dict[str, Any]) -> bool:
    is_sign_in = str(cells.get("eventSource")).startswith("signin.")  # These never have one.
    return _outcome(cells) == "failure" and is_blank(cells.get("errorCode")) and not is_sign_in


def _is_printed(cells: dict[str, Any]) -> bool:
    """Whether the request parameters are a printed map, and not JSON."""
    request = cells["requestParameters"]
    return isinstance(request, str) and request[1:2].isalpha()


def _source(name: str, resources: list[_Resource]) -> str:
    """The event source, inferred for the console's older export, which has none."""
    services = [service for pattern, service in _SERVICE_BY_NAME if pattern.search(name)]
    services += [resource.service for resource in resources]
    return f"{services[0]}.amazonaws.com" if services else "unknown"


def _listed_resources(cells: dict[str, Any]) -> Any:
    listed = parse_nested(cells.get("resources") or [])
    return [listed] if isinstance(listed, dict) else listed


def _resource_arns(cells: dict[str, Any]) -> list[dict[str, str]]:
    """The resources as CloudTrail lists them, where the export keeps their ARNs."""
    listed = _listed_resources(cells)
    return [
        {
            "ARN": arn,
            "type": text_at(item, "type"),
            "accountId": text_at(item, "accountid") or text_at(item, "owner", "account", "uid"),
        }
        for item in map(_lowered, listed if isinstance(listed, list) else [])
        if (arn := text_at(item, "arn") or text_at(item, "uid"))
    ]


def _resources(cells: dict[str, Any]) -> list[_Resource]:
    listed = _listed_resources(cells)
    if isinstance(listed, list):
        items = [_lowered(item) for item in listed if isinstance(item, dict)]
        types = [item.get("resourcetype", item.get("type")) for item in items]
        names = [item.get("resourcename", item.get("arn", item.get("uid"))) for item in items]
    elif str(listed).startswith("["):
        raise UnreadableError(Reason.BAD_FIELD, "the list of resources is not JSON")
    elif re.search(r" and \d+ more$", str(listed)):  # The console's table shows only the first.
        return []
    else:
        types, names = (
            re.split(r"\s*[,;\n]\s*", str(cells.get(field, "")))
            for field in ("resourceType", "resources")
        )
        types = types * len(names) if len(types) == 1 else types
    return [
        _Resource(match[1].lower(), match[2].lower(), name)
        for resource_type, name in zip(types, names, strict=False)
        if name and isinstance(name, str) and (match := _RESOURCE_TYPE.match(str(resource_type)))
    ]


def _request(service: str, action: str, resources: list[_Resource]) -> dict[str, str]:
    """Request parameters from the resources, which list one thing by name, ARN and unique id."""
    request: dict[str, str] = {}
    of_service = (resource for resource in resources if resource.service == service)
    own = [resource for resource in of_service if not _UNIQUE_ID.fullmatch(resource.name)]
    for _, kind, name in sorted(own, key=lambda item: (item.name.startswith("arn:"), item.name)):
        if parameter := _PARAMETERS.get((service, kind)):
            request.setdefault(parameter, subject_name(name.removeprefix("arn:aws:s3:::")))
    if policies := [name for _, kind, name in own if (service, kind) == ("iam", "policy")]:
        policy = max(policies, key=lambda name: name.startswith("arn:"))
        if re.fullmatch(r"(Put|Delete|Get)(Role|User|Group)Policy|CreatePolicy", action):
            request["policyName"] = subject_name(policy)
        else:
            request["policyArn"] = policy
    if not request and resources:
        request["resourceName"] = min(resource.name for resource in own or resources)
    return request


def _identity(cells: dict[str, Any]) -> dict[str, Any]:
    """The caller, from a column that holds all of it or from a column for each part."""
    given = _lowered(parse_nested(cells.get("userIdentity")))
    session = _lowered(given.get("sessioncontext"))
    identity = {
        key: _first_stated(given.get(key.lower()), cells.get(field))
        for field, key in _IDENTITY.items()
    }
    role = _first_stated(_lowered(session.get("sessionissuer")).get("arn"), cells.get("issuerArn"))
    person = _first_stated(session.get("sourceidentity"), cells.get("sourceIdentity"))
    context = {"sessionIssuer": role and {"arn": role}, "sourceIdentity": person}
    identity["sessionContext"] = {key: value for key, value in context.items() if value}
    return {key: value for key, value in identity.items() if value}


def _first_stated(*values: Any) -> Any:
    return next((value for value in values if not is_blank(value)), None)


def _lowered(value: Any) -> dict[str, Any]:
    fields = value.items() if isinstance(value, dict) else ()
    return {plain_name(key): member for key, member in fields}
