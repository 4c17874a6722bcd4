"""The sign "its replacement was refused": which refusals are linked to a loss."""

import pytest

from detector.rules.loading import load_rules
from tests.access.stories import BOTH, FAILS, READ, SEND, found, holders_of, lost, pages, role
from tests.support import iam
from tests.support.iam import LONG_AGO
from tests.support.records import BAD, MALFORMED, policy, record

INLINE = ["iam-inline-policy-lost"]
EXISTS = {"error": ("EntityAlreadyExistsException", "A policy called app already exists.")}


@pytest.mark.parametrize(
    ("refusal", "is_linked"),
    [
        pytest.param(iam.attach(120, "any", **FAILS), True, id="another slot, 2 minutes after"),
        pytest.param(iam.attach(121, "any", **FAILS), False, id="over 2 minutes after"),
        pytest.param(iam.attach(-120, "any", **FAILS), True, id="2 minutes before"),
        pytest.param(iam.attach(-121, "any", **FAILS), False, id="over 2 minutes before"),
        pytest.param(iam.attach(1, "any", by="other", **FAILS), False, id="by another caller"),
        pytest.param(iam.attach(1, "any", "role/web", **FAILS), False, id="at another role"),
        pytest.param(iam.create_policy(1, "API-reads", **FAILS), True, id="the holder's name"),
        pytest.param(iam.create_policy(1, "app-20260303", **FAILS), True, id="the lost name"),
        pytest.param(iam.create_policy(1, "billing", **FAILS), False, id="only the same actions"),
        pytest.param(iam.create_policy(1, "app2", SEND, **FAILS), False, id="gives none back"),
        pytest.param(iam.create_policy(1, "app2", BAD, error=MALFORMED), True, id="malformed"),
        pytest.param(iam.create_policy(1, "app", **EXISTS), False, id="it exists already"),
        pytest.param(iam.put(1, "new", SEND, **FAILS), False, id="a new name that gives none"),
        pytest.param(iam.put(1, "app", SEND, **FAILS), True, id="the removed name, whatever in it"),
        pytest.param(iam.bound(1, **FAILS), False, id="a write that grants nothing"),
    ],
)
def test_which_refusals_are_linked(refusal, is_linked):
    assert pages(*role(), iam.delete(0), refusal) == INLINE * is_linked


def test_a_write_that_was_failing_long_before_links_only_by_the_removed_name():
    def failing(name):
        return [iam.create_policy(at, name, **FAILS) for at in (-300, 5)]

    assert pages(*role(), iam.delete(0), *failing("api-reads")) == []
    assert pages(*role(), iam.delete(0), *failing("app")) == INLINE


@pytest.mark.parametrize(("document", "counts"), [(BOTH, True), (SEND, False), (None, False)])
def test_a_refused_overwrite_counts_only_if_it_is_known_to_give_some_back(document, counts):
    other = iam.put(LONG_AGO + 2, "logs", SEND)
    overwrite = iam.put(1, "logs", document, **FAILS)
    assert pages(*role(), other, iam.delete(0), overwrite) == INLINE * counts


def test_a_refusal_at_one_of_its_groups():
    user = [*role(holder="user/ops"), iam.join(LONG_AGO + 2)]
    moved = [iam.delete(0, holder="user/ops"), iam.put(1, "x", READ, "group/readers", **FAILS)]
    assert found(*user, *moved) == ["critical iam-inline-policy-lost user/ops open"]


def test_the_counterpart_of_a_removal_that_is_denied_without_naming_a_holder():
    denied = record(1, "iam:AddUserToGroup", None, error=("AccessDenied", "Not authorized"))
    assert pages(*role(holder="group/readers"), iam.join(LONG_AGO + 2), iam.leave(0), denied) == [
        "iam-group-membership-lost"
    ]


def test_a_narrowed_policy_whose_other_half_is_refused():
    story = [*role(BOTH), iam.put(0, "app", READ), iam.put(1, "queue", SEND, **FAILS)]
    assert pages(*story) == ["iam-access-lost"]
    assert lost(*story).actions == ["sqs:SendMessage"]


