from detector.incidents.append import append_entries
from detector.incidents.rulebook import Rulebook
from tests.support.records import START, loss, put, refused
from tests.support.store import RULES, driven, timeline_entries


def test_a_rule_that_is_switched_on_again_does_not_revive_a_repaired_loss(store_url):
    without = Rulebook({key: RULES[key] for key in RULES if key != "iam-inline-policy-lost"})
    with driven(store_url) as store:
        store.file([*loss(), *(refused(at) for at in range(2, 20)), put(30)])
        store.catch_up(200)
        edits = timeline_entries([put(100 + at, f"other-{at}") for at in range(20)])
        with store.store.transaction() as connection:
            append_entries(connection, edits, without, START)
        store.file([put(200, "logs")])
        assert [each.resolution for each in store.incidents().values()] == ["restored"]
