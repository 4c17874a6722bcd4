"""`--base`, and the names that CloudFormation generates."""

import json
from pathlib import Path

import pytest
import yaml
from moto.iam.aws_managed_policies import aws_managed_policies_data

from detector.check.review.aws_policies import AWS_POLICIES
from detector.policy.statements import statements_of
from detector.util.errors import UserError
from tests.check.plans import allow, broken, call, document, policy_arn, run, trust
from tests.check.test_declared import ack, crossplane, template
from tests.support.command import detector_json
from tests.support.records import ACCOUNT, lines, put, record

ROLE = "App-FnRole9F2A-1A2B3C4D5E6F"
TABLE = f"arn:aws:dynamodb:us-east-1:{ACCOUNT}:table/App-Orders77-Q1W2E3R4T5Y6"
KEY = f"arn:aws:kms:us-east-1:{ACCOUNT}:key/1234abcd-12ab-34cd-56ef-1234567890ab"
LOGGING = ":iam::aws:policy/service-role/AWSLambdaBasicExecutionRole"
TRUST = trust({"Service": "ec2.amazonaws.com"})
BOTH = ("dynamodb:Query", "dynamodb:Scan")
LISTS, READS = document(allow("sqs:ListQueues")), document(allow("sns:ListTopics"))


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(**files):
    """`__` in a name stands for a slash, and `_` for a dot."""
    for name, content in files.items():
        path = Path(name.replace("__", "/").replace("_", "."))
        path.parent.mkdir(parents=True, exist_ok=True)
        dump = {".jsonl": lines, ".json": json.dumps, ".yaml": yaml.dump_all}[path.suffix]
        path.write_text(content if isinstance(content, str) else dump(content))


def check(*args):
    return json.loads(run(*args, "--format", "json").stdout)


def effects(result):
    return {change["principal"]: change["details"] for change in result["changes"]}


def notes(result):
    return " | ".join(note["detail"] for note in result["skipped"])


def cdk(*actions, role="FnRole9F2A", key=False):
    """A function's role, as CDK writes it."""
    statements = [allow(*actions, on=[{"Fn::GetAtt": ["Orders77", "Arn"]}])]
    statements += [allow("kms:Decrypt", on={"Fn::GetAtt": ["Key", "Arn"]})] * key
    managed = {"Fn::Join": ["", ["arn:", {"Ref": "AWS::Partition"}, LOGGING]]}
    own = {"AssumeRolePolicyDocument": json.loads(TRUST), "ManagedPolicyArns": [managed]}
    policy = {"PolicyName": f"{role}Default", "Roles": [{"Ref": role}]}
    policy["PolicyDocument"] = json.loads(document(*statements))
    resources = {
        "Orders77": {"Type": "AWS::DynamoDB::Table"},
        role: {"Type": "AWS::IAM::Role", "Properties": own},
        f"{role}Default": {"Type": "AWS::IAM::Policy", "Properties": policy},
    }
    return {"Resources": resources}


def deployed(name=ROLE, logical_id="FnRole9F2A", key=False, **more):
    policy = document(allow(*BOTH, on=[TABLE]), *[allow("kms:Decrypt", on=KEY)] * key)
    inline = {"roleName": name, "policyName": f"{logical_id}Default", "policyDocument": policy}
    attach = {"roleName": name, "policyArn": f"arn:aws{LOGGING}"}
    return [
        record(0, "iam:CreateRole", {"roleName": name, "assumeRolePolicyDocument": TRUST}, **more),
        record(1, "iam:AttachRolePolicy", attach, **more),
        record(2, "iam:PutRolePolicy", inline, **more),
        call("dynamodb:Query", {"tableName": TABLE.split("/")[1]}, by=f"role/{name}", at=9, **more),
    ]


LEDGER = ("--from", "t.jsonl", "--against", "t.jsonl")
NO_QUERY = {(f"role/{ROLE}", "error"): ["dynamodb:Query"]}


@pytest.mark.parametrize(
    ("kept", "lost", "expected"),
    [(BOTH, None, {}), (BOTH[:1], "Scan", {}), (BOTH[1:], "Query", NO_QUERY)],
)
def test_a_cdk_role_is_found_by_its_stack_and_logical_id(kept, lost, expected):
    replaced = "App-FnRole9F2A-0000OLD00000"
    others = [*deployed("Other-FnRole9F2A-6F5E4D3C2B1A"), *deployed(replaced)]
    gone = record(20, "iam:DeleteRole", {"roleName": replaced})
    write(App_template_json=cdk(*kept), t_jsonl=[*deployed(), *others, gone])
    result = check("App.template.json", *LEDGER)
    assert broken(result) == expected
    loss = [f"loses dynamodb:{lost} on {TABLE}"]
    assert effects(result) == ({f"role/{ROLE}": loss} if lost else {})


