"""The checkers' word on the Dockerfile and the compose file. No image is built or run."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.deploy.checkers import DEPLOY, ROOT, run
from tests.support.command import detector
from tests.support.tools import COMPOSE, HADOLINT, PROMTOOL

DOCKERFILE = (ROOT / "Dockerfile").read_text()


@pytest.fixture(scope="module")
def services():
    text = run(COMPOSE, "-f", DEPLOY / "compose/compose.yaml", "config", "--format", "json")
    return json.loads(text)["services"]


def test_the_dockerfile_passes_hadolint():
    run(HADOLINT, ROOT / "Dockerfile")


def test_the_build_is_given_all_that_it_copies():
    copied = {
        name for line in re.findall(r"(?m)^COPY ([^-].*) \S+$", DOCKERFILE) for name in line.split()
    }
    assert copied == set(re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text()))
    assert all((ROOT / name).exists() for name in copied)


def test_the_image_runs_as_the_user_that_the_chart_expects():
    values = yaml.safe_load((DEPLOY / "helm/cloudtrail-detector/values.yaml").read_text())
    user = values["podSecurityContext"]["runAsUser"]
    assert user > 0
    assert re.findall(r"(?m)^USER (\d+)", DOCKERFILE) == [str(user)]


def test_compose_mounts_what_exists_and_opens_ports_only_on_loopback(services):
    assert set(services) == {"detector", "prometheus", "alertmanager", "grafana"}
    assert Path(services["detector"]["build"]["context"]) == ROOT
    for each in services.values():
        assert all(Path(volume["source"]).exists() for volume in each.get("volumes", ()))
        assert {port["host_ip"] for port in each["ports"]} == {"127.0.0.1"}


def test_the_demo_takes_the_options_that_compose_gives_it(services):
    detector(*services["detector"]["command"], "--help")


def test_the_prometheus_config_of_compose_passes_promtool():
    assert "rules found" in run(PROMTOOL, "check", "config", DEPLOY / "compose/prometheus.yaml")


def test_grafana_is_provisioned_from_where_compose_mounts_the_dashboard(services):
    provisioning = ROOT / "grafana/provisioning/dashboards/cloudtrail-detector.yaml"
    (provider,) = yaml.safe_load(provisioning.read_text())["providers"]
    mounts = {each["target"]: Path(each["source"]) for each in services["grafana"]["volumes"]}
    assert (mounts[provider["options"]["path"]] / "cloudtrail-detector.json").exists()
