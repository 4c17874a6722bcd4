"""What the tests of every source share."""

import asyncio
import sqlite3
from contextlib import closing

from detector.config import load_config
from detector.sources.factory import build_source
from tests.support.command import scan
from tests.support.records import lines, loss, put, record
from tests.support.service import without_ids


def reading(service, transport, env=None, **config):
    """A service, not yet started, whose one source is `transport`."""
    return service(**{"sources": [transport.source], **config}, env=transport.env | (env or {}))


def scanned(records):
    return without_ids(scan("-", stdin=lines(records))["incidents"])


def until_same_as_scan(running, records):
    expected = scanned(records)
    running.until(lambda: without_ids(running.incidents()) == expected, timeout=90)


def until_read(running, count):
    running.until(lambda: running.metric("detector_events_total") >= count)


def until_up(running, up=True):
    running.until(lambda: running.metric("detector_source_up") == up)


def subjects(running, status="all"):
    return {each["subject"].removeprefix("role/") for each in running.incidents(status)}


def noise(count):
    return [record(0, "ec2:DescribeInstances") for _ in range(count)]


def rollout(roles, at=0):
    """Each role loses its policy, and every other one gets it back."""
    story = []
    for number in range(roles):
        role, by = f"role-{number}", f"deployer-{number}"
        story += loss(at + number, role=role, by=by)
        story += [put(at + number + 5, role=role, by=by)] * (number % 2)
    return story


def in_store(running, statement):
    with closing(sqlite3.connect(running.folder / "detector.db", timeout=60)) as store, store:
        return store.execute(statement).fetchall()


def probe(configured, monkeypatch):
    for name, value in configured.env.items():
        monkeypatch.setenv(name, value)
    (settings,) = load_config(configured.config_file).sources
    return asyncio.run(build_source(settings).probe())
