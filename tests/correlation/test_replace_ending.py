import json
from functools import partial

import pytest

from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey
from detector.rules.entry import Entry, EventRole, ManualResolve, RuleMatch
from tests.correlation import folding, plain
from tests.correlation.folding import create_role, delete_role, denied_put, span
from tests.support.records import (
    ACCOUNT,
    BAD,
    CROSSPLANE,
    START,
    delete,
    denied,
    loss,
    put,
    refused,
)

RULE = "iam-inline-policy-lost"
incidents = partial(folding.incidents, rule=RULE)
only = partial(folding.only, rule=RULE)
spans = partial(folding.spans, rule=RULE)

TWO_REMOVED = [delete(0, "app"), delete(0, "logs")]
RENAME = [delete(0), refused(1, "new")]
OPEN = (0, "open", None)


def resolved_by_hand(at, last_seen):
    event = Event("manual", START + at, "resolve", "on-call")
    dismissal = ManualResolve(START + last_seen, "moved")
    entry = Entry(
        "role/orders-api", event, (RuleMatch(RULE, EventRole.RESOLVE, ""),), resolve=dismissal
    )
    return [(SubjectKey.of(ACCOUNT, entry.subject), entry)]


def test_silence_never_ends_it():
    assert spans(*loss(), now=400 * 86400) == [OPEN]


def test_a_put_of_another_policy_does_not_end_it():
    assert spans(*loss(), put(100, "logs")) == [OPEN]


def test_it_is_restored_when_anyone_puts_every_policy_back():
    incident = only(*loss(), put(100, "APP", by="on-call"))
    assert span(incident) == (0, "restored", 100)
    assert (incident.removed, incident.missing) == (["app"], [])


def test_someone_else_putting_a_policy_back_restores_only_that_one():
    assert only(*TWO_REMOVED, refused(1), put(100, by="on-call")).missing == ["logs"]


def test_the_callers_own_put_makes_its_failure_good():
    assert spans(*TWO_REMOVED, refused(1), put(100)) == [(0, "restored", 100)]


def test_every_failure_has_to_be_made_good():
    assert only(*TWO_REMOVED, refused(1), refused(2, "logs"), put(100)).missing == ["logs"]


@pytest.mark.parametrize(("by", "end"), [("deployer", (0, "restored", 9)), ("other", OPEN)])
def test_a_nameless_failure_is_made_good_by_its_callers_put_of_any_name(by, end):
    assert spans(delete(0), denied_put(1), put(9, "anything", by=by)) == [end]


def test_a_failure_under_a_new_name_is_made_good_by_anyones_put_of_that_name():
    assert spans(*RENAME, put(9, "new", by="on-call")) == [(0, "restored", 9)]


@pytest.mark.parametrize(
    ("correction", "ends"),
    [
        pytest.param([put(62, "right", document=BAD)], True, id="same document"),
        pytest.param(
            [put(62, "right", document=json.dumps(json.loads(BAD), indent=2, sort_keys=True))],
            True,
            id="same document as parsed JSON",
        ),
        pytest.param([put(61, "right", document=BAD)], False, id="within 60 seconds"),
        pytest.param([put(62, "right")], False, id="another document"),
        pytest.param([put(62, "right", document=BAD, by="other")], False, id="someone else"),
        pytest.param(
            [put(-999, "logs"), put(62, "logs", document=BAD)], False, id="not a new name"
        ),
    ],
)
def test_a_mistyped_name_is_corrected(correction, ends):
    assert spans(*RENAME, *correction) == [(0, "restored", 62) if ends else OPEN]


def test_what_is_not_back_when_restored_counts_as_removed_again_by_who_ended_it():
    story = [*RENAME, put(5000, "new", by="on-call")]
    ended, reopened = (0, "restored", 5000), (5000, "open", None)
    assert spans(*story, refused(5900, "app")) == [ended, reopened]
    assert spans(*story, refused(5901, "app")) == [ended]
    assert spans(*story, refused(5060, "third", by="on-call")) == [ended, reopened]
    assert spans(*story, refused(5060, "third")) == [ended]


def test_deleting_the_subject_ends_it_and_forgets_no_removal():
    late = 3 * 86400
    first, second = incidents(
        *loss(), delete_role(late), create_role(late + 5), refused(late + 900)
    )
    assert (span(first), first.missing) == ((0, "deleted", late), [])
    assert (span(second), second.missing) == ((late, "open", None), ["app"])


def test_a_subject_that_is_replaced_whole_can_lose_its_policy():
    assert spans(delete(0), delete_role(1), create_role(2), refused(3)) == [OPEN]


def test_a_refused_deletion_of_the_subject_ends_nothing():
    assert spans(*loss(), delete_role(5, error=("DeleteConflict", ""))) == [OPEN]


def test_a_loss_after_a_repair_is_a_new_incident():
    assert spans(*loss(), put(9), *loss(20)) == [(0, "restored", 9), (20, "open", None)]


def test_a_manual_resolve_forgets_the_removals():
    incident = plain.only(*loss(), refused(20), also=resolved_by_hand(10, last_seen=1))
    assert (span(incident), incident.reason) == ((0, "manual", 10), "moved")


def test_a_manual_resolve_spares_an_incident_that_the_person_had_not_seen():
    found = spans(*loss(), put(5), *loss(7), also=resolved_by_hand(10, last_seen=1))
    assert found == [(0, "restored", 5), (7, "open", None)]


@pytest.mark.parametrize(("by", "may_relapse"), [("on-call", True), ("deployer", False)])
def test_a_repair_by_hand_under_a_retrying_controller_may_relapse(by, may_relapse):
    assert only(*loss(agent=CROSSPLANE), put(100, by=by)).may_relapse is may_relapse


def test_impact_is_the_denials_between_the_removal_and_the_repair():
    denials = [denied(at, "sqs:SendMessage") for at in (-1, 5, 20, 5000, 7000)]
    impact = only(delete(0), refused(10), put(6000), *denials).impact
    assert (impact.denied, impact.actions) == (3, {"sqs:SendMessage": 3})
