"""One story in each shape that CloudTrail arrives in, and a way to read it back."""

import base64
import csv
import gzip
import hashlib
import io
import json
from types import SimpleNamespace

from detector.cloudtrail.call import Call
from detector.decoding.outcomes import ReadWarning, Rejection
from detector.decoding.reader import Reader
from tests.support.records import ACCOUNT, START, delete, record, refused

CLOCK = START + 3600
STORY = [
    {**each, "eventID": f"00000000-0000-4000-8000-00000000000{number}", "requestID": f"r{number}"}
    for number, each in enumerate(
        [record(0, "iam:GetRole", {"roleName": "orders-api"}), delete(1), refused(2), refused(9)]
    )
]
IDS = [each["eventID"] for each in STORY]
CONSOLE_HEADER = [
    *("User name", "AWS access key", "Event time", "Event source", "Event name", "AWS region"),
    *("Source IP address", "User agent", "Error code", "Resources", "Request ID", "Event ID"),
    *("Read-only", "Event type", "Recipient Account Id", "Event category"),
]


def read(data, *, wants=lambda kind: True, as_file=False, **period):
    reader = Reader(wants, clock=CLOCK, **period)
    if as_file:
        outcomes = list(reader.read_file(io.BytesIO(data), "input"))
    else:
        outcomes = [outcome for _, outcome in reader.read_messages([data], lambda _: "input")]
    calls = [each for each in outcomes if isinstance(each, Call)]
    rejections = [each for each in outcomes if isinstance(each, Rejection)]
    assert reader.stats.rejected == len(rejections)
    return SimpleNamespace(
        stats=reader.stats,
        outcomes=outcomes,
        calls=calls,
        ids=[call.id for call in calls],
        rejections=rejections,
        reasons=[each.reason for each in rejections],
        warnings=[each.detail for each in outcomes if isinstance(each, ReadWarning)],
    )


def dumps(value, **options):
    return json.dumps(value, **(options or {"separators": (",", ":")})).encode()


def b64(data):
    return base64.b64encode(data).decode()


def zipped(data):
    return gzip.compress(data, mtime=0)


