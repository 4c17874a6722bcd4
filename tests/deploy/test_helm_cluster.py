"""The chart on a real API server, under Pod Security `restricted`. No pod runs there.

Each archive in releases/ is a release's `git archive --format=tar.gz TAG:deploy/helm`.
"""

import json
import tarfile
import uuid
from pathlib import Path

import pytest
import yaml

from tests.deploy.checkers import DEPLOY
from tests.deploy.test_helm import CHART, OWN_RULE, POSTGRES
from tests.support.kubernetes import definition, namespace

TODAY = DEPLOY / "helm"
RELEASES = sorted(Path(__file__).with_name("releases").glob("*.tar.gz"))
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
MONITORING = [
    definition(kind, "monitoring.coreos.com", namespaced=True, version="v1")
    for kind in ("ServiceMonitor", "PrometheusRule")
]
DRILLS = {
    "drill": {"enabled": True},
    "config": {
        "drills": {"accounts": ["111122223333"]},
        "receivers": [{"type": "pagerduty", "routing_key": "${PAGERDUTY_KEY}", "drills": True}],
    },
}
EVERYTHING = {
    **POSTGRES,
    **DRILLS,
    "replicas": 3,
    "ingress": {"tlsSecret": "certificate"},
    "rules": {"our-own.yaml": OWN_RULE},
    "env": [{"name": "AWS_REGION", "value": "us-east-1"}],
    "envFrom": [{"secretRef": {"name": "more"}}],
    "imagePullSecrets": [{"name": "registry"}],
    "podLabels": {"team": "platform"},
    "podAnnotations": {"team": "platform"},
    "priorityClassName": "system-cluster-critical",
    "nodeSelector": {"kubernetes.io/os": "linux"},
    "tolerations": [{"operator": "Exists"}],
    "extraVolumes": [{"name": "ca", "secret": {"secretName": "ca"}}],
    "extraVolumeMounts": [{"name": "ca", "mountPath": "/etc/ca"}],
}


class Release:
    """A Helm release, in a namespace of its own."""

    def __init__(self, cluster):
        self._cluster, name = cluster, f"test-{uuid.uuid4().hex[:8]}"
        self._in_namespace = f"--namespace={name}"
        cluster.create(namespace(name, RESTRICTED))

    def helm(self, command, *args, **options):
        return self._cluster.helm(command, "prod", *args, self._in_namespace, **options)

    def deploy(self, folder, values=None, *, reuse=False, expect=0):
        """Installs or upgrades to the folder's chart, from its example values or the last ones."""
        base = "--reuse-values" if reuse else f"--values={folder / 'example-values.yaml'}"
        flags = ("--install", base, "--values=-")
        stdin = json.dumps(values or {})
        return self.helm("upgrade", folder / CHART.name, *flags, stdin=stdin, expect=expect)

    def specs(self):
        """The `spec` of each workload and claim as the server holds it, by kind."""
        kinds = "deployments,cronjobs,persistentvolumeclaims"
        found = self._cluster.kubectl("get", kinds, self._in_namespace, "--output=json")
        return {item["kind"]: item["spec"] for item in json.loads(found)["items"]}

    def admit_pods(self, specs, expect=0):
        """Asks for the pods that the controllers would. Pod Security refuses only a pod itself."""
        templates = [specs["Deployment"]["template"]]
        if "CronJob" in specs:
            templates.append(specs["CronJob"]["jobTemplate"]["spec"]["template"])
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "pod-"}}
        pods = (pod | {"spec": template["spec"]} for template in templates)
        flags = ("--dry-run=server", self._in_namespace)
        return self._cluster.create(*pods, flags=flags, expect=expect)


@pytest.fixture
def release(kubernetes):
    kubernetes.define(MONITORING)
    yield Release(kubernetes)
    kubernetes.kubectl("delete", "storageclasses", "--all")


@pytest.fixture(params=RELEASES, ids=lambda path: path.name.removesuffix(".tar.gz"))
def released(request, tmp_path):
    """The folder with a release's chart and example values."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def storage_class(name, *, default):
    annotations = {"storageclass.kubernetes.io/is-default-class": json.dumps(default)}
    return {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": name, "annotations": annotations},
        "provisioner": "ebs.csi.aws.com",
    }


def test_it_installs_moves_to_postgresql_with_every_option_and_rolls_back(release):
    release.deploy(TODAY)
    on_sqlite = release.specs()
    release.admit_pods(on_sqlite)

    release.deploy(TODAY, EVERYTHING)
    specs = release.specs()
    assert specs["Deployment"]["strategy"]["type"] == "RollingUpdate"
    assert release.admit_pods(specs).count(" created ") == 2
    del specs["Deployment"]["template"]["spec"]["securityContext"]
    assert 'violates PodSecurity "restricted' in release.admit_pods(specs, expect=1)

    release.helm("rollback")
    assert release.specs() == on_sqlite


def test_a_release_upgrades_with_todays_example_or_its_own_values_and_rolls_back(
    release, released, kubernetes
):
    kubernetes.create(storage_class("gp3", default=True))
    release.deploy(released)
    before = release.specs()

    release.deploy(TODAY, DRILLS, reuse=True)
    specs = release.specs()
    release.admit_pods(specs)
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())["drill"]
    [drill] = specs["CronJob"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    assert specs["CronJob"]["schedule"] == defaults["schedule"]
    assert {f"--{key}={defaults[key]}" for key in ("timeout", "role")} <= set(drill["args"])

    release.deploy(TODAY)
    assert release.specs()["PersistentVolumeClaim"] == before["PersistentVolumeClaim"]
    release.helm("rollback", 1)
    assert release.specs() == before


def test_a_release_on_postgresql_upgrades_and_then_moves_to_sqlite(release, released):
    release.deploy(released, POSTGRES)
    release.deploy(TODAY, POSTGRES)
    release.deploy(TODAY)
    assert release.specs()["Deployment"]["strategy"] == {"type": "Recreate"}


def test_a_claim_that_could_never_be_bound_is_refused_and_one_that_exists_keeps_its_class(
    release, kubernetes
):
    no_class = {"persistence": {"storageClass": ""}}
    kubernetes.create(storage_class("gp2", default=False))
    assert "persistence.storageClass (there is: gp2)" in release.deploy(TODAY, no_class, expect=1)

    release.deploy(TODAY)
    notes = release.deploy(TODAY, {"persistence": {"storageClass": "gp3"}})
    assert "persistence.storageClass (gp3) was not applied" in notes
    release.helm("uninstall")
    assert release.specs().keys() == {"PersistentVolumeClaim"}
    assert "was not applied" not in release.deploy(TODAY, no_class)
    assert release.specs()["PersistentVolumeClaim"]["storageClassName"] == "gp2"


def test_with_a_default_class_the_values_need_name_none(release, kubernetes):
    kubernetes.create(storage_class("gp3", default=True))
    release.deploy(TODAY, {"persistence": {"storageClass": ""}})
    assert release.specs()["PersistentVolumeClaim"]["storageClassName"] == "gp3"
