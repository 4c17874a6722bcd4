import json
import shlex

import pytest
import yaml

from detector.check.inputs.files import check_file
from detector.check.inputs.report import UnreadableError
from detector.check.inputs.uses import Use
from tests.check.plans import run
from tests.diagnosis.documents import GONE, bucket, identity, key, of_size, statement, trust
from tests.support.command import detector, detector_json
from tests.support.shared import REPOSITORY, SHARED, needs_shared

GOOD, BAD = identity(), identity(Effect="allow")
KEY_ID = "1234abcd-12ab-34cd-56ef-1234567890ab"


def findings(text, use=None):
    return [each.to_json() for each in check_file(text, use).findings]


def verdicts(text, use=None):
    return [(each["level"], each["cause"]) for each in findings(text, use)]


def change(address, after, before=None, actions=None, **marks):
    actions = actions or (["create"] if not before else ["no-op" if before == after else "update"])
    details = {"actions": actions, "before": before, "after": after, **marks}
    return {"address": address, "type": address.split(".")[-2], "change": details}


def plan(*changes, configured=()):
    configuration = {"root_module": {"resources": list(configured)}}
    return json.dumps({"resource_changes": changes, "configuration": configuration})


def role(**policies):
    inline = [{"name": name, "policy": policy} for name, policy in policies.items()]
    return {"name": "api", "assume_role_policy": trust(), "inline_policy": inline}


def role_policy(name, policy, role="api"):
    return {"name": name, "role": role, "policy": policy}


def managed(kind, name, group="iam.aws.upbound.io", **parameters):
    head = {"apiVersion": f"{group}/v1beta1", "kind": kind, "metadata": {"name": name}}
    return head | {"spec": {"forProvider": parameters}}


@pytest.mark.parametrize(
    ("size", "use", "levels"),
    [
        (6144, Use.MANAGED, []),
        (6145, Use.MANAGED, ["error"]),
        (6145, None, ["warning"]),
        (10240, Use.INLINE, []),
        (10241, None, ["error"]),
    ],
)
def test_size_is_counted_without_whitespace(size, use, levels):
    spacious = json.dumps(json.loads(of_size(size)), indent=40)
    assert verdicts(spacious, use) == [(level, "policy-too-large") for level in levels]


def test_a_policy_is_found_in_what_the_aws_cli_prints():
    for printed in ({"PolicyVersion": {"Document": json.loads(BAD)}}, {"Policy": BAD}):
        assert verdicts(json.dumps(printed)) == [("error", "policy-syntax")]


@pytest.mark.parametrize(
    ("changes", "deletes"),
    [
        ([change("aws_iam_role.api", role(app=BAD), role(app=GOOD))], "inline policy app"),
        ([change("aws_iam_role.api", role(new=BAD), role(old=GOOD))], "inline policy old"),
        ([change("aws_iam_role.api", role(app=GOOD, new=BAD), role(app=GOOD))], None),
        ([change("aws_iam_role.api", role(app=BAD))], None),
        ([change("aws_iam_role_policy.p", role_policy("a", BAD), role_policy("a", GOOD))], None),
        (
            [change("aws_iam_policy.p", {"policy": BAD}, {"policy": GOOD}, ["delete", "create"])],
            "aws_iam_policy.p",
        ),
        (
            [change("aws_iam_policy.p", {"policy": BAD}, {"policy": GOOD}, ["create", "delete"])],
            None,
        ),
        (
            [
                change("aws_iam_role_policy.old", None, role_policy("old", GOOD), ["delete"]),
                change("aws_iam_role_policy.new", role_policy("new", BAD)),
            ],
            "inline policy old",
        ),
    ],
)
def test_a_plan_says_when_it_deletes_before_an_invalid_put(changes, deletes):
    [finding] = findings(plan(*changes))
    assert finding["path"] == "Statement[0].Effect"
    assert finding["deletes_working_policy"] == bool(deletes)
    assert (f"will delete the working {deletes}" in finding["detail"]) == bool(deletes)


