import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.decoding.shapes import LAYOUTS, STORY, WRAPPERS, console_rows, dumps, table, zipped
from tests.support.command import DETECTOR, detector, scan
from tests.support.records import ACCOUNT, lines, loss, put, record, seconds_until_now
from tests.support.servers import eventually
from tests.support.shared import SHARED, needs_shared

pytestmark = pytest.mark.slow

CORPUS = {
    "s3-trail/invictus": (2900, 0),
    "s3-trail/flaws-org-layout": (185, 0),
    "json-array/stratus": (310, 0),
    "jsonl/traildiscover": (314, 0),
    "jsonl/splunk": (48, 0),
    "jsonl/otrf-logstash": (103, 0),
    "jsonl/panther-hand-edited": (27, 0),
    "single-event/cloudtrail-watcher": (36, 0),
    "eventbridge": (10, 2),
    "cloudwatch-logs/datadog": (4, 0),
    "lookup-events": (7, 0),
    "insights/streamalert": (0, 1),
    "digest/aws-doc": (0, 2),
    "envelopes/cloudtrail-sns-aws-doc": (0, 4),
    "extracts": (58, 0),
}


def unserved(report):
    return {each["rule"]: each["reason"] for each in report["coverage"]["unserved_rules"]}


@needs_shared
@pytest.mark.parametrize("folder", CORPUS)
def test_the_corpus_reads_whole_and_raises_no_alarm(folder):
    report = scan(SHARED / "corpus" / folder)
    read, skipped = CORPUS[folder]
    assert report["events"] == {"read": read, "rejected": 0, "skipped": skipped}
    # The extracts keep two roles' puts and deletes, and not the deletions of those roles.
    brief_grants = ["iam-policy-undone"] * 2 * (folder == "extracts")
    assert [each["rule"] for each in report["incidents"]] == brief_grants


@needs_shared
@pytest.mark.parametrize("kind", ["guardrail-*", "denial-*", "request-omitted*"])
def test_denials_as_aws_writes_them(kind):
    answers = json.loads((SHARED / "cases/scan/expected.json").read_text())
    paths = list((SHARED / "cases/scan").glob(kind))
    assert paths
    for path in paths:
        found = [{key: e[key] for key in ("rule", "subject")} for e in scan(path)["incidents"]]
        assert found == answers[path.name]["incidents"], path.name


@needs_shared
def test_wrappers_around_other_payloads_are_opened_and_their_payloads_rejected():
    events = scan(SHARED / "corpus/envelopes/kpl", expect=2)["events"]
    assert events == {"read": 0, "rejected": 100, "skipped": 0}


@needs_shared
def test_the_rows_pasted_in_the_crossplane_report():
    [incident] = scan(SHARED / "reports/crossplane-inline-policy.tsv")["incidents"]
    assert (incident["subject"], incident["account"]) == ("role/role-with-inline-policy", None)
    assert (incident["missing"], incident["failures"]) == (["my_inline_policy"], 17)
    assert (incident["status"], incident["caller"]["tool"]) == ("open", "crossplane")
    assert incident["started_at"] == "2025-01-15T07:16:44Z"


@pytest.mark.slow
def test_one_story_gives_one_incident_through_every_wrapper(tmp_path):
    expected = scan("-", stdin=lines(STORY))["incidents"]
    assert len(expected) == 1
    for name, wrap in WRAPPERS.items():
        (tmp_path / name).write_bytes(wrap(LAYOUTS["eventbridge"](STORY)))
        assert scan(tmp_path / name)["incidents"] == expected, name
    together = scan(tmp_path)
    assert (together["events"]["read"], together["incidents"]) == (4 * len(WRAPPERS), expected)


def test_a_console_csv_gives_the_same_incident_less_what_it_lacks():
    [expected] = scan("-", stdin=lines(STORY))["incidents"]
    report = scan("-", stdin=table(console_rows(STORY[::-1])))
    [incident] = report["incidents"]
    for key in ("id", "account", "subject", "started_at", "missing", "failures", "event_ids"):
        assert incident[key] == expected[key]
    assert incident["error"] == {"code": "MalformedPolicyDocument", "message": None}
    assert "no policy documents" in unserved(report)["iam-policy-near-quota"]
    assert "iam-inline-policy-lost" not in unserved(report)


def test_an_export_without_error_codes_does_not_pass_for_healthy():
    data = table(console_rows(STORY), ["Event time", "Event name", "Resources"])
    assert "no error codes" in unserved(scan("-", stdin=data))["iam-inline-policy-lost"]


