"""Who did it, what uses the role, and the account of each lost item."""

import io
import json

import msgspec
import pytest
from rich.console import Console

from detector.access.losses import SNAPSHOT_ACTION
from detector.cloudtrail.event import Event
from detector.policy.secrets import Quoting
from detector.recovery.way_back import WayBack
from detector.report.page.names import subjects_in
from detector.report.page.prose import prose
from detector.report.run_links import RunLink
from detector.report.story import build_story
from detector.report.text import print_incident
from detector.report.trust import trusted_by
from detector.report.view import describe
from detector.util.durations import when
from tests.correlation.folding import call_of, denied_put, only, timelines_of
from tests.support import iam, workload
from tests.support.command import detector
from tests.support.records import (
    ACCOUNT,
    START,
    delete,
    denied,
    lines,
    loss,
    policy,
    put,
    record,
    refused,
    seconds_until_now,
)

TOO_LARGE = ("LimitExceededException", "Maximum policy size of 10240 bytes exceeded for role x")
LOGS, BAD_LOGS = policy("logs:PutLogEvents"), policy("logs:PutLogEvents", "logs:Large")
HELD = [put(-900), put(-900, "logs", document=LOGS)]
TWO = [
    *HELD,
    *loss(),
    delete(600, "logs", by="admin"),
    refused(601, "logs", document=BAD_LOGS, error=TOO_LARGE, by="admin"),
]
EKS = "oidc.eks.eu-west-1.amazonaws.com/id/ABC"
GITHUB = "token.actions.githubusercontent.com"


def in_session(records, session, context=None, **identity):
    for each in records:
        caller = each["userIdentity"]
        caller |= identity | {"arn": f"{caller['arn'].rpartition('/')[0]}/{session}"}
        caller["sessionContext"] |= context or {}
    return records


def causes(*records):
    return {
        each["name"]: (each["diagnosis"] or {}).get("cause")
        for each in describe(only(*records))["items"]
    }


def test_two_lost_policies_each_have_their_own_cause_diff_start_and_caller():
    incident = only(*TWO, refused(610))
    way_back = WayBack(incident, timelines_of(map(call_of, [*TWO, refused(610)])))
    described = describe(incident, way_back=way_back)
    assert [
        (
            e["name"],
            e["started_at"][11:],
            e["caller"]["name"].split("/")[1],
            e["diagnosis"]["cause"],
        )
        for e in described["items"]
    ] == [
        ("app", "09:00:00Z", "deployer", "policy-syntax"),
        ("logs", "09:10:00Z", "admin", "policy-too-large"),
    ]
    app, logs = (each["diff"] for each in described["recovery"])
    assert ("allow" in app, "allow" in logs, "logs:Large" in logs) == (True, False, True)

    screen = io.StringIO()
    print_incident(Console(file=screen), incident, now=START + 720, way_back=way_back)
    top, app, rest = screen.getvalue().split("  Inline policy ")
    logs = rest.partition("Timeline")[0]
    assert "`app` and `logs`, the first 12 minutes ago (09:00 UTC)" in top
    assert app.startswith("`app`, lost 12 minutes ago")
    assert logs.startswith("`logs`, lost 2 minutes ago")
    assert all(word in app and word not in top + logs for word in ("deployer", "policy-syntax"))
    assert all(word in logs and word not in top + app for word in ("admin", "policy-too-large"))
    assert "What changed in `logs`" in rest


def test_once_one_is_back_all_that_is_said_is_about_the_other():
    incident = only(*TWO, refused(610), put(620))
    story = build_story(incident, now=START + 720)
    assert story.headline.endswith("lost inline policy `logs` 2 minutes ago (09:10 UTC)")
    assert "deployer" not in story.facts().get("Who")
    assert story.facts().get("Error").startswith("LimitExceeded")
    described = describe(incident)
    assert described["diagnosis"]["cause"] == story.diagnosis.cause == "policy-too-large"
    assert described["caller"]["name"].endswith("/admin")


def test_a_refusal_goes_to_the_item_with_its_name_a_similar_one_or_its_caller():
    both = [*HELD, delete(0), delete(0, "logs")]
    too_large = refused(2, "logs-v2", document=BAD_LOGS, error=TOO_LARGE)
    assert causes(*both, refused(1, "app-v2"), too_large) == {
        "app": "policy-syntax",
        "logs": "policy-too-large",
    }
    assert causes(*both, refused(1), denied_put(2))["app"] == "policy-syntax"
    assert "denied" in causes(*both, refused(1), denied_put(2))["logs"]


