from detector.store.filing import file_entries
from detector.store.rulebook import Rulebook
from tests.support.records import START, loss, put, refused
from tests.support.store import RULES, driven, filings_of


def test_a_rule_that_is_switched_on_again_does_not_revive_a_repaired_loss(store_url):
    without = Rulebook({key: RULES[key] for key in RULES if key != "iam-inline-policy-lost"})
    with driven(store_url) as store:
        store.file([*loss(), *(refused(at) for at in range(2, 20)), put(30)])
        store.catch_up(200)
        edits = filings_of([put(100 + at, f"other-{at}") for at in range(20)])
        with store.store.transaction() as connection:
            file_entries(connection, edits, without, START)
        store.file([put(200, "logs")])
        assert [each.resolution for each in store.incidents().values()] == ["restored"]
