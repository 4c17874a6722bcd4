"""What `restore` and the printed commands refuse, take along, and ask about apart."""

import json

import pytest

from tests.restore.emulated import happen, in_shell, outcomes, save_scan
from tests.support import iam
from tests.support.command import detector, detector_json
from tests.support.records import BAD, GOOD, MALFORMED, policy, record

EARLY = iam.LONG_AGO
ALL_OF_S3, GUARD = policy("s3:*"), policy("s3:DeleteBucket", effect="Deny")
ADMIN, OTHER = policy("*"), policy("sqs:SendMessage")
NO_DELETE = policy("ssm:DeleteParameter", effect="Deny")
PERSON = "AWSReservedSSO_Admin_0123456789abcdef"
WAYS = pytest.mark.parametrize("way", ["restore", "script", "printed commands"])


def both(*documents):
    statements = [each for document in documents for each in json.loads(document)["Statement"]]
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


def role(**documents):
    return [iam.create(EARLY), *(iam.put(EARLY + 1, *each) for each in documents.items())]


def refusal(at=1, name="app", **options):
    return iam.put(at, name, BAD, error=MALFORMED, **options)


def printed(report):
    incidents = json.loads(report.read_text())["incidents"]
    return [step["command"] for each in incidents for step in each["steps"] if step["command"]]


def undo(way, cloud, report):
    """The exit status and the output."""
    if way == "restore":
        done = detector("restore", "--from", report, "--yes", env=cloud.env, expect=None)
    elif way == "script":
        script = detector("restore", "--from", report, "--script", env=cloud.env, expect=None)
        done = in_shell(cloud, script.stdout)
    else:
        done = in_shell(cloud, "\n".join(printed(report)))
    return done.returncode, done.stdout + done.stderr


def planned(cloud, report, *options):
    restore = ["restore", "--from", report, *options]
    return detector_json(*restore, env=cloud.env, expect=None)["steps"]


def default_version(cloud):
    arn = iam.arn("shared").replace(iam.ACCOUNT, cloud.account)
    version = cloud.iam.get_policy(PolicyArn=arn)["Policy"]["DefaultVersionId"]
    return cloud.iam.get_policy_version(PolicyArn=arn, VersionId=version)["PolicyVersion"][
        "Document"
    ]


@WAYS
def test_a_deny_and_a_boundary_that_the_run_took_come_back_first(way, cloud, tmp_path):
    limits = iam.create_policy(EARLY, "limits", policy("s3:Get*", "s3:Delete*"))
    trail = happen(cloud, limits, *role(app=ALL_OF_S3, guard=GUARD), iam.bound(EARLY + 2))
    before = cloud.access()
    unbound = iam.on(3, "Delete{}PermissionsBoundary", "role/api")
    trail += happen(cloud, iam.delete(-40, "guard"), iam.delete(0), refusal(), unbound)
    report = save_scan(trail, tmp_path)

    *guards, last = outcomes(planned(cloud, report))
    assert {each[1] for each in guards} == {"guard", "permissions boundary"}
    assert last == ("iam:PutRolePolicy", "app", "planned")
    assert undo(way, cloud, report)[0] == 0
    assert cloud.access() == before


def test_a_deny_that_limits_nothing_that_comes_back_stays_away(cloud, tmp_path):
    change = [iam.delete(0, "guard"), iam.delete(0), refusal()]
    report = save_scan(happen(cloud, *role(app=GOOD, guard=GUARD), *change), tmp_path)
    assert outcomes(planned(cloud, report, "--yes")) == [("iam:PutRolePolicy", "app", "done")]


@WAYS
def test_policies_that_guard_each_other_come_back_behind_their_denies(way, cloud, tmp_path):
    no_purge = policy("sqs:PurgeQueue", effect="Deny")
    trail = happen(cloud, *role(app=both(ALL_OF_S3, no_purge), jobs=both(policy("sqs:*"), GUARD)))
    before = cloud.access()
    trail += happen(cloud, iam.delete(0), iam.delete(0, "jobs"), refusal())
    report = save_scan(trail, tmp_path)

    steps = outcomes(planned(cloud, report))
    assert [steps[0][:2], steps[-1][:2]] == [
        ("iam:PutRolePolicy", "detector-restore-guard"),
        ("iam:DeleteRolePolicy", "detector-restore-guard"),
    ]
    assert undo(way, cloud, report)[0] == 0
    assert (cloud.access(), sorted(cloud.inline("api"))) == (before, ["app", "jobs"])

    repairs = [
        iam.put(60, "detector-restore-guard", GUARD),
        iam.delete(62, "detector-restore-guard"),
    ]
    later = save_scan([*role(), *repairs, iam.tag(900, {"a": "b"})], tmp_path)
    assert json.loads(later.read_text())["incidents"] == []


