"""The printed `kubectl` commands, pasted into real shells against a real API server."""

import json
import subprocess

import pytest

from tests.support import iam
from tests.support.command import scan
from tests.support.kubernetes import definition, namespace
from tests.support.records import ACCOUNT, CROSSPLANE, GOOD, MALFORMED, lines, loss, put, record
from tests.support.tools import ZSH

ACK = "aws-controllers-k8s/iam.services.k8s.aws-1.3.0"
DEV = "444455556666"
UPJET, NAMESPACED, OLDER = "iam.aws.upbound.io", "iam.aws.m.upbound.io", "iam.aws.crossplane.io"
S3, ACK_IAM, ACK_S3 = "s3.aws.upbound.io", "iam.services.k8s.aws", "s3.services.k8s.aws"
PAUSED, READ_ONLY = "crossplane.io/paused", "services.k8s.aws/read-only"
KINDS = {
    UPJET: "Role RolePolicy RolePolicyAttachment Policy User UserPolicyAttachment Group "
    "GroupPolicyAttachment GroupMembership InstanceProfile",
    NAMESPACED: "Role RolePolicy",
    OLDER: "Role RolePolicy GroupUserMembership",
    S3: "BucketPolicy",
    ACK_IAM: "Role",
    ACK_S3: "Bucket",
}
EVERY_KIND = "managed,ack"


@pytest.fixture
def cluster(kubernetes):
    definitions = [
        definition(
            kind,
            group,
            namespaced=group in (NAMESPACED, ACK_IAM, ACK_S3),
            categories=["ack" if group in (ACK_IAM, ACK_S3) else "managed"],
        )
        for group, kinds in KINDS.items()
        for kind in kinds.split()
    ]
    kubernetes.define(definitions, namespace("shop"), namespace("lab"))
    yield kubernetes
    kubernetes.kubectl("delete", EVERY_KIND, "--all", "--all-namespaces", "--wait=false")


def arn(path, account=ACCOUNT):
    return f"arn:aws:iam::{account}:{path}"


def resource(api, kind, name, spec, status, annotations=None):
    """`name` is `NAMESPACE/NAME` for a namespaced one."""
    namespace, _, name = name.rpartition("/")
    metadata = {"name": name, "namespace": namespace, "annotations": annotations}
    fields = {"metadata": metadata, "spec": spec} | ({"status": status} if status else {})
    return {"apiVersion": f"{api}/v1beta1", "kind": kind, **fields}


def managed(kind, name, arn=None, *, api=UPJET, config="prod", annotations=None, **settings):
    """`config` is `KIND/NAME` for a namespaced one."""
    config_kind, _, config_name = config.rpartition("/")
    reference = {"name": config_name} | ({"kind": config_kind} if config_kind else {})
    spec = {"forProvider": settings, "providerConfigRef": reference}
    external = {"crossplane.io/external-name": arn.rpartition("/")[2]} if arn else {}
    status = arn and {"atProvider": {"arn": arn}}
    return resource(api, kind, name, spec, status, external | (annotations or {}))


def of_ack(kind, name, aws_name, arn=None, *, api=ACK_IAM, account=ACCOUNT):
    metadata = {"ownerAccountID": account} | ({"arn": arn} if arn else {})
    return resource(api, kind, name, {"name": aws_name}, {"ackResourceMetadata": metadata})


def annotations(cluster):
    found = json.loads(cluster.kubectl("get", EVERY_KIND, "-A", "-o", "json"))["items"]
    return {each["metadata"]["name"]: each["metadata"].get("annotations", {}) for each in found}


def paused(cluster, annotation=PAUSED):
    return {name for name, own in annotations(cluster).items() if own.get(annotation) == "true"}


def steps(records):
    [incident] = scan("-", stdin=lines(records), expect=None)["incidents"]
    return incident["steps"]


def commands(records):
    """The `kubectl` commands: pause, list and unpause, or only the list."""
    printed = [step["command"] or "" for step in steps(records)]
    assert all(each.isprintable() for each in printed)
    return [each for each in printed if each.startswith("kubectl")]


