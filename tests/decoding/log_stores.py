"""A record as Security Lake, Elastic and Sentinel keep it, and the forms that they export."""

import csv
import json
from datetime import datetime

from tests.decoding.shapes import dumps, joined, table


def at(record, path):
    for key in path.split("."):
        record = (record or {}).get(key)
    return record


def as_text(value):
    return value if value is None or isinstance(value, str) else json.dumps(value)


def printed(value):
    """As Athena and Java print a map."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}={printed(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(printed, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def dotted(value, prefix="", keep=()):
    flat = {}
    for key, each in value.items():
        if isinstance(each, dict) and prefix + key not in keep:
            flat |= dotted(each, f"{prefix}{key}.", keep)
        else:
            flat[prefix + key] = each
    return flat


def without_nulls(value):
    if not isinstance(value, dict):
        return value
    return {key: without_nulls(each) for key, each in value.items() if each is not None}


def rows_of(documents, blank=""):
    names = list(dict.fromkeys(name for each in documents for name in each))
    return [{name: as_text(each.get(name)) or blank for name in names} for each in documents]


def ocsf(record):
    """OCSF 1.1, which is Security Lake's source version 2."""
    time = datetime.fromisoformat(record["eventTime"])
    product = {"version": "1.10", "name": "CloudTrail", "feature": {"name": "Management"}}
    unmapped = {key: as_text(record.get(key)) for key in ("recipientAccountId", "readOnly")}
    return {
        "metadata": {"product": product, "uid": record["eventID"], "version": "1.1.0"},
        "time": int(time.timestamp() * 1000),
        "time_dt": f"{time:%Y-%m-%d %H:%M:%S}.000",
        "message": "An API call",
        "cloud": {"region": record["awsRegion"], "provider": "AWS"},
        "api": {
            "response": {
                "error": record.get("errorCode"),
                "message": record.get("errorMessage"),
                "data": as_text(record.get("responseElements")),
            },
            "operation": record["eventName"],
            "service": {"name": record["eventSource"]},
            "request": {
                "data": as_text(record.get("requestParameters")),
                "uid": record.get("requestID"),
            },
        },
        "actor": {
            "user": {"type": "AssumedRole", "name": None, "uid": at(record, "userIdentity.arn")},
            "session": {"issuer": at(record, "userIdentity.sessionContext.sessionIssuer.arn")},
        },
        "http_request": {"user_agent": record.get("userAgent")},
        "resources": [
            {"uid": each["ARN"], "owner": {"account": {"uid": each.get("accountId")}}}
            for each in record.get("resources", [])
        ]
        or None,
        "status": "Failure" if "errorCode" in record else "Success",
        "unmapped": unmapped,
    }


def ocsf_1_0(record):
    event = ocsf(record)
    event["metadata"]["product"]["feature"]["name"] = "Management, Data, and Insights"
    user = event["actor"]["user"]
    user |= {"uuid": user["uid"], "uid": "AROAEXAMPLE:session"}
    del event["api"]["request"]["data"], event["api"]["response"]["data"]
    rest = {key: record.get(key) for key in ("requestParameters", "responseElements")}
    event["unmapped"] |= {key: as_text(each) for key, each in dotted(rest).items()}
    return event


def ocsf_of_objects(record):
    event = ocsf(record)
    event["api"]["request"]["data"] = record.get("requestParameters")
    return without_nulls(event)


def ocsf_of_pairs(record):
    event = ocsf_1_0(record)
    return event | {"unmapped": list(event["unmapped"].items())}


def athena_rows(events):
    return [
        {key: "" if each is None else printed(each) for key, each in event.items()}
        for event in events
    ]


def athena_results(rows):
    lines = [list(rows[0]), *(row.values() for row in rows)]
    cells = [{"Data": [{"VarCharValue": c} if c else {} for c in line]} for line in lines]
    columns = {"ColumnInfo": [{"Name": name} for name in rows[0]]}
    return dumps({"ResultSet": {"Rows": cells, "ResultSetMetadata": columns}}, indent=4)


def ecs(record, *, flattened=True):
    objects = {
        "request_parameters": record.get("requestParameters"),
        "response_elements": record.get("responseElements"),
    }
    issuer = {"arn": at(record, "userIdentity.sessionContext.sessionIssuer.arn")}
    trail = {
        "event_version": "1.10",
        "error_code": record.get("errorCode"),
        "error_message": record.get("errorMessage"),
        "request_id": record.get("requestID"),
        "read_only": record.get("readOnly"),
        "recipient_account_id": record["recipientAccountId"],
        "user_identity": {
            "arn": at(record, "userIdentity.arn"),
            "session_context": {"session_issuer": issuer},
        },
        "flattened": objects if flattened else None,
    } | {key: each and printed(each) for key, each in objects.items()}
    event = {
        "action": record["eventName"],
        "provider": record["eventSource"],
        "id": record["eventID"],
        "category": ["iam"],
        "type": ["change"],
        "outcome": "failure" if "errorCode" in record else "success",
    }
    return without_nulls(
        {
            "@timestamp": record["eventTime"].replace("Z", ".000Z"),
            "aws": {"cloudtrail": trail},
            "cloud": {"region": record["awsRegion"], "account": {"id": "999999999999"}},
            "event": event,
            "source": {"address": "192.0.2.1"},
            "user_agent": {"name": "Other", "original": record.get("userAgent")},
        }
    )


