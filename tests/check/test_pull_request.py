"""The formats for a pull request, suppressions, and the GitHub Action."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import jsonschema
import pytest
import yaml
from markdown_it import MarkdownIt

from detector.util.errors import UserError
from tests.check.plans import allow, broken, call, change, document, inline, plan, run
from tests.check.test_declared import crossplane
from tests.deploy import checkers
from tests.support.records import lines
from tests.support.shared import REPOSITORY
from tests.support.tools import ACTIONLINT, SARIF_SCHEMA

HOSTILE = "x|y\n::error::z %0A ##[error] <img src=x> [a](https://example.com) @team `{0}` *b*"
MOVED = {"role": "other", "policy_arn": "arn:aws:iam::aws:policy/ReadOnlyAccess"}
PLAN = plan(
    inline([allow("s3:GetObject", "s3:PutObject", on="arn:aws:s3:::orders/*")], None)
    | {"address": 'module.app["a,b"].aws_iam_role_policy.app'},
    change("aws_iam_role_policy_attachment.old", MOVED, None),
    change("aws_iam_role_policy_attachment.new", None, MOVED),
    change("aws_iam_policy.later", None, {"name": "later"}, after_unknown={"policy": True}),
    configuration={"root_module": {"module_calls": {"app": {"source": "../modules/my app"}}}},
)
EVENTS = [call(f"s3:{e}Object", {"bucketName": "orders", "key": HOSTILE}) for e in ("Get", "Put")]
ARGS = ("live/plan.json", "--against", "events.jsonl")
MODULE = "modules/my app/iam.tf"


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    files = {
        "live/plan.json": PLAN,
        "live/main.tf": 'module "app" {}\nresource "aws_iam_role_policy_attachment" "new" {}',
        MODULE: '# The role.\r\n\r\nresource "aws_iam_role_policy" "app" {\r\n}',
        "bad.json": document(allow("s3:GetObject", effect="allow")),
        "events.jsonl": lines(EVENTS),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)


def suppressing(*entries):
    Path("accepted.yaml").write_text(yaml.dump(list(entries)))
    return "--suppressions", "accepted.yaml"


def test_sarif_meets_its_schema_and_points_at_the_configuration():
    accepted = suppressing({"cause": "grant-changes-address", "reason": "Applied in two steps"})
    result = run(*ARGS, "bad.json", "missing.json", *accepted, "--format", "sarif")
    log = json.loads(result.stdout)
    jsonschema.validate(log, json.loads(SARIF_SCHEMA.require().read_text()))

    def summary(each):
        place = each["locations"][0]["physicalLocation"]
        uri, line = place["artifactLocation"]["uri"], place["region"]["startLine"]
        return each["ruleId"], each["level"], uri, line

    [sarif] = log["runs"]
    assert list(map(summary, sarif["results"])) == [
        ("breaks-recent-calls", "error", "modules/my%20app/iam.tf", 3),
        ("policy-syntax", "error", "bad.json", 1),
    ]
    assert [result["suppressions"] for result in sarif["results"]] == [[], []]
    assert len(sarif["tool"]["driver"]["rules"]) == 2
    assert "Applied in two steps" in str(sarif["invocations"][0]["toolExecutionNotifications"])
    assert sarif["invocations"][0]["executionSuccessful"] is False
    text = sarif["results"][0]["message"]["text"]
    assert "{{0}}" in text
    assert "](" not in text


def test_github_gets_one_command_a_line():
    *commands, summary = run(*ARGS, "--format", "github").stdout.splitlines()
    parsed = [re.fullmatch(r"::(\w+) (.*?)::(.*)", each).groups() for each in commands]
    assert [each[:2] for each in parsed] == [
        ("warning", "file=live/main.tf,line=2,title=grant-changes-address"),
        ("error", f"file={MODULE},line=3,title=breaks-recent-calls"),
        ("notice", "title=Access that changes"),
        ("notice", "title=Skipped"),
        ("notice", "title=Replay"),
    ]
    assert "\nmoved {\n" in unquote(parsed[0][2])
    assert HOSTILE.replace("\n", "\\n") in unquote(parsed[1][2])
    assert summary.endswith("1 error, 1 warning.")


def test_markdown_keeps_text_from_events_as_text():
    markdown = run(*ARGS, "--format", "markdown").stdout
    html = MarkdownIt("commonmark").enable("table").render(markdown)
    tags = set(re.findall(r"<(\w+)", html))
    assert " ".join(sorted(tags)) == "code h2 h3 p pre strong table tbody td th thead tr"
    assert "x|y" in html
    assert "@team" not in html
    assert "https://" not in html
    assert html.index("Error") < html.index("Warning")
    assert "<pre><code>moved {\n  from = aws_iam_role_policy_attachment.old" in html


def test_markdown_fits_a_comment(tmp_path):
    many = (change(f"aws_iam_policy.p{n}", None, {"policy": "{"}) for n in range(600))
    (tmp_path / "many.json").write_text(plan(*many))
    markdown = run("many.json", "--format", "markdown").stdout
    assert len(markdown) < 65_536
    assert "600 errors" in markdown
    assert "did not fit" in markdown


def test_warnings_fail_only_when_asked():
    assert run("live/plan.json").exit_code == 0
    assert run("live/plan.json", "--fail-on", "warning").exit_code == 1
    accepted = suppressing({"cause": "grant-changes-address", "reason": "Known"})
    result = run("live/plan.json", "--fail-on", "warning", *accepted)
    assert result.exit_code == 0
    assert "0 warnings, 1 suppressed." in result.stdout


@pytest.mark.parametrize(
    ("limits", "left"),
    [
        ({}, []),
        ({"principal": "role/API", "resource": "module.app*", "file": "live/*"}, []),
        ({"actions": ["s3:Get*"]}, ["s3:PutObject"]),
        ({"actions": ["sqs:*"]}, ["s3:GetObject", "s3:PutObject"]),
        ({"principal": "role/other"}, ["s3:GetObject", "s3:PutObject"]),
        ({"until": "2020-01-31"}, ["s3:GetObject", "s3:PutObject"]),
        ({"until": "2999-01-31"}, []),
    ],
)
def test_a_suppression_covers_only_what_it_names(limits, left):
    accepted = suppressing({"cause": "breaks-recent-calls", "reason": "Retired", **limits})
    result = run(*ARGS, *accepted, "--format", "json")
    found = json.loads(result.stdout)
    assert broken(found).get(("role/api", "error"), []) == left
    assert result.exit_code == bool(left)
    hidden = [(e["reason"], len(e["calls"])) for e in found["suppressed"]]
    assert hidden == ([("Retired", 2 - len(left))] if len(left) < 2 else [])
    has_ended = limits == {"until": "2020-01-31"}
    assert ("breaks-recent-calls ended on 2020-01-31: Retired" in result.stderr) == has_ended


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ({"cause": "policy-syntax"}, "reason"),
        ({"cause": "policy-syntax", "reason": " "}, "Expected a reason"),
        ({"cause": "policy-sintax", "reason": "x"}, "policy-sintax"),
        ({"cause": "policy-syntax", "reason": "x", "principle": "a"}, "principal"),
        ({"cause": "policy-syntax", "reason": "x", "actions": ["a"]}, "only for breaks"),
    ],
)
def test_a_suppression_that_is_not_clear_is_refused(entry, complaint):
    with pytest.raises(UserError, match=rf"accepted.yaml.*{complaint}"):
        run("bad.json", *suppressing(entry))


ACTION = yaml.safe_load((REPOSITORY / "action.yml").read_text())


def test_the_action_and_its_example_pass_actionlint(tmp_path):
    """actionlint reads an action only as a workflow's, so its steps are put in a workflow too."""
    example = (REPOSITORY / "docs/examples/pull-request.yaml").read_text()
    assert example in (REPOSITORY / "docs/check.md").read_text()
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    job["outputs"] = {name: each["value"] for name, each in ACTION["outputs"].items()}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}

    workflows = tmp_path / ".github/workflows"
    for folder in (workflows, tmp_path / ".git", tmp_path / "action"):
        folder.mkdir(parents=True)
    shutil.copy(REPOSITORY / "action.yml", tmp_path / "action")
    (workflows / "example.yaml").write_text(re.sub(r"OWNER/\S+", "./action", example))
    (workflows / "steps.yaml").write_text(yaml.dump(steps))
    checkers.run(ACTIONLINT, cwd=tmp_path)


