import pytest

from detector.config import load_config
from tests.support.command import detector
from tests.support.records import loss

SOURCES = "sources: [{type: file, path: trail.jsonl}]\n"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (SOURCES + "holdd: 5s", "did you mean `hold`?"),
        (SOURCES + "iam:\n\trole: reader", "not tabs"),
        (SOURCES + "hold: soon", "hold: Expected a duration"),
        (SOURCES + "hold: 1s\nhold: 2s", "line 3: the key `hold` appears twice"),
        (SOURCES + "listen: nowhere", "listen: Expected HOST:PORT"),
        (SOURCES + "store: mysql://root:hunter22@db/x", "store: Expected"),
        (SOURCES + "store: postgresql://root:hunter22@127.0.0.1:9/x", "127.0.0.1:9"),
        (SOURCES + "store: postgresql://root:hunter22@127.0.0.1:port/x", "store"),
        (SOURCES + "store: sqlite:///no/such/folder/x.db", "no/such/folder"),
        (SOURCES + "token: ${NOT_SET}", "token: the environment variable NOT_SET"),
        (SOURCES + 'token: "hunter22', "line 2"),
        (SOURCES + "receivers: [{type: slack, webhook_url: hunter22}]", "receivers[0].webhook_url"),
        (SOURCES + "receivers: [{type: slack}]", "`webhook_url`, or `token`"),
        (SOURCES + "receivers: [{type: log}, {type: log}]", "two are named `log`"),
        (SOURCES + "overrides: {no-such-rule: {count: 3}}", "overrides.no-such-rule"),
        ("sources: [{type: kinesis}]", "stream"),
        ("sources: [{type: pigeon}]", "pigeon"),
        ("", "sources"),
    ],
)
@pytest.mark.slow
def test_a_mistake_is_named_and_shows_no_secret(tmp_path, text, named):
    (tmp_path / "config.yaml").write_text(text)
    stderr = detector("run", "--config", tmp_path / "config.yaml", expect=2).stderr
    assert named in stderr
    assert "hunter22" not in stderr


def test_a_config_saved_on_windows_with_an_unquoted_account_reads_like_a_clean_one(service):
    running = service(env={"HOLD": "0s\n"})
    text = SOURCES + "listen: 127.0.0.1:0\nhold: ${HOLD}\nreceivers:\n"
    text += "accounts:\n  012345670123: shop\n"
    running.config_file.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    running.start()
    running.feed(loss(account="012345670123"))
    assert "shop" in running.command("incidents", "list", cwd="/").stdout


def test_a_store_that_does_not_exist_is_not_reported_as_empty(service):
    assert "no store" in service().command("incidents", "list", expect=2).stderr


@pytest.mark.parametrize(("text", "is_on"), [("false", False), ("true", True), ("", True)])
def test_live_iam_is_switched_by_a_boolean(tmp_path, text, is_on):
    (tmp_path / "config.yaml").write_text(f"iam: {text}")
    assert (load_config(tmp_path / "config.yaml").iam is not None) == is_on