def test_a_plan_sums_each_roles_inline_policies_once():
    old, big = role_policy("old", of_size(6000)), of_size(5000, "b")
    standing = change("aws_iam_role.api", role(old=old["policy"]), role(old=old["policy"]))
    kept, added = change("aws_iam_role_policy.old", old, old), role_policy("new", big)

    [finding] = findings(plan(standing, kept, change("aws_iam_role_policy.new", added)))
    assert finding["resource"] == "aws_iam_role_policy.new"
    assert "11,000 of 10,240" in finding["detail"]

    dropped = change("aws_iam_role_policy.old", None, old, ["delete"])
    assert findings(plan(standing, dropped, change("aws_iam_role_policy.new", added))) == []
    elsewhere = change("aws_iam_role_policy.new", role_policy("new", big, role="other"))
    assert findings(plan(standing, kept, elsewhere)) == []


@pytest.mark.parametrize(("provider", "errors"), [("aws", 1), ("aws.other", 0)])
def test_a_role_is_known_by_reference_and_by_account(provider, errors):
    text = plan(
        change("aws_iam_role.api", role()),
        change("aws_iam_role_policy.a", {"policy": of_size(6000)}, after_unknown={"role": True}),
        change("aws_iam_role_policy.b", role_policy("b", of_size(6000))),
        configured=[
            {
                "address": "aws_iam_role_policy.a",
                "expressions": {
                    "role": {"references": ["aws_iam_role.api.id", "aws_iam_role.api"]}
                },
            },
            {"address": "aws_iam_role_policy.b", "provider_config_key": provider},
        ],
    )
    assert verdicts(text) == [("error", "policy-too-large")] * errors


def test_what_is_unknown_is_skipped_and_what_is_in_force_is_left_alone():
    text = plan(
        change("aws_iam_policy.later", {"name": "x"}, after_unknown={"policy": True, "arn": True}),
        change("aws_iam_policy.odd", {"policy": BAD}, {"policy": BAD}),
        change("aws_iam_role.empty", role() | {"inline_policy": [{"name": "", "policy": ""}]}),
        change("aws_ecr_lifecycle_policy.l", {"policy": '{"rules": []}'}),
        change("aws_secretsmanager_secret.s", {"kms_key_id": KEY_ID}),
        change(
            "aws_kms_key.k",
            {"policy": key(Action="kms:Decrypt"), "bypass_policy_lockout_safety_check": True},
        ),
    )
    assert verdicts(text) == [("warning", "kms-lockout")]
    assert check_file(text, None).skipped == [
        "aws_iam_policy.later: policy is not known until apply"
    ]


@pytest.mark.parametrize(
    ("kind", "group", "field", "is_listed"),
    [
        ("Policy", "iam", "policy", True),
        ("Role", "iam", "assumeRolePolicy", True),
        ("BucketPolicy", "s3", "policy", True),
        ("Queue", "sqs", "policy", False),
    ],
)
def test_an_empty_policy_is_listed_unless_it_means_none(kind, group, field, is_listed):
    manifest = managed(kind, "app", f"{group}.aws.upbound.io", **{field: ""})
    skipped = check_file(yaml.safe_dump(manifest), None).skipped
    assert skipped == ([f"{kind}/app: {field} is empty"] if is_listed else [])


def test_a_plan_checks_each_field_as_what_it_is():
    text = plan(
        change("aws_iam_role.api", {"assume_role_policy": trust(Resource="*")}),
        change("aws_s3_bucket_policy.b", {"bucket": "other", "policy": bucket()}),
        change("aws_iam_user_policy.u", {"user": "u", "policy": of_size(2049)}),
        change("aws_db_instance.d", {"kms_key_id": KEY_ID}),
        change("aws_iam_role_policy_attachment.a", {"policy_arn": "ReadOnlyAccess"}),
    )
    assert {each["resource"]: each["cause"] for each in findings(text)} == {
        "aws_iam_role.api": "policy-prohibited-element",
        "aws_s3_bucket_policy.b": "policy-invalid-resource",
        "aws_iam_user_policy.u": "policy-too-large",
        "aws_db_instance.d": "key-id-not-arn",
        "aws_iam_role_policy_attachment.a": "invalid-arn",
    }


def test_a_plan_cut_down_to_its_planned_values_is_checked_too():
    policy = {"address": "module.m.aws_iam_policy.p", "type": "aws_iam_policy"}
    module = {"child_modules": [{"resources": [policy | {"values": {"policy": BAD}}]}]}
    text = json.dumps({"planned_values": {"root_module": module}})
    assert verdicts(text) == [("error", "policy-syntax")]