def test_the_known_aws_policies_are_as_aws_publishes_them():
    published = {
        f"aws-policy/{k.lower()}": v for k, v in json.loads(aws_managed_policies_data).items()
    }
    for subject, known in AWS_POLICIES.items():
        assert statements_of(known) == statements_of(json.dumps(published[subject]["Document"]))


def test_the_stack_comes_from_the_cloud_assembly_or_the_command():
    elsewhere = deployed("App-FnRole9F2A-6F5E4D3C2B1A", account="444455556666")
    artifact = {"properties": {"templateFile": "x.json", "stackName": "App"}}
    write(out__x_json=cdk("dynamodb:Scan"), t_jsonl=deployed() + elsewhere)
    assert "give --stack" in notes(check("out", *LEDGER))
    assert "give --account" in notes(check("out", *LEDGER, "--stack", "App"))
    assert broken(check("out", *LEDGER, "--stack", "App", "--account", ACCOUNT)) == NO_QUERY
    artifact["environment"] = f"aws://{ACCOUNT}/us-east-1"
    write(out__manifest_json={"artifacts": {"X": artifact}})
    assert broken(check("out", *LEDGER)) == NO_QUERY


def test_names_that_are_cut_alike_are_told_apart_by_their_policies():
    one, two = (f"OrdersIngestionPipelineHandler{n}ServiceRole" for n in (1, 2))
    names = [f"OrdersPlatformProductionS-OrdersIngestionPipelineHa-{n * 12}" for n in "AB"]
    stack = cdk("dynamodb:Scan", role=one)
    stack["Resources"] |= cdk("dynamodb:Query", role=two)["Resources"]
    write(
        OrdersPlatformProductionStack_template_json=json.dumps(stack).replace(
            '[{"Fn::GetAtt": ["Orders77", "Arn"]}]', json.dumps(TABLE)
        ),
        t_jsonl=deployed(names[0], one) + deployed(names[1], two),
    )
    result = check("OrdersPlatformProductionStack.template.json", *LEDGER)
    assert broken(result) == {(f"role/{names[0]}", "error"): ["dynamodb:Query"]}


def test_the_base_shows_which_deployed_value_an_unknown_one_is():
    decrypts = call("kms:Decrypt", {"keyId": KEY}, by=f"role/{ROLE}")
    write(
        App_template_json=cdk("dynamodb:Query", key=True),
        old__App_template_json=cdk(*BOTH, key=True),
        t_jsonl=[*deployed(key=True), decrypts],
    )
    doubt = {(f"role/{ROLE}", "warning"): ["kms:Decrypt"]}
    assert broken(check("App.template.json", *LEDGER)) == doubt
    result = check("App.template.json", *LEDGER, "--base", "old")
    assert result["findings"] == []
    assert effects(result) == {f"role/{ROLE}": [f"loses dynamodb:Scan on {TABLE}"]}


@pytest.mark.parametrize(
    ("file", "role"),
    [("App_template_json", "App-FnRole9F2A-*"), ("a_json", "${?FnRole9F2A in a.json}")],
)
def test_with_a_base_a_generated_name_needs_no_ledger(file, role):
    write(**{file: cdk("dynamodb:Scan"), "old_json": cdk(*BOTH)})
    result = check(file.replace("_", "."), "--base", "old.json")
    assert effects(result) == {f"role/{role}": ["loses dynamodb:Query on ${?Orders77.Arn}"]}


def test_the_calls_of_a_deleted_role_are_found_by_its_generated_name():
    table = {"Resources": {"Orders77": {"Type": "AWS::DynamoDB::Table"}}}
    write(App_template_json=table, old_json=cdk(*BOTH), t_jsonl=deployed())
    result = check("App.template.json", "--base", "old.json", "--against", "t.jsonl")
    assert broken(result) == {("role/App-FnRole9F2A-*", "error"): ["dynamodb:Query"]}


def test_a_role_whose_construct_moves_is_judged_by_its_successor():
    write(App_template_json=cdk(*BOTH, role="Moved"), old_json=cdk(*BOTH), t_jsonl=deployed())
    assert broken(check("App.template.json", "--base", "old.json", *LEDGER)) == {}