def test_only_what_no_other_grant_covers_is_lost():
    other = iam.put(LONG_AGO + 2, "storage", policy("s3:*"))
    story = [*role(BOTH), other, iam.delete(0), iam.put(1, **FAILS)]
    assert lost(*story) == (["sqs:SendMessage"], [], ["role/api"])


def test_a_document_that_was_never_seen_is_named():
    assert lost(iam.delete(0), iam.put(1, **FAILS)) == ([], ["app"], ["role/api"])


def test_it_is_a_warning_if_the_ledger_knows_that_nothing_was_lost():
    covered = [*role(), iam.put(LONG_AGO + 2, "storage", policy("s3:*"))]
    assert found(*covered, iam.delete(0), iam.put(1, **FAILS)) == [
        "warning iam-inline-policy-lost role/api open"
    ]
    unused = [*holders_of(READ), iam.delete_policy(0), iam.create_policy(1, **FAILS)]
    assert found(*unused) == ["warning iam-managed-policy-lost policy/shared open"]


def test_a_deny_that_went_is_something_lost():
    guard = role(policy("s3:DeleteBucket", effect="Deny"))
    assert pages(*guard, iam.delete(0), iam.put(1, **FAILS)) == INLINE


def test_a_policy_refused_under_its_own_name_is_one_incident_that_lists_its_holders():
    roles = ["role/api", "role/web"]
    story = [
        *holders_of(READ, *roles),
        *(iam.detach(0, holder=each) for each in roles),
        iam.delete_policy(1),
        iam.create_policy(2, **FAILS),
        iam.denied(60),
    ]
    assert found(*story) == ["critical iam-managed-policy-lost policy/shared open"]
    assert lost(*story) == (["s3:GetObject"], [], roles)


def test_a_loss_through_a_group_is_one_incident_on_the_group():
    users = [iam.join(LONG_AGO + 2, user=name) for name in ("ann", "ops")]
    group = {"holder": "group/readers"}
    story = [*role(**group), *users, iam.delete(0, **group), iam.put(1, **group, **FAILS)]
    story.append(iam.denied(60, holder="user/ops"))
    assert found(*story) == ["critical iam-inline-policy-lost group/readers open"]
    assert lost(*story).holders == ["user/ann", "user/ops"]


@pytest.mark.parametrize(
    ("successor", "is_paged"),
    [("role/api", True), ("role/api-v2", True), ("role/API_2", True), ("role/billing", False)],
)
def test_a_deleted_role_has_lost_nothing_unless_it_has_a_successor(successor, is_paged):
    story = [*role(), iam.delete(0), iam.destroy(1), iam.create(2, successor, **FAILS)]
    assert len(pages(*story)) == is_paged
    assert is_paged or found(*story) == []


def test_what_the_successor_has_counts_as_the_holders():
    renamed = [*role(), iam.delete(0), iam.destroy(1), iam.create(2, "role/api-v2")]
    assert found(*renamed, iam.put(3, holder="role/api-v2"), iam.unrelated_failure(4)) == []
    assert pages(*renamed, iam.put(3, holder="role/api-v2", **FAILS)) == INLINE


def test_a_write_that_failed_in_an_earlier_run_links_only_if_it_has_gone_through_since():
    change = [*role(), iam.attach(-3600, **FAILS), iam.delete(0), iam.attach(1, **FAILS)]
    assert pages(*change) == []
    assert pages(*change, iam.attach(-3000), iam.detach(-2000)) == INLINE


def test_a_refusal_in_another_region_is_about_another_queue():
    def set_policy(at, text, **options):
        request = {"queueUrl": "https://sqs/111122223333/q", "attributes": {"Policy": text}}
        return record(at, "sqs:SetQueueAttributes", request, **options)

    assert pages(set_policy(0, ""), set_policy(1, READ, **FAILS)) == ["sqs-queue-policy-lost"]
    assert pages(set_policy(0, ""), set_policy(1, READ, region="eu-west-1", **FAILS)) == []


def test_a_deleted_role_honours_the_exclusions_for_its_policies():
    rules = load_rules(overrides={"iam-inline-policy-lost": {"exclude": {"subjects": ["api"]}}})
    story = [*role(), iam.delete(0), iam.destroy(1), iam.create(2, "role/api2", **FAILS)]
    assert pages(*story, rules=rules) == []