def test_a_policy_whose_role_is_unknown_is_said_not_to_be_summed():
    text = plan(change("aws_iam_role_policy.a", {"policy": GOOD}, after_unknown={"role": True}))
    [note] = check_file(text, None).skipped
    assert "its role is not known until apply" in note


def test_a_sensitive_value_is_not_quoted():
    secret = {"policy": identity(Resource="hunter2")}
    [finding] = findings(plan(change("aws_iam_policy.p", secret, after_sensitive={"policy": True})))
    assert "hunter2" not in json.dumps(finding)

    values = {"manifest": json.loads(identity(Effect="hunter2"))}
    marks = {"manifest": {"Statement": [{"Effect": True}]}}
    [finding] = findings(plan(change("kubernetes_manifest.m", values, after_sensitive=marks)))
    assert "hunter2" not in json.dumps(finding)


def test_manifests_give_the_line_and_warn_of_the_delete():
    text = """\
apiVersion: v1
kind: ConfigMap
---
apiVersion: iam.aws.m.upbound.io/v1beta1
kind: Role
metadata: {name: api}
spec:
  forProvider:
    inlinePolicy:
      - name: app
        policy: |
          {"Statement": {"Action": "s3:*", "Resource": "*",
                         "Effect": "Permit"}}
---
"""
    [finding] = findings(text)
    assert (finding["resource"], finding["line"]) == ("Role/api", 13)
    assert "Crossplane will delete" in finding["detail"]


def test_manifests_sum_a_role_with_the_policies_that_refer_to_it():
    api = managed("Role", "api", inlinePolicy=[{"name": "a", "policy": of_size(6000)}])
    api["metadata"]["annotations"] = {"crossplane.io/external-name": "Api"}
    extra = managed("RolePolicy", "b", roleRef={"name": "api"}, policy=of_size(5000))
    [finding] = findings(yaml.dump_all([api, extra]))
    assert "role Api come to about 11,000" in finding["detail"]


def test_a_composition_is_checked_but_for_what_it_patches():
    patch = {"fromFieldPath": "spec.policy", "toFieldPath": "spec.forProvider.policy"}
    resources = [
        {"name": "plain", "base": managed("Policy", "", policy=BAD)},
        {"name": "patched", "base": managed("Policy", "", policy="tbd"), "patches": [patch]},
        {
            "name": "by-set",
            "base": managed("Policy", "", policy="tbd"),
            "patches": [{"type": "PatchSet", "patchSetName": "shared"}],
        },
    ]
    step = {"resources": resources, "patchSets": [{"name": "shared", "patches": [patch]}]}
    template = {"inline": {"template": "apiVersion: iam.aws.upbound.io/v1beta1\n{{ .x }}"}}
    pipeline = [{"input": step}, {"input": template}]
    text = yaml.dump(
        {"apiVersion": "apiextensions.crossplane.io/v1", "spec": {"pipeline": pipeline}}
    )
    assert [each["resource"] for each in findings(text)] == ["Policy/plain"]
    assert len(check_file(text, None).skipped) == 3


@pytest.mark.parametrize(
    ("group", "parameters", "levels"),
    [
        ("rds.aws.upbound.io", {"kmsKeyId": KEY_ID}, ["error"]),
        ("rds.aws.upbound.io", {"kmsKeyIdSelector": {"matchControllerRef": True}}, ["warning"]),
        ("rds.aws.upbound.io", {"kmsKeyId": f"arn:aws:kms:eu-west-1:1:key/{KEY_ID}"}, []),
        ("rds.aws.crossplane.io", {"kmsKeyID": KEY_ID}, []),
    ],
)
def test_a_key_id_where_the_provider_needs_an_arn(group, parameters, levels):
    text = yaml.dump(managed("Cluster", "db", group, **parameters))
    assert verdicts(text) == [(level, "key-id-not-arn") for level in levels]


MISSPELT = bucket(Resource=GONE, Resourse="*")


