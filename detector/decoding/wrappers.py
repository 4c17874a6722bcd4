"""What the JSON objects that AWS and log stores put around a record hold. One layer at a time."""

import base64
import re
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import unquote, unquote_plus

from detector.decoding.outcomes import Heartbeat, Reason, S3Notification, UnreadableError
from detector.decoding.tables.rows import row_of_object
from detector.decoding.tables.schemas import ECS, OCSF, Schema
from detector.decoding.times import exact_time
from detector.decoding.values import parse_if_json
from detector.util.nested import text_at, value_at

# Text, not JSON, that a trail's topic and a log subscription send to test the way.
PROBE = re.compile(rb"CloudTrail validation message\.?\s*\Z|CWL CONTROL MESSAGE")
# How `{"`, `[{`, their pretty-printed forms, gzip and KPL begin in base64.
BASE64_START = re.compile(rb"eyJ|ewo|ew0|W3s|Wwo|H4sI|84ma")

OTHER_LOGS = re.compile(
    r"(?:^|/)(?:CloudTrail-(?:Digest|Insight|Aggregated)"
    r"|AWSLogs/(?:o-\w+/)?\d{12}/(?!CloudTrail)[^/]+)/"
)
"""The folders of a trail's bucket that hold no calls, such as AWS Config's."""

_FOLDER_MARKERS = ("/", "_$folder$")
# Under Control Tower, AWS Config publishes to the trail's topic.
_CONFIG_MESSAGE = r"ComplianceChangeNotification|(Oversized)?Config(uration|Rules)\w+"

_Opener = Callable[[Any, dict[str, Any]], list[Any] | None]
"""Is given the value under its key and the whole wrapper. Returns the contents, or None."""


class Skip:
    """Something recognised that is not an API call."""


class Enveloped(NamedTuple):
    """What EventBridge delivered, and the account that it vouches for."""

    detail: Any
    account: Any


class Encoded(NamedTuple):
    """A payload in base64."""

    text: Any


def is_record(value: dict[str, Any]) -> bool:
    """Whether it is a CloudTrail record. Lambda's and S3's events have an `eventName` too."""
    source = value.get("eventSource")
    return (
        "eventName" in value
        and value.get("insightDetails") is None
        and not (isinstance(source, str) and source.startswith("aws:"))
    )


def contents_of(wrapper: dict[str, Any]) -> list[Any] | None:
    """What the wrapper holds, or None if it is not a known wrapper."""
    for key, open_wrapper in _OPENERS.items():
        if key in wrapper and (contents := open_wrapper(wrapper[key], wrapper)) is not None:
            return contents
    return None


def from_base64(text: Any) -> bytes:
    try:
        return base64.b64decode(text[:0].join(text.split()), validate=True)
    except (ValueError, TypeError, LookupError, AttributeError):
        raise UnreadableError(Reason.MALFORMED, "not valid base64") from None


def _skip(value: Any, _wrapper: dict[str, Any]) -> list[Any] | None:
    return None if value is None else [Skip()]


def _skip_if(pattern: str) -> _Opener:
    return lambda value, _wrapper: [Skip()] if re.fullmatch(pattern, text_at(value)) else None


def _items(value: Any, _wrapper: dict[str, Any]) -> list[Any] | None:
    if isinstance(value, dict):  # Lambda's Kafka events have a list for each partition.
        return list(value.values()) or None
    return value if isinstance(value, list) else None


def _payload(value: Any, _wrapper: dict[str, Any]) -> list[Any] | None:
    return [value] if isinstance(value, str | dict) else None


def _object(value: Any, _wrapper: dict[str, Any]) -> list[Any] | None:
    return [value] if isinstance(value, dict) else None


def _encoded(value: Any, _wrapper: dict[str, Any]) -> list[Any] | None:
    return [Encoded(value)] if isinstance(value, str) else None


def _query_results(rows: Any, _wrapper: dict[str, Any]) -> list[Any] | None:
    if not (rows and isinstance(rows, list) and all(isinstance(row, list) for row in rows)):
        return None
    return [{text_at(cell, "field"): text_at(cell, "value") for cell in row} for row in rows]


def _search_hits(hits: Any, wrapper: dict[str, Any]) -> list[Any] | None:
    return [hits] if isinstance(hits, dict) else _items(hits or None, wrapper)


def _columns_and_rows(columns: Any, table: dict[str, Any]) -> list[Any] | None:
    rows = table.get("rows", table.get("values"))
    if not (isinstance(columns, list) and rows and isinstance(rows, list)):
        return None
    return _named_rows([text_at(column, "name") for column in columns], rows)


def _athena_results(results: Any, _wrapper: dict[str, Any]) -> list[Any] | None:
    rows = [
        [text_at(cell, "VarCharValue") for cell in _list_at(row, "Data")]
        for row in _list_at(results, "Rows")
    ]
    columns = _list_at(results, "ResultSetMetadata", "ColumnInfo")
    names = [text_at(column, "Name") for column in columns] or next(iter(rows), [])
    return _named_rows(names, [row for row in rows if row != names]) or None  # Page 1 is headed.


def _named_rows(names: list[str], rows: list[Any]) -> list[Any]:
    misfit = UnreadableError(Reason.MALFORMED, f"the row does not have {len(names)} columns")
    return [
        dict(zip(names, row, strict=True))
        if isinstance(row, list) and len(row) == len(names)
        else misfit
        for row in rows
    ]


