import gzip
import json
import shutil

import pytest

from detector.util.errors import UserError
from tests.sources.watching import noise, probe, subjects, until_read, until_same_as_scan, until_up
from tests.support.records import delete, denied, lines, loss, put


def append(path, text):
    with path.open("ab") as file:
        file.write(text if isinstance(text, bytes) else text.encode())


def story(role):
    return lines(loss(role=role))


def test_lines_as_people_and_programs_write_them(service):
    running = service()
    running.trail.unlink()
    running.start().until(lambda: "No such file" in running.log)
    until_up(running, False)

    first, second = map(json.dumps, loss(role="halves"))
    append(running.trail, f"\ufeff{first}\r\n\r\n{second[:90]}")
    until_read(running, 1)
    until_up(running)
    append(running.trail, second[90:])
    until_read(running, 2)
    assert running.metric("detector_events_rejected_total") == 0

    too_long = json.dumps(delete(0) | {"padding": "x" * 9 * 2**20})
    long_but_fine = json.dumps({"Records": [*noise(3000), *loss(role="long-line")]})
    append(running.trail, f"\nnot json\n{too_long}\n{long_but_fine}\n{story('after')}")
    until_read(running, 3006)
    assert subjects(running) == {"halves", "long-line", "after"}
    assert running.metric("detector_events_rejected_total") == 2
    assert running.metric("detector_events_total") == 3006


def test_rotation_while_running(service):
    running = service().start()
    trail, rotated = running.trail, running.folder / "trail.jsonl.1"
    running.feed(loss(role="first"))

    append(trail, story("before-rename"))
    trail.rename(rotated)
    append(trail, story("new-file"))
    until_read(running, 6)
    append(rotated, story("writer-not-yet-told"))
    until_read(running, 8)

    rotated.rename(running.folder / "trail.jsonl.2")
    append(trail, story("before-copy"))
    shutil.copy(trail, rotated)
    trail.write_text(lines(noise(10)) + story("longer-than-before"))
    running.until(lambda: len(running.incidents()) == 6)
    assert running.metric("detector_events_rejected_total") == 0


def test_rotation_while_stopped(service):
    running = service().start()
    trail, folder = running.trail, running.folder
    running.feed(loss(role="first"))
    running.kill()

    append(trail, story("tail-of-first"))
    trail.rename(folder / "moved-aside")
    (folder / "trail.jsonl.1.gz").write_bytes(gzip.compress(story("compressed").encode()))
    (folder / "unrelated.jsonl").write_text(story("unrelated"))
    append(trail, story("current"))
    running.start().until(lambda: "current" in subjects(running))
    assert subjects(running) == {"first", "tail-of-first", "compressed", "current"}
    until_read(running, 6)
    assert running.metric("detector_events_total") == 6
    assert running.metric("detector_source_gaps_total") == 0
    running.stop()

    trail.write_text(story("replaced"))
    running.start().until(lambda: "replaced" in subjects(running))
    assert running.metric("detector_source_gaps_total") == 1


def test_a_backlog_read_shard_by_shard_gives_the_incidents_of_scan(service):
    denials = [denied(at, by="orders-api") for at in range(5, 12_000)]
    first, second = [*loss(), *denials[::2]], [*denials[1::2], *loss(9, role="late")]
    running = service()
    running.feed(first + second)
    until_same_as_scan(running.start(), first + second)
    assert subjects(running) == {"orders-api", "late"}


def test_whole_documents_and_a_backlog(service, pagerduty, tmp_path):
    def table(role):
        rows = [("Event time", "Event source", "Event name", "Error code", "Request parameters")]
        rows += [
            (e["eventTime"], e["eventSource"], e["eventName"], e.get("errorCode", ""), request)
            for e in loss(role=role)
            for request in [json.dumps(e["requestParameters"])]
        ]
        return "".join("\t".join(row) + "\r\n" for row in rows)

    healed = {"role": "healed", "by": "other"}
    files = {
        "gzip": gzip.compress(json.dumps({"Records": loss(role="gzip")}).encode()),
        "one-line": json.dumps({"Records": loss(role="one-line")}),
        "pretty": json.dumps({"Records": loss(role="pretty")}, indent=2),
        "array": json.dumps(loss(role="array"), indent=2),
        "utf-16": story("utf-16").encode("utf-16"),
        "table": table("table"),
        "healed": lines([*loss(**healed), *noise(1) * 9000, put(9, **healed)]),
    }
    for name, content in files.items():
        append(tmp_path / name, content)
    sources = [{"type": "file", "name": name, "path": str(tmp_path / name)} for name in files]
    running = service(sources=sources, receivers=[pagerduty.config]).start()
    running.until(lambda: subjects(running) == files.keys() and pagerduty.firing)
    until_read(running, 9015)
    assert running.metric("detector_events_rejected_total") == 0
    assert running.metric("detector_events_total") == 9015
    running.stop()
    assert "healed" not in str(pagerduty.endpoint.accepted)


def test_probe(service, monkeypatch):
    configured = service()
    configured.trail.write_text("{}\n")
    assert probe(configured, monkeypatch).endswith("trail.jsonl holds 3 bytes")
    configured.trail.unlink()
    with pytest.raises(UserError, match="No such file or directory; check `path`"):
        probe(configured, monkeypatch)