def text(data):
    """As a transport that carries only text would hold it."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return b64(data)


def envelope(detail, kind="AWS API Call via CloudTrail", account=ACCOUNT, **fields):
    head = {"version": "0", "id": "e", "detail-type": kind, "account": account}
    return head | {"region": "us-east-1", "time": "2025-03-04T09:00:00Z", "detail": detail} | fields


def kpl(*payloads):
    def field(number, body):
        size, prefix = len(body), bytearray([number << 3 | 2])
        while size >= 0x80:
            prefix.append(size & 0x7F | 0x80)
            size >>= 7
        return bytes(prefix) + bytes([size]) + body

    message = field(1, b"key") + b"".join(field(3, b"\x08\0" + field(3, one)) for one in payloads)
    return b"\xf3\x89\x9a\xc2" + message + hashlib.md5(message).digest()


def logs(data):
    events = [{"id": "1", "timestamp": 1, "message": text(data)}]
    return zipped(dumps({"messageType": "DATA_MESSAGE", "owner": "9" * 12, "logEvents": events}))


def sns(data):
    return {"Type": "Notification", "MessageId": "m", "Message": text(data)}


def lambda_event(**item):
    return dumps({"Records": [item]})


WRAPPERS = {
    "gzip": zipped,
    "kpl": kpl,
    "logs": logs,
    "sns": lambda data: dumps(sns(data)),
    "sqs-cli": lambda data: dumps({"Messages": [{"MessageId": "m", "Body": text(data)}]}),
    "lambda-sns": lambda data: lambda_event(EventSource="aws:sns", Sns=sns(data)),
    "lambda-sqs": lambda data: lambda_event(eventSource="aws:sqs", body=text(data)),
    "lambda-kinesis": lambda data: lambda_event(
        eventSource="aws:kinesis", eventName="aws:kinesis:record", kinesis={"data": b64(data)}
    ),
    "lambda-logs": lambda data: dumps({"awslogs": {"data": b64(logs(data))}}),
    "lambda-firehose": lambda data: dumps({"records": [{"recordId": "1", "data": b64(data)}]}),
    "lambda-kafka": lambda data: dumps(
        {"eventSource": "aws:kafka", "records": {"t-0": [{"partition": 0, "value": b64(data)}]}}
    ),
    "kinesis-cli": lambda data: dumps(
        {"Records": [{"Data": b64(data)}], "NextShardIterator": "x", "MillisBehindLatest": 0}
    ),
}


def lookup(records):
    items = [
        {
            "EventId": each["eventID"],
            "EventName": each["eventName"],
            "CloudTrailEvent": json.dumps(each),
        }
        for each in records
    ]
    return dumps({"Events": items, "NextToken": "t", "ResponseMetadata": {"a": [1]}}, indent=4)


def logstash(each):
    return {"@timestamp": each["eventTime"].replace("Z", ".250Z")} | {
        key: value for key, value in each.items() if key != "eventTime"
    }


def joined(records, gap=b"\n", **options):
    return gap.join(dumps(each, **options) for each in records)


LAYOUTS = {
    "lines": joined,
    "crlf": lambda records: joined(records, b"\r\n\r\n") + b"\r\n",
    "bom": lambda records: b"\xef\xbb\xbf" + joined(records),
    "utf-16": lambda records: joined(records).decode().encode("utf-16"),
    "utf-16-without-bom": lambda records: joined(records).decode().encode("utf-16-be"),
    "fenced": lambda records: b"```json\n# From Tuesday\n%b\n```\n" % joined(records),
    "run-together": lambda records: joined(records, b""),
    "pretty-series": lambda records: joined(records, indent=2),
    "array": dumps,
    "array-of-lines": lambda records: b"[\n" + joined(records, b",\n") + b"\n]\n",
    "array-of-strings": lambda records: dumps([json.dumps(each) for each in records], indent=4),
    "trail": lambda records: dumps({"Records": records}),
    "trail-pretty": lambda records: dumps({"Records": records}, indent=4),
    "trail-sorted": lambda records: dumps({"Records": records}, sort_keys=True),
    "trails-joined": lambda records: joined({"Records": [each]} for each in records),
    "gzip-members": lambda records: b"".join(zipped(dumps(each)) for each in records),
    "eventbridge": lambda records: joined(map(envelope, records), b""),
    "eventbridge-trimmed": lambda records: joined({"detail": each} for each in records),
    "kpl": lambda records: kpl(*map(dumps, records)),
    "lookup-events": lookup,
    "logstash": lambda records: joined(map(logstash, records)),
    "logs-export": lambda records: b"".join(
        b"2025-03-04T09:05:00.123Z %b\n" % dumps(each) for each in records
    ),
}


def console_rows(records):
    def row(each):
        request = each["requestParameters"]
        resources = [
            {"resourceType": f"AWS::IAM::{kind}", "resourceName": request[key]}
            for key, kind in (("policyName", "Policy"), ("roleName", "Role"))
            if key in request
        ]
        cells = [
            *("deployer", "", each["eventTime"], each["eventSource"], each["eventName"]),
            *(each["awsRegion"], "192.0.2.1", each["userAgent"], each.get("errorCode", "")),
            *(json.dumps(resources), each["requestID"], each["eventID"]),
            *(str(each["readOnly"]).lower(), "AwsApiCall", ACCOUNT, "Management"),
        ]
        return dict(zip(CONSOLE_HEADER, cells, strict=True))

    return [row(each) for each in records]


def athena_rows(records):
    def row(each):
        identity = each["userIdentity"]
        issuer = identity["sessionContext"]["sessionIssuer"]["arn"]
        struct = (
            f"{{type=AssumedRole, principalid=AROA:s, arn={identity['arn']}, accountid={ACCOUNT}, "
            "invokedby=null, username=null, sessioncontext={attributes={mfaauthenticated=false}, "
            f"sessionissuer={{type=Role, arn={issuer}, accountid={ACCOUNT}, username=deployer}}}}}}"
        )
        cells = {"errorcode": "", "errormessage": ""} | {k.lower(): v for k, v in each.items()}
        return cells | {
            "useridentity": struct,
            "requestparameters": json.dumps(each["requestParameters"]),
            "timestamp": "2025/03/04",
        }

    return [row(each) for each in records]


def table(rows, columns=None, *, header=True, **dialect):
    out = io.StringIO()
    writer = csv.DictWriter(out, columns or list(rows[0]), extrasaction="ignore", **dialect)
    if header:
        writer.writeheader()
    writer.writerows(rows)
    return out.getvalue().encode()