@pytest.mark.parametrize(
    ("address", "values", "cause"),
    [
        ("aws_organizations_policy.a", {"content": bucket()}, "policy-prohibited-element"),
        (
            "aws_organizations_policy.a",
            {"content": bucket(Principal="*"), "type": "RESOURCE_CONTROL_POLICY"},
            "policy-syntax",
        ),
        (
            "aws_organizations_policy.a",
            {"content": json.dumps(json.loads(GOOD), indent=900)},
            "policy-too-large",
        ),
        (
            "aws_ssoadmin_permission_set_inline_policy.a",
            {"inline_policy": of_size(10241)},
            "policy-too-large",
        ),
        ("aws_iam_policy.a", {"policy": json.dumps({"Statement": statement()})}, "policy-syntax"),
        ("aws_sns_topic.a", {"policy": key(Action="sns:ListTopics")}, "policy-invalid-action"),
        ("aws_ecr_repository_policy.a", {"policy": bucket()}, "policy-prohibited-element"),
        ("aws_dynamodb_resource_policy.a", {"policy": GOOD}, "policy-missing-element"),
        ("aws_cloudwatch_log_resource_policy.a", {"policy_document": MISSPELT}, "policy-syntax"),
        ("aws_opensearch_domain.a", {"access_policies": MISSPELT}, "policy-syntax"),
        ("aws_new_thing.a", {"access": [{"policy": GOOD[:-1]}]}, "policy-syntax"),
        ("awscc_iam_role.a", {"policies": [{"policy_document": BAD}]}, "policy-syntax"),
    ],
)
def test_each_kind_of_policy_is_found_and_held_to_its_own_rules(address, values, cause):
    assert verdicts(plan(change(address, values))) == [("error", cause)]
    assert verdicts(plan(change(address, values, values))) == []


@pytest.mark.parametrize(
    ("address", "values", "levels"),
    [
        ("aws_iot_policy.a", {"policy": identity(Sid="a b")}, []),
        ("aws_new_thing.a", {"policy": bucket(Principal={"AWS": "odd"})}, ["warning"]),
        ("aws_s3_object.a", {"content": MISSPELT}, ["warning"]),
        ("vault_aws_secret_backend_role.a", {"policy_document": MISSPELT}, ["warning"]),
        ("aws_iam_role.a", {"assume_role_policy": trust(Effect="allow")}, ["warning"]),
        ("aws_organizations_policy.a", {"content": of_size(6000)}, ["warning"]),
        ("aws_ecr_repository_policy.a", {"policy": key(Action="ecr:*")}, ["warning"]),
        ("aws_sqs_queue.a", {"policy": key(Action="sqs:*").replace("Version", "Id")}, ["warning"]),
    ],
)
def test_what_is_in_doubt_is_checked_and_gives_no_error(address, values, levels):
    report = check_file(plan(change(address, values)), None)
    assert (report.policies, [each.diagnosis.level for each in report.findings]) == (1, levels)


def test_what_looks_like_a_policy_and_is_not_checked_is_listed():
    protection = json.dumps({"Version": "2021-06-01", "Statement": [{"DataIdentifier": []}]})
    listed = [
        change("aws_organizations_policy.tags", {"type": "TAG_POLICY", "content": '{"tags": {}}'}),
        change("aws_sns_topic_data_protection_policy.a", {"policy": protection}),
        change("aws_cloudformation_stack.a", {"template_body": yaml.dump(json.loads(GOOD))}),
        change("aws_glue_resource_policy.a", {}, after_unknown={"policy": True}),
    ]
    others = [
        change("aws_sqs_queue.a", {}, after_unknown={"redrive_policy": True}),
        change("aws_wafv2_web_acl.a", {"rule": [{"action": [{}], "statement": [{"geo": "x"}]}]}),
    ]
    report = check_file(plan(*listed, *others), None)
    assert (report.policies, report.findings) == (0, [])
    assert [note.partition(":")[0] for note in report.skipped] == [e["address"] for e in listed]


def ack(kind, group="iam", **spec):
    head = {"apiVersion": f"{group}.services.k8s.aws/v1alpha1", "kind": kind}
    return head | {"metadata": {"name": "x"}, "spec": spec}


def test_ack_manifests_are_checked():
    text = yaml.dump_all(
        [
            ack("Role", name="api", assumeRolePolicyDocument=trust(Action="s3:*")),
            ack("User", name="ci", inlinePolicies={"a.b": of_size(1500), "c": of_size(1500, "b")}),
            ack("Policy", policyDocument=BAD),
            ack("Queue", "sqs", policy=MISSPELT.replace("s3:GetObject", "sqs:*")),
        ]
    )
    found = findings(text)
    assert [(each["resource"], each["cause"]) for each in found] == [
        ("Role/x", "policy-invalid-action"),
        ("Policy/x", "policy-syntax"),
        ("Queue/x", "policy-syntax"),
        ("User/x", "policy-too-large"),
    ]
    assert "policyDocument" in text.splitlines()[found[1]["line"] - 1]


