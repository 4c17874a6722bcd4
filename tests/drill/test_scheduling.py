"""What runs a drill on a schedule. moto is not AWS, and there is no cluster."""

import ast
import json
from types import SimpleNamespace

import botocore.session
import pytest

from detector.access.drill import POLICY_NAME
from tests.deploy.checkers import DEPLOY
from tests.deploy.test_helm import alerts_in, render, template
from tests.support.command import detector_json
from tests.support.drills import DRILL_ROLE
from tests.support.records import ACCOUNT
from tests.support.trail import recording

TEMPLATE = DEPLOY / "cloudformation/drill.yaml"
RUNNER = "cloudtrail-detector-drill-runner"
CREDENTIALS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")


def values_for(account_id, **config):
    receiver = {"type": "pagerduty", "routing_key": "${PAGERDUTY_KEY}", "drills": "only"}
    return {
        "drill": {"enabled": True, "roleArn": f"arn:aws:iam::{ACCOUNT}:role/{RUNNER}"},
        "config": {"drills": {"accounts": [account_id]}, "receivers": [receiver], **config},
    }


def pod_in(manifests):
    (job,) = (each for each in manifests.values() if each["kind"] == "CronJob")
    return job["spec"]["jobTemplate"]["spec"]["template"]


def test_the_charts_job_has_its_own_identity_and_only_the_read_only_token():
    manifests = render(values_for(ACCOUNT))
    pod = pod_in(manifests)
    own = manifests["ServiceAccount-drill"]["metadata"]
    assert pod["spec"]["serviceAccountName"] == own["name"]
    assert own["annotations"]["eks.amazonaws.com/role-arn"].endswith(RUNNER)
    (variable,) = pod["spec"]["containers"][0]["env"]
    assert variable["valueFrom"]["secretKeyRef"]["key"] == "token"
    assert not manifests["Service"]["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    # A receiver that takes only drills pages for nothing real.
    assert "CloudTrailIncident" in alerts_in(manifests)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"drills": None}, "config.drills.accounts"),
        ({"drills": {"accounts": [111122223333]}}, "Quote"),
        ({"receivers": []}, "drills: true"),
        ({"receivers": [{"type": "log", "drills": True}]}, "proves nothing"),
        ({"token": ""}, "config.token"),
    ],
)
def test_the_chart_refuses_a_drill_that_cannot_pass(config, reason):
    assert reason in template(values_for(ACCOUNT, **config), expect=1)


def test_the_charts_command_passes_in_a_member_account_within_the_runners_policy(
    account, service, pagerduty
):
    member = "444455556666"
    keys = account.client("sts").assume_role(
        RoleArn=f"arn:aws:iam::{member}:role/administrator", RoleSessionName="test"
    )["Credentials"]

    def client(name):
        given = (keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"])
        return botocore.session.Session().create_client(
            name, endpoint_url=account.url, **dict(zip(CREDENTIALS, given, strict=True))
        )

    central = f"arn:aws:iam::{account.id}:role/{RUNNER}"
    client("cloudformation").create_stack(
        StackName="drill",
        TemplateBody=TEMPLATE.read_text(),
        Parameters=[{"ParameterKey": "RunnerRoleArn", "ParameterValue": central}],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )
    # moto keeps a stack's inline policy as Python's repr of it, where AWS has JSON.
    iam, own = client("iam"), {"RoleName": DRILL_ROLE, "PolicyName": POLICY_NAME}
    declared = ast.literal_eval(iam.get_role_policy(**own)["PolicyDocument"])
    iam.put_role_policy(**own, PolicyDocument=json.dumps(declared))
    running = service(receivers=[pagerduty.config | {"drills": True}]).start()
    arguments = pod_in(render(values_for(member)))["spec"]["containers"][0]["args"]
    with recording(SimpleNamespace(url=account.url, id=member), running.trail) as url:
        report = detector_json(*arguments, f"--url={running.url}", env={"AWS_ENDPOINT_URL": url})
    assert (report["passed"], report["account"]) == (True, member)
    assert account.client("iam").list_roles()["Roles"] == []

    policy = iam.get_role_policy(RoleName=RUNNER, PolicyName="drill")["PolicyDocument"]
    (statement,) = ast.literal_eval(policy)["Statement"]
    calls = [json.loads(line) for line in running.trail.read_text().splitlines()]
    assert {f"iam:{each['eventName']}" for each in calls} == set(statement["Action"])
    roles = {f"arn:aws:iam::{member}:role/{e['requestParameters']['roleName']}" for e in calls}
    assert roles == {statement["Resource"]}
