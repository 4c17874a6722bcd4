"""The ledger's own notes are no subjects that anyone can ask about."""

import pytest

from detector.access.changes import changes_key, control_policy_key
from detector.access.ledger import FOREVER
from detector.cloudtrail.subjects import SubjectKey
from detector.queries.answers import answer
from detector.queries.ledger import UnknownHolderError
from detector.queries.questions import Question
from detector.report.page.prose import has_page
from detector.store.ledger import StoredLedger
from detector.usage.calls import coverage_key
from tests.support import iam
from tests.support.records import ACCOUNT, GOOD, START, record
from tests.support.store import driven

NAMES_API = iam.TRUST.replace(
    '"Service": "ec2.amazonaws.com"', f'"AWS": "arn:aws:iam::{ACCOUNT}:role/api"'
)
STORY = [
    iam.create(-900),
    iam.create(-800, "role/target", NAMES_API),
    iam.destroy(0),
    iam.create(5),
    record(10, "kms:DisableKey", {"keyId": "k"}),
    record(20, "organizations:UpdatePolicy", {"policyId": "p-1", "content": GOOD}),
]
NOTES = [changes_key(ACCOUNT), control_policy_key("p-1"), SubjectKey(ACCOUNT, "naming/role/api")]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with driven(f"sqlite:///{tmp_path_factory.mktemp('store')}/detector.db") as store:
        store.file(STORY)
        store.catch_up(900)
        yield store


@pytest.mark.parametrize("key", [*NOTES, coverage_key(ACCOUNT)], ids=str)
def test_a_note_has_no_history_and_no_link_to_one(store, key):
    with store.store.transaction(writes=False) as connection:
        ledger = StoredLedger(connection)
        assert any(ledger.rows(key, 0, FOREVER)) == (key in NOTES)
        assert not has_page(key.subject)
        with pytest.raises(UnknownHolderError):
            answer(ledger, Question(subject=key.subject), START)


def test_a_role_that_is_named_has_only_its_own_history_and_incident(store):
    with store.store.transaction(writes=False) as connection:
        history = answer(StoredLedger(connection), Question(subject="api"), START)
    assert [(change["action"], change["unknown"]) for change in history["changes"]] == [
        ("iam:CreateRole", []),
        ("iam:DeleteRole", []),
        ("iam:CreateRole", []),
    ]
    # Searches and silences see only incidents.
    assert [incident.subject for incident in store.incidents().values()] == ["role/api"]
