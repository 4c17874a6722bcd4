"""The template on moto, which evaluates no `Rules` section and fires no schedule."""

import json
import re

import yaml

from detector.sources import last_accessed
from tests.deploy.checkers import DEPLOY, ROOT, run
from tests.support.account import WITH_READ_ONLY_CALLS
from tests.support.aws import Queue
from tests.support.records import GOOD, denied, loss, record, seconds_until_now
from tests.support.tools import CFN_LINT

TEMPLATE = DEPLOY / "cloudformation/forwarder.yaml"
DETECTOR_ROLE = "arn:aws:iam::123456789012:role/cloudtrail-detector"


def central_bus(account, queue):
    events, on_bus = account.client("events"), {"EventBusName": "central"}
    arn = events.create_event_bus(Name="central")["EventBusArn"]
    pattern = json.dumps({"source": [{"prefix": "aws."}]})
    events.put_rule(Name="all", EventPattern=pattern, State=WITH_READ_ONLY_CALLS, **on_bus)
    events.put_targets(Rule="all", Targets=[{"Id": "queue", "Arn": queue.arn}], **on_bus)
    return arn


def deploy(account, region, **parameters):
    account.client("cloudformation", region).create_stack(
        StackName="forwarder",
        TemplateBody=TEMPLATE.read_text(),
        Parameters=[{"ParameterKey": k, "ParameterValue": v} for k, v in parameters.items()],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )


def test_every_template_passes_cfn_lint():
    templates = TEMPLATE.parent.glob("*.yaml")
    run(CFN_LINT, "--include-checks", "I", "--regions", "us-east-1", "eu-west-1", "-t", *templates)


def test_events_of_two_regions_become_one_incident(account, service):
    queue = Queue(account.url, visibility=30)
    shared = {"CentralBusArn": central_bus(account, queue), "DetectorRoleArn": DETECTOR_ROLE}
    for region in ("us-east-1", "eu-west-1"):
        deploy(account, region, DeployedInIamRegionToo="true", **shared)
        rules = account.client("events", region).list_rules()["Rules"]
        assert {(rule["State"], rule.get("ScheduleExpression")) for rule in rules} == {
            (WITH_READ_ONLY_CALLS, None),
            ("ENABLED", "rate(5 minutes)"),
        }
    with account.without_schedules(), account.without_schedules("eu-west-1"):
        account.put_calls([*loss(), record(2, "ec2:DescribeInstances")])
        account.put_calls([denied(5, "ssm:GetParameter")], "eu-west-1")
    assert queue.size == 3

    detector = service(env=account.env, sources=[queue.source]).start()
    detector.until(lambda: queue.size == 0)
    (incident,) = detector.incidents()
    assert (incident["missing"], incident["impact"]["denied"]) == (["app"], 1)
    account.start_trail()
    report = detector.command("doctor", "--region", "eu-west-1").stdout
    assert report.count("OK       heartbeat rule") == report.count("OK       rule pattern") == 2


def test_successful_reads_are_forwarded_on_request(account, service):
    queue = Queue(account.url, visibility=30)
    deploy(account, "us-east-1", CentralBusArn=central_bus(account, queue), ForwardReads="true")
    with account.without_schedules():
        account.put_calls([record(0, "ssm:GetParameter"), denied(5, "ssm:GetParameter")])
    assert queue.size == 2

    account.start_trail()
    report = service(env=account.env, sources=[queue.source]).command("doctor").stdout
    assert re.search(r"OK +rule pattern: .* and so do successful reads", report)


def test_a_pattern_of_ones_own_replaces_the_built_in_one():
    """CloudFormation takes a pattern as text and moto does not, so this only reads the template."""
    template = yaml.load(TEMPLATE.read_text(), yaml.BaseLoader)
    assert template["Conditions"]["HasOwnPattern"] == [["EventPattern", ""]]
    condition, own, built_in = template["Resources"]["Calls"]["Properties"]["EventPattern"]
    assert (condition, own) == ("HasOwnPattern", "EventPattern")
    allowed = template["Parameters"]["EventPattern"]["AllowedPattern"]
    assert re.fullmatch(allowed, json.dumps(built_in))
    assert not re.fullmatch(allowed, "pattern.json")