def lost_policy(role="orders-api", agent=CROSSPLANE, **options):
    options |= {"role": role, "agent": agent}
    return [put(-900, **options), *loss(**options)]


def lost_attachment(holder):
    options = {"holder": holder, "agent": CROSSPLANE}
    return [iam.detach(0, **options), iam.attach(1, "next", error=iam.LIMIT, **options)]


def lost_bucket_policy(agent):
    request = {"bucketName": "receipts"}
    return [
        record(0, "s3:DeleteBucketPolicy", request, agent=agent),
        record(1, "s3:PutBucketPolicy", request, error=("MalformedPolicy", "No."), agent=agent),
    ]


def paste(cluster, command, shell="sh", expect=0):
    """All that the command printed. The shell must outlive it."""
    result = subprocess.run(
        [ZSH.require() if shell == "zsh" else shell],
        input=f'{command}\necho "status $?"\n',
        env=cluster.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.stdout.endswith(f"status {expect}\n"), result.stdout
    return result.stdout


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh"])
def test_a_role_and_its_grants_are_paused_in_this_account_alone(cluster, shell):
    ours = {"shop-x7k2p", "inline", "attached"}
    cluster.create(
        managed("Role", "shop-x7k2p", arn("role/teams/shop/orders-api")),
        managed("RolePolicy", "inline", role="orders-api", policy=GOOD),
        managed("RolePolicyAttachment", "attached", role="orders-api", policyArn=iam.arn("x")),
        managed("Role", "orders-api", arn("role/orders-api", DEV), config="dev"),
        managed("RolePolicy", "dev-inline", role="orders-api", config="dev"),
        managed("Role", "longer", arn("role/orders-api-v2")),
        managed("Role", "prefixed", arn("role/old-orders-api")),
        managed("User", "namesake", arn("user/orders-api")),
        managed("RolePolicy", "of-another", role="orders-api-v2", roleRef={"name": "orders-api"}),
        managed("RolePolicy", "annotated", role="web", annotations={"role": "orders-api"}),
        managed("Policy", "tagged", arn("policy/tagged"), tags={"role": "orders-api"}),
    )
    before = annotations(cluster)
    tags = {"crossplane-kind": f"role.{UPJET}", "crossplane-name": "longer"}
    created = iam.create(-1000, "role/orders-api", tags=tags)
    pause, listing, unpause = commands([created, *lost_policy()])

    paste(cluster, pause, shell)
    assert paused(cluster) == ours
    rows = paste(cluster, listing, shell).splitlines()
    assert sum(row.startswith("paused ") for row in rows) == len(ours)
    assert (
        f'active RolePolicy.{UPJET}/dev-inline -n= arn= {UPJET}/v1beta1{{"name":"dev"}} '
        '"role":"orders-api"'
    ) in rows
    paste(cluster, unpause, shell)
    assert annotations(cluster) == before


def test_a_provider_config_proves_the_account_only_where_it_holds(cluster):
    local, shared = "ProviderConfig/aws", "ClusterProviderConfig/aws"
    newer = {"api": NAMESPACED, "role": "orders-api"}
    cluster.create(
        managed("Role", "shop/web", arn("role/web"), api=NAMESPACED, config=local),
        managed("RolePolicy", "shop/same-namespace", config=local, **newer),
        managed("RolePolicy", "lab/other-namespace", config=local, **newer),
        managed("Role", "shop/jobs", arn("role/jobs"), api=NAMESPACED, config=shared),
        managed("RolePolicy", "lab/cluster-config", config=shared, **newer),
        managed("Role", "old", arn("role/old"), api=OLDER),
        managed("RolePolicy", "older-provider", api=OLDER, roleName="orders-api"),
        managed("RolePolicy", "other-provider", role="orders-api"),
        managed("Role", "stale", arn("role/stale"), config="moved"),
        managed("Role", "fresh", arn("role/fresh", DEV), config="moved"),
        managed("RolePolicy", "two-accounts", role="orders-api", config="moved"),
    )
    pause, _, unpause = commands(lost_policy())
    paste(cluster, pause)
    assert paused(cluster) == {"same-namespace", "cluster-config", "older-provider"}
    paste(cluster, unpause)
    assert paused(cluster) == set()


def test_in_another_cluster_each_command_fails_and_says_so(cluster):
    cluster.create(managed("Role", "orders-api", arn("role/dev-orders-api", DEV)))
    before = annotations(cluster)
    for agent in (CROSSPLANE, ACK):
        words = ("NOT PAUSED", "Nothing found", "NOT UNPAUSED")
        for command, said in zip(commands(lost_policy(agent=agent)), words, strict=True):
            assert said in paste(cluster, command, expect=1)
    assert annotations(cluster) == before


def test_what_cannot_be_proven_is_only_listed(cluster):
    external = {"crossplane.io/external-name": "orders-api"}
    cluster.create(
        managed("Role", "never-created", annotations=external),
        managed("RolePolicy", "inline", role="orders-api"),
    )
    pause, listing, _ = commands(lost_policy())
    assert "NOT PAUSED" in paste(cluster, pause, expect=1)
    listed = paste(cluster, listing)
    assert f"active Role.{UPJET}/never-created " in listed
    assert f"active RolePolicy.{UPJET}/inline " in listed
    assert paused(cluster) == set()


def test_the_unpause_undoes_only_its_own_pause(cluster):
    cluster.create(
        managed("Role", "orders", arn("role/orders-api"), annotations={PAUSED: "false"}),
        managed("RolePolicy", "paused-before", role="orders-api", annotations={PAUSED: "true"}),
        managed("Role", "web", arn("role/web")),
    )
    pause, _, _ = commands(lost_policy())
    paste(cluster, pause)
    assert paste(cluster, pause).count("already paused") == 2
    paste(cluster, commands(lost_policy("web"))[0])
    assert paused(cluster) == {"orders", "paused-before", "web"}
    *_, unpause_of_a_relapse = commands(loss(600, agent=CROSSPLANE))
    paste(cluster, unpause_of_a_relapse)
    assert paused(cluster) == {"paused-before", "web"}


def test_a_pause_that_is_refused_fails(cluster):
    cluster.create(managed("Role", "orders", arn("role/orders-api")))
    cluster.kubectl(
        "create", "clusterrole", "reads", "--verb=get,list", f"--resource=roles.{UPJET}"
    )
    cluster.kubectl("create", "clusterrolebinding", "reads", "--clusterrole=reads", "--user=guest")
    as_guest = commands(lost_policy())[0].replace("kubectl ", "kubectl --as=guest ")
    said = paste(cluster, as_guest, expect=1)
    assert "cannot patch" in said
    assert "NOT PAUSED" in said


LEFT_GROUP = [
    iam.leave(0, agent=CROSSPLANE),
    iam.join(1, "editors", error=iam.LIMIT, agent=CROSSPLANE),
]
LOST_MANAGED_POLICY = [
    iam.create_policy(-900),
    iam.attach(-899),
    iam.delete_policy(0, agent=CROSSPLANE),
    iam.create_policy(1, error=MALFORMED, agent=CROSSPLANE),
]
WEB = {"instanceProfileName": "web", "roleName": "api"}
LOST_INSTANCE_ROLE = [
    record(0, "iam:RemoveRoleFromInstanceProfile", WEB, agent=CROSSPLANE),
    record(1, "iam:AddRoleToInstanceProfile", WEB, error=iam.LIMIT, agent=CROSSPLANE),
]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (lost_attachment("user/ops"), {"user", "of-user", "member"}),
        (LEFT_GROUP, {"user", "of-user", "member", "members"}),
        (lost_attachment("group/readers"), {"group", "of-group", "member", "members"}),
        (LOST_MANAGED_POLICY, {"policy"}),
        (LOST_INSTANCE_ROLE, {"profile"}),
    ],
)
def test_other_subjects_in_iam(cluster, records, expected):
    cluster.create(
        managed("User", "user", arn("user/ops")),
        managed("UserPolicyAttachment", "of-user", user="ops", policyArn=iam.arn("shared")),
        managed("Group", "group", arn("group/readers")),
        managed("GroupPolicyAttachment", "of-group", group="readers"),
        managed("GroupMembership", "members", group="readers", users=["ann"]),
        managed("GroupMembership", "other-members", group="admins", users=["ann"]),
        managed("Role", "old", arn("role/old"), api=OLDER),
        managed("GroupUserMembership", "member", api=OLDER, userName="ops", groupName="readers"),
        managed("Policy", "policy", arn("policy/teams/shared")),
        managed("Policy", "dev-policy", arn("policy/shared", DEV), config="dev"),
        managed("InstanceProfile", "profile", arn("instance-profile/web"), role="api"),
    )
    paste(cluster, commands(records)[0])
    assert paused(cluster) == expected


