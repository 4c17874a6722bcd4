"""Plans that real Terraform makes against moto, once for all tests."""

import os
import shutil
from pathlib import Path

import pytest

from tests.deploy.checkers import run
from tests.support.records import policy
from tests.support.tools import AWS_PROVIDER, TERRAFORM

SOURCES = Path(__file__).with_name("terraform")


@pytest.fixture(scope="session")
def real_plan(private_moto, tmp_path_factory):
    """The plan that takes before.tf to after.tf, in the folder of its configuration."""
    private_moto.reset()
    private_moto.client("s3").create_bucket(Bucket="orders")
    folder = tmp_path_factory.mktemp("terraform")
    env = private_moto.env | {"CHECKPOINT_DISABLE": "1", "TF_CLI_CONFIG_FILE": os.devnull}

    def terraform(command, *args):
        return run(TERRAFORM, command, "-no-color", *args, cwd=folder, env=env)

    shutil.copytree(SOURCES / "modules", folder / "modules")
    shutil.copy(SOURCES / "common.tf", folder)
    shutil.copy(SOURCES / "before.tf", folder / "main.tf")
    terraform("init", f"-plugin-dir={AWS_PROVIDER.require()}")
    terraform("apply", "-auto-approve")

    iam, by_hand = private_moto.client("iam"), policy("sqs:SendMessage")
    for role in ("exclusive", "exclusive-drift"):
        iam.put_role_policy(RoleName=role, PolicyName="hotfix", PolicyDocument=by_hand)
    swept = f"arn:aws:iam::{private_moto.id}:policy/swept"
    iam.attach_role_policy(RoleName="swept", PolicyArn=swept)

    shutil.copy(SOURCES / "after.tf", folder / "main.tf")
    terraform("get")
    terraform("plan", "-out=plan.out")
    (folder / "plan.json").write_text(terraform("show", "-json", "plan.out"))
    return folder / "plan.json"