def test_a_role_with_a_new_path_is_replaced_without_what_was_added_by_hand():
    moved = cdk(*BOTH)
    moved["Resources"]["FnRole9F2A"]["Properties"]["Path"] = "/app/"
    entry = {"name": "main", "principalArn": f"arn:aws:iam::{ACCOUNT}:role/{ROLE}"}
    by_hand = [put(3, "hand", role=ROLE, document=LISTS), record(4, "eks:CreateAccessEntry", entry)]
    trail = [*deployed(), *by_hand, call("sqs:ListQueues", by=f"role/{ROLE}", at=9)]
    write(App_template_json=moved, old_json=cdk(*BOTH), t_jsonl=trail)
    result = check("App.template.json", "--base", "old.json", *LEDGER)
    assert broken(result) == {(f"role/{ROLE}", "error"): ["sqs:ListQueues"]}
    assert "cluster/main (managed elsewhere)" in result["findings"][0]["detail"]


@pytest.mark.parametrize(
    ("named", "warns"),
    [(f"arn:aws:iam::{ACCOUNT}:role/api", True), ({"Fn::GetAtt": "Role.Arn"}, False)],
)
def test_a_renamed_role_is_still_named_unless_by_a_reference(named, warns):
    other = {"RoleName": "other", "AssumeRolePolicyDocument": json.loads(trust({"AWS": named}))}
    old, new = (template(Role={"RoleName": name}, Role2=other) for name in ("api", "api-v2"))
    write(App_template_json=new, old_json=old)
    found = check("App.template.json", "--base", "old.json")["findings"]
    assert [one["cause"] for one in found] == ["replaced-role-still-named"] * warns


@pytest.mark.parametrize(("kept", "expected"), [(BOTH[:1], {}), (BOTH[1:], NO_QUERY)])
def test_a_condition_that_stays_casts_no_doubt_on_the_rest(kept, expected):
    def conditional(*actions):
        policy = (made := cdk(*actions))["Resources"]["FnRole9F2ADefault"]
        chosen = {"Fn::If": ["Prod", allow("sqs:ListQueues"), {"Ref": "AWS::NoValue"}]}
        policy["Properties"]["PolicyDocument"]["Statement"].append(chosen)
        policy["Condition"] = "Enabled"
        return made

    both = document(allow(*BOTH, on=TABLE), allow("sqs:ListQueues"))
    listing = [put(3, "FnRole9F2ADefault", role=ROLE, document=both)]
    trail = [*deployed(), *listing, call("sqs:ListQueues", by=f"role/{ROLE}", at=9)]
    write(App_template_json=conditional(*kept), old_json=conditional(*BOTH), t_jsonl=trail)
    assert broken(check("App.template.json", "--base", "old.json", *LEDGER)) == expected


def test_a_policy_under_a_new_logical_id_is_deleted_last():
    renamed = json.dumps(cdk(*BOTH)).replace('"FnRole9F2ADefault": {', '"Renamed": {')
    write(App_template_json=renamed, old_json=cdk(*BOTH))
    [finding] = check("App.template.json", "--base", "old.json")["findings"]
    assert (finding["cause"], finding["resource"]) == ("grant-changes-address", "Renamed")


@pytest.mark.slow
def test_a_service_or_its_store_finds_a_generated_name(service):
    running = service().start()
    running.feed(deployed()[:3])
    write(App_template_json=cdk("dynamodb:Query"))
    for ledger in (("--url", running.url), ("--config", running.config_file)):
        result = detector_json("check", "App.template.json", *ledger)
        assert effects(result) == {f"role/{ROLE}": [f"loses dynamodb:Scan on {TABLE}"]}


API = crossplane("Role", "api")
POLICY = crossplane("RolePolicy", "app", role="api", policy=LISTS)
MANAGED = crossplane("Policy", "lists", policy=LISTS)
ATTACHMENT = crossplane("RolePolicyAttachment", "a", role="api", policyArnRef={"name": "lists"})
INLINE = [{"name": "app", "policy": LISTS}]
NO_LISTING = {("role/api", "error"): ["sqs:ListQueues"]}


def with_spec(manifest, **spec):
    return manifest | {"spec": manifest["spec"] | spec}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([API, POLICY], [API, POLICY], {}),
        ([API, POLICY], [API], NO_LISTING),
        ([API, POLICY], [POLICY], NO_LISTING),
        ([API, MANAGED, ATTACHMENT], [API, MANAGED], NO_LISTING),
        (
            [MANAGED, ATTACHMENT],
            [crossplane("Policy", "lists", policy=READS), ATTACHMENT],
            NO_LISTING,
        ),
        ([API, POLICY], [API, MANAGED, ATTACHMENT], {}),
        ([API, with_spec(POLICY, deletionPolicy="Orphan")], [API], {}),
        ([API, with_spec(POLICY, managementPolicies=["Observe", "Update"])], [API], {}),
        ([crossplane("Role", "api", inlinePolicy=INLINE)], [API], {}),
        ([ack("Role", "api", inlinePolicies={"app": LISTS})], [ack("Role", "api")], NO_LISTING),
    ],
)
def test_manifests_are_compared_with_their_base(old, new, expected):
    write(k8s__a_yaml=new, old__k8s__b_yaml=old, t_jsonl=[call("sqs:ListQueues")])
    assert broken(check("k8s", "--base", "old", "--against", "t.jsonl")) == expected


