"""A user's copy of a rule takes every incident that it finds, and leaves the built-in the rest."""

import pytest
from msgspec.structs import replace

from detector.correlation.cases import CaseRunner
from detector.rules.loading import load_rules, parse_rule, rule_source
from detector.rules.schema import consults_ledger
from detector.util.durations import HOUR
from tests.access.stories import FAILS, READ, SEND, found, holders_of, role
from tests.correlation.folding import RULES, only
from tests.support import iam
from tests.support.iam import LONG_AGO

INLINE, UNDONE, DROPPED = "iam-inline-policy-lost", "iam-access-undone", "iam-access-dropped"
LEDGER_RULES = list(filter(consults_ledger, RULES.values()))
REWRITTEN = [*role(), iam.put(0), iam.delete(1)]


def with_copy(rule_id, **changes):
    source = rule_source(RULES[rule_id]) | {"id": "mine"} | changes
    return RULES | {"mine": parse_rule(source, "mine.yaml")}


@pytest.mark.parametrize("rule", LEDGER_RULES, ids=lambda rule: rule.id)
@pytest.mark.parametrize(
    "changes",
    [{}, {"severity": "info"}, {"within": "3m"}, {"wait": "10m"}, {"exclude": {"callers": ["x"]}}],
    ids=str,
)
def test_a_copy_fires_on_the_cases_of_its_model_which_does_not(rule, changes):
    rules = with_copy(rule.id, **{key: changes[key] for key in changes if hasattr(rule, key)})
    runner = CaseRunner(rules)
    for case in rule.tests:
        assert runner.problem_with(rules["mine"], case) is None
        assert runner.problem_with(rule, replace(case, fires=False, expect=None)) is None


def test_a_copy_keeps_its_incident_when_a_retry_comes_after_its_window():
    rules = with_copy(INLINE, within="1m", severity="warning")
    retries = [iam.put(1, **FAILS), iam.put(300, **FAILS)]
    assert found(*role(), iam.delete(0), *retries, rules=rules) == ["warning mine role/api open"]
    covered = [*role(), iam.put(LONG_AGO + 2, "spare"), iam.delete(0)]
    assert found(*covered, *retries, rules=rules) == ["warning mine role/api open"]


def test_a_copy_opens_no_second_warning():
    denials = [iam.denied(at, agent="Mozilla/5") for at in (2 * HOUR, 3 * HOUR)]
    rules = with_copy(DROPPED, person_within="1h")
    assert only(*role(), iam.delete(0), *denials, rules=rules).rule == DROPPED


def test_a_copy_that_waits_longer_keeps_the_timer_though_a_teardown_follows():
    assert found(*REWRITTEN, iam.destroy(300), rules=with_copy(UNDONE, wait="10m")) == []


def test_what_only_a_copy_excludes_is_left_to_every_built_in():
    rules = with_copy(INLINE, exclude={"subjects": ["api"]})
    assert only(*REWRITTEN, now=900, rules=rules).rule == UNDONE
    assert only(*role(), iam.delete(0), iam.put(1, **FAILS), rules=rules).rule == INLINE


def test_a_denial_pages_though_its_loss_is_in_an_incident_of_a_lesser_rule():
    rules = load_rules(overrides={INLINE: {"severity": "info"}})
    earlier = [iam.detach(-900), iam.denied(-800, "sqs:SendMessage")]
    story = [*holders_of(SEND, "role/api"), iam.put(LONG_AGO + 2, "app", READ), *earlier]
    story += [iam.delete(0), iam.put(1, **FAILS), iam.denied(60)]
    incident = only(*story, rules=rules)
    assert (incident.severity, incident.missing) == ("critical", ["app", iam.arn("shared")])


def test_an_excluded_callers_retry_is_not_counted():
    rules = load_rules(overrides={INLINE: {"exclude": {"callers": ["sandbox"]}}})
    retries = [iam.put(1, **FAILS), iam.put(60, by="sandbox", **FAILS)]
    assert only(*role(), iam.delete(0), *retries, rules=rules).failures == 1


@pytest.mark.parametrize(
    ("rule_id", "override", "key"),
    [
        ("sqs-queue-policy-lost", {"apply": "sqs:AddPermission"}, "apply"),
        (INLINE, {"destroy": "iam:DeleteUser"}, "destroy"),
        (INLINE, {"remove": "iam:DeleteRolePolicy", "grants": ["inline"]}, "remove"),
        (INLINE, {"remove": "iam:DeleteRolePolicy"}, None),
        (INLINE, {"within": "1m"}, None),
    ],
)
def test_a_key_that_the_ledger_passes_over_is_warned_of(caplog, rule_id, override, key):
    load_rules(overrides={rule_id: override})
    assert [record.args for record in caplog.records] == ([(rule_id, key)] if key else [])


@pytest.mark.parametrize(("after", "count"), [("1m", 1), ("1h", 0)])
def test_standing_after_holds_for_a_denial_too(after, count):
    rules = load_rules(overrides={"iam-removal-caused-denials": {"standing_after": after}})
    assert len(found(iam.put(-600), iam.delete(0), iam.denied(60), rules=rules)) == count