def test_ack_is_made_read_only_by_arn(cluster):
    cluster.create(
        of_ack("Role", "shop/orders", "orders-api", arn("role/orders-api")),
        of_ack("Role", "lab/orders-api", "orders-api", arn("role/orders-api", DEV), account=DEV),
        of_ack("Role", "shop/never-created", "orders-api"),
    )
    before = annotations(cluster)
    pause, listing, unpause = commands(lost_policy(agent=ACK))
    paste(cluster, pause)
    assert paused(cluster, READ_ONLY) == {"orders"}
    listed = paste(cluster, listing)
    assert f"paused Role.{ACK_IAM}/orders -n=shop " in listed
    assert f"active Role.{ACK_IAM}/never-created -n=shop arn= account={ACCOUNT}" in listed
    paste(cluster, unpause)
    assert annotations(cluster) == before


@pytest.mark.parametrize(
    ("records", "found"),
    [
        (lost_bucket_policy(CROSSPLANE), f"BucketPolicy.{S3}/of-bucket"),
        (lost_bucket_policy(ACK), f"Bucket.{ACK_S3}/bucket"),
        (lost_policy(account=None), f"Role.{UPJET}/orders"),
    ],
)
def test_outside_iam_or_with_no_account_there_is_only_a_list(cluster, records, found):
    cluster.create(
        managed("BucketPolicy", "of-bucket", api=S3, bucket="receipts"),
        of_ack("Bucket", "shop/bucket", "receipts", "arn:aws:s3:::receipts", api=ACK_S3),
        managed("Role", "orders", arn("role/orders-api")),
    )
    [listing] = commands(records)
    assert "annotate" not in listing
    assert paste(cluster, listing).startswith(f"active {found} ")


