import dataclasses
import io
import json

import pytest
from msgspec.structs import replace
from rich.console import Console

from detector.correlation.timelines import Timelines
from detector.decoding.reader import Reader
from detector.policy.secrets import Quoting
from detector.recovery.way_back import WayBack
from detector.report.story import build_story
from detector.report.text import print_incident
from detector.rules.loading import load_rules
from detector.rules.selector import Selector
from tests.support.command import detector
from tests.support.records import (
    CROSSPLANE,
    START,
    delete,
    denied,
    lines,
    loss,
    policy,
    put,
    record,
    refused,
)
from tests.support.scenarios import SCENARIOS
from tests.support.shared import SHARED, needs_shared

RULES = load_rules()
RETRIES = [
    put(-900),
    *loss(agent=CROSSPLANE),
    *(refused(n, agent=CROSSPLANE) for n in range(2, 31)),
]


def incidents(records, now=0):
    """Each incident with its way back."""
    selector, timelines = Selector(RULES.values()), Timelines()
    reader = Reader(selector.wants, clock=START + 10**8)
    for call in reader.read_file(io.BytesIO(lines(records).encode()), "test"):
        timelines.add(selector.select(call))
    found = timelines.incidents(RULES, max(reader.stats.newest, START + now))
    return [(replace(each, id="abc"), WayBack(each, timelines)) for each in found]


def story(records, now=None, **options):
    [(incident, way_back)] = incidents(records, now or 0)
    return build_story(incident, now=now and START + now, way_back=way_back, **options)


def everything(told):
    return json.dumps(dataclasses.asdict(told), default=repr)


def test_the_headline_says_who_lacks_what_where_and_since_when():
    records = [delete(0, session="session-0"), refused(1, session="session-1")]
    told = story(records, now=200, account_name="prod")
    assert told.headline == (
        "role/orders-api in account prod (111122223333) lost inline policy `app` "
        "3 minutes ago (09:00 UTC)"
    )
    assert told.access.startswith("The document of app was never seen")
    assert told.facts().get("Who") == (
        "Removed by arn:aws:iam::111122223333:role/deployer (session session-0) with Terraform "
        "at 2025-03-04T09:00:00Z. The last failed call came from its session session-1."
    )


def test_crossplane_is_paused_before_the_restore_and_unpaused_after():
    pause, check, restore, unpause = story(RETRIES).steps
    assert "crossplane.io/paused=true" in pause.command
    assert "annotate" not in check.command
    assert "claim does not stop it" in pause.text
    assert "put-role-policy" in restore.command
    assert "2025-03-04T08:45:00Z" in restore.text
    assert "crossplane.io/paused-" in unpause.command
    assert "Git" in unpause.text


@pytest.mark.parametrize(
    ("records", "now", "words"),
    [
        (RETRIES, 60, "Crossplane is still retrying"),
        (RETRIES, 3630, "No retry by Crossplane has been seen for 60 minutes"),
        (loss(), 60, "does not keep retrying"),
    ],
)
def test_whether_it_still_retries(records, now, words):
    assert words in story(records, now).facts().get("Calls")


def test_the_timeline_folds_repeats_and_counts_those_not_kept():
    assert [beat.text for beat in story(RETRIES).timeline] == [
        "DeleteRolePolicy app by deployer",
        "PutRolePolicy app failed with MalformedPolicyDocument, "
        "30 times until 2025-03-04T09:00:30Z",
    ]


def test_the_diff_is_of_content_not_of_layout():
    spacious = json.dumps(
        json.loads(policy("s3:GetObject", effect="allow")), indent=7, sort_keys=True
    )
    diff = story([put(-900), delete(0), refused(1, document=spacious)]).diffs()["What changed"]
    changed = [" ".join(line.split()) for line in diff[2:] if line[0] in "+-"]
    assert changed == ['- "Effect": "Allow",', '+ "Effect": "allow",']


def test_a_document_never_seen_has_no_command_and_says_where_to_look():
    step = story(loss()).steps[0]
    assert step.command is None
    assert "never seen" in step.text
    assert "AWS Config" in step.text


def test_a_removal_with_no_failure_may_be_deliberate():
    told = story([put(-900), delete(0, by="admin"), denied(10), denied(11)])
    assert "role/admin" in told.facts().get("Who")
    assert "may be deliberate" in told.facts().get("Who")
    assert told.diagnosis is None
    assert told.facts().get("Impact") == "2 calls denied since the loss: s3:GetObject (2)."


def test_no_denial_is_not_no_impact():
    assert "only if the trail records them" in story(loss()).facts().get("Impact")