def test_a_deny_that_someone_took_later_keeps_the_allow_out(cloud, tmp_path):
    change = [iam.delete(0), refusal(), iam.delete(600, "guard", by="ada")]
    report = save_scan(happen(cloud, *role(app=ALL_OF_S3, guard=GUARD), *change), tmp_path)
    status, said = undo("restore", cloud, report)
    assert (status, cloud.inline("api"), printed(report)) == (1, {}, [])
    assert "Excess: s3:DeleteBucket" in said
    assert "Since:  DeleteRolePolicy guard on role/api by ada" in said


@pytest.mark.parametrize("is_in_trail", [True, False])
def test_a_policy_that_has_been_widened_is_not_attached(is_in_trail, cloud, tmp_path):
    missing = ("NoSuchEntityException", f"Policy {iam.arn('shared-v2')} does not exist.")
    setup = [iam.create_policy(EARLY), *role(), iam.attach(EARLY + 1)]
    trail = happen(cloud, *setup, iam.detach(0), iam.attach(1, "shared-v2", error=missing))
    widening = happen(cloud, iam.new_version(300, policy("s3:GetObject", "iam:*"), by="other"))
    report = save_scan(trail + widening * is_in_trail, tmp_path)

    status, said = undo("restore", cloud, report)
    assert (status, "Excess: iam:*" in said) == (1, True)
    assert ("the document of policy/shared is not as it was" in said) != is_in_trail
    assert len(printed(report)) == (not is_in_trail)
    undo("printed commands", cloud, report)
    assert cloud.attached("api") == []


def narrowed(earlier, left):
    setup = [iam.create_policy(EARLY, document=earlier), *role(), iam.attach(EARLY + 1)]
    return [*setup, iam.new_version(0, left), iam.denied(30, "ssm:GetParameter")]


@WAYS
def test_over_a_later_change_only_the_lost_statements_come_back(way, cloud, tmp_path):
    story = narrowed(policy("ssm:GetParameter", "s3:*"), ALL_OF_S3)
    trail = happen(cloud, *story, iam.new_version(300, GOOD, version="v3", by="security"))
    assert undo(way, cloud, save_scan(trail, tmp_path))[0] == 0
    assert default_version(cloud) == json.loads(both(GOOD, policy("ssm:GetParameter")))


def test_what_a_later_change_took_of_the_same_wildcard_stays_away(cloud, tmp_path):
    later = iam.new_version(300, policy("ssm:ListTagsForResource"), version="v3", by="security")
    trail = happen(cloud, *narrowed(policy("ssm:*"), policy("ssm:List*")), later)
    status, said = undo("restore", cloud, save_scan(trail, tmp_path))
    assert (status, "Something newer is in its place" in said) == (1, True)
    assert default_version(cloud) == json.loads(policy("ssm:ListTagsForResource"))


def test_an_earlier_version_is_not_given_to_a_holder_that_came_since(cloud, tmp_path):
    report = save_scan(happen(cloud, *narrowed(policy("ssm:*"), GOOD)), tmp_path)
    happen(cloud, iam.create(0, "user/new"), iam.attach(0, holder="user/new"))
    status, said = undo("restore", cloud, report)
    assert (status, default_version(cloud)) == (1, json.loads(GOOD))
    assert "It could give user/new more than just before the loss." in said


def test_commands_of_two_incidents_do_not_add_up_to_more(cloud, tmp_path):
    """The role never had its S3 policy and the wide boundary at once."""
    bounds = {"narrow": policy("s3:Get*", "sqs:*"), "wide": ADMIN, "tight": GOOD}
    trail = happen(
        cloud,
        *(iam.create_policy(EARLY, *each) for each in bounds.items()),
        *role(app=ALL_OF_S3, jobs=OTHER),
        iam.bound(EARLY + 1, "narrow"),
        iam.delete(0),
        refusal(),
        iam.bound(1800, "wide", by="other"),
        iam.bound(3600, "tight", by="other"),
        iam.denied(3630, "sqs:SendMessage", because="because no permissions boundary allows it"),
    )
    [command] = printed(save_scan(trail, tmp_path))
    assert "put-role-permissions-boundary" in command


def retired_admin(**options):
    removals = [iam.delete(0, name, **options) for name in ("app", "temp-admin")]
    return [*role(app=GOOD), iam.put(EARLY + 1, "temp-admin", ADMIN), *removals, refusal(**options)]


