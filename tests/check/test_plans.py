"""Plans in the shapes that the one real plan does not have."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.check.inputs.files import check_file
from detector.check.inputs.report import UnreadableError
from detector.check.review.review import Review
from tests.check.plans import (
    allow,
    broken,
    call,
    change,
    check,
    deny,
    document,
    inline,
    kept,
    plan,
    policy_arn,
    role,
)
from tests.support.records import lines, record

READS = [allow("s3:GetObject")]
READ = call("s3:GetObject")
REPLACE = ["delete", "create"]
READER = {"name": "reader", "policy": document(*READS)}
ERROR, WARNING = ({("role/api", each): ["s3:GetObject"]} for each in ("error", "warning"))


def causes(folder, *changes, **more):
    return [each["cause"] for each in check(folder, plan(*changes, **more))["findings"]]


def attachment(name, holder="api"):
    return {"role": holder, "policy_arn": policy_arn(name)}


def attached(label, before, after, actions=None):
    sides = (each and attachment(each) for each in (before, after))
    return change(f"aws_iam_role_policy_attachment.{label}", *sides, actions)


def refers(address, attribute, *references, **more):
    return {"address": address, "expressions": {attribute: {"references": references}}, **more}


NEW_ATTACHMENT = 'aws_iam_role_policy_attachment.new["a"]'
MODULE = {
    "outputs": {"arn": {"expression": {"references": ["aws_iam_policy.inner.arn"]}}},
}


@pytest.mark.parametrize(
    ("references", "for_each", "expected"),
    [
        (['aws_iam_policy.p["a"].arn', 'aws_iam_policy.p["a"]', "aws_iam_policy.p"], None, {}),
        (['aws_iam_policy.p["b"].arn', 'aws_iam_policy.p["b"]', "aws_iam_policy.p"], None, ERROR),
        (["aws_iam_policy.p", "each.key"], None, {}),
        (["each.value.arn", "each.value"], {"references": ["aws_iam_policy.p"]}, {}),
        (["module.m.arn", "module.m"], None, {}),
        (["local.arn"], None, WARNING),
    ],
)
def test_an_unknown_arn_is_followed_to_its_policy(tmp_path, references, for_each, expected):
    address = "aws_iam_role_policy_attachment.new"
    resources = [refers(address, "policy_arn", *references, for_each_expression=for_each)]
    unnamed = {"after_unknown": {"name": True}}
    root = {"resources": resources, "module_calls": {"m": {"module": MODULE}}}
    text = plan(
        inline(READS, None),
        change('aws_iam_policy.p["a"]', None, {"policy": document(*READS)}, **unnamed),
        change('aws_iam_policy.p["b"]', None, {"policy": document(allow("sqs:*"))}, **unnamed),
        change("module.m.aws_iam_policy.inner", None, READER) | {"module_address": "module.m"},
        change(NEW_ATTACHMENT, None, {"role": "api"}, after_unknown={"policy_arn": True}),
        configuration={"root_module": root},
    )
    assert broken(check(tmp_path, text, [READ])) == expected


def test_an_attachment_follows_the_policy_that_is_replaced_under_it(tmp_path):
    old = READER | {"arn": policy_arn("reader")}
    unknown = {"after_unknown": {"policy_arn": True}}
    again = change(NEW_ATTACHMENT, attachment("reader"), {"role": "api"}, REPLACE, **unknown)
    for statements, expected in ((READS, {}), ([allow("sqs:*")], ERROR)):
        new = {"name": "renamed", "policy": document(*statements)}
        text = plan(change("aws_iam_policy.p", old, new, REPLACE), again)
        assert broken(check(tmp_path, text, [READ])) == expected


def test_a_grant_to_a_role_that_is_not_known_yet_is_a_doubt(tmp_path):
    unknown = {"after_unknown": {"role": True}}
    text = plan(
        change("aws_iam_role.api", role(), {"name": "api", "path": "/new/"}, REPLACE),
        inline(READS, None),
        change("aws_iam_role_policy.new", None, READER, **unknown),
    )
    assert broken(check(tmp_path, text, [READ])) == WARNING


@pytest.mark.parametrize(("name", "expected"), [("api-v2", {}), ("billing", ERROR)])
def test_a_new_role_with_a_similar_name_succeeds_a_deleted_one(tmp_path, name, expected):
    text = plan(
        change("aws_iam_role.old", role(), None),
        inline(READS, None),
        change("aws_iam_role.new", None, {"name": name}),
        inline(None, READS, f"role/{name}", "new"),
    )
    assert broken(check(tmp_path, text, [READ])) == expected


def test_a_deleted_user_loses_even_what_was_granted_elsewhere(tmp_path):
    text = plan(change("aws_iam_user.ann", {"name": "ann"}, None))
    result = check(tmp_path, text, [call("s3:GetObject", by="user/ann")])
    assert broken(result) == {("user/ann", "error"): ["s3:GetObject"]}


def test_one_name_in_two_accounts_is_two_roles(tmp_path):
    other = role() | {"arn": "arn:aws:iam::444455556666:role/api"}
    changes = [
        kept("module.a.aws_iam_role.api", role()) | {"module_address": "module.a"},
        kept("module.b.aws_iam_role.api", other) | {"module_address": "module.b"},
        inline(READS, None) | {"address": "module.a.aws_iam_role_policy.app"},
        inline(None, READS) | {"address": "module.b.aws_iam_role_policy.app"},
    ]
    for each in changes:
        each["module_address"] = each["address"][:8]
    assert causes(tmp_path, *changes) == []
    assert broken(check(tmp_path, plan(*changes), [READ])) == ERROR


def test_a_user_loses_what_the_group_gave(tmp_path):
    member = ({"user": "ann", "groups": each} for each in (["team", "all"], ["all"]))
    left = change("aws_iam_user_group_membership.ann", *member)
    groups = [inline(READS, READS, "group/team"), kept("aws_iam_group.all", {"name": "all"})]
    result = check(tmp_path, plan(left, *groups), [call("s3:GetObject", by="user/ann")])
    assert broken(result) == {("user/ann", "error"): ["s3:GetObject"]}


def test_a_narrower_wildcard_is_said_to_keep_a_part(tmp_path):
    text = plan(
        inline([allow("s3:Get*")], [allow("s3:Get*", on="arn:aws:s3:::a/*"), allow("sqs:*")])
    )
    [listed] = check(tmp_path, text)["changes"]
    assert listed["details"] == ["loses part of s3:Get*", "gains sqs:*"]


def test_a_sensitive_policy_is_replayed_but_not_quoted(tmp_path):
    edit = inline([*READS, allow("sqs:*", on="arn:aws:sqs:::hunter2")], [allow("sns:Publish")])
    edit["change"] |= {"before_sensitive": {"policy": True}, "after_sensitive": {"policy": True}}
    result = check(tmp_path, plan(edit), [READ])
    assert broken(result) == ERROR
    assert result["changes"][0]["unknown"] == ["app"]
    assert "hunter2" not in json.dumps(result)


@pytest.mark.parametrize(
    ("held", "changes", "warns"),
    [
        (19, [attached("x", None, "x")], False),
        (20, [attached("x", None, "x")], True),
        (22, [attached("x", None, "x")], False),
        (25, [attached("x", None, "x")], True),
        (19, [attached("x", "x", "y", REPLACE)], False),
        (19, [attached("x", "x", None), attached("y", None, "y")], True),
        (21, [], False),
    ],
)
def test_the_quota_of_attachments(tmp_path, held, changes, warns):
    standing = (attached(f"p{n}", f"p{n}", f"p{n}") for n in range(held))
    assert causes(tmp_path, *standing, *changes) == ["too-many-attached-policies"] * warns


def test_a_role_with_its_own_list_fights_with_a_separate_attachment(tmp_path):
    own = role(managed_policy_arns=[policy_arn("a")], inline_policy=[])
    changes = kept("aws_iam_role.api", own), attached("b", None, "b")
    configured = [{"address": "aws_iam_role.api", "expressions": {"managed_policy_arns": {}}}]
    assert causes(tmp_path, *changes) == []
    [finding] = check(tmp_path, plan(*changes, configured=configured))["findings"]
    assert "the next apply removes" in finding["detail"]


def test_an_exclusive_list_that_is_unknown_gives_only_a_doubt(tmp_path):
    unknown = {"after_unknown": {"policy_names": True}}
    exclusive = change("aws_iam_role_policies_exclusive.x", None, {"role_name": "api"}, **unknown)
    result = check(tmp_path, plan(inline(READS, READS), exclusive), [READ])
    assert len(result["findings"]) == 1
    assert broken(result) == WARNING


def test_destroying_an_exclusive_list_removes_nothing(tmp_path):
    listed = {"role_name": "api", "policy_arns": [policy_arn("reader")]}
    destroyed = change("aws_iam_role_policy_attachments_exclusive.x", listed, None)
    result = check(tmp_path, plan(destroyed, kept("aws_iam_policy.p", READER)), [READ])
    assert (result["findings"], result["changes"]) == ([], [])


def test_a_role_at_a_new_address_needs_a_moved_block(tmp_path):
    text = plan(change("aws_iam_role.a", role(), None), change("aws_iam_role.b", None, role()))
    [finding] = check(tmp_path, text)["findings"]
    assert "from = aws_iam_role.a\n  to   = aws_iam_role.b" in finding["fix"]


def test_a_deposed_copy_takes_the_grant_of_the_current_one_with_it(tmp_path):
    deposed = inline(READS, None)
    result = check(tmp_path, plan(inline(READS, READS), deposed | {"deposed": "1a2b"}), [READ])
    assert broken(result) == ERROR


NAMES = st.sampled_from(["api", "a/b", "", policy_arn("p"), document(*READS), None, True, 3])
VALUES = st.recursive(
    NAMES,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "policy"]), inner)
    ),
    max_leaves=3,
)
ATTRIBUTES = st.dictionaries(
    st.sampled_from(
        [
            "name",
            "role",
            "role_name",
            "roles",
            "user",
            "users",
            "group",
            "groups",
            "policy",
            "policy_arn",
            "policy_arns",
            "arn",
            "policy_names",
            "inline_policy",
            "managed_policy_arns",
            "permissions_boundary",
        ]
    ),
    st.just("api") | VALUES,
    min_size=5,
)
TYPES = st.sampled_from(
    [
        "role",
        "user",
        "policy",
        "role_policy",
        "role_policy_attachment",
        "policy_attachment",
        "group_membership",
        "role_policies_exclusive",
        "role_policy_attachments_exclusive",
        "user_group_membership",
    ]
)
ACTIONS = st.sampled_from([None, REPLACE, REPLACE[::-1], ["forget"], ["update"], ["no-op"]])
SIDE = st.none() | ATTRIBUTES


@settings(max_examples=30)
@given(st.lists(st.tuples(TYPES, SIDE, SIDE, ACTIONS, ATTRIBUTES), min_size=2, max_size=5))
def test_no_odd_plan_gives_an_error_for_access_or_a_crash(rows):
    changes = [
        change(f"aws_iam_{kind}.r{number}", before, after, actions, after_unknown=unknown)
        for number, (kind, before, after, actions, unknown) in enumerate(rows)
    ]
    try:
        report = check_file(plan(*changes), None)
    except UnreadableError:
        return
    report.findings.clear()
    Review({"plan": report}, None, None)
    assert {each.diagnosis.level for each in report.findings} <= {"warning"}


ROLE_ARN = role()["arn"]
NAMING = document(allow("s3:GetObject", on="arn:aws:s3:::b/*", Principal={"AWS": ROLE_ARN}))
BY_CONDITION = document(
    allow("s3:GetObject", Principal="*", Condition={"ArnEquals": {"aws:PrincipalArn": ROLE_ARN}})
)
FUNCTION = {"role": ROLE_ARN, "environment": [{"variables": {"A": "b"}}]}
ENTRY = {"cluster_name": "main", "principal_arn": ROLE_ARN}


@pytest.mark.parametrize(
    ("name", "others", "warns"),
    [
        ("api", [kept("aws_eks_access_entry.x", ENTRY)], True),
        ("api", [change("aws_eks_access_entry.x", ENTRY, ENTRY, REPLACE)], False),
        ("api", [kept("aws_s3_bucket_policy.x", {"bucket": "b", "policy": NAMING})], True),
        ("api", [kept("aws_s3_bucket_policy.x", {"bucket": "b", "policy": BY_CONDITION})], False),
        ("api", [kept("aws_iam_role.x", role("b", assume_role_policy=NAMING))], True),
        ("api", [kept("aws_iam_policy.x", {"policy": document(allow("*", on=ROLE_ARN))})], False),
        (
            "api",
            [
                kept("aws_s3_bucket.x", {"policy": NAMING}),
                change("aws_s3_bucket_policy.x", {"policy": NAMING}, {}),
            ],
            False,
        ),
        (
            "api",
            [change("aws_lambda_function.x", FUNCTION, {}, after_unknown={"role": True})],
            True,
        ),
        (
            "new",
            [change("aws_lambda_function.x", FUNCTION, {}, after_unknown={"role": True})],
            False,
        ),
        ("api", [kept("aws_lambda_function.x", {"role": ROLE_ARN, "environment": []})], False),
        ("api", [kept("aws_ecs_task_definition.x", {"task_role_arn": ROLE_ARN})], False),
        ("new", [kept("aws_ecs_task_definition.x", {"task_role_arn": ROLE_ARN})], True),
    ],
)
def test_a_replaced_role_that_is_still_named(tmp_path, name, others, warns):
    result = check(
        tmp_path, plan(change("aws_iam_role.api", role(), {"name": name}, REPLACE), *others)
    )
    found = [e for e in result["findings"] if e["cause"] == "replaced-role-still-named"]
    assert [others[0]["address"] in finding["detail"] for finding in found] == [True] * warns


REFERRING = NAMING.replace(ROLE_ARN, "${?aws_iam_role.api.arn}")
BARE_STATEMENT = REFERRING.replace("[{", "{").replace("}]", "}")  # AWS gives it back in a list.


@pytest.mark.parametrize(
    ("path", "policy", "warns"),
    [
        ("/", None, True),
        ("/", REFERRING, True),
        ("/", REFERRING.replace("GetObject", "PutObject"), False),
        ("/", BARE_STATEMENT, True),
        ("/", REFERRING.replace('"Effect"', '"Sid": "", "Effect"'), True),
        ("/new/", REFERRING, False),
        ("/new/", BARE_STATEMENT, False),
    ],
)
def test_a_policy_that_comes_out_the_same_is_not_saved_again(tmp_path, path, policy, warns):
    sides = ({"bucket": "b", "policy": text} for text in (NAMING, policy))
    naming = change("aws_s3_bucket_policy.x", *sides, after_unknown={"policy": not policy})
    again = change("aws_iam_role.api", role(), {"name": "api", "path": path}, REPLACE)
    assert causes(tmp_path, again, naming) == ["replaced-role-still-named"] * warns


@pytest.mark.parametrize(
    ("address", "before", "after", "note"),
    [
        ("aws_lambda_function.f", {"role": ROLE_ARN}, {"role": f"{ROLE_ARN}2"}, "role changes"),
        ("aws_instance.i", {"iam_instance_profile": "a"}, {"iam_instance_profile": "b"}, "profile"),
        ("aws_iam_access_key.k", {"user": "ann"}, None, "not compared"),
        ("aws_lambda_function.f", {"role": ROLE_ARN}, None, None),
    ],
)
def test_a_change_of_identity_is_listed_as_skipped(tmp_path, address, before, after, note):
    skipped = check(tmp_path, plan(change(address, before, after)))["skipped"]
    assert [note in found["detail"] for found in skipped] == [True] * bool(note)


def test_an_action_that_goes_whole_is_not_said_to_be_lost_in_part(tmp_path):
    edit = inline([allow("s3:GetObject", "sqs:*")], [allow("s3:GetObject", on="arn:aws:s3:::a/*")])
    [changed] = check(tmp_path, plan(edit))["changes"]
    assert changed["details"] == ["loses part of s3:GetObject", "loses sqs:*"]


def test_the_inline_policies_of_awscc_are_summed_by_role(tmp_path):
    half = document(allow("s3:GetObject", on=f"arn:aws:s3:::a/{'x' * 6000}"))
    values = ({"role_name": "api", "policy_name": name, "policy_document": half} for name in "ab")
    changes = (change(f"awscc_iam_role_policy.{v['policy_name']}", None, v) for v in values)
    assert causes(tmp_path, *changes) == ["policy-too-large"]


def test_a_role_that_is_renamed_at_another_address_may_still_be_named(tmp_path):
    old, new = (
        change("aws_iam_role.a", role(), None),
        change("aws_iam_role.b", None, role("api-v2")),
    )
    entry = kept("aws_eks_access_entry.x", ENTRY)
    assert causes(tmp_path, old, new, entry) == ["replaced-role-still-named"]
    assert causes(tmp_path, old, entry) == []


@pytest.mark.parametrize("is_replaced_too", [False, True])
def test_the_ledger_knows_what_else_names_a_replaced_role(tmp_path, is_replaced_too):
    events = [
        record(0, "iam:CreateRole", {"roleName": "api"}),
        record(1, "eks:CreateAccessEntry", {"name": "main", "principalArn": ROLE_ARN}),
    ]
    (tmp_path / "trail.jsonl").write_text(lines(events))
    entries = [change("aws_eks_access_entry.x", ENTRY, None)] * is_replaced_too
    text = plan(change("aws_iam_role.api", role(), {"name": "api"}, REPLACE), *entries)
    found = str(check(tmp_path, text, None, "--from", tmp_path / "trail.jsonl")["findings"])
    assert ("cluster/main (managed elsewhere)" in found) != is_replaced_too


def replaced(planned):
    return planned | {"change": planned["change"] | {"actions": REPLACE}}


PERMISSION = {
    "function_name": "f",
    "principal": "sns.amazonaws.com",
    "action": "lambda:InvokeFunction",
    "statement_id": "a",
}
RENAMED = {"role": "api", "name": "new", "policy": document(*READS)}


@pytest.mark.parametrize(
    ("changes", "warns"),
    [
        ([attached("a", "a", "a", REPLACE)], True),
        ([attached("a", "a", "b", REPLACE)], False),
        ([replaced(inline(READS, READS))], True),
        ([change("aws_iam_role_policy.a", RENAMED | {"name": "old"}, RENAMED, REPLACE)], True),
        ([replaced(inline(READS, READS)), inline(READS, READS, label="copy")], False),
        ([inline(READS, [*READS, allow("sqs:*")])], False),
        ([change("aws_lambda_permission.a", PERMISSION, PERMISSION, REPLACE)], True),
        (
            [
                change(
                    "aws_lambda_permission.a",
                    PERMISSION,
                    PERMISSION | {"function_name": "g"},
                    REPLACE,
                )
            ],
            False,
        ),
        ([change("aws_eks_access_entry.a", ENTRY, ENTRY, REPLACE)], True),
        ([replaced(kept("aws_iam_role.api", role())), replaced(inline(READS, READS))], True),
        ([replaced(kept("aws_iam_role.api", role()))], False),
    ],
)
def test_a_grant_that_is_destroyed_before_it_is_created(tmp_path, changes, warns):
    assert causes(tmp_path, *changes) == ["access-gap"] * warns


def test_an_unknown_arn_may_be_the_one_that_create_before_destroy_detaches(tmp_path):
    address, marks = "aws_iam_role_policy_attachment.a", {"after_unknown": {"policy_arn": True}}
    again = change(address, attachment("a"), {"role": "api"}, REPLACE[::-1], **marks)
    assert causes(tmp_path, again) == ["create-before-destroy-same-name"]


@pytest.mark.parametrize(("roles", "warns"), [(["api"], False), (["api", "other"], True)])
def test_destroying_a_policys_attachment_detaches_those_it_never_named(tmp_path, roles, warns):
    gone = change(
        "aws_iam_policy_attachment.a", {"policy_arn": policy_arn("a"), "roles": roles}, None
    )
    found = causes(tmp_path, kept("aws_iam_role.api", role()), gone)
    assert found == ["exclusive-strips-grants"] * warns


def test_an_exclusive_list_that_omits_an_attachment_says_how_to_keep_it(tmp_path):
    address = "aws_iam_role_policy_attachments_exclusive.api"
    owner = change(address, None, {"role_name": "api", "policy_arns": []})
    [finding] = check(tmp_path, plan(owner, attached("a", "a", "a")))["findings"]
    assert finding["cause"] == "exclusive-strips-grants"
    assert finding["fix"] == "Add them to its list, or use one resource for each grant instead."


@pytest.mark.parametrize(
    ("changed", "warns"),
    [
        ({}, True),
        ({"Action": "s3:*", "Principal": {"AWS": "*"}}, True),
        ({"Action": "s3:DeleteBucket"}, False),
        ({"Action": "s3:*", "Resource": "arn:aws:s3:::b/*"}, False),
        ({"Principal": {"AWS": ROLE_ARN}}, False),
        ({"Condition": {"Bool": {"aws:SecureTransport": "false"}}}, False),
    ],
)
def test_a_bucket_policy_that_nobody_could_mend(tmp_path, changed, warns):
    statement = deny("s3:PutBucketPolicy", on="arn:aws:s3:::b", Principal="*") | changed
    put = change("aws_s3_bucket_policy.b", None, {"bucket": "b", "policy": document(statement)})
    assert causes(tmp_path, put) == ["bucket-lockout"] * warns


def test_access_that_goes_and_is_not_evaluated_is_said_to_be_skipped(tmp_path):
    gone, new = change("aws_eks_access_entry.a", ENTRY, None), change("aws_kms_grant.b", None, {})
    bus = change("aws_cloudwatch_event_bus_policy.c", {"policy": NAMING}, {"policy": BY_CONDITION})
    tagged = change("aws_vpc_endpoint.d", *({"policy": NAMING, "tags": {"a": n}} for n in "12"))
    skipped = check(tmp_path, plan(gone, new, bus, tagged))["skipped"]
    noted = [note["detail"].partition(": not compared")[0] for note in skipped]
    assert noted == [gone["address"], bus["address"]]
