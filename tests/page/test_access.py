"""Who may see, and who may act."""

import re
from urllib.parse import urlencode

import pytest

from tests.page.client import bearer, send, session, sign_in
from tests.support.records import loss, seconds_until_now
from tests.support.service import Service

TOKEN, WRITE_TOKEN = "open-sésame", "and-close-it"
GUARDED = ("/", "/incidents/abc", "/api/v1/incidents", "/api/v1/alerts/abc")
OPEN = ("/healthz", "/readyz", "/metrics")
FIELDS = {"reason": "why", "by": "someone"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    running = Service(tmp_path_factory.mktemp("guarded"), token=TOKEN, write_token=WRITE_TOKEN)
    try:
        running.start().feed(loss(seconds_until_now() - 60))
        body = {"rule": "none", "for": "1h", **FIELDS}
        send(running, "POST", "/api/v1/silences", bearer(WRITE_TOKEN), json=body)
        running.until(lambda: state(running)[0][0]["alert_id"])
        yield running
    finally:
        running.kill()


def state(running):
    routes = ("incidents", "silences")
    return [send(running, "GET", f"/api/v1/{each}", bearer(TOKEN)).json[each] for each in routes]


def try_every_change(running, headers, incident="abc", silence="abc", **form):
    """The statuses of the API's routes that change something, and those of the forms."""
    posts = {
        f"/incidents/{incident}/resolve": FIELDS,
        f"/alerts/{incident}/resolve": FIELDS,
        "/silences": {"rule": "*", "for": "1h", **FIELDS},
    }
    api = [send(running, "POST", f"/api/v1{p}", headers, json=body) for p, body in posts.items()]
    api.append(send(running, "DELETE", f"/api/v1/silences/{silence}", headers))
    posts[f"/silences/{silence}"] = {}
    forms = [send(running, "POST", path, headers, form=body | form) for path, body in posts.items()]
    return {each.status for each in api}, {each.status for each in forms}


def form_token(running, headers):
    return re.search(r'"form_token" value="(\w+)"', running.get("/silences", headers)[1])[1]


def test_nothing_but_the_write_token_changes_anything(guarded):
    (incident,), (silence,) = before = state(guarded)
    writer = session(guarded, WRITE_TOKEN)
    own = form_token(guarded, writer)
    of_another_session = form_token(guarded, session(guarded, WRITE_TOKEN))
    for headers, token, statuses in [
        ({}, own, ({401}, {401})),
        (bearer(TOKEN), own, ({403}, {403})),
        (session(guarded, TOKEN), own, ({401}, {403})),
        # What a browser would send for a page of another site.
        (writer, "", ({401}, {403})),
        (writer, of_another_session, ({401}, {403})),
        (writer | {"Sec-Fetch-Site": "same-site"}, own, ({401}, {403})),
        (writer | {"Origin": "null"}, own, ({401}, {403})),
        # The same behind a proxy that adds the token.
        (bearer(WRITE_TOKEN) | {"Origin": "http://other.example"}, "", ({403}, {403})),
    ]:
        found = try_every_change(guarded, headers, incident["id"], silence["id"], form_token=token)
        assert found == statuses, headers
    assert state(guarded) == before
    from_our_page = writer | {"Origin": guarded.url}
    answer = send(guarded, "POST", "/silences/abc", from_our_page, form={"form_token": own})
    assert answer.status == 404


def test_a_form_sent_after_signing_out_changes_nothing_and_says_so(guarded):
    before, writer = state(guarded), session(guarded, WRITE_TOKEN)
    form = {"form_token": form_token(guarded, writer), "next": "alerts/0a?status=open", **FIELDS}
    send(guarded, "POST", "/logout", writer)
    answer = send(guarded, "POST", "/silences", writer, form=form | {"rule": "*", "for": "1h"})
    assert (answer.status, "nothing was changed" in answer.text) == (401, True)
    assert 'name="next" value="alerts/0a?status=open"' in answer.text
    assert state(guarded) == before


def test_another_site_cannot_replace_a_session_and_a_proxy_locks_nobody_out(guarded):
    writer = session(guarded, WRITE_TOKEN)
    assert sign_in(guarded, writer | {"Sec-Fetch-Site": "same-site"}, token=TOKEN).status == 403
    assert guarded.get("/", writer)[0] == 200
    assert sign_in(guarded, {"Origin": "http://proxy.example"}, token=TOKEN).status == 303


def test_signing_out_works_behind_a_proxy_and_not_from_another_site(guarded):
    writer = session(guarded, WRITE_TOKEN)
    assert send(guarded, "POST", "/logout", writer | {"Sec-Fetch-Site": "same-site"}).status == 403
    assert guarded.get("/", writer)[0] == 200
    behind_proxy = writer | {"Origin": "http://proxy.example"}
    assert send(guarded, "POST", "/logout", behind_proxy).status == 303
    assert guarded.get("/", writer)[0] == 401


def test_with_only_a_write_token_loopback_reads_freely_and_beyond_it_signs_in(service):
    local = service(write_token=WRITE_TOKEN).start()
    assert local.get("/")[0] == 200
    assert try_every_change(local, {}) == ({403}, {403})
    assert "write_token" in local.get("/login")[1]
    remote = service(write_token=WRITE_TOKEN, listen="0.0.0.0:0").start()
    assert [remote.get("/", each)[0] for each in ({}, session(remote, WRITE_TOKEN))] == [401, 200]


def test_the_two_tokens_must_differ(service):
    refused = service(token="same", write_token="same").command("incidents", "list", expect=2)
    assert "write_token: Expected another" in refused.stderr


@pytest.mark.parametrize("store_url", ["postgresql"], indirect=True)
def test_signing_out_ends_the_session_on_every_replica(service, store_url):
    one, other = (service(token=TOKEN, store=store_url).start() for _ in range(2))
    leaving, staying = session(one, TOKEN), session(one, TOKEN)
    assert other.get("/", leaving)[0] == 200
    assert send(one, "POST", "/logout", leaving).status == 303
    assert [each.get("/", leaving)[0] for each in (one, other)] == [401, 401]
    assert other.get("/", staying)[0] == 200
    odd = "&".join(f"{key}=%00" for key in ("rule", "alert", "caller", "account"))
    assert other.get(f"/?{odd}&subject=arn:aws:sqs:r:1:%00&since=1h", staying)[0] == 200

    other.stop()
    other.configure(token="a-new-one")
    assert other.start().get("/", staying)[0] == 401


def test_a_token_is_required_on_loopback_too(guarded):
    wrong = [{}, {"Authorization": "Bearer nope"}, {"Cookie": "detector_session=9999999999.00"}]
    assert {guarded.get(path, each)[0] for path in GUARDED for each in wrong} == {401}
    assert guarded.get(f"/?{urlencode({'token': TOKEN})}")[0] == 401
    assert {guarded.get(path)[0] for path in OPEN} == {200}
    for token in (TOKEN, WRITE_TOKEN):
        assert [guarded.get(path, bearer(token))[0] for path in GUARDED] == [200, 404, 200, 404]


def test_the_cookie_is_not_the_token(guarded):
    assert sign_in(guarded, token="nope").headers.get("Set-Cookie") is None
    answer = sign_in(guarded, token=TOKEN)
    cookie, *attributes = answer.headers.get("Set-Cookie").split("; ")
    assert "open-s" not in cookie
    assert {"HttpOnly", "SameSite=Lax"} <= set(attributes)
    assert "Secure" not in attributes
    assert "Secure" in sign_in(guarded, {"X-Forwarded-Proto": "https"}, token=TOKEN).headers.get(
        "Set-Cookie"
    )
    assert guarded.get("/", {"Cookie": cookie})[0] == 200
    assert guarded.get("/", {"Cookie": cookie.replace("=", "=9")})[0] == 401
    policy = answer.headers.get("Content-Security-Policy")
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


@pytest.mark.parametrize(
    ("asked", "given"),
    [
        ("incidents/0a1b", "./incidents/0a1b"),
        ("?status=open", "./?status=open"),
        ("alerts/0a1b", "./alerts/0a1b"),
        ("history/role/a%2Bb?account=1", "./history/role/a%2Bb?account=1"),
        ("history/../../other", "./"),
        ("//other.example", "./"),
        ("/\\other.example", "./"),
        ("https://other.example", "./"),
        ("?a\r\nSet-Cookie: a=b", "./"),
    ],
)
def test_signing_in_leads_only_to_our_own_pages(guarded, asked, given):
    answer = sign_in(guarded, token=TOKEN, next=asked)
    assert (answer.status, answer.headers.get("Location")) == (303, given)


def test_with_no_token_the_host_header_must_be_ours(service):
    running = service(external_url="https://Detector.example:8443/prefix").start()
    for host in ("localhost:1", "127.0.0.1", "[::1]:9743", "detector.example"):
        assert [running.get(path, {"Host": host})[0] for path in GUARDED] == [200, 404, 200, 404]
    for host in ("other.example", "localhost.other.example", "127.0.0.1.example", "[::1"):
        answers = [running.get(path, {"Host": host}) for path in GUARDED]
        assert all(code == 403 and "external_url" in text for code, text in answers), host
    assert {running.get(path, {"Host": "other.example"})[0] for path in OPEN} == {200}
    assert try_every_change(running, {}) == ({403}, {403})


def test_beyond_loopback_with_no_token_it_refuses_and_says_why(service):
    running = service(listen="0.0.0.0:0").start()
    for code, text in map(running.get, GUARDED):
        assert code == 401
        assert "listens beyond loopback" in text
    assert sign_in(running, token="").status == 401
    assert {running.get(path)[0] for path in OPEN} == {200}
