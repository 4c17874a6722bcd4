import json
import re

import jsonschema
import pytest
import yaml

from detector.rules.fields import DERIVED_FIELDS
from detector.rules.loading import builtin_folder, load_rules, parse_rule
from tests.correlation.folding import RULES
from tests.rules.examples import repeat_rule, save
from tests.support.command import detector, detector_json, scan
from tests.support.records import lines, record
from tests.support.shared import REPOSITORY

PAGE = "".join((REPOSITORY / f"docs/{name}.md").read_text() for name in ("rules", "writing-rules"))
CONFIG, EXAMPLE, WORDING, SELECTION = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
SCHEMA = json.loads((REPOSITORY / "docs/rule.schema.json").read_text())


def test_list_shows_the_built_ins_and_the_users_rules(tmp_path):
    save(tmp_path, repeat_rule())
    listed = detector_json("rules", "list", "--rules", tmp_path)["rules"]
    assert [each["id"] for each in listed] == [*RULES, "mine"]
    table = detector("rules", "list", "--rules", tmp_path).stdout
    assert re.search(r"^mine +warning +repeat +\{subject\} again$", table, re.MULTILINE)


def test_every_built_in_passes_cases_that_must_and_must_not_fire():
    for rule in RULES.values():
        assert rule.description and rule.runbook
        assert {case.fires for case in rule.tests} == {True, False}
    total = sum(len(rule.tests) for rule in RULES.values())
    assert detector("rules", "test").stdout.endswith(f"{total} passed, 0 failed\n")


def test_a_failed_case_says_what_was_expected_and_what_came(tmp_path):
    run = {"action": "ec2:RunInstances", "caller": "ci"}
    twice = [run | {"times": 2}]
    cases = [
        {"name": "silent", "fires": True, "events": [run, {"action": "ec2:StopInstances"}]},
        {"name": "noisy", "fires": False, "events": twice},
        {"name": "other", "fires": True, "events": twice, "expect": {"status": "resolved"}},
        {"name": "late", "fires": True, "events": twice, "expect": {"resolution": "quiet"}}
        | {"now": "1h"},
        {"name": "raw", "fires": False, "events": [run, run | {"record": {"userAgent": "CDK"}}]},
    ]
    match = {"action": "ec2:RunInstances", "userAgent|exists": False}
    save(tmp_path, repeat_rule(match, tests=cases))
    assert detector("rules", "test", "mine", "--rules", tmp_path, expect=1).stdout.splitlines() == [
        "FAIL  mine: silent",
        "      expected an incident, got none; the rule selected 1 of 2 events",
        "FAIL  mine: noisy",
        '      expected no incident, got "role/ci again"',
        "FAIL  mine: other",
        '      expected status "resolved", got "open"',
        "ok    mine: late",
        "ok    mine: raw",
        "",
        "2 passed, 3 failed",
    ]


def test_a_rule_without_cases_is_pointed_out(tmp_path):
    save(tmp_path, repeat_rule())
    assert "mine has no cases" in detector("rules", "test", "mine", "--rules", tmp_path).stderr


def test_a_mistake_is_exit_2(tmp_path):
    path = save(tmp_path, repeat_rule(quiet="soon"))
    result = detector("rules", "test", "--rules", tmp_path, expect=2)
    assert f"{path}: quiet: Expected a duration" in result.stderr
    assert "--rules DIR" in detector("rules", "test", tmp_path, expect=2).stderr


def test_the_published_schema_is_current():
    printed = json.loads(detector("rules", "schema").stdout)
    assert printed == SCHEMA, "run: detector rules schema > docs/rule.schema.json"


def test_the_schema_describes_every_key():
    for name, definition in SCHEMA["$defs"].items():
        for key, value in definition["properties"].items():
            assert key == "shape" or value.get("description"), f"{name}.{key}"


def test_the_schema_accepts_the_built_ins_and_the_example():
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    validator = jsonschema.Draft202012Validator(SCHEMA)
    for text in [EXAMPLE, *(path.read_text() for path in builtin_folder().glob("*.yaml"))]:
        validator.validate(yaml.safe_load(text))


@pytest.mark.parametrize("slip", [{"quiet": "soon"}, {"severity": "high"}, {"cuont": 1}], ids=str)
def test_the_schema_refuses_a_slip(slip):
    assert not jsonschema.Draft202012Validator(SCHEMA).is_valid(repeat_rule(**slip))


def test_the_worked_example_runs_as_the_page_shows(tmp_path):
    save(tmp_path, EXAMPLE, re.search(r"`(my-rules/\S+)`", PAGE)[1])
    command, output = re.search(
        r"```console\n\$ detector (.*?)\n(.*?)```", PAGE, re.DOTALL
    ).groups()
    assert detector(*command.split(), cwd=tmp_path).stdout == output

    request = {"groupId": "sg-1", "ipPermissions": {"items": [{"ipProtocol": "-1"}]}}
    error = ("Client.InvalidPermission.Malformed", "Unsupported IP protocol")
    story = [
        record(0, "ec2:RevokeSecurityGroupIngress", request),
        record(1, "ec2:AuthorizeSecurityGroupIngress", request, error=error),
    ]
    (tmp_path / "trail.jsonl").write_text(lines(story))
    (incident,) = scan("trail.jsonl", "--rules", "my-rules", cwd=tmp_path)["incidents"]
    assert (incident["rule"], incident["subject"]) == ("security-group-rules-lost", "sg-1")


def test_the_pages_other_examples_load_and_it_names_every_rule_and_field():
    assert parse_rule(repeat_rule() | yaml.safe_load(SELECTION), "page").match["not"]
    assert parse_rule(yaml.safe_load(EXAMPLE) | yaml.safe_load(WORDING), "page").restore
    assert (
        load_rules(overrides=yaml.safe_load(CONFIG)["overrides"])["write-retry-stuck"].count == 20
    )
    assert [name for name in (*RULES, *DERIVED_FIELDS) if f"`{name}`" not in PAGE] == []
