"""The scheduler, driven a tick at a time on a real store."""

import json
import time

import sqlalchemy as sa

from detector.alerting.grouping import LONGEST_BACKLOG_WAIT
from detector.config import load_config
from detector.incidents.rulebook import Rulebook
from detector.service.ingest import BACKLOG_ENTRIES, Ingest
from detector.service.main import _prepare
from detector.service.scheduler import Scheduler
from detector.sources.base import Message
from detector.sources.position import Position
from detector.store.database import Store
from detector.store.schema import incidents, positions
from tests.support.records import denied, lines, loss, put, seconds_until_now

LAG = 400


async def test_a_page_that_has_waited_its_longest_still_sees_a_repair_that_is_not_folded(tmp_path):
    source = {"type": "file", "name": "trail", "path": "trail.jsonl"}
    (tmp_path / "config.yaml").write_text(json.dumps({"hold": 30, "sources": [source]}))
    config, began = load_config(tmp_path / "config.yaml"), seconds_until_now() - LAG
    with Store(config.store) as store:
        store.migrate()
        runtime = _prepare(config, store, Rulebook(config.load_rules()))
        runtime.catch_up.take_downtime()
        runtime.catch_up.caught_up()
        ingest = Ingest(runtime, "trail")

        async def read(records, cursor):
            position = Position("0", cursor, behind=True, lag=LAG)
            await ingest.deliver([Message(lines(records).encode(), "")], [position])

        await ingest.register({"0": None})
        await read(loss(began), "1")
        with store.transaction() as connection:
            opened_at = time.time() - config.hold - LONGEST_BACKLOG_WAIT - 1
            connection.execute(incidents.update().values(opened_at=opened_at))
            connection.execute(positions.update().values(caught_up_at=time.time() - LAG))
        await read([put(began + 5), *(denied(began + 5) for _ in range(BACKLOG_ENTRIES))], "2")
        await Scheduler(runtime, lambda: None).tick()

        with store.transaction() as connection:
            [stored] = connection.execute(sa.select(incidents)).all()
    assert stored.alert is None
    assert stored.ended_at is not None
