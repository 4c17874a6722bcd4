import hashlib
import hmac
import time

from tests.receivers.alerts import alert, lost, role_names, rollout
from tests.support.records import put


async def test_the_signature_covers_the_time_and_the_body(receiver, endpoint):
    server, before = endpoint(), int(time.time())
    await receiver(type="webhook", url=server.url, secret="shared-sécret")(alert(*lost()))
    (request,) = server.requests
    timestamp = request.headers["X-Detector-Timestamp"]
    digest = hmac.new(
        "shared-sécret".encode(), timestamp.encode() + b"." + request.body, hashlib.sha256
    )
    assert request.headers["X-Detector-Signature"] == f"sha256={digest.hexdigest()}"
    assert before <= int(timestamp) <= time.time()


async def test_the_body_holds_the_alert_and_its_incidents(receiver, endpoint):
    server = endpoint()
    send = receiver(type="webhook", url=server.url)
    await send(alert(*lost()))
    await send(alert(*lost(), put(30)), "resolve")
    assert "X-Detector-Signature" not in server.requests[0].headers
    opened, ended = server.accepted
    assert (opened["kind"], opened["status"], opened["alert_id"]) == ("trigger", "open", "a1")
    assert (ended["kind"], ended["status"]) == ("resolve", "resolved")
    (incident,) = opened["incidents"]
    assert incident["missing"] == ["app"]
    assert incident["account_labels"] == {"env": "prod"}
    assert incident["recovery"][0]["document"]["Statement"][0]["Action"] == ["s3:GetObject"]
    assert incident["restore"] is None
    assert ended["incidents"][0]["resolution"] == "restored"


async def test_a_rollout_stays_under_a_megabyte_and_names_every_subject(receiver, endpoint):
    server, names = endpoint(), role_names(400)
    await receiver(type="webhook", url=server.url)(alert(*rollout(names)))
    (request,) = server.requests
    assert len(request.body) < 1_000_000
    assert 150 <= len(request.json["incidents"]) < request.json["total"] == 400
    assert sorted(each["subject"] for each in request.json["subjects"]) == [
        f"role/{name}" for name in names
    ]
