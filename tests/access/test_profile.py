"""An incident has the tags and the trust policy of its subject, as they stood at the loss."""

import json

import pytest

from detector.access.observed import principal_in
from detector.incidents.iam_snapshots import snapshot_entries
from tests.access.stories import FAILS, LATER, found, holders_of, role
from tests.correlation.folding import RULES, call_of, only, timelines_of
from tests.support import iam
from tests.support.iam import LONG_AGO, TRUST
from tests.support.records import ACCOUNT, GOOD, START, policy, record
from tests.support.store import driven

LOSS = [iam.delete(0), iam.put(1, **FAILS)]
OTHER_TRUST = TRUST.replace("ec2", "lambda")


def snapshot(timelines, at, **tags):
    detail = {
        "RoleName": "api",
        "AssumeRolePolicyDocument": TRUST,
        "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
    }
    observed = principal_in("Role", detail)
    timelines.add(snapshot_entries(timelines, ACCOUNT, observed, START + at, START + at))


def test_tags_follow_creation_tagging_and_untagging_until_the_loss():
    incident = only(
        iam.create(LONG_AGO, tags={"team": "web", "Old": "x", "empty": ""}),
        iam.tag(-300, {"Team": "payments"}),
        iam.untag(-200, "old"),
        iam.tag(-100, {"refused": "x"}, by="other", **FAILS),
        *LOSS,
        iam.tag(60, {"team": "later"}),
        iam.set_trust(60, OTHER_TRUST, by="other"),
    )
    assert (incident.tags, incident.trust) == ({"Team": "payments", "empty": ""}, TRUST)


def test_a_deleted_role_has_those_from_just_before_its_deletion():
    incident = only(
        iam.create(LONG_AGO - 9, tags={"of": "an earlier namesake"}),
        iam.destroy(LONG_AGO - 5, by="other"),
        *role(),
        iam.delete(0),
        iam.tag(1, {"team": "payments"}),
        iam.destroy(2),
        iam.create(3, trust=OTHER_TRUST, tags={"team": "new"}, **FAILS),
    )
    assert (incident.tags, incident.trust) == ({"team": "payments"}, TRUST)


def test_users_and_managed_policies_have_tags_too():
    user = {"holder": "user/ops"}
    records = [iam.tag(-9, {"a": "b"}, **user), iam.delete(0, **user), iam.put(1, **user, **FAILS)]
    assert (only(*records).tags, only(*records).trust) == ({"a": "b"}, None)
    request = {"policyArn": iam.arn("shared"), "tags": [{"key": "c", "value": "d"}]}
    incident = only(
        *holders_of(GOOD, "role/api"),
        record(-9, "iam:TagPolicy", request),
        iam.detach(0),
        iam.delete_policy(1),
        iam.create_policy(2, **FAILS),
    )
    assert (incident.subject, incident.tags) == ("policy/shared", {"c": "d"})


@pytest.mark.parametrize("tags", ["team", {"team": "a"}, [None, 3, {"value": "x"}, {"key": 1}]])
def test_tags_of_the_wrong_shape_are_none(tags):
    assert only(iam.on(-9, "Tag{}", "role/api", {"tags": tags}), *LOSS).tags == {}


def test_a_refused_tag_is_no_refused_replacement():
    records = [*role(), iam.delete(0), iam.tag(1, {"team": "a"}, **FAILS)]
    assert found(*records) == ["warning iam-access-dropped role/api open"]


def test_a_tag_is_not_taken_for_the_change_that_it_shares_a_second_with():
    request = {"policyArn": iam.arn("shared"), "tags": [{"key": "c", "value": "d"}]}
    tagged = record(0, "iam:TagPolicy", request, by="tagger") | {"eventID": "z"}
    narrowed = iam.new_version(0, policy("sqs:*"))
    incident = only(*holders_of(GOOD, "role/api"), narrowed, tagged, iam.denied(60))
    assert incident.latest.action == "iam:CreatePolicyVersion"


def test_a_lost_policy_has_its_holders_tags_however_late_they_come(store_url):
    with driven(store_url) as store:
        store.file(holders_of(GOOD, "role/api", "role/web"))
        store.file([iam.detach(0), iam.detach(0, holder="role/web"), iam.delete_policy(1)])
        store.file([iam.create_policy(2, **FAILS)])
        store.file([iam.tag(-60, {"team": "payments"})])
        [incident] = store.incidents().values()
        assert incident.holder_tags == {"role/api": {"team": "payments"}}


def test_snapshots_add_change_and_remove_tags():
    timelines = timelines_of(map(call_of, LOSS))
    snapshot(timelines, -900, team="web", old="x")
    snapshot(timelines, -600, team="payments")
    snapshot(timelines, 600, team="later", new="y")
    [incident] = timelines.incidents(RULES, START + LATER)
    assert (incident.tags, json.loads(incident.trust)) == ({"team": "payments"}, json.loads(TRUST))


def test_a_first_snapshot_after_the_loss_fills_in_what_no_event_has_changed_since():
    timelines = timelines_of(map(call_of, [*LOSS, iam.tag(30, {"new": "y"})]))
    snapshot(timelines, 600, team="payments", new="y")
    [incident] = timelines.incidents(RULES, START + LATER)
    assert (incident.tags, incident.trust) == ({"team": "payments"}, TRUST)


def test_a_late_tag_reaches_an_incident_that_has_long_been_retried(store_url):
    with driven(store_url) as store:
        store.file([*role(), *LOSS, iam.tag(30, {"team": "later"})])
        store.file([iam.put(600 * n, **FAILS) for n in range(1, 40)])
        store.file([iam.tag(-60, {"team": "payments"})])
        store.file([iam.put(600 * 40, **FAILS)])
        [incident] = store.incidents().values()
        assert (incident.tags, incident.trust) == ({"team": "payments"}, TRUST)
