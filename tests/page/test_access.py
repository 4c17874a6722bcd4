import http.client
from urllib.parse import urlencode

import pytest

from tests.support.records import loss, seconds_until_now
from tests.support.service import Service

TOKEN = "open-sésame"
GUARDED = ("/", "/incidents/abc", "/api/v1/incidents", "/api/v1/incidents/abc")
OPEN = ("/healthz", "/readyz", "/metrics")


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    running = Service(tmp_path_factory.mktemp("guarded"), token=TOKEN)
    try:
        yield running.start()
    finally:
        running.kill()


def sign_in(running, headers=None, **form):
    connection = http.client.HTTPConnection(running.url.removeprefix("http://"), timeout=30)
    headers = {"Content-Type": "application/x-www-form-urlencoded", **(headers or {})}
    connection.request("POST", "/login", urlencode(form), headers)
    with connection.getresponse() as response:
        connection.close()
        return response


def test_a_token_is_required_on_loopback_too(guarded):
    wrong = [{}, {"Authorization": "Bearer nope"}, {"Cookie": "detector_session=9999999999.00"}]
    assert {guarded.get(path, each)[0] for path in GUARDED for each in wrong} == {401}
    assert guarded.get(f"/?{urlencode({'token': TOKEN})}")[0] == 401
    assert {guarded.get(path)[0] for path in OPEN} == {200}
    bearer = {"Authorization": f"Bearer {TOKEN}".encode()}
    assert [guarded.get(path, bearer)[0] for path in GUARDED] == [200, 404, 200, 404]


def test_the_cookie_is_not_the_token_and_cannot_be_prolonged(guarded, service):
    assert sign_in(guarded, token="nope").getheader("Set-Cookie") is None
    answer = sign_in(guarded, token=TOKEN)
    cookie, *attributes = answer.getheader("Set-Cookie").split("; ")
    assert "open-s" not in cookie
    assert {"HttpOnly", "SameSite=Lax"} <= set(attributes)
    assert "Secure" not in attributes
    assert "Secure" in sign_in(guarded, {"X-Forwarded-Proto": "https"}, token=TOKEN).getheader(
        "Set-Cookie"
    )
    assert guarded.get("/", {"Cookie": cookie})[0] == 200
    assert guarded.get("/", {"Cookie": cookie.replace("=", "=9")})[0] == 401
    assert service(token="another").start().get("/", {"Cookie": cookie})[0] == 401
    policy = answer.getheader("Content-Security-Policy")
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


@pytest.mark.parametrize(
    ("asked", "given"),
    [
        ("incidents/0a1b", "./incidents/0a1b"),
        ("?status=open", "./?status=open"),
        ("//other.example", "./"),
        ("/\\other.example", "./"),
        ("https://other.example", "./"),
        ("?a\r\nSet-Cookie: a=b", "./"),
    ],
)
def test_signing_in_leads_only_to_our_own_pages(guarded, asked, given):
    answer = sign_in(guarded, token=TOKEN, next=asked)
    assert (answer.status, answer.getheader("Location")) == (303, given)


def test_with_no_token_the_host_header_must_be_ours(service):
    running = service(external_url="https://Detector.example:8443/prefix").start()
    for host in ("localhost:1", "127.0.0.1", "[::1]:9743", "detector.example"):
        assert [running.get(path, {"Host": host})[0] for path in GUARDED] == [200, 404, 200, 404]
    for host in ("other.example", "localhost.other.example", "127.0.0.1.example", "[::1"):
        answers = [running.get(path, {"Host": host}) for path in GUARDED]
        assert all(code == 403 and "external_url" in text for code, text in answers), host
    assert {running.get(path, {"Host": "other.example"})[0] for path in OPEN} == {200}


def test_beyond_loopback_with_no_token_it_refuses_and_says_why(service):
    running = service(listen="0.0.0.0:0").start()
    for code, text in map(running.get, GUARDED):
        assert code == 401
        assert "listens beyond loopback" in text
    assert sign_in(running, token="").status == 401
    assert {running.get(path)[0] for path in OPEN} == {200}


def test_the_page_tells_of_a_silence_and_of_a_bad_query(service):
    running = service().start()
    running.command(
        "silence", "add", "--subject", "orders-*", "--for", "1h", "--reason", "a <move>"
    )
    running.feed(loss(seconds_until_now() - 60))
    (incident,) = running.incidents()
    assert "Silenced" in running.get("/")[1]
    assert "a &lt;move&gt;" in running.get(f"/incidents/{incident['id']}")[1]
    code, text = running.get("/?status=broken")
    assert (code, text[:15]) == (400, "<!doctype html>")
    assert "expected open, resolved or all" in text
