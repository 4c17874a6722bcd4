"""A user's rule is worded, restored and kept apart by region as a built-in is."""

import json
import re
import uuid

import yaml

from tests.rules.examples import ECR, save
from tests.support.command import detector, scan
from tests.support.records import lines, loss, put, record
from tests.support.shell import MOTO_ACCOUNT

INVALID = ("InvalidParameterException", "Invalid parameter at 'PolicyText'")
FUNCTION_RULE = {
    "id": "function-url-lost",
    "severity": "critical",
    "title": "{subject} has no URL",
    "shape": "replace",
    "subject_type": "function",
    "subject": [{"field": "requestParameters.functionName", "pattern": "(?:.*:function:)?([^:]+)"}],
    "remove": "lambda:DeleteFunctionUrlConfig",
    "apply": "lambda:CreateFunctionUrlConfig",
    "restore": {
        "call": "lambda:CreateFunctionUrlConfig",
        "parameters": {
            "FunctionName": "{name}",
            "AuthType": "{requestParameters.authType}",
            "InvokeMode": "{requestParameters.invokeMode?}",
        },
    },
}


def pull_policy(action="ecr:BatchGetImage"):
    statement = {"Effect": "Allow", "Principal": {"AWS": "444455556666"}, "Action": [action]}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


def set_policy(at, name="team/api", text=None, **options):
    request = {"repositoryName": name, "policyText": text or pull_policy()}
    return record(at, "ecr:SetRepositoryPolicy", request, **options)


def repository_loss(name="team/api", **options):
    return [
        set_policy(-600, name, **options),
        record(0, "ecr:DeleteRepositoryPolicy", {"repositoryName": name}, **options),
        set_policy(1, name, pull_policy("BatchGetImage"), error=INVALID, **options),
    ]


def test_it_pages_in_its_own_words_with_a_command_that_works(service, pagerduty, aws, paste):
    ecr, name = aws("ecr", "eu-west-1"), f"team/r{uuid.uuid4().hex}"
    ecr.create_repository(repositoryName=name)
    running = service(rules=str(ECR), receivers=[pagerduty.config]).start()
    running.feed(repository_loss(name, account=MOTO_ACCOUNT, region="eu-west-1"))

    [event] = running.until(lambda: pagerduty.endpoint.accepted)
    assert event["payload"]["summary"].startswith(
        f"repository/{name} has lost its repository policy in account {MOTO_ACCOUNT}, eu-west-1"
    )
    details = event["payload"]["custom_details"]
    assert details["runbook"].startswith("Other accounts cannot pull images")
    [recovery] = running.incidents()[0]["recovery"]
    assert recovery["document"] == json.loads(pull_policy())
    assert '+        "BatchGetImage"' in recovery["diff"]
    assert recovery["command"] in details["way_back"]

    assert paste(recovery["command"]) == (0, "")
    restored = ecr.get_repository_policy(repositoryName=name)["policyText"]
    assert json.loads(restored) == json.loads(pull_policy())


def test_a_repair_in_another_region_resolves_nothing():
    records = [*repository_loss(region="eu-west-1"), set_policy(60, region="us-west-2")]
    [incident] = scan("-", "--rules", ECR, stdin=lines(records))["incidents"]
    assert (incident["status"], incident["region"]) == ("open", "eu-west-1")


def test_one_name_lost_in_two_regions_is_two_incidents_and_iam_has_no_region(service):
    running = service(rules=str(ECR)).start()
    running.feed([*repository_loss(region="eu-west-1"), *repository_loss(region="us-west-2")])
    running.feed(loss())
    by_region = {each["region"]: each["id"] for each in running.incidents("open")}
    assert by_region.keys() == {"eu-west-1", "us-west-2", None}

    running.command("incidents", "resolve", by_region["us-west-2"])
    assert {each["region"] for each in running.incidents("open")} == {"eu-west-1", None}


def test_a_subject_is_one_by_name_or_arn_and_restore_takes_fields_of_the_last_put(tmp_path):
    arn = "arn:aws:lambda:us-east-1:111122223333:function:resize:live"
    create, request = "lambda:CreateFunctionUrlConfig", {"functionName": "resize"}
    put_before = record(-600, create, request | {"authType": "AWS_IAM"})
    records = [
        record(0, "lambda:DeleteFunctionUrlConfig", {"functionName": arn}),
        record(1, create, request | {"authType": "NONE"}, error=INVALID),
    ]
    rule = save(tmp_path, FUNCTION_RULE)
    [incident] = scan("-", "--rules", rule, stdin=lines([put_before, *records]))["incidents"]
    assert incident["subject"] == "function/resize"
    assert (
        "aws lambda create-function-url-config --region us-east-1 --auth-type AWS_IAM "
        "--function-name resize;"
    ) in incident["recovery"][0]["command"]

    [incident] = scan("-", "--rules", rule, stdin=lines(records))["incidents"]
    assert incident["recovery"][0]["command"] is None
    assert "The events do not give its authType" in incident["recovery"][0]["note"]


