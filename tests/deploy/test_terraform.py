"""The module on moto, which is not AWS: it enforces no resource or trust policy."""

import json
import os
import re
import shutil
from fnmatch import fnmatchcase

import pytest
import yaml

from detector.policy.documents import as_list
from tests.deploy.checkers import DEPLOY, run
from tests.support.account import WITH_READ_ONLY_CALLS
from tests.support.records import loss, record
from tests.support.tools import AWS_PROVIDER, TERRAFORM

ORG = "o-a1b2c3d4e5"
CONTROL_TOWER = f"{ORG}/AWSLogs/{ORG}"
PROVIDER = """
provider "aws" {
  region                  = "%s"
  skip_metadata_api_check = true
  s3_use_path_style       = true
}
"""
# Both transports in one apply, which mostly waits. moto cannot deliver to a stream, and fails
# whatever is put on a bus that has such a target, so that one has a region to itself.
BOTH_TRANSPORTS = """
provider "aws" {
  alias                   = "ireland"
  region                  = "eu-west-1"
  skip_metadata_api_check = true
}
module "sqs" {
  source             = "./module"
  organization_id    = "o-a1b2c3d4e5"
  member_account_ids = ["111122223333"]
  read_organization  = true
  forward_reads      = true
  trail              = { bucket = "trail-files", manage_bucket_notification = true }
  irsa = {
    oidc_provider_arn = "arn:aws:iam::123456789012:oidc-provider/oidc.example/id/1"
    namespace         = "monitoring"
  }
  drill = {
    schedule = {
      image              = "registry.example/cloudtrail-detector:0.3.0"
      url                = "https://detector.example.com"
      token_secret_arn   = "arn:aws:ssm:us-east-1:123456789012:parameter/token"
      cluster_arn        = "arn:aws:ecs:us-east-1:123456789012:cluster/ops"
      subnet_ids         = ["subnet-1"]
      security_group_ids = ["sg-1"]
      accounts           = ["111122223333"]
    }
  }
}
module "kinesis" {
  source                     = "./module"
  providers                  = { aws = aws.ireland }
  name                       = "streamed"
  transport                  = "kinesis"
  deployed_in_iam_region_too = true
  read_iam                   = true
  read_organization          = true
  management_account_id      = "999988887777"
  event_pattern              = "{\\"detail\\":{\\"eventName\\":[\\"DeleteTable\\"]}}"
}
output "sqs" { value = module.sqs }
output "kinesis" { value = module.kinesis }
"""


def initialised(folder, account, text):
    shutil.copytree(DEPLOY / "terraform", folder / "module")
    (folder / "main.tf").write_text(text)
    env = account.env | {"CHECKPOINT_DISABLE": "1", "TF_CLI_CONFIG_FILE": os.devnull}

    def terraform(command, *args, **options):
        return run(TERRAFORM, command, "-no-color", *args, cwd=folder, env=env, **options)

    terraform("init", f"-plugin-dir={AWS_PROVIDER.require()}")
    return terraform


def policy_of(account, role):
    return account.client("iam").get_role_policy(RoleName=role, PolicyName="read")["PolicyDocument"]


def actions_in(policy):
    listed = (each["Action"] for each in policy["Statement"])
    return {action for each in listed for action in ([each] if isinstance(each, str) else each)}


def test_it_is_formatted():
    run(TERRAFORM, "fmt", "-check", "-diff", DEPLOY / "terraform", env={"CHECKPOINT_DISABLE": "1"})


def test_it_refuses_a_region_without_iam_events(account, tmp_path):
    text = PROVIDER % "eu-west-1" + 'module "detector" { source = "./module" }'
    error = initialised(tmp_path, account, text)("plan", expect=1)
    assert "IAM events exist only in us-east-1" in error