def _list_at(value: Any, *keys: str) -> list[Any]:
    found = value_at(value, *keys)
    return found if isinstance(found, list) else []


def _document_in(schema: Schema) -> _Opener:
    return lambda _, document: [row] if (row := row_of_object(document, schema)) else None


def _elastic_extra(aws: Any, _document: dict[str, Any]) -> list[Any] | None:
    """Skips the digests and Insights that Elastic indexes beside the calls."""
    extras = (value_at(aws, "cloudtrail", key) for key in ("digest", "insight_details"))
    return [Skip()] if any(extras) else None


def _kafka_record(_partition: Any, record: dict[str, Any]) -> list[Any] | None:
    return _encoded(record.get("value"), record)


def _eventbridge(detail_type: Any, event: dict[str, Any]) -> list[Any]:
    detail = parse_if_json(event.get("detail"))
    if str(detail_type).endswith("via CloudTrail") or (
        isinstance(detail, dict) and detail.keys() >= {"eventName", "eventSource", "eventTime"}
    ):
        return [Enveloped(detail, event.get("account"))]
    if detail_type == "Object Created" and event.get("source", "aws.s3") == "aws.s3":
        # AWS does not say whether this key is encoded. A plus is more often a plus than a space.
        return [
            _s3_object(text_at(detail, "bucket", "name"), text_at(detail, "object", "key"), unquote)
        ]
    if detail_type == "Scheduled Event":
        account, region, time = (text_at(event, key) for key in ("account", "region", "time"))
        seconds = exact_time(time)
        if re.fullmatch(r"\d{12}", account) and re.fullmatch(r"[a-z0-9-]{1,32}", region):
            return [Skip() if seconds is None else Heartbeat(account, region, seconds)]
    return [Skip()]


def _trimmed_envelope(detail: Any, event: dict[str, Any]) -> list[Any] | None:
    """The record in an envelope from which an input transformer has dropped `detail-type`."""
    holds_record = isinstance(detail, dict) and is_record(detail)
    return [Enveloped(detail, event.get("account"))] if holds_record else None


def _s3_notification(s3: Any, item: dict[str, Any]) -> list[Any] | None:
    if not text_at(s3, "bucket", "name"):
        return None
    if "ObjectCreated" not in text_at(item, "eventName"):
        return [Skip()]
    return [_s3_object(text_at(s3, "bucket", "name"), text_at(s3, "object", "key"), unquote_plus)]


def _trail_notification(keys: Any, message: dict[str, Any]) -> list[Any]:
    keys = keys if isinstance(keys, list) else [keys]
    return [_s3_object(text_at(message, "s3Bucket"), text_at(key), str) for key in keys] or [Skip()]


def _s3_object(bucket: str, key: str, decode: Callable[[str], str]) -> S3Notification | Skip:
    if not bucket or not key:
        raise UnreadableError(Reason.BAD_FIELD, "the notice names no bucket and key")
    key = decode(key).replace("\0", "\ufffd")
    has_no_calls = OTHER_LOGS.search(key) or key.endswith(_FOLDER_MARKERS)
    return Skip() if has_no_calls else S3Notification(bucket, key)


# By the key that gives each away. The first that applies wins.
_OPENERS: dict[str, _Opener] = {
    "detail-type": _eventbridge,
    "detail": _trimmed_envelope,
    "insightDetails": _skip,
    "digestS3Object": _skip,
    "configurationItems": _skip,  # AWS Config's files.
    "Event": _skip_if("s3:TestEvent"),
    "Type": _skip_if("SubscriptionConfirmation|UnsubscribeConfirmation"),
    "messageType": _skip_if(f"CONTROL_MESSAGE|{_CONFIG_MESSAGE}"),
    "s3": _s3_notification,
    "s3ObjectKey": _trail_notification,
    "Records": _items,  # Trail files, Lambda events and `kinesis get-records`.
    "records": _items,  # Lambda events from Firehose and Kafka.
    "Events": _items,  # `cloudtrail lookup-events`
    "events": _items,  # `logs filter-log-events`
    "Messages": _items,  # `sqs receive-message`
    "logEvents": _items,
    "CloudTrailEvent": _payload,
    "Sns": _payload,
    "Message": _payload,
    "body": _payload,
    "Body": _payload,
    "kinesis": _payload,
    "awslogs": _payload,
    # These may have a `message` or `data` of their own.
    "api": _document_in(OCSF),
    "api.operation": _document_in(OCSF),
    "operation": _document_in(OCSF),
    "aws": _elastic_extra,
    "event": _document_in(ECS),
    "event.action": _document_in(ECS),
    "message": _payload,
    "@message": _payload,  # Logs Insights' download.
    "results": _query_results,  # `logs get-query-results`
    "hits": _search_hits,  # Elasticsearch and OpenSearch
    "_source": _payload,
    "fields": _object,
    "tables": _items,  # Log Analytics' API
    "columns": _columns_and_rows,  # The same, and Elasticsearch's SQL and ES|QL.
    "Results": _items,  # Sentinel, from PowerShell or the hunting API.
    "ResultSet": _athena_results,  # `athena get-query-results`
    "result": _object,  # Splunk
    "_raw": _payload,
    "data": _encoded,
    "Data": _encoded,
    "partition": _kafka_record,
}