def run_step(name, folder, **variables):
    """Runs one of the Action's scripts, as a runner does. Other variables have their defaults."""
    [step] = (step for step in ACTION["runs"]["steps"] if step["id"] == name)
    env = {"RUNNER_TEMP": str(folder), "GITHUB_OUTPUT": "out", "GITHUB_STEP_SUMMARY": "summary"}
    env |= dict.fromkeys(step["env"], "") | {"FAIL_ON": ACTION["inputs"]["fail-on"]["default"]}
    if not (folder / "detector").exists():
        (folder / "detector").symlink_to(sys.prefix)
    bash = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    return subprocess.run(bash, env=os.environ | env | variables, capture_output=True, text=True)


@pytest.mark.slow
def test_the_action_compares_with_the_pull_requests_base(tmp_path, monkeypatch):
    def git(*args):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        return subprocess.check_output(["git", *identity, *args], text=True).strip()

    for folder, role in (("k8s", "api"), ("unchecked", "other")):
        manifest = crossplane("RolePolicy", "app", role=role, policy=document(allow("s3:*")))
        (tmp_path / "origin" / folder).mkdir(parents=True)
        (tmp_path / "origin" / folder / "a.yaml").write_text(yaml.dump(manifest))
    monkeypatch.chdir(tmp_path / "origin")
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "Base")
    base = git("rev-parse", "HEAD")
    git("rm", "-qr", "k8s")
    git("commit", "-qm", "Head")
    git("clone", "-q", "--depth=1", Path.cwd().as_uri(), "../checkout")
    monkeypatch.chdir(tmp_path / "checkout")

    files = f"k8s/\n{tmp_path / 'live/plan.json'}"
    assert run_step("base", tmp_path, FILES=files, COMMIT=base).returncode == 0
    result = run_step("check", tmp_path, FILES="k8s/", AGAINST=str(tmp_path / "events.jsonl"))
    assert (result.returncode, result.stderr) == (1, "")
    assert "::error file=k8s/a.yaml" in result.stdout
    assert "role/other" not in result.stdout