@pytest.mark.parametrize(
    ("paths", "base", "is_lost"),
    [
        (["k8s"], "old", True),
        (["k8s"], "old/k8s", True),
        (["k8s/policy.yaml"], "old", True),
        (["k8s/role.yaml"], "old", False),
        (["k8s/role.yaml"], "old/k8s", False),
    ],
)
def test_only_the_paths_that_are_checked_can_be_deleted(paths, base, is_lost):
    write(k8s__role_yaml=[API], old__k8s__role_yaml=[API], old__k8s__policy_yaml=[POLICY])
    lost = {"role/api": ["loses sqs:ListQueues"]}
    assert effects(check(*paths, "--base", base)) == (lost if is_lost else {})


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ([POLICY], "apiVersion: iam.aws.upbound.io/v1beta1\n{{- if .x }}\nkind: A", "render it"),
        ("apiVersion: iam.aws.upbound.io/v1beta1\n- a", [POLICY], "cannot be read"),
        ([cdk(*BOTH)], [{"apiVersion": "v1"}], "does not delete its stack"),
    ],
)
def test_what_cannot_be_compared_with_the_base_is_said_and_not_deleted(old, new, said):
    write(k8s__a_yaml=new, old__a_yaml=old)
    result = check("k8s", "--base", "old")
    assert (result["changes"], said in notes(result)) == ([], True)


def test_a_list_and_an_attachment_fight_whatever_is_in_place():
    listing, variant = (crossplane("Role", "api", managedPolicyArns=[policy_arn(n)]) for n in "ab")
    write(fight_yaml=[listing, MANAGED, ATTACHMENT], overlays_yaml=[listing, variant])
    assert [one["cause"] for one in check("fight.yaml")["findings"]] == ["exclusive-strips-grants"]
    assert check("overlays.yaml")["findings"] == []


def test_a_base_that_is_missing_or_within_the_change_is_refused():
    write(old__a_yaml=[API])
    for base, complaint in (("none", "No such file"), ("old", "is inside")):
        with pytest.raises(UserError, match=complaint):
            run(".", "--base", base)


def bucket_policy(*actions, bucket="site", partition="aws"):
    reader = {"AWS": f"arn:{partition}:iam::444455556666:role/reader"}
    return document(allow(*actions, on=f"arn:aws:s3:::{bucket}", Principal=reader))


def test_a_declared_resource_policy_is_compared_as_a_roles_is():
    text = bucket_policy("s3:GetBucketTagging", partition="${AWS::Partition}")
    policy = {"Fn::Sub": text.replace("arn:aws:s3:::site", "${B.Arn}")}
    own = {"Bucket": {"Ref": "B"}, "PolicyDocument": policy}
    resources = {"B": {"Type": "AWS::S3::Bucket"}}
    resources["P"] = {"Type": "AWS::S3::BucketPolicy", "Properties": own}
    name = "app-b-1a2b3c4d5e6f"
    was = bucket_policy("s3:GetBucketTagging", "s3:ListBucket", bucket=name)
    event = record(0, "s3:PutBucketPolicy", {"bucketName": name, "bucketPolicy": json.loads(was)})
    manifest = crossplane(
        "BucketPolicy", "p", bucket=name, policy=was.replace("ListBucket", "GetBucketTagging")
    )
    manifest["apiVersion"] = "s3.aws.upbound.io/v1beta1"
    write(App_template_json={"Resources": resources}, p_yaml=[manifest], t_jsonl=[event])
    loss = f"loses s3:ListBucket on arn:aws:s3:::{name} by 444455556666/role/reader"
    for file in ("App.template.json", "p.yaml"):
        assert effects(check(file, "--from", "t.jsonl")) == {f"bucket/{name}": [loss]}


def test_a_deleted_lambda_permission_is_a_loss():
    settings = {
        "FunctionName": "f",
        "Action": "lambda:InvokeFunction",
        "Principal": "s3.amazonaws.com",
    }
    kept = {"Queue": {"Type": "AWS::SQS::Queue"}}
    permission = {"P": {"Type": "AWS::Lambda::Permission", "Properties": settings}}
    write(new_json={"Resources": kept}, old_json={"Resources": kept | permission})
    [change] = check("new.json", "--base", "old.json")["changes"]
    assert (change["principal"], change["lost"]) == ("function/f", ["lambda:InvokeFunction"])
