"""`detector backup`."""

import json
import resource
import sqlite3
import stat
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.command import DETECTOR, detector, detector_json
from tests.support.dumps import load_dump
from tests.support.records import loss
from tests.support.store import driven


@pytest.fixture
def live(tmp_path):
    """A store in use, whose 12 incidents are still in its log. Its config's secret is not set."""
    (tmp_path / "config.yaml").write_text("token: ${NOT_SET}")
    with driven(f"sqlite:///{tmp_path}/detector.db") as store:
        store.file([record for number in range(12) for record in loss(role=f"role-{number}")])
        yield store


def backup(folder, target, **options):
    return detector("backup", target, "--config", "config.yaml", cwd=folder, **options)


def value_in(file, query):
    with closing(sqlite3.connect(file)) as database:
        return database.execute(query).fetchone()[0]


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def test_the_copy_is_whole_private_and_one_file_and_waits_for_no_writer(live, tmp_path):
    # Not in this process, which would lose its locks on the store when it closed the file.
    subprocess.run(["cp", "detector.db", "plain.db"], cwd=tmp_path, check=True)
    assert value_in(tmp_path / "plain.db", "SELECT count(*) FROM sqlite_master") == 0
    copy, before = tmp_path / "it's a copy.db", names_in(tmp_path)
    with live.store.transaction() as writer:
        writer.exec_driver_sql("DELETE FROM incidents")
        assert copy.name in backup(tmp_path, copy.name).stdout
    assert names_in(tmp_path) == before | {copy.name}
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    assert value_in(copy, "PRAGMA integrity_check") == "ok"
    (tmp_path / "restored.yaml").write_text(json.dumps({"store": f"sqlite:///{copy}"}))
    listed = detector_json("incidents", "list", "--config", tmp_path / "restored.yaml")
    assert len(listed["incidents"]) == 12

    backup(tmp_path, copy.name)
    assert value_in(copy, "SELECT count(*) FROM incidents") == 0


@pytest.mark.slow
def test_it_replaces_nothing_but_an_earlier_backup(live, tmp_path):
    (tmp_path / "link.db").symlink_to("detector.db")
    (tmp_path / "twin.db").hardlink_to(tmp_path / "detector.db")
    (tmp_path / "here").symlink_to(".")
    with closing(sqlite3.connect(tmp_path / "grafana.db")) as database:
        database.execute("CREATE TABLE alembic_version (version_num)")
    with driven(f"sqlite:///{tmp_path}/other.db"):
        before = {path: path.lstat().st_ino for path in tmp_path.iterdir()}
        for target, reason in {
            "detector.db": "the store itself",
            "link.db": "the store itself",
            "twin.db": "the store itself",
            "here/detector.db-wal": "the store itself",
            "detector.db.lock": "the store itself",
            "other.db": "in use",
            "config.yaml": "no earlier backup",
            "grafana.db": "no earlier backup",
            "here": "not a regular file",
            "-": "not a regular file",
            "missing/copy.db": "No such file",
        }.items():
            assert reason in backup(tmp_path, target, expect=2).stderr
        assert {path: path.lstat().st_ino for path in tmp_path.iterdir()} == before


@pytest.mark.slow
def test_a_copy_that_runs_out_of_room_leaves_the_earlier_one(live, tmp_path):
    backup(tmp_path, "copy.db")
    earlier, before = (tmp_path / "copy.db").read_bytes(), names_in(tmp_path)
    result = subprocess.run(
        [DETECTOR, "backup", "copy.db", "--config", "config.yaml"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (len(earlier) // 2,) * 2),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, "cannot copy" in result.stderr) == (2, True)
    assert ((tmp_path / "copy.db").read_bytes(), names_in(tmp_path)) == (earlier, before)


def test_the_store_of_an_earlier_release_is_copied_and_not_migrated(tmp_path):
    (tmp_path / "config.yaml").touch()
    load_dump(f"sqlite:///{tmp_path}/detector.db", Path(__file__).with_name("formats") / "0008.sql")
    backup(tmp_path, "copy.db")
    for name in ("detector.db", "copy.db"):
        assert value_in(tmp_path / name, "SELECT version_num FROM alembic_version") == "0008"


def test_without_a_sqlite_store_it_says_what_to_do_and_writes_nothing(tmp_path):
    (tmp_path / "config.yaml").touch()
    assert "there is no store" in backup(tmp_path, "copy.db", expect=2).stderr
    (tmp_path / "detector.db").touch()
    assert "cannot copy" in backup(tmp_path, "copy.db", expect=2).stderr
    (tmp_path / "config.yaml").write_text("store: postgresql://detector:hush@127.0.0.1:9/detector")
    error = backup(tmp_path, "copy.db", expect=2).stderr
    assert ("pg_dump" in error, "hush" in error) == (True, False)
    assert names_in(tmp_path) == {"config.yaml", "detector.db"}