def test_a_manifest_gives_no_error_for_what_may_not_reach_aws_as_it_is():
    structured = {"version": "2012-10-17", "statements": [{"effect": "Allow", "action": ["s3:*"]}]}
    text = yaml.dump_all(
        [
            {"apiVersion": "v1", "kind": "ConfigMap", "data": {"policy.json": MISSPELT}},
            ack("Policy", policyDocument="${schema.spec.document}"),
            managed("BucketPolicy", "b", "s3.aws.crossplane.io", policy=structured),
        ]
    )
    assert verdicts(text) == [("warning", "policy-syntax")]
    assert len(check_file(text, None).skipped) == 2


def test_terraforms_expression_in_a_manifest_is_no_placeholder():
    pasted = '${jsonencode({Statement = [{Resource = "${aws_sqs_queue.a.arn}"}]})}'
    [finding] = findings(yaml.dump(managed("Policy", "p", policy=pasted)))
    assert (finding["level"], finding["fix"][:14]) == ("error", "Only Terraform")


def test_aliases_that_blow_a_manifest_up_are_refused():
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30)]
    with pytest.raises(UnreadableError, match="aliases"):
        check_file("\n".join([yaml.dump(ack("Role")), "a0: &a0 [x]", *levels]), None)


@needs_shared
@pytest.mark.parametrize("folder", ["cases/check", "cases/review/check"])
def test_the_model_labelled_cases(folder):
    for name, want in json.loads((SHARED / folder / "expected.json").read_text()).items():
        result = json.loads(run(SHARED / folder / name, "--format", "json").stdout)
        found = [(finding["level"], finding["cause"]) for finding in result["findings"]]
        assert {cause for level, cause in found if level == "error"} == set(want["errors"]), name
        assert {("warning", cause) for cause in want.get("warnings", ())} <= set(found), name


def test_exit_status_and_what_could_be_read_is_still_reported(tmp_path):
    good, bad, cut = (tmp_path / name for name in ("good.json", "bad.json", "plan.json"))
    good.write_text(f"\r\n{GOOD}\r\n", encoding="utf-16")
    bad.write_text(json.dumps(json.loads(BAD), indent=2))
    cut.write_text(plan(change("aws_iam_role.api", role()))[:-9])

    assert "0 errors" in detector("check", good).stdout
    assert "bad.json:5: error policy-syntax" in detector("check", good, bad, expect=1).stdout
    result = detector("check", cut, tmp_path / "none.json", "-", stdin=BAD, expect=2)
    assert "standard input:1: error" in result.stdout
    assert "plan.json: the plan is not valid JSON" in result.stderr
    assert "none.json: No such file" in result.stderr


def test_the_pre_commit_hook_passes_over_other_files(tmp_path):
    others = {
        "package.json": '{"name": "x"}',
        "tsconfig.json": "{ // comments\n}",
        "chart.yaml": "apiVersion: iam.aws.upbound.io/v1beta1\n{{- if .Values.x }}\nkind: Role",
        "stack.yaml": "Resources:\n  Role: {Statement: !Ref x}",
        "empty.yaml": "",
    }
    for name, text in {**others, "policy.json": BAD}.items():
        (tmp_path / name).write_text(text)
    [hook] = yaml.safe_load((REPOSITORY / ".pre-commit-hooks.yaml").read_text())
    _, *entry = shlex.split(hook["entry"])

    assert detector(*entry, *others, cwd=tmp_path).stdout.count("Skipped") == len(others)
    detector(*entry, *others, "policy.json", cwd=tmp_path, expect=1)
    assert "not a policy" in detector("check", "package.json", cwd=tmp_path, expect=2).stderr


@needs_shared
def test_the_public_reports():
    found = detector_json("check", SHARED / "reports", expect=1)["findings"]
    assert [(each["file"].rpartition("/")[2], each["level"], each["cause"]) for each in found] == [
        ("crossplane-rds-cluster.yaml", "error", "key-id-not-arn"),
        ("crossplane-role.yaml", "warning", "policy-unknown-action"),
        ("terraform-kms-policy.json", "warning", "missing-service-linked-role"),
    ]
