"""Records to usage, through the reader."""

import csv
import gzip
import io
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.cloudtrail.subjects import SubjectKey
from detector.decoding.outcomes import Rejection
from detector.decoding.reader import Reader
from detector.usage.calls import ANY, COVERAGE, LOGGED, Use
from detector.usage.counter import UsageCounter
from detector.util.durations import DAY, HOUR, MINUTE
from tests.correlation.folding import call_of
from tests.support.records import ACCOUNT, START, denied, lines, record
from tests.usage.facts import API, Fact, facts_of

OTHER, REGION = "444455556666", "us-east-1"
BUCKET, ORDERS = "arn:aws:s3:::orders", SubjectKey(ACCOUNT, "bucket/orders")
ROLE = f"arn:aws:iam::{ACCOUNT}:role/api"
PROVIDER = f"arn:aws:iam::{ACCOUNT}:oidc-provider/token.actions.githubusercontent.com"


def taken(counter):
    return facts_of(counter.take())


def counted(data, **options):
    counter = UsageCounter()
    reader = Reader(lambda _: False, clock=START + 30 * DAY, counter=counter, **options)
    outcomes = list(reader.read_file(io.BytesIO(data), "input"))
    assert not any(isinstance(outcome, Rejection) for outcome in outcomes)
    return taken(counter)


def facts(*records):
    """The same must come of JSON lines, a trail file, and records that are parsed in full."""
    found = counted(lines(records).encode())
    trail = json.dumps({"Records": records}, separators=(",", ":"))
    assert counted(gzip.compress(trail.encode())) == found
    counter = UsageCounter()
    for raw in records:
        counter.add_call(call_of(raw))
    assert taken(counter) == found
    return found


def calls(*records):
    return {(fact.key, fact.use) for fact in facts(*records) if fact.key.subject != "account"}


def get_object(at=0, key="a.json", **fields):
    listed = [{"ARN": f"{BUCKET}/{key}"}, {"ARN": BUCKET, "accountId": ACCOUNT}]
    read = record(at, "s3:GetObject", {"bucketName": "orders", "key": key}, by="api")
    return read | {"resources": listed, "eventCategory": "Data"} | fields


def on_bucket(principal=None, **fields):
    return Use("s3:GetObject", REGION, BUCKET, principal, **fields)


def test_a_role_is_one_caller_in_all_its_sessions_and_a_bucket_one_resource():
    other = {"arn": f"arn:aws:sts::{ACCOUNT}:assumed-role/api/other"}
    records = get_object(1), get_object(59, "b"), get_object(DAY, "c", userIdentity=other)
    shown = (COVERAGE, "data"), (COVERAGE, "s3"), (LOGGED, BUCKET)
    seen = ((SubjectKey(ACCOUNT, "account"), Use(action, resource=kind)) for action, kind in shown)
    filings = (API, on_bucket()), (ORDERS, on_bucket(ROLE)), *seen
    assert facts(*records) == {Fact(*f, time) for f in filings for time in (START, START + DAY)}


@pytest.mark.parametrize(
    ("identity", "caller", "principal"),
    [
        (
            {"arn": f"arn:aws:iam::{ACCOUNT}:user/team/Backup"},
            SubjectKey(ACCOUNT, "user/backup"),
            f"arn:aws:iam::{ACCOUNT}:user/Backup",
        ),
        ({"arn": f"arn:aws:sts::{OTHER}:assumed-role/ci/1"}, SubjectKey(OTHER, "role/ci"), OTHER),
        ({"type": "AWSAccount", "accountId": OTHER}, None, OTHER),
        ({"type": "AWSService", "invokedBy": "sns.amazonaws.com"}, None, "sns.amazonaws.com"),
        ({"arn": f"arn:aws:iam::{ACCOUNT}:root"}, None, ACCOUNT),
    ],
    ids=["user", "another account's role", "another account", "service", "root"],
)
def test_a_call_is_filed_under_its_caller_and_its_resource(identity, caller, principal):
    own = {(caller, on_bucket())} if caller else set()
    assert calls(get_object(userIdentity=identity)) == {(ORDERS, on_bucket(principal)), *own}


def test_another_accounts_bucket_is_filed_in_that_account():
    listed = [{"ARN": f"{BUCKET}/a"}, {"ARN": BUCKET, "accountId": OTHER}]
    theirs = ORDERS._replace(account=OTHER), on_bucket(ACCOUNT)
    assert calls(get_object(resources=listed)) == {(API, on_bucket()), theirs}


def test_an_access_point_is_not_taken_for_its_bucket():
    read = get_object()
    point = f"arn:aws:s3:{REGION}:{ACCOUNT}:accesspoint/shop"
    read["resources"].append({"ARN": point, "accountId": ACCOUNT})
    assert calls(read) == {(API, Use("s3:GetObject", REGION))}


