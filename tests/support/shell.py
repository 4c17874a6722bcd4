"""Pastes a printed command into a real shell, with the AWS CLI aimed at moto."""

import os
import subprocess

import botocore.session
import pytest

from tests.support.tools import AWS_CLI
from tests.support.warm_aws import path_with_aws

MOTO_ACCOUNT = "123456789012"


@pytest.fixture
def aws(moto):
    def client(service, region=None):
        return botocore.session.get_session().create_client(service, region, endpoint_url=moto)

    return client


@pytest.fixture
def paste(moto, tmp_path):
    path = path_with_aws(AWS_CLI.require())
    # For SQS, version 1 of the CLI picks a legacy public host over AWS_ENDPOINT_URL.
    pinned = f'aws() {{ command aws --endpoint-url {moto} "$@"; }}\n'
    return lambda command: run("bash", pinned + command, tmp_path, PATH=path, AWS_ENDPOINT_URL=moto)


def run(shell, command, folder, **env):
    """The command's own exit status, from a shell that must outlive it."""
    script = f'{command}\necho "alive $?"\n'
    result = subprocess.run(
        [shell], input=script, cwd=folder, env=os.environ | env, capture_output=True, text=True
    )
    assert not (folder / "ran").exists()
    return int(result.stdout.rpartition("alive ")[2]), result.stderr