def test_yes_skips_a_risky_step_and_alerts_print_no_command_for_it(cloud, tmp_path):
    report = save_scan(happen(cloud, *retired_admin()), tmp_path)
    assert ["temp-admin" in each for each in printed(report)] == [False]
    script = detector("restore", "--from", report, "--script", env=cloud.env, expect=1).stdout
    assert "--policy-name temp-admin" not in script

    restore = ["restore", "--from", report, "--yes"]
    steps = detector_json(*restore, env=cloud.env, expect=1)["steps"]
    assert [(e["item"], e["status"], e["gives"], e["risky"]) for e in steps] == [
        ("app", "done", ["s3:GetObject"], False),
        ("temp-admin", "skipped", ["*"], True),
    ]
    detector(*restore, "--allow-risky", env=cloud.env)
    assert sorted(cloud.inline("api")) == ["app", "temp-admin"]


def test_a_risky_step_stands_apart_and_has_its_own_question(cloud, tmp_path):
    restore = ["restore", "--from", save_scan(happen(cloud, *retired_admin()), tmp_path)]
    asked = detector(*restore, stdin="y\nn\n", env=cloud.env, expect=1)
    plain, risky = asked.stdout.split("Risky: ")
    assert ("temp-admin" in plain, "2. RISKY    iam:PutRolePolicy temp-admin" in risky) == (
        False,
        True,
    )
    assert "Make 1 call in 1 account? [y/N] Step 2 gives every action." in asked.stderr
    assert list(cloud.inline("api")) == ["app"]
    detector(*restore, stdin="y\n", env=cloud.env)
    assert sorted(cloud.inline("api")) == ["app", "temp-admin"]


@pytest.mark.parametrize(
    ("document", "by", "refused", "risks"),
    [
        (GOOD, "deployer", None, []),
        (policy("s3:GetObject", "iam:Get*", "iam:ListRoles"), "deployer", None, []),
        (policy("s3:GetObject", "iam:PassRole"), "deployer", None, ["gives IAM's writes"]),
        (ADMIN, "security", None, ["gives every action"]),
        (GOOD, PERSON, None, ["undoes what a person did"]),
        (ADMIN, PERSON, ("app", BAD), []),
        (ADMIN, "deployer", ("app-v2", BAD), []),
        (ADMIN, "deployer", ("root", ADMIN.replace("Allow", "allow")), []),
        (ADMIN, "deployer", ("logs", BAD), ["gives every action"]),
        (ADMIN, "deployer", ("logs", policy("s3GetObject")), ["gives every action"]),
    ],
)
def test_what_makes_a_step_risky(document, by, refused, risks, cloud, tmp_path):
    sign = iam.put(1, *refused, error=MALFORMED, by=by) if refused else iam.denied(30)
    trail = happen(cloud, *role(app=document), iam.delete(0, by=by), sign)
    [step] = planned(cloud, save_scan(trail, tmp_path))
    assert (step["risks"], step["taken_by"][0]["caller"].split("/")[1]) == (risks, by)


def test_undoing_an_edit_that_added_a_deny_is_risky(cloud, tmp_path):
    edit = iam.put(0, document=both(OTHER, GUARD))
    trail = happen(cloud, *role(app=both(GOOD, OTHER)), edit, iam.denied(30))
    [step] = planned(cloud, save_scan(trail, tmp_path))
    assert step["risks"] == ["removes a Deny"]


def test_any_step_can_be_left_out_and_takes_with_it_those_that_need_it(cloud, tmp_path):
    documents = {"app": ALL_OF_S3, "guard": GUARD, "jobs": OTHER, "keys": policy("kms:Decrypt")}
    change = [each for name in documents for each in (iam.delete(0, name), refusal(name=name))]
    restore = ["restore", "--from", save_scan(happen(cloud, *role(**documents), *change), tmp_path)]

    assert (
        "--skip gaurd: no step"
        in detector(*restore, "--skip", "gaurd", "--yes", env=cloud.env, expect=2).stderr
    )
    asked = detector(*restore, stdin="skip 9\nskip 1, 3\ny\n", env=cloud.env, expect=1)
    assert "has the number '9'" in asked.stderr
    assert "It needs guard, which is left out." in asked.stdout
    assert list(cloud.inline("api")) == ["keys"]
    detector(*restore, "--skip", "jo*", "--yes", env=cloud.env, expect=1)
    assert sorted(cloud.inline("api")) == ["app", "guard", "keys"]


