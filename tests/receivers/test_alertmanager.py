import asyncio
import json
import time
import urllib.request
from dataclasses import replace

import pytest

from detector.receivers.base import SEND_TIMEOUT, DeliveryError
from tests.receivers.alerts import alert, lost, rollout
from tests.support.records import ACCOUNT, loss, put, seconds_until_now
from tests.support.servers import eventually, free_port, serving
from tests.support.tools import ALERTMANAGER

RESOLVE_TIMEOUT = 1


@pytest.fixture
def alertmanager(endpoint, tmp_path):
    """Its address, and the endpoint that it notifies."""
    hook, port = endpoint(), free_port()
    config = {
        "global": {"resolve_timeout": f"{RESOLVE_TIMEOUT}s"},
        "route": {"receiver": "hook", "group_wait": "0s", "group_interval": "1s"},
        "receivers": [{"name": "hook", "webhook_configs": [{"url": hook.url}]}],
    }
    (tmp_path / "am.yml").write_text(json.dumps(config))
    command = [
        ALERTMANAGER.require(),
        f"--config.file={tmp_path / 'am.yml'}",
        f"--storage.path={tmp_path / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--cluster.listen-address=",
    ]
    with serving(command, port):
        yield f"http://127.0.0.1:{port}", hook


def firing(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{url}/api/v2/alerts", timeout=30) as response:
        return json.load(response)


def test_an_incident_fires_past_resolve_timeout_and_resolves(service, alertmanager):
    url, hook = alertmanager
    peers = [f"http://127.0.0.1:{free_port()}", url]
    running = service(
        receivers=[{"type": "alertmanager", "urls": peers, "extra_labels": {"namespace": "ops"}}],
        accounts={ACCOUNT: {"name": "production", "labels": {"team": "shop", "severity": "x"}}},
        external_url="https://detector.example",
    ).start()
    now = seconds_until_now()
    running.feed([put(now - 900), *loss(now - 600)])
    running.until(lambda: hook.accepted)
    (incident,) = running.incidents()
    (fired,) = hook.accepted[0]["alerts"]
    assert fired["labels"] == {
        "alertname": "iam-inline-policy-lost",
        "rule": "iam-inline-policy-lost",
        "alert_id": incident["id"],
        "severity": "critical",
        "account": ACCOUNT,
        "account_name": "production",
        "subject": "role/orders-api",
        "team": "shop",
        "namespace": "ops",
    }
    assert fired["startsAt"] == incident["started_at"]
    assert fired["generatorURL"].endswith(f"/alerts/{incident['id']}")
    assert incident["recovery"][0]["command"] in fired["annotations"]["way_back"]

    time.sleep(3 * RESOLVE_TIMEOUT)
    assert [each["labels"] for each in firing(url)] == [fired["labels"]]
    assert {each["status"] for each in hook.accepted} == {"firing"}

    # The account's labels change while it fires, and the repair is dated well in the past.
    running.stop()
    running.configure(accounts={ACCOUNT: {"labels": {"team": "other"}}})
    running.start().feed([put(now - 300)])
    running.until(lambda: hook.accepted[-1]["status"] == "resolved")
    (resolved,) = hook.accepted[-1]["alerts"]
    assert resolved["labels"] == fired["labels"]
    assert resolved["annotations"]["summary"].startswith("Restored")
    assert firing(url) == []


async def test_a_resend_keeps_the_labels_and_renews_the_rest(receiver, endpoint):
    peers = [endpoint(), endpoint()]
    send = receiver(type="alertmanager", urls=[f"{peers[0].url}/", f"{peers[1].url}/api/v2/alerts"])
    memo = await send(alert(*lost()))
    await send(alert(*rollout(["a", "b"])), "update", memo)
    for peer in peers:
        assert {request.path for request in peer.requests} == {"/api/v2/alerts"}
        (first,), (second,) = peer.accepted
        assert (first["labels"], first["startsAt"]) == (second["labels"], second["startsAt"])
        assert "role/a, role/b" in second["annotations"]["subjects"]


async def test_an_alert_fires_anew_once_its_accounts_unit_and_tags_are_read(receiver, endpoint):
    peer = endpoint()
    send = receiver(type="alertmanager", urls=[peer.url])
    unread = alert(*lost())
    labels = {"env": "prod", "ou_path": "Root/Shops", "team": "shop"}
    read = [replace(each, account_labels=labels) for each in unread]
    await send(read, "update", await send(read, "update", await send(unread)))
    (first,), (ended, fired), (repeated,) = peer.accepted
    assert ended["labels"] == first["labels"]
    assert ended["endsAt"] < first["endsAt"]
    assert fired["labels"] == repeated["labels"] == first["labels"] | labels


async def test_a_hanging_peer_neither_blocks_nor_is_given_up_on(receiver, endpoint):
    hanging, healthy = endpoint(), endpoint()
    hanging.answer = lambda request: None
    send = receiver(type="alertmanager", urls=[hanging.url, healthy.url])
    for _ in range(3):
        async with asyncio.timeout(SEND_TIMEOUT):
            await send(alert(*lost()))
    assert len(healthy.accepted) == 3
    await asyncio.to_thread(eventually, lambda: len(hanging.requests) > 1)


async def test_no_peer_reached_is_a_failure_and_permanent_only_if_all_refuse(receiver, endpoint):
    refusing = endpoint()
    refusing.answer = lambda request: (400, "", {})
    send = receiver(type="alertmanager", urls=[refusing.url, f"http://127.0.0.1:{free_port()}"])
    with pytest.raises(DeliveryError, match=r"urls\[0\]: HTTP 400; urls\[1\]: cannot") as caught:
        await send(alert(*lost()))
    assert (caught.value.permanent, caught.value.maybe_delivered) == (False, False)
