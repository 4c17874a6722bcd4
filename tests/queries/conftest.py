import json
from functools import partial

import pytest

from detector.client.files import FilesClient
from detector.queries.answers import answer
from detector.queries.questions import whole_answer
from detector.store.ledger import StoredLedger
from tests.queries.shop import STORY
from tests.support.records import START, lines
from tests.support.store import driven


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A folder with the shop's `trail.jsonl`, and a `config.yaml` whose store has read it."""
    folder = tmp_path_factory.mktemp("shop")
    (folder / "trail.jsonl").write_text(lines(STORY))
    config = {"sources": [{"type": "file", "path": "trail.jsonl"}]}
    (folder / "config.yaml").write_text(json.dumps(config))
    with driven(f"sqlite:///{folder}/detector.db") as store:
        store.file(STORY[::-1])
        store.catch_up(900)
    return folder


@pytest.fixture
def asking(tmp_path):
    """Makes a function that answers questions about some records, as `--from` does."""

    def make(*records):
        (trail := tmp_path / "trail.jsonl").write_text(lines(records))
        return partial(whole_answer, FilesClient([str(trail)]).ask)

    return make


@pytest.fixture
def stored(store_url):
    """An empty store on each database, whose `page` gives one page of an answer."""
    with driven(store_url) as store:
        store.page = lambda question: store.store.query(
            lambda connection: answer(StoredLedger(connection), question, START + 3600)
        )
        yield store