def test_the_documented_stack_set_needs_no_override_which_a_later_account_would_not_get():
    manual = (ROOT / "docs/deploy.md").read_text().replace("\\\n", "")
    commands = dict(re.findall(r"(?m)^aws cloudformation (\S+)(.*)", manual))
    steps = ["activate-organizations-access", "create-stack-set", "create-stack-instances"]
    assert [each for each in commands if each in steps] == steps
    given = dict(re.findall(r"ParameterKey=(\w+),ParameterValue=(\S+)", commands[steps[1]]))
    assert given.keys() <= yaml.load(TEMPLATE.read_text(), yaml.BaseLoader)["Parameters"].keys()
    assert given["DeployedInIamRegionToo"] == "true"
    assert "--regions us-east-1 " in commands[steps[2]]
    assert "overrides" not in commands[steps[2]]


def test_the_reader_role_is_optional_and_trusts_only_the_detector(account):
    bus, iam = central_bus(account, Queue(account.url)), account.client("iam")
    deploy(account, "eu-west-1", CentralBusArn=bus, DetectorRoleArn=DETECTOR_ROLE)
    deploy(account, "us-east-1", CentralBusArn=bus)
    assert "cloudtrail-detector-reader" not in [r["RoleName"] for r in iam.list_roles()["Roles"]]

    account.client("cloudformation").delete_stack(StackName="forwarder")
    deploy(account, "us-east-1", CentralBusArn=bus, DetectorRoleArn=DETECTOR_ROLE, ExternalId="x1")
    role = iam.get_role(RoleName="cloudtrail-detector-reader")["Role"]
    assuming, tagging = role["AssumeRolePolicyDocument"]["Statement"]
    assert (assuming["Action"], tagging["Action"]) == ("sts:AssumeRole", "sts:TagSession")
    assert all(DETECTOR_ROLE in str(statement["Condition"]) for statement in (assuming, tagging))
    assert "'sts:ExternalId': 'x1'" in str(assuming["Condition"])


def test_the_template_and_the_module_allow_the_same_reads_of_iam():
    in_template = re.findall(r"- (iam:\w+)", TEMPLATE.read_text())
    assert in_template == re.findall(r'"(iam:\w+)"', (DEPLOY / "terraform/role.tf").read_text())
    assert set(re.findall(r"iam:\w+", last_accessed.PERMISSIONS)) < set(in_template)


def test_the_reader_roles_policy_is_enough_to_see_a_repair_and_the_organization(account, service):
    resources = yaml.load(TEMPLATE.read_text(), yaml.BaseLoader)["Resources"]
    (reader,) = resources["ReaderRole"]["Properties"]["Policies"]
    of_organization = resources["OrganizationPolicy"]["Properties"]["PolicyDocument"]
    reader["PolicyDocument"]["Statement"] += of_organization["Statement"]
    account.client("organizations").create_organization()
    iam = account.client("iam")
    iam.create_role(RoleName="orders-api", AssumeRolePolicyDocument="{}")
    iam.put_role_policy(RoleName="orders-api", PolicyName="app", PolicyDocument=GOOD)

    with account.limited_to(reader["PolicyDocument"]) as env:
        detector = service(env=env, iam={"recheck_every": 1}, organization={}).start()
        detector.until(lambda: detector.metric("detector_organization_reads_total", outcome="ok"))
        detector.until(lambda: detector.metric("detector_iam_looks_total", outcome="ok"))
        detector.feed(loss(seconds_until_now() - 8, account=account.id))
        detector.until(lambda: detector.incidents("resolved"))
        assert not detector.metric("detector_iam_looks_total", outcome="failed"), detector.log