# One test, because each worker that got a share of several would apply the module again.
@pytest.mark.timeout(600)
def test_it_deploys_and_an_event_on_the_bus_becomes_an_incident(account, service, tmp_path):
    account.start_trail(S3KeyPrefix=ORG)
    account.client("organizations").create_organization()
    terraform = initialised(tmp_path, account, PROVIDER % "us-east-1" + BOTH_TRANSPORTS)
    assert "Warning" not in terraform("apply", "-auto-approve", "-parallelism=30")
    outputs = {key: each["value"] for key, each in json.loads(terraform("output", "-json")).items()}
    detector = service(env=account.env, **yaml.safe_load(outputs["sqs"]["config"]))

    send_by_every_way(account, outputs["sqs"])
    policy = policy_of(account, "cloudtrail-detector")
    with account.limited_to(policy) as detector.env:
        assert_doctor_is_content(detector)
        dead = {"name": "dead", "type": "sqs", "queue_url": outputs["sqs"]["dead_letter_queue_url"]}
        detector.configure(sources=[*detector.config["sources"], dead])
        assert_every_way_in_works(detector.start())
    assert_the_role_reaches_its_resources(account, policy)
    assert_access_is_narrow(account)
    assert_the_drill_is_scheduled_and_confined(account, outputs["sqs"])
    assert_the_stream_is_wired(account, outputs["kinesis"])


def send_by_every_way(account, outputs):
    bus = outputs["bus_arn"]
    with account.without_schedules():
        account.put_calls([record(0, "ec2:DescribeInstances"), record(0, "sts:GetCallerIdentity")])
        account.put_calls(loss(role="forged"), source="my.app")
        account.put_calls(loss(role="forged"), source="my.app", bus=bus)
        account.put_calls(loss(role="here"))
        account.put_calls(loss(role="forwarded"), bus=bus)
    beat = {"Source": "aws.events", "DetailType": "Scheduled Event", "Detail": "{}"}
    account.client("events").put_events(Entries=[{**beat, "EventBusName": bus}])
    for key, body in {
        account.trail_key(): {"Records": loss(role="filed")},
        account.trail_key(CONTROL_TOWER): {"Records": loss(role="towered")},
        f"{ORG}/AWSLogs/{account.id}/Config/us-east-1/snapshot.json.gz": {"not": "a trail"},
    }.items():
        account.client("s3").put_object(Bucket="trail-files", Key=key, Body=json.dumps(body))
    account.client("sqs").send_message(
        QueueUrl=outputs["dead_letter_queue_url"],
        MessageBody=json.dumps({"Records": loss(role="dead")}),
    )


def assert_doctor_is_content(detector):
    checks = json.loads(detector.command("doctor", "--format", "json").stdout)["checks"]
    assert [(each["check"], each["status"]) for each in checks if each["status"] != "ok"] == [
        ("config", "warn"),  # It has no receiver.
        ("dead letters", "warn"),
    ]
    assert any(each["detail"].endswith("and so do successful reads") for each in checks)
    assert {each["check"] for each in checks} > {
        *("rule pattern", "queue policy", "heartbeat rule"),
        *("trail files", "trail notices", "organization"),
    }


def assert_every_way_in_works(detector):
    detector.until(lambda: len(detector.incidents()) >= 5)
    # moto's envelope names no account, so the heartbeat arrives but is skipped.
    detector.until(lambda: detector.metric("detector_events_skipped_total", source="events"))
    # S3's test message, and AWS Config's file.
    detector.until(lambda: detector.metric("detector_events_skipped_total", source="trail") >= 2)
    detector.until(lambda: detector.metric("detector_events_total") >= 11)
    subjects = {each["subject"].removeprefix("role/") for each in detector.incidents()}
    assert subjects == {"here", "forwarded", "filed", "towered", "dead"}
    assert detector.metric("detector_events_total") == 11
    assert not detector.metric("detector_events_rejected_total")


def assert_the_role_reaches_its_resources(account, policy):
    """moto is lax about resources, and has no LookupEvents."""

    def allows(action, resource):
        return any(
            action in as_list(each["Action"])
            and any(fnmatchcase(resource, glob) for glob in as_list(each["Resource"]))
            for each in policy["Statement"]
        )

    assert allows("s3:GetObject", f"arn:aws:s3:::trail-files/{account.trail_key(CONTROL_TOWER)}")
    assert not allows("s3:GetObject", "arn:aws:s3:::trail-files/other/file.json.gz")
    dead_letters = f"arn:aws:sqs:us-east-1:{account.id}:cloudtrail-detector-dead-letters"
    assert allows("sqs:ReceiveMessage", dead_letters)
    assert allows("cloudtrail:LookupEvents", "*")