@pytest.mark.parametrize(
    ("count", "some"), [(1, "1 exported event has"), (2, "2 exported events have")]
)
def test_an_export_beside_whole_events_counts_those_without_error_codes(tmp_path, count, some):
    rows = console_rows(STORY[:count])
    (tmp_path / "export.csv").write_bytes(table(rows, ["Event time", "Event name", "Resources"]))
    (tmp_path / "whole.jsonl").write_text(lines(STORY[count:]))
    assert unserved(scan(tmp_path))["iam-inline-policy-lost"] == f"{some} no error codes"


def test_the_text_ends_with_what_was_covered():
    elsewhere = record(0, "ec2:RunInstances") | {"awsRegion": "eu-west-1"}
    text = detector("scan", "-", stdin=lines([elsewhere])).stdout
    assert text.startswith("No incidents.\nRead 1 event.\n")
    for words in (ACCOUNT, "2025-03-04T09:00:00Z", "us-east-1 only", "no ECR, EKS, IAM"):
        assert words in text
    assert "write-retry-stuck" not in text


def test_fail_on_open():
    assert (
        "1 incident, 1 open"
        in detector("scan", "-", "--fail-on-open", stdin=lines(loss()), expect=1).stdout
    )
    detector("scan", "-", "--fail-on-open", stdin=lines([*loss(), put(30)]))
    detector("scan", "-", "--fail-on-open", stdin=lines(loss()) + "oops", expect=2)


def test_what_can_be_read_is_reported_beside_what_cannot(tmp_path):
    (tmp_path / "cut.gz").write_bytes(zipped(dumps({"Records": STORY})[:-50]))
    result = detector("scan", "missing.json", "cut.gz", cwd=tmp_path, expect=2)
    assert "missing.json: No such file" in result.stderr
    assert "cut.gz, line 1, record 4: the JSON is cut short" in result.stderr
    assert "1 incident in what could be read" in result.stdout


@pytest.mark.parametrize("data", ["", "[]", "Dear diary\n", '{"a": 1}'])
def test_an_input_with_nothing_recognised_is_an_error(data):
    result = detector("scan", "-", stdin=data, expect=2)
    assert (result.stdout, "standard input" in result.stderr) == ("", True)


def test_a_folder_may_hold_other_files_but_not_only_those(tmp_path):
    (tmp_path / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    (tmp_path / "README\x1b.md").write_text('# Logs\n\nFrom Tuesday, as in:\n{"a": 1}\n')
    (tmp_path / "loop").symlink_to(tmp_path)
    assert "no CloudTrail events" in detector("scan", tmp_path, expect=2).stderr

    (aws_config := tmp_path / "o-a1b2c3d4e5/AWSLogs/111122223333/Config").mkdir(parents=True)
    (aws_config / "snapshot.json").write_text("not read")
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/firehose-2025-03-04").write_text(lines(STORY))
    result = detector("scan", tmp_path)
    assert "Read 4 events." in result.stdout
    assert result.stderr.endswith("README\\x1b.md: passed over, as it is not CloudTrail\n")

    (tmp_path / "trail.json").write_text("<Error>AccessDenied</Error>")
    (tmp_path / "more.zip").write_bytes(b"PK\3\4....")
    assert scan(tmp_path, expect=2)["events"]["rejected"] == 2


def test_the_period_leaves_events_out_and_its_end_is_now():
    stuck = [
        record(40 * turn, "rds:ModifyDBCluster", {"name": "db"}, error=("InvalidState", "No"))
        for turn in range(11)
    ]
    [incident] = scan("-", stdin=lines(stuck))["incidents"]
    assert incident["status"] == "open"
    report = scan(
        "-", "--since", "2025-03-04T09:00:40Z", "--until", "2025-03-04", stdin=lines(stuck)
    )
    assert (report["events"]["read"], report["coverage"]["outside_period"]) == (10, 1)
    assert report["incidents"][0]["resolution"] == "quiet"


def test_since_takes_a_duration_and_the_future_is_set_aside():
    now = seconds_until_now()
    records = [*loss(now - 7200, role="old"), *loss(now - 60), put(now + 10 * 86400)]
    report = scan("-", "--since", "1h", stdin=lines(records))
    assert [(each["subject"], each["status"]) for each in report["incidents"]] == [
        ("role/orders-api", "open")
    ]
    assert (report["events"]["read"], report["coverage"]["future"]) == (3, 1)


@pytest.mark.parametrize("options", [["--since", "soon"], ["--since", "1h", "--until", "2h"]])
def test_a_bad_period_is_refused(options):
    assert "--since" in detector("scan", "-", *options, expect=2).stderr


def test_rules_are_added_from_folders(tmp_path):
    actions = {"buckets": "s3:DeleteBucket", "keys": "kms:DisableKey", "functions": "lambda:Invoke"}
    for name, action in actions.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "rule.yaml").write_text(
            f"{{id: {name}, severity: info, title: t, shape: repeat, match: '{action}',"
            " count: 1, quiet: 1m}"
        )
    options = [f"--rules={tmp_path / name}" for name in actions]
    report = scan("-", *options, stdin=lines([record(0, "s3:DeleteBucket", {"bucketName": "b"})]))
    assert [each["rule"] for each in report["incidents"]] == ["buckets"]
    assert unserved(report)["keys"] == "the input has no KMS events"
    assert unserved(report)["functions"] == "the input has no lambda events"