def test_an_item_that_was_never_tried_borrows_no_cause():
    records = [put(-900), put(-900, "other"), delete(0), delete(0, "other"), refused(1)]
    assert causes(*records) == {"app": "policy-syntax", "other": None}
    _, other = build_story(only(*records)).items
    assert (other.facts()["Error"], other.diff) == (
        "No refusal of its own is known. What failed was `app`.",
        (),
    )


def test_a_denial_is_not_dated_as_a_failed_call():
    story = build_story(only(put(-900), *loss(), denied(90)))
    assert story.facts().get("Calls").startswith("1 failed call at 2025-03-04T09:00:01Z.")


def test_scan_names_the_session_and_the_source_identity_and_says_how_long_ago():
    records = loss(seconds_until_now() - 600)
    in_session(records, "run-7", {"sourceIdentity": "ada@example.com"})
    printed = detector("scan", "-", stdin=lines(records)).stdout
    assert " minutes ago (" in printed.splitlines()[0]
    assert "role/deployer (session run-7, source identity ada@example.com) with" in printed
    caller = describe(only(*records))["caller"]
    assert (caller["session"], caller["source_identity"]) == ("run-7", "ada@example.com")


def test_an_identity_center_user_is_named():
    permission_set = "AWSReservedSSO_Admin_0123456789abcdef"
    issuer = f"arn:aws:iam::{ACCOUNT}:role/aws-reserved/sso.amazonaws.com/{permission_set}"
    by_name = in_session(loss(by=permission_set), "ada", {"sessionIssuer": {"arn": issuer}})
    assert f"by Identity Center user ada as {issuer} with" in build_story(
        only(*by_name)
    ).facts().get("Who")
    by_id = only(*in_session(loss(), "s", onBehalfOf={"userId": "9067-ab"}))
    assert "Identity Center user 9067-ab as " in build_story(by_id).facts().get("Who")
    assert describe(by_id)["caller"]["identity_center_user"] == "9067-ab"


@pytest.mark.parametrize(
    ("link", "session", "url"),
    [
        ({"session": r"gh-(?P<run>\d+)", "url": "https://ci/{run}"}, "gh-12", "https://ci/12"),
        ({"session": r"gh-\d+", "url": "https://ci/{session}"}, "gh-12x", None),
        ({"caller": "deploy*", "url": "https://ci/{caller}"}, "s", "https://ci/deployer"),
        ({"caller": "other", "url": "https://ci/{session}"}, "s", None),
        ({"url": "https://ci/{source_identity}"}, "s", None),
        ({"url": "https://ci/?q={session}"}, "a@b|c>&", "https://ci/?q=a%40b%7Cc%3E%26"),
        ({"url": "https://ci/runs/{session}/log"}, "..", None),
    ],
)
def test_a_run_link(link, session, url):
    links = [msgspec.convert(link, RunLink)]
    assert build_story(only(*in_session(loss(), session)), run_links=links).run_url == url


@pytest.mark.parametrize(
    ("link", "words"),
    [
        ({"url": "https://ci/{run}"}, "has {run}. Expected one of account, caller"),
        ({"url": "https://ci.example{session}/"}, "only after its host"),
        ({"url": "https://ci/", "session": "gh-("}, "`session` is not a regular expression"),
    ],
)
def test_a_bad_run_link_is_refused(link, words):
    with pytest.raises(msgspec.ValidationError) as raised:
        msgspec.convert(link, RunLink)
    assert words in str(raised.value)


def test_the_run_of_a_denied_call_is_that_of_its_suspect():
    attach = in_session([workload.attach_scp(0, ACCOUNT)], "run-7")
    denial = workload.fails(40, "with an explicit deny in a service control policy")
    incident = only(workload.create_scp(-900, "ssm:*"), *workload.in_use(), *attach, denial)
    links = [msgspec.convert({"url": "https://ci/{session}"}, RunLink)]
    assert build_story(incident, run_links=links).run_url == "https://ci/run-7"


def test_a_snapshot_is_not_taken_for_the_change_that_it_found():
    incident = only(put(-900), delete(0), denied(30))
    [lost] = incident.losses.values()
    lost.removal = Event("look", START, SNAPSHOT_ACTION)
    assert build_story(incident).facts()["Who"] == (
        "Removed by someone unknown, as an IAM snapshot found at 2025-03-04T09:00:00Z."
    )


