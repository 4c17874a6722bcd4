"""An EKS cluster's access entries, and the access policies that go with them."""

from urllib.parse import quote

import pytest

from tests.correlation.folding import create_role, delete_role, incidents, only
from tests.restore.emulated import in_shell, new_account, save_scan
from tests.support.command import detector_json, scan
from tests.support.eks import described, serving_cluster
from tests.support.records import ACCOUNT, denied, lines, record
from tests.support.service import without_ids

ROLE = f"arn:aws:iam::{ACCOUNT}:role/orders-api"
POLICY = "arn:aws:eks::aws:cluster-access-policy/AmazonEKS{}Policy".format
SHOP, EVERYWHERE = {"type": "namespace", "namespaces": ["shop"]}, {"type": "cluster"}
SETTINGS = {"type": "STANDARD", "username": "orders", "kubernetesGroups": ["deployers"]}
INVALID = ("InvalidParameterException", "The specified kubernetesGroups is invalid.")
DAY = 86400


def on_entry(at, action, request=None, principal=ROLE, **options):
    named = principal if action == "CreateAccessEntry" else quote(principal, safe="")
    request = {"name": "main", "principalArn": named, **(request or {})}
    return record(at, f"eks:{action}", request, **options)


def create(at, settings=SETTINGS, **options):
    return on_entry(at, "CreateAccessEntry", settings, **options)


def delete(at, **options):
    return on_entry(at, "DeleteAccessEntry", **options)


def associate(at, name="Edit", scope=SHOP, **options):
    request = {"policyArn": POLICY(name), "accessScope": scope}
    return on_entry(at, "AssociateAccessPolicy", request, **options)


def disassociate(at, name="Edit", **options):
    request = {"policyArn": quote(POLICY(name), safe="")}
    return on_entry(at, "DisassociateAccessPolicy", request, **options)


def answered(call):
    """The record with the answer that EKS gives."""
    request = {key: value for key, value in call["requestParameters"].items() if key != "name"}
    return call | {"responseElements": {"accessEntry": described(ROLE, request)}}


def replaced(after=1):
    return [delete(0), create(after, error=INVALID)]


def test_a_refused_replacement_pages_until_the_entry_and_its_policy_are_back():
    story = [create(-DAY), associate(-DAY + 1), disassociate(-1), *replaced()]
    incident = only(*story)
    assert (incident.rule, incident.subject) == ("eks-access-entry-lost", "cluster/main")
    assert incident.missing == [f"AmazonEKSEditPolicy for {ROLE}", ROLE]
    assert only(*story, create(60, by="on-call")).missing == [f"AmazonEKSEditPolicy for {ROLE}"]
    mended = only(*story, create(60, by="on-call"), associate(61, by="on-call"))
    assert mended.resolution == "restored"


def test_a_healthy_replacement_is_no_incident_but_a_policy_that_cannot_follow_it_pages():
    story = [create(-DAY), associate(-DAY + 1), delete(0), create(1)]
    assert incidents(*story, associate(2), now=900) == []
    incident = only(*story, associate(2, error=INVALID))
    assert incident.rule == "eks-access-policy-lost"
    assert incident.missing == [f"AmazonEKSEditPolicy for {ROLE}"]


def test_the_entry_of_a_renamed_role_replaces_the_old_one():
    story = [create(-DAY), delete(0), create(1, principal=f"{ROLE}-v2", error=INVALID)]
    assert only(*story).missing == [ROLE]
    assert only(*story, create(60, principal=f"{ROLE}-v2")).resolution == "restored"


def test_an_entry_has_no_say_in_a_call_to_aws():
    cluster = f"arn:aws:eks:us-east-1:{ACCOUNT}:cluster/main"
    assert incidents(delete(0), denied(30, "eks:DescribeCluster", resource=cluster), now=900) == []


def test_a_recreated_role_needs_a_new_entry_and_an_update_will_not_do():
    story = [create_role(-2 * DAY), create(-DAY), delete_role(0), create_role(1)]
    updated = [on_entry(60, "UpdateAccessEntry", SETTINGS), associate(61)]
    incident = only(*story, *updated, now=900)
    assert (incident.rule, incident.is_open) == ("access-in-use-removed", True)
    assert incident.missing == ["its access entry on cluster/main"]
    assert incidents(*story, delete(60), create(61), now=900) == []


