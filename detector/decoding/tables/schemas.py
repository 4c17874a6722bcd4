"""Where OCSF and the Elastic Common Schema keep the fields of a CloudTrail record.

A path is found however an export spells it: nested, as one dotted or underscored name, or inside
a cell that holds JSON or a printed map.
"""

import re
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from detector.decoding.tables.cells import is_blank, plain_name
from detector.decoding.tables.structs import parse_nested

OBJECT_FIELDS = ("requestParameters", "responseElements", "additionalEventData")
_LISTS = ("tags", "tagKeys")
_DEEPEST_PATH = 12
_AWS_SOURCE = re.compile(r".+\.(amazonaws\.com(\.cn)?|aws)")
_API_NAME = re.compile(r"[A-Z][A-Za-z\d_]+")


class Schema:
    """The paths of each field, best first."""

    def __init__(self, **paths: tuple[str, ...]) -> None:
        self._names = {field: tuple(map(plain_name, choices)) for field, choices in paths.items()}
        self._fields = {name: field for field, names in self._names.items() for name in names}
        self._below: dict[str, list[str]] = {}
        for path in (path for choices in paths.values() for path in choices):
            for branch in accumulate(map(plain_name, path.split(".")[:-1])):
                self._below.setdefault(branch, []).append(plain_name(path))

    def fields_under(self, headings: Iterable[str]) -> set[str]:
        """The fields that columns with these headings can hold."""
        names = (plain_name(heading) for heading in headings)
        leaves = (leaf for name in names for leaf in self._below.get(name, [name]))
        return {self._fields[leaf] for leaf in leaves if leaf in self._fields}

    def cells_of(self, document: dict[str, Any]) -> dict[str, Any] | None:
        """Cells by field name, or None if the document is of something other than CloudTrail."""
        found: dict[str, Any] = {}
        parts: dict[str, Any] = {}
        self._collect(document, "", found, parts)
        found = parts | {k: v for k, v in found.items() if k not in parts or not is_blank(v)}
        cells = {}
        for field, names in self._names.items():
            if stated := [found[name] for name in names if name in found]:
                cells[field] = next((cell for cell in stated if not is_blank(cell)), None)
        if "," in str(cells.get("eventCategory")):  # OCSF 1.0 names every category at once.
            del cells["eventCategory"]
        if cells.get("eventName") == "SetQueueAttributes":
            cells["isAmbiguous"] = _has_blank_queue_policy(document)
        return cells if _is_cloudtrail(cells) else None

    def _collect(
        self, value: dict[str, Any], prefix: str, found: dict[str, Any], parts: dict[str, Any]
    ) -> None:
        """Puts what is at known paths in `found`, and objects that come key by key in `parts`."""
        for key, cell in value.items():
            name = prefix + plain_name(key)
            if name in self._fields:
                found[name] = _unboxed(cell)
            elif name in self._below and name != prefix:
                if (inner := _as_object(cell)) is not None:
                    self._collect(inner, name, found, parts)
                elif is_blank(cell):
                    found |= {leaf: found.get(leaf) for leaf in self._below[name]}
            elif "." in key and cell is not None and (prefix or not is_blank(cell)):
                self._collect_part(key.split(".", _DEEPEST_PATH), cell, prefix, parts)

    def _collect_part(self, path: list[str], cell: Any, name: str, parts: dict[str, Any]) -> None:
        for index, step in enumerate(path[:-1], 1):
            name += plain_name(step)
            if self._fields.get(name) in OBJECT_FIELDS:
                parent = parts.setdefault(name, {})
                if path[index:-1][:1] == ["bucketPolicy"]:
                    parent["bucketPolicy"] = None  # Its lists do not survive being taken apart.
                for inner in path[index:-1]:
                    if not isinstance(parent := parent.setdefault(inner, {}), dict):
                        return
                parent[path[-1]] = parse_nested(cell) if path[-1] in _LISTS else _unboxed(cell)
                return


def _has_blank_queue_policy(document: dict[str, Any]) -> bool:
    """Whether a queue's policy has a blank cell, which may mean emptied or left alone."""
    cells = (cell for key, cell in document.items() if key.endswith(".attributes.Policy"))
    return any(cell is not None and is_blank(cell) for cell in cells)


def _unboxed(cell: Any) -> Any:
    """The value in a list of one, which is how Elasticsearch's `fields` has every value."""
    return cell[0] if isinstance(cell, list) and len(cell) == 1 else cell


def _as_object(cell: Any) -> dict[str, Any] | None:
    value = parse_nested(cell)
    if isinstance(value, list):  # A Parquet map is often written out as its pairs.
        pairs = (list(pair.values()) if isinstance(pair, dict) else pair for pair in value)
        return {str(pair[0]): pair[1] for pair in pairs if isinstance(pair, list) and pair[1:]}
    return value if isinstance(value, dict) else None


