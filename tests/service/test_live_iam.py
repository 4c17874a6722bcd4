import json
import uuid

import boto3
import pytest

from tests.support.records import GOOD, loss, seconds_until_now

MOTO_ACCOUNT = "123456789012"
OTHER_ACCOUNT = "210987654321"
TRUST = {
    "Effect": "Allow",
    "Principal": {"Service": "ec2.amazonaws.com"},
    "Action": "sts:AssumeRole",
}


class Role:
    """A role on moto, with the inline policy `app`."""

    def __init__(self, moto, account):
        granted = boto3.client("sts", endpoint_url=moto).assume_role(
            RoleArn=f"arn:aws:iam::{account}:role/admin", RoleSessionName="test"
        )["Credentials"]
        self.iam = boto3.client(
            "iam",
            endpoint_url=moto,
            aws_access_key_id=granted["AccessKeyId"],
            aws_secret_access_key=granted["SecretAccessKey"],
            aws_session_token=granted["SessionToken"],
        )
        self.name = f"live-{uuid.uuid4().hex[:8]}"
        trust = json.dumps({"Version": "2012-10-17", "Statement": [TRUST]})
        self.iam.create_role(RoleName=self.name, AssumeRolePolicyDocument=trust)
        self.put()

    def put(self):
        self.iam.put_role_policy(RoleName=self.name, PolicyName="app", PolicyDocument=GOOD)

    def delete(self):
        self.iam.delete_role_policy(RoleName=self.name, PolicyName="app")


def watching(service, moto, **settings):
    running = service(
        iam={"recheck_every": "1s", **settings}, env={"AWS_ENDPOINT_URL": moto}
    ).start()
    running.until(lambda: running.metric("detector_iam_looks_total", outcome="ok"))
    return running


@pytest.mark.parametrize(
    ("account", "settings"),
    [(MOTO_ACCOUNT, {}), (OTHER_ACCOUNT, {"role": "reader", "accounts": [OTHER_ACCOUNT]})],
    ids=["own account", "assumed role"],
)
def test_a_snapshot_gives_the_document_and_a_repair_with_no_event_resolves(
    service, moto, account, settings
):
    role = Role(moto, account)
    running = watching(service, moto, **settings)
    role.delete()
    running.feed(loss(seconds_until_now() - 1, role=role.name, account=account))
    [incident] = running.incidents("open")
    assert incident["recovery"][0]["document"] == json.loads(GOOD)

    role.put()
    [resolved] = running.until(lambda: running.incidents("resolved"))
    assert (resolved["id"], resolved["resolution"]) == (incident["id"], "restored")


def test_a_role_that_is_gone_ends_its_incident_but_a_namesake_elsewhere_proves_nothing(
    service, moto
):
    namesake = Role(moto, MOTO_ACCOUNT)
    running = watching(service, moto)
    running.feed(loss(role=namesake.name, account=OTHER_ACCOUNT))
    running.feed(loss(role="long-gone", account=MOTO_ACCOUNT))
    running.until(lambda: running.metric("detector_iam_looks_total", outcome="failed") >= 2)
    running.until(lambda: running.incidents("resolved"))
    ends = {each["account"]: each["resolution"] for each in running.incidents()}
    assert ends == {MOTO_ACCOUNT: "deleted", OTHER_ACCOUNT: None}