def test_a_web_identity_is_filed_under_its_role_and_its_provider():
    action, sub = "sts:AssumeRoleWithWebIdentity", "repo:acme/shop:ref:refs/heads/main"
    identity = {"type": "WebIdentityUser", "userName": sub, "identityProvider": PROVIDER}
    provider = SubjectKey(ACCOUNT, PROVIDER.rpartition(":")[2])
    use = Use(action, REGION, ROLE, PROVIDER, sub)
    assumed = record(0, action, {"roleArn": ROLE}) | {"userIdentity": identity}
    assert calls(assumed) == {(API, use), (provider, use)}


@pytest.mark.parametrize(
    ("role", "in_console", "by_person"),
    [("api", "true", True), ("api", "false", False), ("AWSReservedSSO_Admin_1f", None, True)],
)
def test_people_are_told_from_workloads(role, in_console, by_person):
    listing = record(0, "iam:ListRoles", by=role) | {"sessionCredentialFromConsole": in_console}
    assert [use.by_person for _, use in calls(listing)] == [by_person]


@pytest.mark.parametrize(
    ("action", "parameters", "permission", "resource"),
    [
        ("s3:HeadObject", {"bucketName": "orders", "key": "a"}, "s3:GetObject", BUCKET),
        ("lambda:Invoke", {"functionName": "f"}, "lambda:InvokeFunction", "function:f"),
        (
            "lambda:Invoke",
            {"functionName": "f", "qualifier": "v"},
            "lambda:InvokeFunction",
            "function:f:v",
        ),
        ("s3:GetObject", {"bucketName": "orders", "versionId": "1"}, "s3:GetObjectVersion", BUCKET),
        ("logs:PutLogEvents", {"logGroupName": "app"}, None, "log-group:app"),
        ("dynamodb:Query", {"tableName": "t"}, "dynamodb:Query", "table/t"),
        ("dynamodb:Query", {"tableName": "t", "indexName": "i"}, "dynamodb:Query", None),
        ("sqs:SendMessageBatch", {"queueUrl": f"https://x/{ACCOUNT}/q"}, "sqs:SendMessage", "q"),
        ("secretsmanager:GetSecretValue", {"secretId": "db"}, None, "secret:db-??????"),
        ("ec2:DescribeInstances", {}, None, None),
    ],
)
def test_a_call_has_the_permission_and_resource_that_iam_weighs(
    action, parameters, permission, resource
):
    if resource not in (None, BUCKET):
        resource = f"arn:aws:{action.partition(':')[0]}:{REGION}:{ACCOUNT}:{resource}"
    own = {use for key, use in calls(record(0, action, parameters, by="api")) if key == API}
    assert own == {Use(permission or action, REGION, resource)}


def test_failures_and_what_no_policy_was_asked_about_are_no_successes():
    throttled = record(0, "s3:ListBuckets", error=("Throttling", "Rate exceeded"))
    by_aws = record(0, "kms:RotateKey") | {"eventType": "AwsServiceEvent"}
    assert facts(denied(0), throttled, by_aws, record(0, "sts:GetCallerIdentity")) == set()


@pytest.mark.parametrize(("name", "category"), [("ListRoles", "read"), ("TagRole", "write")])
def test_a_record_without_read_only_has_the_category_of_its_verb(name, category):
    found = facts(record(0, f"iam:{name}") | {"readOnly": None})
    assert {fact.use.resource for fact in found if fact.use.action == COVERAGE} == {category}


def test_no_minute_is_lost_when_an_action_overflows():
    def describe(at, table):
        return record(at * MINUTE, "dynamodb:DescribeTable", {"tableName": f"t{table}"}, by="api")

    tables = [number % 120 for number in range(300)]
    records = [describe(at, table) for at, table in enumerate(tables)]
    use = Use("dynamodb:DescribeTable", REGION, ANY)
    for order in (records, random.Random(1).sample(records, len(records))):
        own = {fact for fact in facts(*order) if fact.key == API}
        assert own == {Fact(API, use, START + at * MINUTE) for at in range(300)}


def test_a_counter_starts_afresh_once_its_usage_is_taken():
    counter = UsageCounter()
    for at in (0, HOUR):
        counter.add_call(call_of(get_object(at)))
        assert {fact.minute for fact in taken(counter)} == {START + at}


def test_only_the_period_counts_and_what_came_before_it_if_asked():
    data = lines(get_object(at) for at in (0, HOUR, 2 * HOUR, 40 * DAY)).encode()

    def minutes(**options):
        return {fact.minute - START for fact in counted(data, **options)}

    period = {"since": START + HOUR, "until": START + HOUR}
    assert minutes() == {0, HOUR, 2 * HOUR}
    assert minutes(**period) == {HOUR}
    assert minutes(**period, with_earlier=True) == {0, HOUR}


