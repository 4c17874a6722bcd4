"""The alert rules, the dashboard and the metrics reference, against real Prometheus and the real
service. Grafana itself is not run: its variables are filled in here."""

import json
import re
import time
import urllib.error
import urllib.parse
import urllib.request
from itertools import count

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from detector.service.web.app import build_app
from detector.util.durations import format_time
from tests.deploy.checkers import DEPLOY, ROOT, run
from tests.support.drills import drill_loss, drill_put
from tests.support.records import ACCOUNT, loss, put, record, seconds_until_now
from tests.support.servers import eventually, free_port, serving
from tests.support.tools import PROMETHEUS, PROMTOOL

JOB = "cloudtrail-detector"
RULE_FILES = sorted((DEPLOY / "prometheus").glob("*.rules.yaml"))
RULE_TESTS = DEPLOY / "prometheus/rules.test.yaml"
ALERTS = {
    rule["alert"]: rule["expr"]
    for path in RULE_FILES
    for group in yaml.safe_load(path.read_text())["groups"]
    for rule in group["rules"]
}
DASHBOARD = json.loads((ROOT / "grafana/dashboards/cloudtrail-detector.json").read_text())
PANELS = {each["title"]: each for each in DASHBOARD["panels"] if each["type"] != "row"}
REFERENCE = ROOT / "docs/metrics.md"


def heartbeat():
    return {
        "detail-type": "Scheduled Event",
        "account": ACCOUNT,
        "region": "us-east-1",
        "time": format_time(time.time()),
    }


def start_with_an_open_incident(service, pagerduty):
    service.configure(accounts={ACCOUNT: "production"})
    with service.trail.open("a") as trail:
        trail.write(json.dumps(heartbeat()) + "\n")
    service.configure(
        receivers=[pagerduty.config | {"drills": True}], drills={"accounts": [ACCOUNT]}
    )
    service.start().feed(drill_loss(seconds_until_now() - 60))
    service.until(lambda: service.logged("notified"))
    service.feed([drill_put(seconds_until_now()), *loss(seconds_until_now() - 120)])
    service.feed([record(seconds_until_now(), "ssm:GetParameter")])
    service.until(lambda: service.metric("detector_drill_last_success_timestamp_seconds"))
    return service


class Prometheus:
    def __init__(self, port):
        self._url = f"http://127.0.0.1:{port}/api/v1"

    def get(self, path, **parameters):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"{self._url}/{path}?{urllib.parse.urlencode(parameters)}") as answer:
                return json.load(answer)["data"]
        except urllib.error.HTTPError as error:
            with error:
                assert error.code == 503, error.read()  # It is still starting.
            return {"result": []}

    def values(self, query, account=".*"):
        variables = {"job": JOB, "account": account, "__rate_interval": "5m", "__range": "1h"}
        query = re.sub(r"\$(\w+)", lambda match: variables[match[1]], query)
        return [float(each["value"][1]) for each in self.get("query", query=query)["result"]]

    def panel(self, title, **variables):
        return self.values(PANELS[title]["targets"][0]["expr"], **variables)


@pytest.fixture
def scraped(service, postgres, pagerduty, tmp_path):
    """Prometheus, and the first of two replicas that it scrapes."""
    store = postgres.new_database()
    first = start_with_an_open_incident(service(store=store), pagerduty)
    (tmp_path / "quiet.jsonl").touch()
    quiet = {"type": "file", "name": "quiet", "path": str(tmp_path / "quiet.jsonl"), "delay": 0}
    second = service(store=store, sources=[quiet]).start()
    targets = [each.url.removeprefix("http://") for each in (first, second)]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": list(map(str, RULE_FILES)),
        "scrape_configs": [{"job_name": JOB, "static_configs": [{"targets": targets}]}],
    }
    (tmp_path / "prometheus.yaml").write_text(json.dumps(config))
    port = free_port()
    options = ["--config.file=prometheus.yaml", f"--web.listen-address=127.0.0.1:{port}"]
    with serving([PROMETHEUS.require(), *options], port, cwd=tmp_path):
        prometheus = Prometheus(port)
        eventually(lambda: prometheus.values("detector_incidents_open") == [1, 1])
        yield prometheus, first


def test_every_alert_rule_fires_and_stays_quiet_in_its_unit_tests():
    run(PROMTOOL, "test", "rules", RULE_TESTS)
    tests = yaml.safe_load(RULE_TESTS.read_text())["tests"]
    cases = {(c["alertname"], "exp_alerts" in c) for test in tests for c in test["alert_rule_test"]}
    assert cases == {(alert, fires) for alert in ALERTS for fires in (True, False)}


def test_every_query_returns_data_and_two_replicas_count_an_incident_once(scraped):
    prometheus, service = scraped
    queries = [target["expr"] for panel in PANELS.values() for target in panel["targets"]]
    numbers = count()

    def unanswered():
        """A rate needs a rise between two scrapes, so incidents keep opening and ending."""
        role, at = f"repaired-{next(numbers)}", seconds_until_now()
        service.feed([*loss(at - 60, role=role), put(at - 5, role=role)])
        return [query for query in queries if not prometheus.values(query)]

    eventually(lambda: not unanswered(), what=unanswered)
    for title in ("Critical incidents", "Open incidents"):
        assert prometheus.panel(title) == prometheus.panel(title, account=ACCOUNT) == [1]
    assert prometheus.panel("Critical incidents", account="444455556666") == [0]
    assert prometheus.panel("Time without permissions")[0] >= 120
    assert prometheus.values(ALERTS["CloudTrailIncident"]) == [1]

    for variable in DASHBOARD["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert prometheus.values(f"count by ({label}) ({selector})")
    selectors = {each for expr in ALERTS.values() for each in re.findall(r"\w+\{[^}]*\}", expr)}
    assert [each for each in selectors if not prometheus.values(each)] == []
    # Nothing is wrong with the detector, so only the incident is on its way to firing.
    eventually(
        lambda: (
            [each["labels"]["alertname"] for each in prometheus.get("alerts")["alerts"]]
            == ["CloudTrailIncident"]
        )
    )

    service.kill()
    eventually(lambda: sorted(prometheus.values("up")) == [0, 1])
    assert prometheus.panel("Critical incidents") == [1]


def test_every_panel_has_a_description_a_unit_and_the_chosen_data_source():
    for panel in PANELS.values():
        assert panel["description"]
        assert '"unit"' in json.dumps(panel["fieldConfig"])
        assert panel["datasource"]["uid"] == "${datasource}"


def test_the_metrics_pass_promtool_and_are_all_in_the_reference(service, pagerduty):
    text = start_with_an_open_incident(service(), pagerduty).get("/metrics")[1]
    run(PROMTOOL, "check", "metrics", stdin=text)
    served = {
        family.name + "_total" * (family.type == "counter"): (
            family.type,
            {label for sample in family.samples for label in sample.labels} - {"le"},
        )
        for family in text_string_to_metric_families(text)
        if family.name.startswith("detector_")
    }
    rows = re.findall(r"(?m)^\| `(detector_\w+)` \| (\w+) \|([^|]*)\|", REFERENCE.read_text())
    assert served == {name: (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows}


def test_every_route_and_alert_is_in_the_reference():
    routes = build_app(None).router.routes()
    served = {
        f"{each.method} {each.resource.canonical}" for each in routes if each.method != "HEAD"
    }
    assert served == set(re.findall(r"`((?:GET|POST|DELETE) /\S*)`", REFERENCE.read_text()))
    assert [alert for alert in ALERTS if f"| `{alert}` |" not in REFERENCE.read_text()] == []
