"""Accounts from AWS Organizations, on moto."""

import asyncio
import json
import signal
import threading
import time

import boto3
import pytest

from detector.accounts import Account, AccountDirectory, Member, OrganizationSettings
from detector.alerting.routing import is_routed
from detector.config import Config
from detector.doctor.accounts import check_grouping
from detector.receivers.settings import AlertmanagerSettings, LogSettings
from detector.sources.organization import read_members
from detector.util.durations import format_time
from tests.correlation.folding import incidents
from tests.support.proxy import answer, refusal
from tests.support.records import ACCOUNT, GOOD, loss, seconds_until_now

NO_AWS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}


class Organization:
    def __init__(self, account):
        self.url, self.client = account.url, account.client("organizations")
        self.client.create_organization()
        self.root = self.client.list_roots()["Roots"][0]["Id"]

    def unit(self, name, parent=None):
        made = self.client.create_organizational_unit(ParentId=parent or self.root, Name=name)
        return made["OrganizationalUnit"]["Id"]

    def join(self, name, unit=None, **tags):
        made = self.client.create_account(
            AccountName=name,
            Email=f"{name}@example.com",
            Tags=[{"Key": key, "Value": value} for key, value in tags.items()],
        )["CreateAccountStatus"]["AccountId"]
        if unit:
            move = {"SourceParentId": self.root, "DestinationParentId": unit}
            self.client.move_account(AccountId=made, **move)
        return made

    def give_a_role(self, member):
        granted = boto3.client("sts", endpoint_url=self.url).assume_role(
            RoleArn=f"arn:aws:iam::{member}:role/admin", RoleSessionName="test"
        )["Credentials"]
        iam = boto3.client(
            "iam",
            endpoint_url=self.url,
            aws_access_key_id=granted["AccessKeyId"],
            aws_secret_access_key=granted["SecretAccessKey"],
            aws_session_token=granted["SessionToken"],
        )
        iam.create_role(RoleName="orders-api", AssumeRolePolicyDocument="{}")
        iam.put_role_policy(RoleName="orders-api", PolicyName="app", PolicyDocument=GOOD)


@pytest.fixture
def organization(account):
    return Organization(account)


def webhook(hook, name, **routing):
    return {"type": "webhook", "name": name, "url": hook.url, **routing}


def accounts_told(hook):
    return {each["account"] for body in hook.accepted for each in body["incidents"]}


def beat(running, account):
    event = {"detail-type": "Scheduled Event", "account": account, "region": "us-east-1"}
    with running.trail.open("a") as trail:
        trail.write(json.dumps(event | {"time": format_time(time.time())}) + "\n")
    running.until(lambda: running.metric("detector_heartbeat_timestamp_seconds", account=account))


def is_expected(running, account):
    return running.metric("detector_heartbeat_expected", account=account)


def checks_of(running):
    report = running.command("doctor", "--format", "json", expect=None)
    return {each["check"]: each for each in json.loads(report.stdout)["checks"]}


def test_an_account_that_joins_is_named_routed_snapshotted_and_missed_until_it_closes(
    account, organization, service, endpoint
):
    prod, sandbox = endpoint(), endpoint()
    running = service(
        env=account.env,
        organization={"refresh_every": 1, "role": f"arn:aws:iam::{account.id}:role/reader"},
        without_heartbeats=["master"],
        iam={"role": "reader"},
        receivers=[
            webhook(prod, "prod", labels={"ou_path": "Root/Workloads/*", "env": "prod"}),
            webhook(sandbox, "sandbox", labels={"env": "sandbox"}),
        ],
    ).start()
    running.until(lambda: running.metric("detector_organization_reads_total", outcome="ok"))

    running.process.send_signal(signal.SIGSTOP)  # So that it finds the account complete.
    unit = organization.unit("Shops", organization.unit("Workloads"))
    shop = organization.join("shop", unit, env="prod", **{"cost-centre": "7"})
    organization.give_a_role(shop)
    running.process.send_signal(signal.SIGCONT)
    history = "/api/v1/history?subject=role/orders-api&account=shop"
    running.until(lambda: json.loads(running.get(history)[1]).get("holds"))
    assert (is_expected(running, shop), is_expected(running, account.id)) == (1, 0)
    heartbeats = checks_of(running)["heartbeats"]
    assert heartbeats["status"] == "warn"
    assert heartbeats["detail"] == f"none on record from shop ({shop})"

    running.feed(loss(seconds_until_now(), account=shop))
    (told,) = running.until(lambda: prod.accepted)[0]["incidents"]
    assert told["account_name"] == "shop"
    assert told["account_labels"] == {
        "ou": "Shops",
        "ou_path": "Root/Workloads/Shops",
        "env": "prod",
        "cost_centre": "7",
    }
    assert told["recovery"][0]["document"] == json.loads(GOOD)
    assert not sandbox.requests

    beat(running, shop)
    organization.client.close_account(AccountId=shop)
    running.until(lambda: not is_expected(running, shop))
    assert not running.metric("detector_heartbeat_timestamp_seconds", account=shop)
    assert f"shop ({shop})" in running.get("/")[1]


