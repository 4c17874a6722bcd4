import time
from email.utils import formatdate

import pytest

from detector.receivers.base import DeliveryError
from tests.receivers.alerts import Slack, alert, lost
from tests.support.records import loss, seconds_until_now
from tests.support.servers import free_port

KEY = "0123456789abcdef0123456789abcdef"


def configs(url):
    return {
        "pagerduty": {"type": "pagerduty", "routing_key": KEY, "url": url},
        "slack-webhook": {"type": "slack", "webhook_url": f"{url}/{KEY}"},
        "slack-bot": {"type": "slack", "token": KEY, "channel": "#ops", "url": url},
        "alertmanager": {"type": "alertmanager", "urls": [url]},
        "webhook": {"type": "webhook", "url": f"{url}/{KEY}"},
    }


async def failures(receiver, url):
    """How each receiver fails."""
    for config in configs(url).values():
        with pytest.raises(DeliveryError) as caught:
            await receiver(**config)(alert(*lost()))
        assert KEY not in str(caught.value)
        assert "127.0.0.1" not in str(caught.value)
        yield caught.value


@pytest.mark.parametrize(
    ("status", "permanent", "maybe_delivered"),
    [
        (400, True, False),
        (404, True, False),
        (408, False, False),
        (429, False, False),
        (500, False, True),
        (503, False, True),
    ],
)
async def test_a_status_decides(receiver, endpoint, status, permanent, maybe_delivered):
    server = endpoint()
    server.answer = lambda request: (status, f"Cannot POST {request.path} with {KEY}", {})
    async for error in failures(receiver, server.url):
        assert (error.permanent, error.maybe_delivered) == (permanent, maybe_delivered)
        assert f"HTTP {status}" in str(error)
    assert len(server.requests) == len(configs(""))


async def test_a_refused_connection_delivered_nothing(receiver):
    async for error in failures(receiver, f"http://127.0.0.1:{free_port()}"):
        assert (error.permanent, error.maybe_delivered) == (False, False)
        assert "Connection refused" in str(error)


async def test_a_malformed_url_is_permanent(receiver):
    async for error in failures(receiver, "http://127.0.0.1:port"):
        assert (error.permanent, error.maybe_delivered) == (True, False)


async def test_an_answer_that_breaks_off_may_have_been_delivered(receiver, endpoint):
    server = endpoint()
    server.answer = lambda request: (200, "o", {"Content-Length": 2})
    async for error in failures(receiver, server.url):
        assert (error.permanent, error.maybe_delivered) == (False, True)


async def test_a_redirect_is_not_followed(receiver, endpoint):
    server, elsewhere = endpoint(), endpoint()
    server.answer = lambda request: (307, "", {"Location": elsewhere.url})
    async for error in failures(receiver, server.url):
        assert error.permanent
    assert not elsewhere.requests


async def test_only_the_start_of_an_answer_is_read(receiver, endpoint):
    """To read on would fail, since the answer is shorter than it claims."""
    server = endpoint()
    server.answer = lambda request: (200, "x" * 1_000_000, {"Content-Length": 10**12})
    assert await receiver(type="webhook", url=server.url)(alert(*lost())) == {}


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("7", 7), ("soon", None), ("-1", None), ("nan", None), (formatdate(0, usegmt=True), 0)],
)
async def test_retry_after(receiver, endpoint, header, seconds):
    server = endpoint()
    server.answer = lambda request: (429, "", {"Retry-After": header})
    async for error in failures(receiver, server.url):
        assert error.retry_after == seconds


async def test_retry_after_as_a_date(receiver, endpoint):
    server, date = endpoint(), formatdate(time.time() + 1000, usegmt=True)
    server.answer = lambda request: (503, "", {"Retry-After": date})
    async for error in failures(receiver, server.url):
        assert 800 < error.retry_after <= 1000


@pytest.mark.parametrize(
    ("word", "permanent", "maybe_delivered"),
    [("not_in_channel", True, False), ("ratelimited", False, False), ("fatal_error", False, True)],
)
async def test_slack_says_no_with_200(receiver, slack, word, permanent, maybe_delivered):
    slack.errors = [word]
    with pytest.raises(DeliveryError, match=word) as caught:
        await receiver(**slack.bot)(alert(*lost()))
    assert (caught.value.permanent, caught.value.maybe_delivered) == (permanent, maybe_delivered)


async def test_a_200_that_is_not_slack_s_is_no_delivery(receiver, slack):
    slack.endpoint.answer = lambda request: (200, "<html>Sign in to the proxy</html>", {})
    with pytest.raises(DeliveryError, match="check `url`"):
        await receiver(**slack.bot)(alert(*lost()))


def at_first(answer):
    answers = iter([answer])
    return lambda request: next(answers, (200, {"ok": True}, {}))


def test_the_service_gets_through_429_500_and_no_answer_to_every_receiver(service, endpoint):
    troubles = {"429": (429, "", {"Retry-After": 2}), "500": (500, "", {}), "nothing": None}
    servers, receivers = {}, []
    for trouble, first in troubles.items():
        for kind in configs(""):
            server = servers[f"{kind} {trouble}"] = endpoint()
            server.answer = at_first(first)
            receivers.append(configs(server.url)[kind] | {"name": f"{kind} {trouble}"})
    running = service(receivers=receivers).start()
    running.feed(loss(seconds_until_now() - 5))
    running.until(
        lambda: running.metric("detector_notifications_total", outcome="sent") >= len(servers)
    )

    for name, server in servers.items():
        assert len(server.accepted) == 1, name
        assert running.metric("detector_notifications_total", receiver=name, outcome="failed") == 1
        if name.endswith("429"):
            assert server.requests[1].at - server.requests[0].at >= 2
    assert KEY not in running.log


def test_ok_false_shows_and_a_mended_token_delivers_what_is_open(service, slack, endpoint):
    busy = Slack(endpoint())
    busy.errors = ["ratelimited"]
    running = service(receivers=[slack.bot | {"token": KEY}, busy.bot | {"name": "busy"}]).start()
    running.feed(loss(seconds_until_now() - 5))
    (entry,) = running.until(lambda: running.logged("notification refused"))
    assert (entry["receiver"], entry["error"]) == ("slack", "Slack answered invalid_auth")
    assert running.metric("detector_notifications_total", receiver="slack", outcome="refused") == 1
    running.until(lambda: busy.calls)
    running.stop()

    running.configure(receivers=[slack.bot])
    running.start()
    running.until(lambda: running.metric("detector_notifications_total", outcome="sent"))
    assert [request.headers["Authorization"] for request in slack.endpoint.requests] == [
        f"Bearer {KEY}",
        "Bearer xoxb-s3cret",
    ]
    assert KEY not in running.log
