"""A recreated role, where only an IAM snapshot shows the trust policies that name it."""

from detector.access.observed import principal_in
from detector.correlation.timelines import Timelines
from detector.incidents.iam_snapshots import snapshot_entries
from tests.correlation.folding import create_role, delete_role, incidents
from tests.support.records import ACCOUNT, START, record

ROLE = f"arn:aws:iam::{ACCOUNT}:role/orders-api"
RECREATED = [delete_role(0), create_role(1)]


def trusting(principal):
    statement = {"Effect": "Allow", "Principal": {"AWS": principal}, "Action": "sts:AssumeRole"}
    return {"Version": "2012-10-17", "Statement": [statement]}


def snapshots(*reads):
    """The entries of IAM snapshots, each a time, a role and the principal that it trusts."""
    ledger, entries = Timelines(), []
    for at, name, principal in reads:
        detail = {"RoleName": name, "Arn": ROLE.replace("orders-api", name)}
        observed = principal_in("Role", detail | {"AssumeRolePolicyDocument": trusting(principal)})
        entries += (new := snapshot_entries(ledger, ACCOUNT, observed, START + at, START + at))
        ledger.add(new)
        ledger.forget()
    return entries


def test_each_trust_policy_that_a_snapshot_showed_is_found():
    seen = snapshots((-3600, "billing", ROLE), (-3600, "reports", ROLE))
    [incident] = incidents(*RECREATED, also=seen, now=900)
    assert (incident.rule, incident.subject) == ("access-in-use-removed", "role/orders-api")
    assert incident.missing == [
        "its place in the policy of role/billing",
        "its place in the policy of role/reports",
    ]
    assert incidents(*RECREATED, also=snapshots((60, "billing", ROLE)), now=900) == []


def test_a_snapshot_that_finds_nothing_new_adds_no_note():
    once = snapshots((-7200, "billing", ROLE))
    twice = snapshots((-7200, "billing", ROLE), (-3600, "billing", ROLE))
    assert [entry for entry in twice if entry[1].grants] == once


def test_the_old_roles_bare_id_is_no_mend_and_saving_the_policy_again_is():
    seen = snapshots((-3600, "billing", ROLE), (600, "billing", "AROA7A7E673F4C1ADCD0B"))
    assert [found.is_open for found in incidents(*RECREATED, also=seen, now=900)] == [True]
    request = {"roleName": "billing", "policyDocument": trusting(ROLE)}
    saved = record(700, "iam:UpdateAssumeRolePolicy", request)
    [incident] = incidents(*RECREATED, saved, also=seen, now=900)
    assert incident.resolution == "restored"