def test_an_incident_that_went_quiet_has_stopped_and_is_not_fixed():
    told = story([refused(at) for at in range(0, 100, 20)], now=3600)
    assert told.status == "Stopped"
    assert not any(word in everything(told).lower() for word in ("fixed", "restored"))


def test_a_restore_by_hand_under_crossplane_still_asks_for_the_pause():
    told = story([*RETRIES, put(40, by="oncall")])
    assert told.access is None
    assert "will remove it again" in told.ending
    assert [step.command.split()[0] for step in told.steps] == ["kubectl"] * 3


def test_a_size_error_counts_the_siblings():
    error = ("LimitExceededException", "Maximum policy size of 10240 bytes exceeded for role x")
    sibling = put(-900, "other", document=policy("s3:" + "x" * 7000))
    told = story([sibling, delete(0), refused(1, document=policy("s3:" + "y" * 4000), error=error)])
    assert told.diagnosis.cause == "policy-too-large"
    assert "in place take about 7,0" in told.facts().get("Cause")


def test_an_error_of_no_known_cause_is_given_no_diagnosis():
    told = story([delete(0), refused(1, error=("ServiceFailure", "Something broke"))])
    assert (told.diagnosis, told.facts().get("Error")) == (None, "ServiceFailure: Something broke")


def test_policy_text_can_be_left_out():
    error = ("MalformedPolicyDocument", 'Resource secret must be in ARN format or "*".')
    good, bad = policy("s3:secret"), policy("s3:*").replace('"*"', '"secret"')
    records = [put(-900, document=good), delete(0), refused(1, document=bad, error=error)]
    assert "secret" in story(records).facts().get("Cause")
    assert "secret" not in everything(story(records, quoting=Quoting.NONE))


@pytest.mark.parametrize(
    ("partition", "url"),
    [
        ("aws", "https://console.aws.amazon.com/iam/home#/roles/details/a%2Bb%40c"),
        ("aws-cn", "https://console.amazonaws.cn/iam/home#/roles/details/a%2Bb%40c"),
        ("aws-iso", None),
    ],
)
def test_the_console_link_follows_the_partition(partition, url):
    records = json.loads(json.dumps(loss(role="a+b@c")).replace("arn:aws:", f"arn:{partition}:"))
    assert story(records).console_url == url


def test_text_from_events_cannot_drive_the_terminal():
    odd = "x\x1b[2J\u202e[bold]\n"
    options = {"role": odd, "by": odd, "agent": CROSSPLANE}
    records = [
        put(-900, odd, document=policy(odd), **options),
        delete(0, odd, **options),
        refused(1, odd, document=f"{{{odd}", error=("MalformedPolicyDocument", odd), **options),
        record(2, "s3:GetObject", error=("AccessDenied", odd), by=odd),
    ]
    printed = detector("scan", "-", stdin=lines(records)).stdout
    assert "[bold]" in printed
    assert all(line.isprintable() for line in printed.split("\n"))


def test_a_narrow_terminal_wraps_prose_and_never_a_command():
    [(incident, way_back)] = incidents(RETRIES)
    screen = io.StringIO()
    print_incident(
        Console(file=screen, width=50, force_terminal=True, color_system=None),
        incident,
        way_back=way_back,
        store=["--config", "a.yaml"],
    )
    printed = [line.strip() for line in screen.getvalue().splitlines()]
    told = build_story(incident, way_back=way_back)
    assert all(step.command in printed for step in told.steps)
    assert told.facts().get("Impact") not in screen.getvalue()
    assert "`detector incidents resolve abc --config a.yaml --reason 'given up" in screen.getvalue()


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda each: each.name)
def test_every_scenario_prints_its_diagnosis_recovery_and_impact(scenario):
    for incident, way_back in incidents(scenario.records):
        screen, told = io.StringIO(), build_story(incident, way_back=way_back)
        print_incident(Console(file=screen), incident, way_back=way_back)
        commands = [step.command for step in told.steps]
        parts = filter(None, [told.headline, *told.shared_facts().values(), *commands])
        assert all(part in screen.getvalue() for part in parts)
        assert "None" not in screen.getvalue().replace("None failed", "")


@needs_shared
def test_the_crossplane_report_reads_as_an_incident_report():
    printed = detector("scan", SHARED / "reports/crossplane-inline-policy.tsv").stdout
    for words in (
        "role/role-with-inline-policy lost inline policy `my_inline_policy`",
        "at 2025-01-15T07:16:44Z",
        "Removed by Crossplane",
        "17 times until 2025-01-15T07:20:28Z",
        "crossplane.io/paused=true",
    ):
        assert words in printed