@pytest.mark.parametrize("way", ["script", "printed commands"])
@pytest.mark.parametrize("kind", ["deleted", "narrowed", "trust", "bucket"])
def test_a_command_changes_nothing_once_its_item_has_changed(way, kind, cloud, tmp_path):
    def bucket(at, *actions):
        statement = {"Effect": "Allow", "Principal": "*", "Action": actions, "Resource": "*"}
        request = {"bucketName": f"b{cloud.account}", "bucketPolicy": {"Statement": [statement]}}
        return record(at, "s3:PutBucketPolicy", request)

    def trust(at, *services):
        statement = json.loads(iam.TRUST)["Statement"][0] | {"Principal": {"Service": services}}
        return iam.set_trust(at, json.dumps({"Version": "2012-10-17", "Statement": [statement]}))

    cloud.client("s3").create_bucket(Bucket=f"b{cloud.account}")
    ecs, ec2, eks = (f"{each}.amazonaws.com" for each in ("ecs", "ec2", "eks"))
    failed = {"errorCode": "MalformedPolicy"}
    *story, left, repair = {
        "deleted": [iam.put(-900), refusal(), iam.delete(0), iam.put(9, document=OTHER)],
        "narrowed": [
            iam.put(-900),
            iam.denied(30),
            iam.put(0, document=OTHER),
            iam.put(9, document=GUARD),
        ],
        "trust": [trust(-900, ecs, ec2), trust(1, ecs) | failed, trust(0, ec2), trust(9, eks)],
        "bucket": [
            bucket(-900, "s3:Get*", "s3:Put*"),
            bucket(1, "s3:Put*") | failed,
            bucket(0, "s3:Get*"),
            bucket(9, "s3:List*"),
        ],
    }[kind]
    report = save_scan(happen(cloud, *role(), *story, left), tmp_path)
    script = "\n".join(printed(report))
    if way == "script":
        script = detector("restore", "--from", report, "--script", env=cloud.env).stdout

    happen(cloud, repair)
    refused = in_shell(cloud, script)
    assert (refused.returncode, "Nothing was changed" in refused.stderr) == (1, True)
    happen(cloud, left)
    assert in_shell(cloud, script).returncode == 0
    assert [each["reason"] for each in planned(cloud, report)] == ["It is already in place."]


def test_it_never_writes_to_organizations(cloud, tmp_path):
    report = save_scan(happen(cloud, *role(app=GOOD), iam.delete(0), refusal()), tmp_path)
    report.write_text(report.read_text().replace("iam:PutRolePolicy", "organizations:AttachPolicy"))
    [step] = planned(cloud, report, "--yes")
    assert (step["status"], "never writes to Organizations" in step["reason"]) == ("skipped", True)


def test_a_deny_that_contains_a_role_does_not_make_its_admin_harmless(cloud, tmp_path):
    contain = iam.put(40, "contain", policy("*", effect="Deny"), by="security")
    change = [iam.delete(0, by="security"), iam.denied(30), contain]
    report = save_scan(happen(cloud, *role(app=ADMIN), *change), tmp_path)
    assert printed(report) == []
    assert (undo("restore", cloud, report)[0], list(cloud.inline("api"))) == (1, ["contain"])


def test_a_refused_edit_of_one_policy_does_not_replace_its_namesake(cloud, tmp_path):
    setup = [*role(app=GOOD), iam.put(EARLY + 1, "app-admin", ADMIN)]
    report = save_scan(happen(cloud, *setup, iam.delete(0, "app-admin"), refusal()), tmp_path)
    assert [each["risks"] for each in planned(cloud, report)] == [["gives every action"]]


@pytest.mark.parametrize(("remover", "is_risky"), [("security", True), ("api", False)])
def test_being_denied_the_write_shows_a_mistake_only_by_its_own_maker(
    remover, is_risky, cloud, tmp_path
):
    retaken = iam.put(9, document=ADMIN, by="api", error=("AccessDenied", "not authorized"))
    trail = happen(cloud, *role(app=ADMIN), iam.delete(0, by=remover), retaken)
    assert {each["risky"] for each in planned(cloud, save_scan(trail, tmp_path))} == {is_risky}


def test_lost_statements_come_back_with_their_deny_and_only_once(cloud, tmp_path):
    story = narrowed(both(policy("ssm:*"), NO_DELETE, ALL_OF_S3), ALL_OF_S3)
    trail = happen(cloud, *story, iam.new_version(300, GOOD, version="v3", by="security"))
    report = save_scan(trail, tmp_path)
    for _ in range(2):
        assert undo("restore", cloud, report)[0] == 0
        assert default_version(cloud) == json.loads(both(GOOD, policy("ssm:*"), NO_DELETE))