@pytest.mark.slow
def test_history_shows_that_a_deletion_takes_the_policies_for_good(tmp_path):
    trail, nodes = tmp_path / "trail.jsonl", answered(create(60, {"type": "EC2_LINUX"}))
    trail.write_text(lines([create(-DAY), associate(-DAY + 1), delete(0), nodes]))
    history = detector_json("history", "cluster/main", "--from", trail)
    assert history["changes"][2]["lost"] == [
        "kubernetes:group/deployers",
        "kubernetes:policy/AmazonEKSEditPolicy",
        "kubernetes:type/STANDARD",
        "kubernetes:username/orders",
    ]
    [held] = history["holds"]
    assert held["document"] == {"principalArn": ROLE, "type": "EC2_LINUX"}


@pytest.mark.slow
def test_a_store_too_forgets_the_policies_of_an_earlier_entry(service):
    earlier = [create(-9 * DAY), associate(-9 * DAY + 1, "ClusterAdmin"), delete(-8 * DAY)]
    story = [*earlier, create(-7 * DAY), on_entry(-6 * DAY, "UpdateAccessEntry", SETTINGS)]
    story += [associate(-5 * DAY), *replaced()]
    [expected] = without_ids(scan("-", stdin=lines(story))["incidents"])
    running = service().start()
    running.feed(story[::-1])
    running.until(lambda: without_ids(running.incidents()) == [expected])
    calls = running.incidents()[0]["restore"]["calls"]
    assert [call["parameters"].get("policyArn") for call in calls] == [None, POLICY("Edit")]


@pytest.fixture
def cluster():
    with serving_cluster() as served:
        yield served


@pytest.fixture
def restore(cluster, moto, tmp_path):
    """Runs `restore --yes` on a story, and returns its steps."""
    cloud = new_account(moto)

    def run(story, *options, expect=0):
        report = save_scan(
            [call | {"recipientAccountId": cloud.account} for call in story], tmp_path
        )
        command = ("restore", "--from", report, "--yes", *options)
        return detector_json(*command, env=cloud.env | cluster.env, expect=expect)["steps"]

    return run


@pytest.mark.slow
@pytest.mark.parametrize("refused_after", [1, 600])
def test_restore_gives_back_what_was_there_and_no_more(refused_after, cluster, restore):
    narrower = answered(on_entry(-7200, "UpdateAccessEntry", {"kubernetesGroups": ["readers"]}))
    story = [create(-DAY), associate(-DAY + 1), associate(-DAY + 2, "View", EVERYWHERE), narrower]
    story += [associate(-DAY + 3, "Admin"), disassociate(-3600, "Admin", by="security")]
    story += [create(-DAY, principal=f"{ROLE}2"), associate(-DAY + 1, principal=f"{ROLE}2")]
    story += [disassociate(-1), *replaced(refused_after)]
    assert [step["status"] for step in restore(story)] == ["done"] * 3
    assert cluster.entries == {ROLE: {"type": "STANDARD", "kubernetesGroups": ["readers"]}}
    assert cluster.policies == {ROLE: {POLICY("Edit"): SHOP, POLICY("View"): EVERYWHERE}}
    assert {step["reason"] for step in restore(story)} == {"It is already in place."}


@pytest.mark.slow
def test_an_administrators_policy_is_risky_and_a_newer_scope_is_left_alone(cluster, restore):
    story = [create(-DAY), associate(-DAY + 1, "ClusterAdmin", EVERYWHERE), *replaced()]
    entry, policy = restore(story, expect=1)
    assert (entry["status"], policy["risks"]) == ("done", ["makes an administrator of a cluster"])
    assert (cluster.entries, cluster.policies) == ({ROLE: SETTINGS}, {})
    cluster.policies[ROLE] = {POLICY("ClusterAdmin"): SHOP}
    restore(story, "--allow-risky", expect=1)
    assert cluster.policies == {ROLE: {POLICY("ClusterAdmin"): SHOP}}


@pytest.mark.parametrize(
    "before", [[], [create(-DAY), on_entry(-3600, "UpdateAccessEntry", {"username": "x"})]]
)
def test_an_entry_that_is_not_wholly_known_is_not_guessed(before, cluster, restore):
    [step] = restore([*before, *replaced()], expect=1)
    assert (step["call"], cluster.entries) == (None, {})
    assert "was never seen" in step["reason"]


@pytest.mark.slow
def test_the_printed_command_makes_the_entry_and_its_policy_once(cluster, moto):
    cloud = new_account(moto)
    story = [create(-DAY), associate(-DAY + 1), *replaced()]
    story = [call | {"recipientAccountId": cloud.account} for call in story]
    command = scan("-", stdin=lines(story))["incidents"][0]["recovery"][0]["command"]
    assert in_shell(cloud, command, **cluster.env).returncode == 0
    assert cluster.entries == {ROLE: SETTINGS}
    assert cluster.policies == {ROLE: {POLICY("Edit"): SHOP}}
    assert "Nothing was changed" in in_shell(cloud, command, **cluster.env).stderr