def _is_cloudtrail(cells: dict[str, Any]) -> bool:
    """Whether the cells are CloudTrail's. Both schemas hold other products' logs too."""
    source, name = cells.get("eventSource"), cells.get("eventName")
    if '"eventName"' in str(cells.get("payload")):
        return True
    if source is not None:
        return name is not None and bool(_AWS_SOURCE.fullmatch(str(source)))
    return isinstance(name, str) and bool(_API_NAME.fullmatch(name))


# Security Lake's source version 2 is OCSF 1.1. Version 1 has the parameters under `unmapped`, and
# the caller's ARN in `uuid`. Athena heads a column that is selected by its path with the last name.
OCSF = Schema(
    eventVersion=("metadata.product.version",),
    eventTime=("time", "time_dt"),
    eventSource=("api.service.name", "service_name", "service"),
    eventName=("api.operation", "operation"),
    eventID=("metadata.uid", "ref_event_uid"),
    eventType=("metadata.event_code", "unmapped.eventType"),
    eventCategory=("unmapped.eventCategory", "metadata.product.feature.name"),
    managementEvent=("unmapped.managementEvent",),
    awsRegion=("cloud.region", "region"),
    sourceIPAddress=("src_endpoint.ip", "src_endpoint.domain"),
    userAgent=("http_request.user_agent", "user_agent"),
    outcome=("status",),
    errorCode=("api.response.error", "error"),
    errorMessage=("api.response.message",),
    requestID=("api.request.uid",),
    readOnly=("unmapped.readOnly",),
    recipientAccountId=("unmapped.recipientAccountId", "cloud.account.uid", "accountid"),
    sessionCredentialFromConsole=("unmapped.sessionCredentialFromConsole",),
    requestParameters=("api.request.data", "unmapped.requestParameters", "data"),
    responseElements=("api.response.data", "unmapped.responseElements"),
    additionalEventData=("unmapped.additionalEventData",),
    resources=("resources",),
    userType=("actor.user.type", "identity.user.type"),
    userArn=("actor.user.uuid", "identity.user.uuid", "actor.user.uid"),
    userName=("actor.user.name", "identity.user.name"),
    userAccount=("actor.user.account.uid", "identity.user.account_uid"),
    principalId=("actor.user.uid_alt",),
    invokedBy=("actor.invoked_by", "identity.invoked_by"),
    issuerArn=("actor.session.issuer", "identity.session.issuer"),
    sourceIdentity=("unmapped.userIdentity.sessionContext.sourceIdentity",),
)

_TRAIL = "aws.cloudtrail"
_USER = f"{_TRAIL}.user_identity"
# The `flattened` copies are exact. The others are printed maps, and may be all that is kept.
ECS = Schema(
    payload=("event.original",),
    eventVersion=(f"{_TRAIL}.event_version",),
    eventTime=("@timestamp",),
    eventSource=("event.provider",),
    eventName=("event.action",),
    eventID=("event.id",),
    eventType=(f"{_TRAIL}.event_type",),
    eventCategory=(f"{_TRAIL}.event_category",),
    awsRegion=("cloud.region",),
    sourceIPAddress=("source.address", "source.ip"),
    userAgent=("user_agent.original",),
    outcome=("event.outcome",),
    errorCode=(f"{_TRAIL}.error_code",),
    errorMessage=(f"{_TRAIL}.error_message",),
    requestID=(f"{_TRAIL}.request_id",),
    readOnly=(f"{_TRAIL}.read_only",),
    recipientAccountId=(f"{_TRAIL}.recipient_account_id", "cloud.account.id"),
    sessionCredentialFromConsole=(f"{_TRAIL}.session_credential_from_console",),
    requestParameters=(f"{_TRAIL}.flattened.request_parameters", f"{_TRAIL}.request_parameters"),
    responseElements=(f"{_TRAIL}.flattened.response_elements", f"{_TRAIL}.response_elements"),
    additionalEventData=(
        f"{_TRAIL}.flattened.additional_eventdata",
        f"{_TRAIL}.additional_eventdata",
    ),
    resources=(f"{_TRAIL}.resources",),
    userType=(f"{_USER}.type",),
    userArn=(f"{_USER}.arn",),
    userName=("user.name",),
    principalId=("user.id",),
    invokedBy=(f"{_USER}.invoked_by",),
    issuerArn=(f"{_USER}.session_context.session_issuer.arn",),
    sourceIdentity=(f"{_USER}.session_context.source_identity",),
)

_SCHEMA_BY_MARK = {
    **dict.fromkeys(("api", "apioperation", "operation"), OCSF),
    **dict.fromkeys(("eventaction", "eventoriginal"), ECS),
}


def schema_of(headings: list[str]) -> Schema | None:
    """The schema whose paths head these columns, unless CloudTrail's own names do."""
    names = list(map(plain_name, headings))
    schema = next(filter(None, map(_SCHEMA_BY_MARK.get, names)), None)
    if schema is None or "eventname" in names:
        return None
    return schema if schema.fields_under(headings) & {"eventTime", "eventID", "payload"} else None