def test_the_actions_script_annotates_summarises_and_fails(tmp_path):
    (tmp_path / "$(touch ran).json").write_text(document(allow("s3:GetObject")))
    files = "live/plan.json\n\n$(touch ran).json\n"
    result = run_step("check", tmp_path, FILES=files, AGAINST="events.jsonl")
    assert (result.returncode, result.stderr) == (1, "")
    assert f"::error file={MODULE},line=3" in result.stdout
    assert "in 2 files: 1 error, 1 warning" in (tmp_path / "summary").read_text()
    outputs = dict(line.split("=", 1) for line in (tmp_path / "out").read_text().splitlines())
    assert outputs.keys() == ACTION["outputs"].keys()
    assert len(json.loads((tmp_path / outputs["sarif"]).read_text())["runs"][0]["results"]) == 2
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_the_action_fails_if_it_has_nothing_to_check(tmp_path):
    result = run_step("check", tmp_path, FILES="modules")
    assert (result.returncode, "::error title=Not read::no policy" in result.stdout) == (2, True)
    assert run("modules", "live", "--fail-on-empty").exit_code == 0


def test_an_arn_does_not_become_an_emoji(tmp_path):
    secret = "arn:aws:secretsmanager:us-east-1:111122223333:secret:db"
    (tmp_path / "plan.json").write_text(plan(inline([allow("*", on=secret)], None)))
    text = run(tmp_path / "plan.json", "--format", "markdown").stdout
    assert ":secret:" not in text
    assert secret in text.replace("<!-- -->", "")


def test_what_a_folder_holds_unrendered_is_skipped_and_said(tmp_path):
    (folder := tmp_path / "module").mkdir()
    (folder / "main.tf").write_text('resource "aws_iam_policy" "app" {}')
    result = run(folder)
    assert (result.exit_code, "a folder with no JSON" in result.stdout) == (0, True)
    assert "in 0 files" in result.stdout
    (folder / "policy.template").write_text('{"Statement": [{"Resource": ${arns}}]}')
    result = run(folder)
    assert result.exit_code == 0
    assert "render it" in result.stdout


def test_the_manual_shows_what_is_printed():
    kept = allow("ssm:GetParameter")
    dropped = allow("secretsmanager:GetSecretValue", "secretsmanager:ListSecrets")
    reads = [
        call("secretsmanager:GetSecretValue", {"secretId": "orders-db"}, at=hour * 3600)
        for hour in range(3)
    ]
    Path("infra").mkdir()
    Path("infra/plan.json").write_text(plan(inline([kept, dropped], [kept])))
    Path("infra/iam.tf").write_text('resource "aws_iam_role_policy" "app" {}')
    Path("trail.jsonl").write_text(lines(reads))
    command = "infra/plan.json --from trail.jsonl"
    shown = f"$ detector check {command}\n{run(*command.split()).stdout}```"
    assert shown in (REPOSITORY / "docs/check.md").read_text(), shown