def assert_access_is_narrow(account):
    reads = ("Describe", "Generate", "Get", "List", "Lookup", "Receive")
    consuming = {"sqs:DeleteMessage", "sqs:ChangeMessageVisibility"}
    for role, beyond_reading in (
        ("cloudtrail-detector", consuming),
        ("streamed", {*consuming, "sts:AssumeRole", "sts:TagSession"}),
    ):
        actions = actions_in(policy_of(account, role))
        assert {
            each for each in actions if not each.split(":")[1].startswith(reads)
        } == beyond_reading

    role = account.client("iam").get_role(RoleName="cloudtrail-detector")["Role"]
    (trust,) = role["AssumeRolePolicyDocument"]["Statement"]
    assert trust["Condition"]["StringEquals"] == {
        "oidc.example/id/1:aud": "sts.amazonaws.com",
        "oidc.example/id/1:sub": "system:serviceaccount:monitoring:cloudtrail-detector",
    }
    bus = account.client("events").describe_event_bus(Name="cloudtrail-detector")
    organisation, members = json.loads(bus["Policy"])["Statement"]
    assert organisation["Condition"] == {"StringEquals": {"aws:PrincipalOrgID": "o-a1b2c3d4e5"}}
    assert members["Principal"] == {"AWS": "arn:aws:iam::111122223333:root"}


def assert_the_drill_is_scheduled_and_confined(account, outputs):
    iam, name = account.client("iam"), "cloudtrail-detector-drill"
    role = iam.get_role(RoleName=name)["Role"]
    assert [each["Effect"] for each in role["AssumeRolePolicyDocument"]["Statement"]] == ["Deny"]
    policy = iam.get_role_policy(RoleName=f"{name}-runner", PolicyName="drill")["PolicyDocument"]
    here, in_members = policy["Statement"]
    assert here["Resource"] == role["Arn"]
    assert in_members["Resource"] == f"arn:aws:iam::*:role/{name}-runner"
    runner = iam.get_role(RoleName=f"{name}-runner")["Role"]
    by_ecs, by_pod = runner["AssumeRolePolicyDocument"]["Statement"]
    assert by_ecs["Principal"] == {"Service": "ecs-tasks.amazonaws.com"}
    assert (
        f"system:serviceaccount:monitoring:{name}" in by_pod["Condition"]["StringEquals"].values()
    )
    # The template's runner is the one that a drill is run with.
    template = (DEPLOY / "cloudformation/drill.yaml").read_text()
    assert sorted(here["Action"]) == re.findall(r"- (iam:\w+)", template)

    task = account.client("ecs").describe_task_definition(taskDefinition=name)["taskDefinition"]
    assert task["taskRoleArn"] == outputs["drill_runner_arn"]
    command = task["containerDefinitions"][0]["command"]
    for key, more in (("here", []), ("111122223333", ["--account=111122223333"])):
        target = account.client("scheduler").get_schedule(Name=f"{name}-{key}")["Target"]
        assert json.loads(target["Input"])["containerOverrides"][0]["command"] == command + more


def assert_the_stream_is_wired(account, outputs):
    source = {"name": "events", "type": "kinesis", "stream": "streamed", "region": "eu-west-1"}
    reader = {"role": "arn:aws:iam::999988887777:role/cloudtrail-detector-reader"}
    config = {"sources": [source], "iam": {}, "organization": reader}
    assert yaml.safe_load(outputs["config"]) == config
    events = account.client("events", "eu-west-1")
    assert "streamed-reads" not in [rule["Name"] for rule in events.list_rules()["Rules"]]
    rule = events.describe_rule(Name="streamed-calls")
    assert rule["State"] == WITH_READ_ONLY_CALLS
    assert json.loads(rule["EventPattern"])["detail"] == {"eventName": ["DeleteTable"]}
    (target,) = events.list_targets_by_rule(Rule="streamed-calls")["Targets"]
    assert target["Arn"].endswith(":stream/streamed")
    assert target["RoleArn"].endswith(":role/streamed-stream-writer")
    assert "Policy" not in events.describe_event_bus(Name="streamed")