def test_slow_input_shows_progress_on_a_terminal():
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    with subprocess.Popen(
        [DETECTOR, "scan", "-"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    ) as process:
        shown, deadline = b"", time.monotonic() + 120
        while b"Reading" not in shown and time.monotonic() < deadline:
            process.stdin.write(lines(STORY[:1] * 200).encode())
            time.sleep(0.05)
            with suppress(BlockingIOError):
                shown += os.read(screen, 65536)
        assert process.communicate()[0].startswith(b"No incidents.")
    os.close(screen)
    os.close(terminal)
    assert b"Reading" in shown


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("start", "gap", "end"),
    [(b"", b"\n", b""), (b'{"Records":[', b",", b"]}")],
    ids=["lines", "list"],
)
def test_memory_does_not_grow_with_the_input(start, gap, end):
    block = zipped((dumps(STORY[0] | {"padding": "x" * 3000}) + gap) * 1000)
    with subprocess.Popen(
        [DETECTOR, "scan", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        # The padding keeps the pipe full until all 280 MB before it have been read.
        process.stdin.write(zipped(start) + block * 80 + bytes(1 << 20))
        with open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
            peak_kib = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        output = process.communicate(zipped(dumps(STORY[0]) + end))[0]
    assert b"Read 80,001 events." in output
    assert peak_kib < 150 * 1024


def many_files(folder):
    """Enough to be shared among processes, with each story across the shares, and some damage."""
    noise = lines([record(5, "ec2:DescribeInstances", {"filter": "x" * 5000})] * 250)
    for number in range(10):
        account = f"{number:012}"
        stories = [loss(number, role=f"role-{n}")[(n + number) // 5 % 2] for n in range(10)]
        own = [record(number, f"service{number}:Get", {}, account=account), *stories]
        (folder / f"{number}.jsonl").write_text(lines(own) + noise + "{broken\n" * (number % 3))
    (folder / "5.txt").write_text("notes")
    (folder / "6.json").symlink_to("missing")


def test_several_processes_give_the_output_of_one(tmp_path):
    many_files(tmp_path)
    one, three = (
        detector("scan", tmp_path, "--format", "json", "--jobs", jobs, expect=2) for jobs in (1, 3)
    )
    assert (three.stdout, three.stderr) == (one.stdout, one.stderr)
    report = json.loads(one.stdout)
    assert len(report["incidents"]) == 10
    assert len(report["coverage"]["accounts"]) == 11
    assert "5.txt: passed over" in one.stderr
    assert "6.json: No such file" in one.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it finds the processes in /proc")
@pytest.mark.parametrize("victim", ["scan", "worker"])
def test_a_killed_process_leaves_none_behind_and_no_partial_report(tmp_path, victim):
    slow = zipped(lines([record(5, "ec2:DescribeInstances", {})] * 5000).encode())
    for number in range(4):
        (tmp_path / f"{number}.gz").write_bytes(slow * (3_000_000 // len(slow)))
    command = [DETECTOR, "scan", tmp_path, "--jobs", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        eventually(lambda: len(children.read_text().split()) == 2)
        worker = int(children.read_text().split()[0])
        os.kill(process.pid if victim == "scan" else worker, signal.SIGKILL)
        output, errors = process.communicate(timeout=60)  # A worker would hold the pipes open.
    assert not output
    assert victim == "scan" or (process.returncode, b"was killed" in errors) == (2, True)


def test_a_config_lends_its_overrides_without_needing_its_secrets(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("token: ${NOT_SET}\noverrides: {iam-inline-policy-lost: {severity: info}}")
    [incident] = scan("-", "--config", config, stdin=lines(loss()))["incidents"]
    assert incident["severity"] == "info"


def test_a_name_that_the_terminal_cannot_show_is_spelled_out():
    result = detector(
        "scan", "-", stdin=lines(loss(by="d\xe9ploy")), env={"PYTHONIOENCODING": "ascii"}
    )
    assert r"d\xe9ploy" in result.stdout