def test_fields_that_an_export_has_turned_into_text_are_read():
    read = get_object()
    for field in ("requestParameters", "userIdentity", "readOnly"):
        as_text = read | {field: json.dumps(read[field])}
        assert counted(lines([as_text]).encode()) == facts(read)


def test_an_account_id_without_its_leading_zero_is_the_same_account():
    found = counted(lines([get_object(recipientAccountId="11122223333")]).encode())
    assert {fact.key.account for fact in found if fact.use.action == COVERAGE} == {"011122223333"}


ODD = st.recursive(
    st.sampled_from(
        [None, True, 7, 1.5, "", "\0", "arn:", "arn:aws:s3:::", "arn:::::/", ROLE, "{"]
    ),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["ARN", "accountId", "arn", "bucketName"]), inner)
    ),
    max_leaves=4,
)
PLACES = [
    *("requestParameters", "resources", "eventType", "eventCategory", "awsRegion", "readOnly"),
    *("sessionCredentialFromConsole", "userIdentity.userName", "userIdentity.accountId"),
    *("userIdentity.invokedBy", "userIdentity.identityProvider", "requestParameters.bucketName"),
    *("requestParameters.qualifier", "requestParameters.roleArn", "requestParameters.secretId"),
]
ACTIONS = ["s3:GetObject", "sts:AssumeRole", "secretsmanager:GetSecretValue", "unheard:Of"]


@given(st.sampled_from(ACTIONS), st.dictionaries(st.sampled_from(PLACES), ODD, max_size=3))
def test_an_odd_field_loses_neither_its_call_nor_the_next(action, changes):
    odd = record(0, action, {"bucketName": "orders"}, by="api")
    for place, value in sorted(changes.items(), reverse=True):
        parent, _, name = place.rpartition(".")
        (odd[parent] if parent else odd)[name] = value
    found = counted(lines([odd, get_object(HOUR)]).encode())
    own = {(fact.use.action, fact.minute) for fact in found if fact.key == API}
    assert own == {(action, START), ("s3:GetObject", START + HOUR)}


@given(ODD)
def test_an_odd_identity_does_not_spoil_the_next_record(identity):
    found = counted(lines([get_object(userIdentity=identity), get_object(HOUR)]).encode())
    assert found >= facts(get_object(HOUR))


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0])
    writer.writeheader()
    for row in rows:
        writer.writerow({k: v if isinstance(v, str) else json.dumps(v) for k, v in row.items()})
    return text.getvalue()


def in_envelope(raw):
    kind = "AWS API Call via CloudTrail"
    return {"detail-type": kind, "source": "aws.s3", "account": ACCOUNT, "detail": raw}


def as_looked_up(raw):
    return {"EventId": raw["eventID"], "CloudTrailEvent": json.dumps(raw)}


EXPORTS = {
    "an array": lambda records: json.dumps(records, indent=2),
    "EventBridge": lambda records: lines(map(in_envelope, records)),
    "LookupEvents": lambda records: json.dumps({"Events": list(map(as_looked_up, records))}),
    "CSV": as_csv,
    "Athena's CSV": lambda records: as_csv([{k.lower(): v for k, v in r.items()} for r in records]),
}


@pytest.mark.parametrize("form", EXPORTS)
def test_an_export_counts_its_successes(form):
    key = f"arn:aws:kms:{REGION}:{ACCOUNT}:key/1234"
    decrypt = {"eventSource": "kms.amazonaws.com", "eventName": "Decrypt", "errorCode": ""}
    records = [
        get_object(errorCode=""),
        get_object(HOUR, errorCode="AccessDenied"),
        get_object(DAY, resources=[{"ARN": key}], eventCategory="Management", **decrypt),
    ]
    assert (API, Use("kms:Decrypt", REGION, key)) in calls(*records)
    assert counted(EXPORTS[form](records).encode()) == facts(*records)


def test_an_export_without_error_codes_shows_no_success():
    assert counted(as_csv([get_object()]).encode()) == set()


def test_a_permission_finds_the_resources_that_its_stand_in_does():
    key = f"arn:aws:kms:{REGION}:{ACCOUNT}:key/1234"
    listed = {"resources": [{"ARN": key}]}
    records = [
        record(0, f"kms:{name}", by="api") | listed for name in ("Sign", "ReEncrypt", "Verify")
    ]
    own = {use.action: use.resource for holder, use in calls(*records) if holder == API}
    assert own == {"kms:Sign": key, "kms:ReEncryptFrom": None, "kms:Verify": key}
