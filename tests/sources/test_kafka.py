import base64
import time
from contextlib import closing

import pytest

from detector.service.ingest import BACKLOG_SECONDS
from detector.service.intake import ENTRIES_GATHERED
from detector.sources.kafka.reading import BACKLOG_RECORDS
from detector.util.errors import UserError
from tests.sources.kafka_gate import Gate, write_certificate
from tests.sources.watching import (
    in_store,
    noise,
    probe,
    reading,
    subjects,
    until_read,
    until_up,
)
from tests.support.command import scan
from tests.support.records import denied, lines, loss, put
from tests.support.service import comparable_order, without_ids

ILLEGAL_GENERATION = 22
CODECS = ("gzip", "snappy", "lz4", "zstd")


def test_an_outage_and_a_failed_commit_lose_nothing(service, topic):
    events = topic()
    for codec in CODECS:
        events.send([None, *noise(20), *loss(role=codec)], codec)
    events.fail_next_commit(ILLEGAL_GENERATION)
    running = reading(service, events).start()
    running.until(lambda: running.logged("cannot commit offsets; retrying"))
    running.until(lambda: subjects(running) == set(CODECS) and events.uncommitted == 0)

    events.go_down()
    went_down = time.time()
    until_up(running, False)
    assert in_store(running, "SELECT now FROM watermark")[0][0] <= went_down + 1
    assert running.log.count("Unable to update metadata") < 3
    events.come_up()
    events.send(loss(role="afterwards"))
    running.until(lambda: "afterwards" in subjects(running))
    until_up(running)
    running.until(lambda: in_store(running, "SELECT now FROM watermark")[0][0] > went_down + 1)
    assert running.metric("detector_events_rejected_total") == 0
    running.stop()
    assert events.uncommitted == 0


def test_a_backlog_whose_folds_are_put_off_gives_the_incidents_of_scan(service, topic):
    flood = [denied(at, by=f"role-{at % 50}") for at in range(BACKLOG_RECORDS + ENTRIES_GATHERED)]
    records = [*loss(role="role-1"), *loss(role="healed"), *flood, put(9, role="healed")]
    events = topic()
    events.send(records)
    time.sleep(BACKLOG_SECONDS)
    running = reading(service, events).start()
    until_read(running, len(records))
    expected = without_ids(scan("-", stdin=lines(records))["incidents"])
    assert [each["status"] for each in comparable_order(expected)] == ["resolved", "open"]
    running.until(lambda: without_ids(running.incidents()) == comparable_order(expected))
    running.until(lambda: events.uncommitted == 0)


def test_a_batch_stored_during_a_rebalance_does_not_spoil_it(service, topic):
    events = topic(1)
    running = reading(service, events, sources=[events.source | {"session_timeout": "6s"}]).start()
    events.send(noise(1))
    running.until(lambda: events.uncommitted == 0)
    with running.store_locked():  # Holds the next batch back.
        events.send(loss())
        time.sleep(1)  # For it to be fetched.
        events.rebalance()
        running.until(lambda: "because it is rebalancing" in running.log)
    running.until(lambda: subjects(running) == {"orders-api"} and events.uncommitted == 0)
    assert "IllegalGeneration" not in running.log


def test_offsets_that_expired_unread_are_a_gap(service, topic):
    events = topic(1)
    events.send(noise(2))
    running = reading(service, events).start()
    until_read(running, 2)
    running.stop()
    events.send(noise(3))
    events.send(loss())
    events.expire(0, before=5)
    running.start().until(lambda: running.metric("detector_source_gaps_total") == 1)
    assert "offsets 2 to 4 have expired" in running.log
    running.until(lambda: subjects(running) == {"orders-api"})


def test_a_mistyped_topic_is_not_created_and_the_source_is_down(service, topic, monkeypatch):
    events = topic()  # Its broker creates any topic that is asked for.
    running = reading(service, events, sources=[events.source | {"topics": ["typo"]}]).start()
    running.until(lambda: "topic typo: it does not exist" in running.log)
    assert running.metric("detector_source_up") == 0
    with pytest.raises(UserError, match="topic typo: it does not exist"):
        probe(running, monkeypatch)


def test_tls_with_a_client_certificate_and_a_password(service, topic, monkeypatch):
    events = topic()
    events.send(loss())
    running = reading(service, events)
    certificate = write_certificate(running.folder / "both.pem")
    with closing(Gate(events, certificate, lambda said: said.endswith(b"\0me\0hunter22"))) as gate:
        files = {"ca_file": "both.pem", "cert_file": "both.pem"}
        login = {"sasl": "plain", "username": "me", "password": "hunter22"}
        source = events.source | files | login | {"brokers": [f"localhost:{gate.port}"]}
        for mistake in ({"password": "wrong-one"}, {"ca_file": None}):
            running.configure(sources=[source | mistake])
            with pytest.raises(UserError, match="check the addresses, `tls` and `sasl`"):
                probe(running, monkeypatch)
        running.configure(sources=[source])
        assert probe(running, monkeypatch) == "4 partitions, with 2 waiting for group detector"
        running.start().until(lambda: subjects(running) == {"orders-api"})
        running.stop()
    assert "hunter22" not in running.log


def test_msk_iam_presents_a_signed_token(service, topic, monkeypatch):
    def is_signed(said):
        token = said.partition(b"auth=Bearer ")[2].rstrip(b"\x01")
        url = base64.urlsafe_b64decode(token + b"==").decode()
        return "eu-west-1" in url and "kafka-cluster%3AConnect" in url and "Signature=" in url

    events = topic()
    configured = reading(service, events)
    certificate = write_certificate(configured.folder / "both.pem")
    with closing(Gate(events, certificate, is_signed)) as gate:
        source = {"brokers": [f"localhost:{gate.port}"], "sasl": "msk-iam", "region": "eu-west-1"}
        files = {"ca_file": "both.pem", "cert_file": "both.pem"}
        configured.configure(sources=[events.source | source | files])
        assert probe(configured, monkeypatch).startswith("4 partitions")


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ({"topics": []}, "topics"),
        ({"topics": ["absent"]}, "topic absent: it does not exist"),
        ({"brokers": ["kafka://b1:9092"]}, "brokers"),
        ({"sasl": "scram-sha-512", "username": "me"}, "needs a `username` and a `password`"),
        ({"password": "hunter22"}, "need `sasl: plain`"),
        ({"sasl": "msk-iam"}, "needs a `region`"),
        ({"sasl": "msk-iam", "tls": False}, "contradicts"),
        ({"ca_file": "absent.pem"}, "absent.pem: No such file"),
        ({"cert_file": "config.yaml"}, "not PEM"),
    ],
)
def test_mistakes_are_named(mistake, said, service, topic, monkeypatch):
    with pytest.raises(UserError, match=said):
        probe(service(sources=[topic().source | mistake]), monkeypatch)
