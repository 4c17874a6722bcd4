"""The chart as Helm renders it, with no cluster."""

import json

import pytest
import yaml

from tests.deploy.checkers import DEPLOY, ROOT, run
from tests.support.records import loss
from tests.support.tools import HELM, PROMTOOL

CHART = DEPLOY / "helm/cloudtrail-detector"
EXAMPLE = ("--values", DEPLOY / "helm/example-values.yaml")
POSTGRES = {"postgres": {"urlSecret": {"name": "database"}}}
OWN_RULE = (ROOT / "rules/policy-rejected.yaml").read_text().replace("policy-rejected", "our-own")


def template(values, *flags, **options):
    arguments = ("template", "prod", CHART, "--namespace", "ops", *EXAMPLE, "--values", "-")
    return run(HELM, *arguments, *flags, stdin=json.dumps(values), **options)


def render(values):
    """By kind, with what the name adds to the release's, as in `ConfigMap-rules`."""
    return {
        each["kind"] + each["metadata"]["name"].removeprefix("prod-cloudtrail-detector"): each
        for each in yaml.safe_load_all(template(values))
    }


def alerts_in(manifests):
    groups = manifests["PrometheusRule"]["spec"]["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"]}


def test_it_passes_lint():
    run(HELM, "lint", "--strict", CHART, *EXAMPLE)


def test_sqlite_gets_a_volume_and_one_pod_at_a_time():
    manifests = render({})
    deployment = manifests["Deployment"]["spec"]
    assert (deployment["replicas"], deployment["strategy"]) == (1, {"type": "Recreate"})
    claim = {"claimName": manifests["PersistentVolumeClaim"]["metadata"]["name"]}
    volumes = deployment["template"]["spec"]["volumes"]
    assert {"name": "data", "persistentVolumeClaim": claim} in volumes
    assert manifests["PersistentVolumeClaim"]["spec"]["storageClassName"] == "gp2"
    assert "eks.amazonaws.com/role-arn" in manifests["ServiceAccount"]["metadata"]["annotations"]


def test_with_no_cluster_to_ask_for_its_storage_classes_it_renders_for_eks():
    """As in Argo CD."""
    no_class = {"persistence": {"storageClass": ""}}
    assert "PersistentVolumeClaim" in template(no_class, "--kube-version=v1.33.4-eks-e386d34")


def test_alerts_link_to_the_ingress_and_carry_the_namespace_for_the_operators_routes():
    receivers = [
        {"type": "alertmanager"},
        {"type": "alertmanager", "extra_labels": {"namespace": "theirs"}},
        {"type": "slack"},
    ]
    manifests = render({"config": {"receivers": receivers}})
    config = yaml.safe_load(manifests["ConfigMap"]["data"]["config.yaml"])
    (rule,) = manifests["Ingress"]["spec"]["rules"]
    assert config["external_url"] == f"https://{rule['host']}"
    assert rule["http"]["paths"][0]["backend"]["service"] == {
        "name": manifests["Service"]["metadata"]["name"],
        "port": {"name": manifests["Service"]["spec"]["ports"][0]["name"]},
    }
    labels = [each.get("extra_labels") for each in config["receivers"]]
    assert labels == [{"namespace": "ops"}, {"namespace": "theirs"}, None]


def test_postgres_gets_replicas_and_no_volume():
    manifests = render({**POSTGRES, "replicas": 3})
    deployment = manifests["Deployment"]["spec"]
    assert (deployment["replicas"], deployment["strategy"]["type"]) == (3, "RollingUpdate")
    assert "PodDisruptionBudget" in manifests
    assert "PersistentVolumeClaim" not in manifests


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"replicas": 2}, "use PostgreSQL"),
        ({"ingress": {"host": ""}}, "ingress.host"),
        ({"config": {"token": None, "write_token": None}}, "locked page"),
        ({"replicaCount": 2}, "replicaCount"),
        ({"config": {"sources": []}}, "nothing would be watched"),
        ({"config": {"store": "sqlite:///x.db"}}, "postgres.urlSecret.name"),
        ({"config": {"receivers": [{"type": "pagerduty", "routing_key": "hush"}]}}, "routing_key"),
        ({"config": {"token": "${MISSPELT}"}}, "${MISSPELT}"),
    ],
)
def test_it_refuses_values_that_cannot_work(values, reason):
    error = template(values, expect=1)
    assert reason in error
    assert "hush" not in error


@pytest.mark.parametrize(
    ("receiver", "incidents", "expected"),
    [
        ("pagerduty", "auto", False),
        ("alertmanager", "auto", False),
        ("slack", "auto", True),
        ("slack", False, False),
        ("pagerduty", True, True),
    ],
)
def test_an_incident_is_not_paged_twice(receiver, incidents, expected):
    values = {
        "config": {"receivers": [{"type": receiver}]},
        "prometheusRule": {"incidents": incidents},
    }
    assert ("CloudTrailIncident" in alerts_in(render(values))) is expected


def test_its_alerts_select_its_own_service(tmp_path):
    manifests = render({"prometheusRule": {"incidents": True, "alertLabels": {"team": "iam"}}})
    (tmp_path / "rules.yaml").write_text(yaml.dump(manifests["PrometheusRule"]["spec"]))
    run(PROMTOOL, "check", "rules", tmp_path / "rules.yaml")
    service = manifests["Service"]["metadata"]
    for alert in alerts_in(manifests).values():
        own = f'{{job="{service["name"]}", namespace="ops"'
        assert alert["expr"].count(own) == alert["expr"].count("{") > 0
        assert alert["labels"]["team"] == "iam"
    selector = manifests["ServiceMonitor"]["spec"]["selector"]["matchLabels"]
    assert selector.items() <= service["labels"].items()
    (dashboard,) = manifests["ConfigMap-dashboard"]["data"].values()
    assert json.loads(dashboard)["panels"]


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_the_rendered_config_starts_the_service(database, queue, service, tmp_path, request):
    values = {
        "rules": {"our-own.yaml": OWN_RULE},
        "config": {"sources": [queue.source], "receivers": []},
    }
    secrets = {"token": "a-long-token", "write-token": "another-long-token", "pagerduty": "k" * 32}
    if database == "postgresql":
        values |= POSTGRES
        secrets["url"] = request.getfixturevalue("postgres").new_database()
    manifests = render(values)
    (container,) = manifests["Deployment"]["spec"]["template"]["spec"]["containers"]

    # What Kubernetes would do, with a folder for the container's root and a port on loopback.
    text = manifests["ConfigMap"]["data"]["config.yaml"]
    mounts = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
    for name in ("data", "rules"):
        (tmp_path / name).mkdir()
        text = text.replace(mounts[name], str(tmp_path / name))
    for name, rule in manifests["ConfigMap-rules"]["data"].items():
        (tmp_path / "rules" / name).write_text(rule)
    env = {
        each["name"]: secrets[each["valueFrom"]["secretKeyRef"]["key"]]
        for each in container["env"]
        if "valueFrom" in each
    }
    config = yaml.safe_load(text)
    assert config.pop("listen") == f"0.0.0.0:{container['ports'][0]['containerPort']}"
    detector = service(env=env | queue.env, **config).start()

    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert detector.get(container[probe]["httpGet"]["path"])[0] == 200
    assert 'rule="our-own"' in detector.get("/metrics")[1]
    assert (tmp_path / "data/detector.db").exists() is (database == "sqlite")
    queue.send(loss())
    bearer = {"Authorization": f"Bearer {secrets['token']}"}
    detector.until(lambda: "orders-api" in detector.get("/api/v1/incidents", bearer)[1])
