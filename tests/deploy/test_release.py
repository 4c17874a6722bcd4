"""The workflows, and the script that packages a release. Nothing is pushed."""

import os
import subprocess
import tomllib

import yaml

from tests.deploy.checkers import DEPLOY, ROOT, run
from tests.support.tools import ACTIONLINT, HELM

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
WORKFLOWS = ROOT / ".github/workflows"


def package(tag, folder):
    path = f"{HELM.require().parent}{os.pathsep}{os.environ['PATH']}"
    command = [ROOT / ".ci/package", tag, "registry.example/team/detector", folder]
    return subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)


def test_the_workflows_pass_actionlint():
    run(ACTIONLINT, *WORKFLOWS.iterdir(), cwd=ROOT)


def test_only_a_job_that_waits_for_the_tests_and_the_version_check_may_write():
    release = yaml.safe_load((WORKFLOWS / "release.yaml").read_text())

    def waits_for(name):
        needs = release["jobs"][name].get("needs", [])
        needs = [needs] if isinstance(needs, str) else needs
        return set(needs).union(*map(waits_for, needs))

    writers = [n for n, job in release["jobs"].items() if "write" in job["permissions"].values()]
    assert release["permissions"] == {}
    assert writers
    assert all(waits_for(name) >= {"test", "package"} for name in writers)


def test_a_tag_that_is_not_the_version_packages_nothing(tmp_path):
    result = package("v9.9.9", tmp_path)
    assert result.returncode == 1
    assert f"the tag is v9.9.9, but pyproject.toml has version {VERSION}" in result.stderr
    assert not any(tmp_path.iterdir())


def test_a_release_has_the_wheel_and_a_chart_that_runs_the_published_image(tmp_path):
    result = package(f"v{VERSION}", tmp_path / "dist")
    assert result.returncode == 0, result.stderr
    assert (tmp_path / f"dist/cloudtrail_detector-{VERSION}-py3-none-any.whl").is_file()
    values = yaml.safe_load((DEPLOY / "helm/example-values.yaml").read_text())
    del values["image"]
    chart = tmp_path / f"dist/cloudtrail-detector-{VERSION}.tgz"
    manifests = run(HELM, "template", chart, "--values", "-", stdin=yaml.dump(values))
    assert f'image: "registry.example/team/detector:{VERSION}"' in manifests
