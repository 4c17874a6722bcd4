import pytest
import yaml

from detector.rules.loading import builtin_folder, load_rules, parse_rule, rule_source
from detector.util.errors import UserError
from tests.correlation.folding import RULES, incidents
from tests.rules.examples import ECR, repeat_rule, save
from tests.support.records import loss, refused

LOST = "iam-inline-policy-lost"


def with_case(**keys):
    case = {"name": "a case", "fires": True, "events": [{"action": "ec2:RunInstances"}]}
    return repeat_rule(tests=[case | keys])


def with_event(**keys):
    return with_case(events=[{"action": "ec2:RunInstances"} | keys])


def without(key):
    return {name: value for name, value in repeat_rule().items() if name != key}


@pytest.mark.parametrize(
    ("rule", "key", "expected"),
    [
        ("", "", "Expected one rule"),
        ("- id: a\n- id: b\n", "", "Expected one rule"),
        ("id: a\nid: b\n", "line 2", "appears twice"),
        (without("shape"), "shape", "Expected one of quota, removal, repeat, replace"),
        (without("count"), "count", "missing required field"),
        (repeat_rule(shape="repeats"), "shape", "did you mean `repeat`?"),
        (repeat_rule(severity="high"), "severity", "Expected one of critical, info, warning"),
        (repeat_rule(cuont=3), "cuont", "did you mean `count`?"),
        (repeat_rule(within="5m"), "within", "Expected one of count, create"),
        (repeat_rule(count="many"), "count", "Expected `int`"),
        (repeat_rule(count=0), "count", "Expected `int` >= 1"),
        (repeat_rule(quiet="soon"), "quiet", "Expected a duration such as 30s"),
        (repeat_rule(quiet="0s"), "quiet", "Expected at least 1s"),
        (repeat_rule(id="My Rule"), "id", "Expected `str` matching"),
        (repeat_rule(subject=[{"field": "target", "pattern": "("}]), "subject", "a regular expr"),
        (repeat_rule(subject=[{"field": "target", "pattern": "x"}]), "subject", "Expected a group"),
        (ECR.read_text().replace("{document}", "{doc}"), "restore", "got {doc}"),
        (ECR.read_text().replace("call: ecr:", "call: "), "restore.call", "matching"),
        (repeat_rule(title="{role}"), "title", "Expected one of {subject}"),
        (repeat_rule(title="{subject.__class__}"), "title", "Expected one of {subject}"),
        (repeat_rule(title="{subject"), "title", "Expected braces in pairs"),
        (repeat_rule(yields_to=["gone"]), "yields_to", "Expected the id of a rule"),
        (repeat_rule(exclude={"account": ["1"]}), "exclude.account", "did you mean `accounts`?"),
        (repeat_rule(subject="groupId"), "subject", "Expected a path such as"),
        (repeat_rule(per=["erorr_code"]), "per", "did you mean `error_code`?"),
        (repeat_rule([]), "match", "Expected at least one"),
        (repeat_rule([{}]), "match", "Expected at least one condition"),
        (repeat_rule("RunInstances"), "match: action", "Expected an action such as"),
        (repeat_rule({"EventName": "x"}), "match: EventName", "did you mean `eventName`?"),
        (repeat_rule({"requestParamters.a": 1}), "match: requestP", "`requestParameters`?"),
        (repeat_rule({"user": "x"}), "match: user", "or one of account, action"),
        (repeat_rule({"roleName": "x"}), "match: roleName", "such as requestParameters.roleName"),
        (repeat_rule({"tool|has": "x"}), "match: tool|has", "Expected one of contains"),
        (repeat_rule({"tool|re": "("}), "match: tool|re", "Expected a regular expression"),
        (repeat_rule({"tool|exists": "x"}), "match: tool|exists", "Expected true or false"),
        (repeat_rule({"failed": "flase"}), "match: failed", "Expected true or false"),
        (repeat_rule({"userIdentity": {"type": "Root"}}), "match: userIdentity", "with dots"),
        (repeat_rule({"not": {"tool": []}}), "match: not: tool", "Expected a value"),
        (with_case(events=[]), "tests[0].events", "Expected `array` of length >= 1"),
        (with_case(expect={"status": "on"}), "tests[0].expect.status", "one of open, resolved"),
        (with_case(fires=False, expect={}), "tests[0]: expect", "only with `fires: true`"),
        (with_event(eror="x"), "tests[0].events[0].eror", "did you mean `error`?"),
        (with_event(at="later"), "tests[0].events[0].at", "Expected a duration"),
        (with_event(action="Run"), "tests[0].events[0]: action", "such as iam:PutRolePolicy"),
        (with_event(record={"eventTime": "x"}), "tests[0].events[0]: record", "`at` instead"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_names_the_file_the_key_and_what_was_expected(tmp_path, rule, key, expected):
    path = save(tmp_path, rule)
    with pytest.raises(UserError) as raised:
        load_rules([tmp_path])
    assert str(raised.value).startswith(str(path))
    assert key in str(raised.value).removeprefix(str(path))
    assert expected in str(raised.value)


def test_a_users_rule_replaces_a_built_in_but_not_another_of_theirs(tmp_path):
    save(tmp_path, repeat_rule(id=LOST))
    assert load_rules([tmp_path])[LOST].shape == "repeat"
    save(tmp_path, repeat_rule(id=LOST), "twin.yaml")
    with pytest.raises(UserError, match=r"twin.yaml: id: .* is taken by .*mine.yaml"):
        load_rules([tmp_path])


def test_folders_are_read_to_any_depth_without_hidden_copies(tmp_path):
    save(tmp_path, repeat_rule(id="one"), "one.yml")
    save(tmp_path, repeat_rule(id="one"), "..data/one.yml")
    save(tmp_path, repeat_rule(id="two"), "team/two.YAML")
    save(tmp_path, "Not a rule.", "README.md")
    assert load_rules([tmp_path, tmp_path, builtin_folder()]).keys() == {*RULES, "one", "two"}


@pytest.mark.parametrize("name", [".", "absent"])
def test_a_folder_without_rules_is_a_mistake(tmp_path, name):
    with pytest.raises(UserError, match="Expected a folder that holds"):
        load_rules([tmp_path / name])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path, encoding):
    text = yaml.safe_dump(repeat_rule())
    (tmp_path / "mine.yaml").write_text(text, encoding=encoding, newline="\r\n")
    assert load_rules([tmp_path])["mine"] == parse_rule(repeat_rule(), "clean")


def test_a_copy_of_a_built_in_under_another_id_takes_its_place(tmp_path):
    text = (builtin_folder() / f"{LOST}.yaml").read_text()
    save(tmp_path, text.replace(f"id: {LOST}", "id: mine"))
    [builtin], [mine] = incidents(*loss()), incidents(*loss(), rules=load_rules([tmp_path]))
    assert (mine.rule, mine.title) == ("mine", builtin.title)


@pytest.mark.parametrize("rule", RULES.values(), ids=list(RULES))
def test_a_rule_survives_the_round_trip_that_overrides_take(rule):
    assert parse_rule(rule_source(rule), "again") == rule


def test_overrides_change_severity_and_thresholds():
    changes = {"severity": "info", "count": 2, "lasting": "5s"}
    rules = load_rules(overrides={"policy-rejected": changes})
    (incident,) = incidents(refused(0), refused(5), rules=rules)
    assert (incident.rule, incident.severity) == ("policy-rejected", "info")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"gone": {}}, "overrides.gone: no such rule"),
        ({LOST: {"count": 3}}, f"overrides.{LOST}: count: Unknown key"),
        ({LOST: {"within": "soon"}}, f"overrides.{LOST}: within: Expected a duration"),
        ({LOST: {"enabled": "never"}}, f"overrides.{LOST}.enabled: Expected `bool`"),
        ({LOST: {"shape": "repeat"}}, f"overrides.{LOST}: `shape` cannot be overridden"),
        ({LOST: {"yields_to": ["gone"]}}, f"overrides.{LOST}: yields_to: Expected the id"),
    ],
)
def test_a_mistake_in_an_override_names_its_place(overrides, message):
    with pytest.raises(UserError, match=message):
        load_rules(overrides=overrides)
