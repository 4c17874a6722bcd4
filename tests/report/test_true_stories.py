"""The story of every recording, while it is broken and after its mend, is true of its records."""

import io
import json
import re
from functools import cache
from pathlib import Path

import pytest
from rich.console import Console

from detector.report.text import print_incident
from detector.report.view import describe
from tests.correlation.folding import RULES, call_of, timelines_of
from tests.report.raw_trail import CHECKS, Record, Told, seconds, untruths

FOLDER = Path(__file__).parents[1] / "recordings"
BROKEN, MENDED = "2026-03-03T09:29:00Z", "2026-03-03T09:55:00Z"


@cache
def stories(name, until):
    """The JSON and the printed story of each incident of the recording."""
    raw = map(json.loads, (FOLDER / f"{name}.jsonl").read_text().splitlines())
    raw, now = [record for record in raw if record["eventTime"] <= until], seconds(until)
    records, found = list(map(Record, raw)), []
    for incident in timelines_of(map(call_of, raw)).incidents(RULES, now):
        screen = io.StringIO()
        print_incident(Console(file=screen), incident, now=now, way_back=None)
        times = incident.started_at, incident.resolved_at, now
        described = describe(incident)
        told = Told(screen.getvalue(), incident.subject, described["event_ids"], *times, records)
        found.append((described, told))
    return found


@pytest.mark.slow
@pytest.mark.parametrize("until", [BROKEN, MENDED])
@pytest.mark.parametrize("folder", [".", "workloads", "outages"])
def test_every_story_is_true_of_its_records(folder, until):
    names = [f"{folder}/{path.stem}" for path in sorted((FOLDER / folder).glob("*.jsonl"))]
    found = [(name, *story) for name in names for story in stories(name, until)]
    assert len(found) > len(names) / 2
    assert [(name, wrong) for name, _, told in found if (wrong := untruths(told))] == []

    for name, described, told in found:
        by_id = {record.id: record for record in told.records}
        on_timeline = {row["event_id"] for row in described["timeline"]} - {None}
        assert on_timeline == set(described["event_ids"]) <= by_id.keys(), name
        suspects = {suspect["event_id"]: suspect for suspect in described["suspects"]}
        assert len(suspects) == len(described["suspects"]), name
        for event_id, suspect in suspects.items():
            record = by_id[event_id]
            assert (seconds(suspect["time"]), suspect["action"]) == (record.time, record.action)


DENY, SECRET = "workloads/vpce-deny-typo", "workloads/secret-arn-suffix"
# By the check that must catch it: a recording, a time, a true part of its story, and the lie.
LIES = {
    "who_was_denied": [
        ("workloads/key-user-dropped", BROKEN, r"role/\S+ has been", "key/a650 is being"),
        ("trust-drops-principal", BROKEN, "to role/scheduler", "to role/ci-deploy"),
    ],
    "tense": [
        (DENY, MENDED, "was denied", "has been denied"),
        ("workloads/runner-evicted", MENDED, "may have stopped", "may stop"),
    ],
    "denial_times": [
        (DENY, BROKEN, "for 27 minutes", "for 28 minutes"),
        (DENY, BROKEN, "40 seconds before", "4 seconds before"),
        (DENY, MENDED, "and 2026-03-03T09:22:56Z", f"and {MENDED}"),
    ],
    "last_success": [
        (DENY, BROKEN, "at 08:55", "at 02:00"),
        (DENY, BROKEN, r"It last worked.*?\.", "No earlier success of it is known."),
        ("workloads/sessions-revoked", BROKEN, "09:02 UTC", "09:01 UTC"),
        ("workloads/nightly-secret-dropped", BROKEN, "at 02:00", "at 03:00"),
    ],
    "suspect": [(DENY, BROKEN, "denial, ci-deploy", "denial, admin")],
    "timeline": [
        ("inline-rename-malformed", MENDED, "app-access by", "app by"),
        ("inline-rename-malformed", MENDED, "app by ci-deploy", "app by admin"),
    ],
    "counts": [
        (DENY, BROKEN, r"\(5\)", "(6)"),
        ("bucket-replace-refused", BROKEN, "18 times", "17 times"),
    ],
    "trust": [
        (
            "workloads/irsa-namespace",
            BROKEN,
            "Before this .*",
            "It admits service account shop/api.",
        )
    ],
    "replaced_roles": [
        ("role-rename-put-refused", BROKEN, "replaced by", "and"),
        ("role-path-loses-policies", BROKEN, "  Replaced .*", ""),
    ],
    "failures_of_the_run": [
        ("inline-edit-throttled-out", BROKEN, "In the same run.*", "It may be deliberate.")
    ],
    "narrowed_access": [(SECRET, BROKEN, ", except on .*", ".")],
}


@pytest.mark.parametrize("check", [check.__name__ for check in CHECKS])
def test_each_check_catches_a_lie(check):
    for name, until, truth, lie in LIES[check]:
        [(_, told)] = stories(name, until)
        assert untruths(told) == {}
        assert check in untruths(told._replace(text=re.sub(truth, lie, told.text))), lie


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("workloads/scp-region-lock", "AttachPolicy by ci-deploy (attached SCP scp-region-lock to"),
        ("workloads/scp-region-lock", '+      "Effect": "Deny"'),
        ("workloads/ansible-purges", "Restored by Identity Center user operator as arn:"),
        ("workloads/full-access-scoped", "though what this one allowed was never seen"),
        ("outages/recreated-role-access-entry", "09:31:02Z, the policy or entry no longer names"),
    ],
)
def test_a_story_says_what_was_changed_by_whom_and_how_much_of_that_is_known(name, words):
    [(_, told)] = stories(name, MENDED)
    assert words in told.text
