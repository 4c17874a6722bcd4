"""Real Terraform against moto, with the service reading the calls that it makes."""

import json
import os

import pytest

from detector.util.durations import DAY
from tests.deploy.checkers import run
from tests.support.records import lines, shifted
from tests.support.tools import AWS_PROVIDER, TERRAFORM
from tests.support.trail import recording

ROLE = """
provider "aws" {
  region                  = "us-east-1"
  skip_metadata_api_check = true
}
locals {
  reads = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "s3:GetObject", Resource = "*" }]
  })
}
resource "aws_iam_role" "api" {
  name = "api"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}
"""  # noqa: E501
INLINE = """
resource "aws_iam_role_policy" "app" {
  role   = aws_iam_role.api.name
  name   = "app"
  policy = local.reads
}
"""
MANAGED = """
resource "aws_iam_policy" "storage" {
  name   = "storage"
  policy = local.reads
}
resource "aws_iam_role_policy_attachment" "storage" {
  role       = aws_iam_role.api.name
  policy_arn = %s
}
"""


@pytest.mark.timeout(600)
def test_a_move_to_a_managed_policy_pages_when_it_breaks_and_resolves_when_mended(
    account, service, pagerduty, tmp_path
):
    running = service(receivers=[pagerduty.config])
    with recording(account, running.trail) as url:
        env = {"AWS_ENDPOINT_URL": url, "CHECKPOINT_DISABLE": "1", "TF_CLI_CONFIG_FILE": os.devnull}

        def terraform(text, *args, expect=0):
            (tmp_path / "main.tf").write_text(ROLE + text)
            return run(TERRAFORM, *args, "-no-color", cwd=tmp_path, env=env, expect=expect)

        terraform(INLINE, "init", f"-plugin-dir={AWS_PROVIDER.require()}")
        terraform(INLINE, "apply", "-auto-approve")
        # Taking back what was given within the hour is only a warning.
        set_up = map(json.loads, running.trail.read_text().splitlines())
        running.trail.write_text(lines(shifted(set_up, -DAY)))
        running.start()

        typo = MANAGED % '"${aws_iam_policy.storage.arn}e"'
        assert "NoSuchEntity" in terraform(typo, "apply", "-auto-approve", expect=1)
        [page] = running.until(lambda: pagerduty.firing)
        [incident] = running.incidents()
        assert (incident["id"], incident["subject"]) == (page, "role/api")
        assert incident["lost"]["actions"] == ["s3:GetObject"]

        terraform(MANAGED % "aws_iam_policy.storage.arn", "apply", "-auto-approve")
        running.until(lambda: not pagerduty.firing)
    assert pagerduty.actions == [("trigger", page), ("resolve", page)]
    assert [each["resolution"] for each in running.incidents()] == ["restored"]