def test_a_name_matches_in_any_case_and_as_text(cluster):
    cluster.create(
        managed("Role", "same", arn("role/A.b+c=d,e@F")),
        managed("RolePolicy", "inline", role="a.B+c=d,e@f"),
        managed("Role", "as-a-pattern", arn("role/axbbc=d,e@f")),
    )
    paste(cluster, commands(lost_policy("a.b+C=d,e@f"))[0], "zsh")
    assert paused(cluster) == {"same", "inline"}


def test_text_in_a_resource_cannot_pass_for_a_row(cluster):
    row = f"\nRole.{UPJET}/v1beta1/web -n= arn={arn('role/orders-api')} x\n"
    cluster.create(
        managed("Role", "web", arn("role/web")),
        managed("RolePolicy", "odd", role=row, config=row, annotations={"note": row}),
    )
    paste(cluster, commands(lost_policy())[0], expect=1)
    assert paused(cluster) == set()


def test_text_in_a_status_reaches_no_shell(cluster, tmp_path):
    row = f"\nRole;>ran; -n= arn={arn('role/orders-api')}"
    cluster.create(managed("Role", "odd", row))
    paste(cluster, f"cd {tmp_path}; {commands(lost_policy())[0]}")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["x'; touch ran; '", "$(touch ran)", "a\nb", "a b", "a\\"])
def test_a_name_that_iam_would_not_take_gets_words_and_no_command(name):
    first, *_, last = steps(lost_policy(name))
    assert "by hand" in first["text"]
    assert (first["command"], last["command"]) == (None, None)


def test_the_commands_are_short_enough_for_a_chat():
    assert max(map(len, commands(lost_policy()))) <= 920