def test_with_organizations_down_names_outlive_a_restart_and_a_new_account_still_pages(
    account, organization, service, endpoint, proxy, postgres
):
    shop, blog = (organization.join(name, env="prod", owner=name) for name in ("shop", "blog"))
    muted, lab = organization.join("muted", env="prod"), organization.join("lab", env="sandbox")
    gate, pager = proxy(account.url), endpoint()
    running = service(
        store=postgres.new_database(),
        env={"AWS_ENDPOINT_URL": gate.url},
        organization=True,
        receivers=[webhook(pager, "pager", labels={"env": "prod"})],
    ).start()
    running.until(lambda: is_expected(running, shop))
    running.stop()

    online, running.env = running.env, running.env | NO_AWS
    running.command("silence", "add", "--account", "muted", "--for", "1h", "--reason", "planned")
    running.env, hung = online, threading.Event()
    gate.faults["ListRoots"] = lambda call: hung.wait(120) and refusal("AccessDeniedException")
    new = organization.join("new", env="sandbox")
    members = (shop, blog, muted, lab, new)
    running.feed([call for each in members for call in loss(seconds_until_now(), account=each)])
    try:
        running.start().until(lambda: accounts_told(pager) >= {shop, blog, new})
    finally:
        hung.set()
    assert accounts_told(pager) == {shop, blog, new}
    # Nothing routes by `owner`, so it does not split the rollout.
    alerts = {each["account"]: each["alert_id"] for each in running.incidents()}
    assert alerts[shop] == alerts[blog] != alerts[lab]
    running.until(lambda: running.metric("detector_organization_reads_total", outcome="failed"))
    checks = checks_of(running)
    assert checks["organization"]["status"] == "fail"
    assert "organizations:ListRoots" in checks["organization"]["detail"]
    assert f"shop ({shop})" in checks["heartbeats"]["detail"]

    # The incident has the organisation read early, which then shows the account.
    del gate.faults["ListRoots"]
    running.until(lambda: is_expected(running, new))


def test_an_open_incident_is_routed_again_when_its_account_is_tagged(
    account, organization, service, endpoint, proxy
):
    shop, gate, pager = organization.join("shop"), proxy(account.url), endpoint()

    def a_page_for_each(call):
        accounts = call.forward_json({"ParentId": call.json["ParentId"]})["Accounts"]
        index = int(call.json.get("NextToken", 0))
        more = {"NextToken": str(index + 1)} if accounts[index + 1 :] else {}
        return answer({"Accounts": accounts[index : index + 1], **more})

    # More than the client's own retries.
    throttles = [refusal("TooManyRequestsException")] * 3
    gate.faults["ListAccountsForParent"] = a_page_for_each
    gate.faults["ListTagsForResource"] = lambda call: throttles and throttles.pop()
    running = service(
        env={"AWS_ENDPOINT_URL": gate.url},
        organization={"refresh_every": 1},
        receivers=[webhook(pager, "pager", labels={"env": "prod"})],
    ).start()
    running.until(lambda: is_expected(running, shop))
    running.feed(loss(seconds_until_now(), account=shop))
    running.until(lambda: running.incidents()[0]["alert_id"])
    assert not pager.requests
    organization.client.tag_resource(ResourceId=shop, Tags=[{"Key": "env", "Value": "prod"}])
    running.until(lambda: accounts_told(pager) == {shop})
    assert not running.metric("detector_organization_reads_total", outcome="failed")