def ecs_fields(record):
    keep = [
        f"aws.cloudtrail.flattened.{end}" for end in ("request_parameters", "response_elements")
    ]
    return dotted(ecs(record), keep=keep)


def hits(documents, key="_source"):
    found = [{"_index": "logs", "_id": "x", key: each} for each in documents]
    return dumps({"took": 3, "hits": {"total": {"value": len(found)}, "hits": found}}, indent=2)


def kibana_row(record):
    time = datetime.fromisoformat(record["eventTime"])
    return ecs_fields(record) | {"@timestamp": f"{time:%b} {time.day}, {time:%Y @ %H:%M:%S}.000"}


def sentinel(record):
    same = ("eventSource", "eventName", "userAgent", "errorCode", "errorMessage", "readOnly")
    same += ("requestParameters", "responseElements", "resources", "recipientAccountId")
    return {
        "TimeGenerated": record["eventTime"],
        "AwsEventId": record["eventID"],
        "EventVersion": "1.10",
        "EventTypeName": "AwsApiCall",
        "UserIdentityArn": at(record, "userIdentity.arn"),
        "SessionIssuerArn": at(record, "userIdentity.sessionContext.sessionIssuer.arn"),
        "AWSRegion": record["awsRegion"],
        "AwsRequestId": None,
        "AwsRequestId_": record.get("requestID"),
        **{key[0].upper() + key[1:]: as_text(record.get(key)) for key in same},
        "SourceSystem": "AWS",
        "Type": "AWSCloudTrail",
    }


def portal_row(record):
    time, row = datetime.fromisoformat(record["eventTime"]), sentinel(record)
    del row["TimeGenerated"]
    spelled = f"{time.month}/{time.day}/{time.year}, {time.hour % 12 or 12}:{time:%M:%S.000 %p}"
    return {"TimeGenerated [UTC]": spelled} | row


def columnar(rows, key):
    return {"columns": [{"name": n} for n in rows[0]], key: [list(row.values()) for row in rows]}


def each(convert, write):
    return lambda records: write([convert(record) for record in records])


EXPORTS = {
    "ocsf": each(ocsf, joined),
    "ocsf-objects": each(ocsf_of_objects, dumps),
    "ocsf-1.0": each(ocsf_1_0, joined),
    "ocsf-1.0-pairs": each(ocsf_of_pairs, joined),
    "ocsf-athena": each(ocsf, lambda all_: table(athena_rows(all_), quoting=csv.QUOTE_ALL)),
    "ocsf-1.0-athena": each(ocsf_1_0, lambda all_: table(athena_rows(all_))),
    "ocsf-athena-api": each(ocsf, lambda all_: athena_results(athena_rows(all_))),
    "ocsf-json-cells": each(ocsf, lambda all_: table(rows_of(all_))),
    "ocsf-dotted": each(
        lambda one: dotted(ocsf_of_objects(one)), lambda all_: table(rows_of(all_))
    ),
    "elastic": each(ecs, joined),
    "elastic-hits": each(ecs, hits),
    "elastic-original": each(lambda one: {"event": {"original": json.dumps(one)}}, hits),
    "elastic-printed": each(lambda one: ecs(one, flattened=False), joined),
    "elastic-fields": each(
        lambda one: {key: [cell] for key, cell in ecs_fields(one).items()},
        lambda all_: hits(all_, "fields"),
    ),
    "elastic-esql": each(ecs_fields, lambda all_: dumps(columnar(rows_of(all_, None), "values"))),
    "elastic-kibana": each(kibana_row, lambda all_: table(rows_of(all_, "-"))),
    "sentinel-portal": each(portal_row, lambda all_: b"\xef\xbb\xbf" + table(rows_of(all_))),
    "sentinel-az": each(sentinel, lambda all_: dumps(rows_of(all_, "None"), indent=2)),
    "sentinel-api": each(sentinel, lambda all_: dumps({"tables": [columnar(all_, "rows")]})),
    "sentinel-hunting": each(sentinel, lambda all_: dumps({"Schema": [], "Results": all_})),
    "sentinel-event-hub": each(
        lambda one: without_nulls(sentinel(one)), lambda all_: dumps({"records": all_})
    ),
}
