"""The transitions of `episode.py` in which incidents of several rules meet."""

from detector.util.durations import DAY
from tests.access.stories import FAILS, SEND, found, holders_of, role
from tests.correlation.folding import only, spans
from tests.support import iam
from tests.support.iam import LONG_AGO

BOTH_KINDS = [*holders_of(SEND, "role/api"), iam.put(LONG_AGO + 2)]


def test_losses_of_one_change_are_one_incident_and_those_of_two_are_two():
    def story(at):
        return [iam.delete(0), iam.put(1, **FAILS), iam.detach(at), iam.attach(at + 1, **FAILS)]

    assert only(*BOTH_KINDS, *story(120)).missing == ["app", iam.arn("shared")]
    assert len(found(*BOTH_KINDS, *story(121))) == 2


def test_a_warning_gives_up_only_the_loss_that_a_firm_sign_is_found_of():
    story = [*BOTH_KINDS, iam.delete(0), iam.detach(0), iam.unrelated_failure(1)]
    assert only(*story, now=600).missing == ["app", iam.arn("shared")]
    story.append(iam.denied(900))
    assert only(*story, rule="iam-access-dropped").missing == [iam.arn("shared")]
    assert only(*story, rule="iam-removal-caused-denials").missing == ["app"]


def test_a_refusal_keeps_an_incident_of_denials_from_ending_in_silence():
    story = [*role(), iam.delete(0), iam.denied(10)]
    assert only(*story, now=3 * DAY).resolution == "quiet"
    assert only(*story, iam.put(60, **FAILS), now=3 * DAY).is_open


def test_a_loss_that_took_no_access_is_a_warning_for_a_day():
    story = [*role(), iam.put(LONG_AGO + 2, "spare"), iam.delete(0), iam.put(1, **FAILS)]
    assert only(*story).severity == "warning"
    assert spans(*story, now=3 * DAY) == [(0, "quiet", DAY + 1)]