def directory(*members, configured=None, excused=(), **settings):
    made = AccountDirectory(configured or {}, OrganizationSettings(**settings), excused)
    made.learn(members)
    return made


def member(key, name="shop", units=("Root",), is_active=True, **tags):
    return Member(key, name, units, tags, is_active)


def test_tags_become_valid_labels_that_replace_none_of_an_alerts_own():
    tags = {"a:b c": "1", "2nd": "2", "région": "3", "severity": "info", "ou": "mine"}
    tags["drill"] = "true"
    assert directory(member("1", **tags)).get("1").labels == {
        "a_b_c": "1",
        "tag_2nd": "2",
        "r_gion": "3",
        "tag_severity": "info",
        "tag_ou": "mine",
        "tag_drill": "true",
        "ou": "Root",
        "ou_path": "Root",
    }


def test_the_config_chooses_the_tags_and_overrides_label_by_label():
    found = directory(
        member("1", env="dev", team="web", owner="me"),
        member("2", "blog"),
        configured={"1": Account(labels={"env": "prod"}), "2": "journal"},
        tags=["env", "team"],
    )
    assert found.names == {"1": "shop", "2": "journal"}
    assert found.get("1").labels == {"env": "prod", "team": "web", "ou": "Root", "ou_path": "Root"}


def test_a_name_stands_for_the_one_active_account_that_has_it():
    reused = (member("1"), member("2", is_active=False))
    assert directory(*reused, member("3", "twin"), member("4", "twin")).ids == {"shop": "1"}


def test_who_owes_heartbeats():
    members = (member("1"), member("2", units=("Root", "Labs", "A")), member("3", is_active=False))
    found = directory(*members, configured={"4": "partner"}, excused=["Root/Labs*"])
    assert found.owing_heartbeats([], sources=2) == ["1", "4"]

    only_named = AccountDirectory({"4": "partner"}, None, [])
    only_named.learn(members)
    assert only_named.owing_heartbeats([], sources=1) == []
    assert only_named.owing_heartbeats(["1"], sources=1) == ["4"]
    # The module's own heartbeat, beside a trail that covers the rest.
    assert only_named.owing_heartbeats(["1"], sources=2) == []
    assert only_named.owing_heartbeats(["1", "2"], sources=2) == ["4"]


def test_doctor_names_the_tags_that_would_split_a_rollout():
    def warnings(receiver, **settings):
        config = Config(organization=OrganizationSettings(**settings), receivers=[receiver])
        config.directory.learn(member(str(n), owner=str(n), env=str(n % 3)) for n in range(20))
        return [each.detail for each in check_grouping(config)]

    alertmanager = AlertmanagerSettings(urls=["http://127.0.0.1:9093"])
    (warning,) = warnings(alertmanager)
    assert "differ in owner," in warning
    assert warnings(alertmanager, tags=["env"]) == warnings(LogSettings()) == []


@pytest.mark.parametrize(
    ("routing", "is_told"),
    [
        ({"accounts": ["prod-*"]}, True),
        ({"accounts": ["999999999999"]}, False),
        ({"accounts": ["prod-*", f"!{ACCOUNT}"]}, False),
        ({"labels": {"env": "prod"}, "rules": ["other"]}, False),
    ],
)
def test_for_an_unread_account_only_its_name_and_labels_are_waived(routing, is_told):
    config = Config(organization=OrganizationSettings())
    assert is_routed(config, LogSettings(**routing), incidents(*loss())[0]) is is_told


def test_a_member_has_the_ids_of_its_units_and_knows_whether_it_manages(organization, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", organization.url)
    prod = organization.unit("prod")
    shop = organization.join("shop", europe := organization.unit("europe", prod))
    members = {one.id: one for one in asyncio.run(read_members(OrganizationSettings()))}
    assert members[shop].unit_ids == (organization.root, prod, europe)
    management = organization.client.describe_organization()["Organization"]["MasterAccountId"]
    assert [key for key, one in members.items() if one.is_management] == [management]