def test_a_page_links_the_bare_names_of_callers_and_policies():
    held = [iam.create_policy(-900, "logs-v1"), iam.attach(-800, "logs-v1")]
    incident = only(*held, iam.detach(0, "logs-v1", by="admin"), iam.denied(30))
    subjects = subjects_in(incident)
    text = "logs-v1 of role/api was taken by admin, an admin."
    linked = prose(text, None, lambda name: f"[{subjects[name].subject}]")
    assert linked == "[policy/logs-v1] of [role/api] was taken by [role/admin], an admin."


def test_a_name_that_could_mean_two_subjects_is_not_linked():
    incident = only(put(-900, "deployer"), delete(0, "deployer"), refused(1, "deployer"))
    assert "role/deployer" in subjects_in(incident)
    assert "deployer" not in subjects_in(incident)


def trusting(principal, condition=None, action="sts:AssumeRole", effect="Allow"):
    statement = {"Effect": effect, "Action": action, "Principal": principal}
    return json.dumps({"Statement": [statement | {"Condition": condition or {}}]})


def oidc(provider, **operators):
    arn = f"arn:aws:iam::{ACCOUNT}:oidc-provider/{provider}"
    return trusting({"Federated": arn}, {e: {f"{provider}:sub": operators[e]} for e in operators})


POD = {
    "aws:RequestTag/kubernetes-namespace": "shop",
    "aws:RequestTag/kubernetes-service-account": "api",
}


@pytest.mark.parametrize(
    ("trust", "names"),
    [
        (oidc(EKS, StringEquals="system:serviceaccount:shop:api"), ["service account shop/api"]),
        (oidc(EKS, StringNotEquals="system:serviceaccount:a:b"), [f"identities from {EKS}"]),
        (oidc(GITHUB, StringLike="repo:acme/infra:*"), ["GitHub Actions for repo:acme/infra:*"]),
        (
            trusting({"Service": "pods.eks.amazonaws.com"}, {"StringEquals": POD}),
            ["service account shop/api"],
        ),
        (trusting({"Service": "lambda.amazonaws.com"}), ["lambda.amazonaws.com"]),
        (
            trusting({"AWS": [ACCOUNT, f"arn:aws:iam::{ACCOUNT}:role/ci"]}),
            [f"account {ACCOUNT}", f"role/ci of account {ACCOUNT}"],
        ),
        (trusting({"AWS": "*"}, {"Bool": {"a": "true"}}), ["any AWS principal under conditions"]),
        (trusting({"AWS": ACCOUNT}, effect="Deny"), []),
        (trusting({"AWS": ACCOUNT}, action="sts:TagSession"), []),
        ("{", []),
    ],
)
def test_what_a_trust_policy_admits(trust, names):
    assert trusted_by(trust) == names


def test_the_trust_policy_is_policy_text():
    incident = only(iam.create(-900, "role/orders-api"), *loss())
    assert build_story(incident).facts()["Used by"] == "Its trust policy admits ec2.amazonaws.com."
    assert "ec2" not in repr(build_story(incident, quoting=Quoting.NONE))
    assert describe(incident, quoting=Quoting.NONE)["used_by"] == []


@pytest.mark.parametrize(
    ("ago", "words"),
    [
        (1, "1 second ago (09:00 UTC)"),
        (299, "4 minutes ago (09:00 UTC)"),
        (3 * 3600, "3 hours ago (09:00 UTC)"),
        (20 * 3600, "20 hours ago (2025-03-04 09:00 UTC)"),
        (-5, "at 2025-03-04T09:00:00Z"),
    ],
)
def test_a_relative_time_has_the_absolute_one_beside_it(ago, words):
    assert when(START, START + ago) == words


def test_only_a_rule_that_watches_for_the_success_says_that_there_was_none():
    stuck = [
        record(60 * n, "rds:ModifyDBInstance", {"dBInstanceIdentifier": "db"}, error=iam.LIMIT)
        for n in range(10)
    ]
    assert build_story(only(*stuck)).access == "No loss of access was seen."
    assert build_story(only(*stuck, now=5000)).ending.endswith("given up is not known.")
    rejected = only(*map(refused, range(0, 100, 20)), now=5000)
    assert build_story(rejected).ending.endswith("and no success either.")