def test_statements_that_a_deny_would_still_override_are_not_called_restored(cloud, tmp_path):
    left = both(OTHER, policy("ssm:GetParameter", effect="Deny"))
    later = iam.new_version(300, both(left, GOOD), version="v3", by="other")
    setup = narrowed(both(OTHER, policy("ssm:*")), left)
    report = save_scan(happen(cloud, *setup, iam.denied(31, "ssm:PutParameter"), later), tmp_path)
    assert undo("restore", cloud, report)[0] == 1
    assert default_version(cloud) == json.loads(both(left, GOOD))


@WAYS
def test_a_rollback_to_a_version_that_was_never_seen_is_undone(way, cloud, tmp_path):
    happen(cloud, iam.create_policy(EARLY, document=OTHER))
    to_v1 = {"policyArn": iam.arn("shared"), "versionId": "v1"}
    change = [record(0, "iam:SetDefaultPolicyVersion", to_v1), iam.denied(30)]
    trail = happen(cloud, *role(), iam.attach(EARLY + 1), iam.new_version(-9000, GOOD), *change)
    report = save_scan(trail, tmp_path)
    if way == "printed commands":
        happen(cloud, iam.new_version(60, OTHER))
        assert "Nothing was changed" in undo(way, cloud, report)[1]
        happen(cloud, change[0])
    assert (undo(way, cloud, report)[0], default_version(cloud)) == (0, json.loads(GOOD))


def test_a_policy_whose_default_version_was_never_seen_is_attached_again(cloud, tmp_path):
    happen(cloud, iam.create_policy(EARLY))
    to_v1 = {"policyArn": iam.arn("shared"), "versionId": "v1"}
    setup = [*role(), iam.attach(EARLY + 1), record(-9000, "iam:SetDefaultPolicyVersion", to_v1)]
    trail = happen(cloud, *setup, iam.detach(0), iam.attach(1, error=iam.LIMIT))
    assert undo("restore", cloud, save_scan(trail, tmp_path))[0] == 0
    assert cloud.attached("api") == ["shared"]


@pytest.mark.parametrize("way", ["script", "printed commands"])
@pytest.mark.parametrize("limit", ["guard", "boundary", "unrelated"])
def test_a_command_changes_nothing_once_a_limit_on_what_it_gives_has_gone(
    way, limit, cloud, tmp_path
):
    limits = iam.create_policy(EARLY, "limits", policy("s3:Get*", "s3:Delete*"))
    setup = [limits, *role(app=ALL_OF_S3, guard=GUARD, unrelated=NO_DELETE), iam.bound(EARLY + 2)]
    report = save_scan(happen(cloud, *setup, iam.delete(0), refusal()), tmp_path)
    script = "\n".join(printed(report))
    if way == "script":
        script = detector("restore", "--from", report, "--script", env=cloud.env).stdout

    unbound = iam.on(60, "Delete{}PermissionsBoundary", "role/api")
    happen(cloud, unbound if limit == "boundary" else iam.delete(60, limit))
    made = in_shell(cloud, script).returncode == 0
    assert made == ("app" in cloud.inline("api")) == (limit == "unrelated")


def test_the_script_makes_a_step_after_the_one_that_it_waits_for(cloud, tmp_path):
    """`shared` may be attached to `api` only once its edit is undone for `jobs`."""
    holders = [iam.create(EARLY, "role/jobs"), iam.attach(EARLY + 1, holder="role/jobs")]
    setup = [iam.create_policy(EARLY), *role(), iam.attach(EARLY + 1), *holders]
    lost = [iam.detach(0), iam.denied(20), iam.denied(21)]
    edit = [iam.new_version(600, OTHER, by="other"), iam.denied(630, holder="role/jobs")]
    report = save_scan(happen(cloud, *setup, *lost, *edit), tmp_path)
    assert (undo("script", cloud, report)[0], cloud.attached("api")) == (0, ["shared"])


def test_a_policy_that_was_created_again_with_less_is_not_called_restored(cloud, tmp_path):
    setup = [iam.create_policy(EARLY, document=both(GOOD, OTHER)), *role(), iam.attach(EARLY + 1)]
    change = [iam.detach(0), iam.delete_policy(1), iam.create_policy(2, error=MALFORMED)]
    again = iam.create_policy(600, document=OTHER, by="other")
    status, said = undo(
        "restore", cloud, save_scan(happen(cloud, *setup, *change, again), tmp_path)
    )
    assert (status, cloud.attached("api")) == (1, ["shared"])
    assert "It does not give all that the old one did." in said