def test_a_rule_without_restore_borrows_that_of_the_built_in_for_its_call(tmp_path):
    rule = {"id": "iam-inline-policy-lost", "severity": "warning", "title": "mine"}
    rule |= {"shape": "replace", "item": "policy"}
    rule |= {"remove": "iam:DeleteRolePolicy", "apply": "iam:PutRolePolicy"}
    found = scan("-", "--rules", save(tmp_path, rule), stdin=lines([put(-600), *loss()]))
    [incident] = found["incidents"]
    assert (incident["title"], incident["severity"]) == ("mine", "warning")
    assert "aws iam put-role-policy --role-name orders-api" in incident["recovery"][0]["command"]


def test_an_overridden_title_and_runbook_reach_every_output_and_receiver(service, endpoint):
    servers = {name: endpoint() for name in ("pagerduty", "slack", "alertmanager", "webhook")}
    running = service(
        overrides={
            "iam-inline-policy-lost": {"title": "{subject} is bare", "runbook": "Ring Ops."}
        },
        receivers=[
            {"type": "pagerduty", "routing_key": "k" * 32, "url": servers["pagerduty"].url},
            {"type": "slack", "webhook_url": servers["slack"].url},
            {"type": "alertmanager", "urls": [servers["alertmanager"].url]},
            {"type": "webhook", "url": servers["webhook"].url},
            {"type": "log"},
        ],
    ).start()
    running.feed([put(-600), *loss()])
    running.until(lambda: running.logged("alert") and all(e.accepted for e in servers.values()))
    incident_id = running.incidents()[0]["id"]

    outputs = {name: json.dumps(each.accepted) for name, each in servers.items()} | {
        "log": json.dumps(running.logged("alert")),
        "page": re.sub("</?a[^>]*>", "", running.get(f"/incidents/{incident_id}")[1]),
        "api": running.get(f"/api/v1/incidents/{incident_id}")[1],
        "show": running.command("incidents", "show", incident_id).stdout,
        "report": running.command("scan", running.trail, "--format", "html").stdout,
    }
    wanted = ("role/orders-api is bare", "Ring Ops.")
    assert [name for name, text in outputs.items() if not all(e in text for e in wanted)] == []
    assert servers["pagerduty"].accepted[0]["payload"]["summary"].startswith(wanted[0])


def test_narrowing_a_rule_does_not_strand_its_open_incident(service, pagerduty):
    running = service(receivers=[pagerduty.config]).start()
    running.feed(loss())
    running.until(lambda: pagerduty.firing)
    running.stop()

    users_only = {"remove": "iam:DeleteUserPolicy", "apply": "iam:PutUserPolicy"}
    running.configure(overrides={"iam-inline-policy-lost": users_only})
    running.start()
    running.feed([*loss(3000, role="no-longer-watched"), put(3600)])
    running.until(lambda: not pagerduty.firing)
    assert [(each["subject"], each["resolution"]) for each in running.incidents()] == [
        ("role/orders-api", "restored")
    ]


def test_coverage_knows_a_service_by_its_endpoint_and_lists_services_plainly(tmp_path):
    rule = yaml.safe_load(ECR.read_text()) | {"tests": [], "subject": "requestParameters.name"}
    rule |= {"remove": {"eventSource": "monitoring.amazonaws.com", "eventName": "DeleteAlarms"}}
    rule |= {"apply": {"eventSource": "monitoring.amazonaws.com", "eventName": "PutMetricAlarm"}}
    records = [
        record(0, "monitoring:DeleteAlarms", {"name": "cpu"}),
        record(1, "monitoring:PutMetricAlarm", {"name": "cpu"}, error=INVALID),
    ]
    printed = detector("scan", "-", "--rules", save(tmp_path, rule), stdin=lines(records)).stdout
    found, coverage = printed.split("This input cannot serve every rule")
    assert rule["id"] in found
    assert rule["id"] not in coverage
    [line] = (line for line in coverage.splitlines() if " events: " in line)
    assert line.startswith("  The input has no EC2, ECR, EKS, IAM, KMS, lambda, S3, ")
