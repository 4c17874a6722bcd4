import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import urllib.error
import urllib.request

import pytest

from tests.support.command import DETECTOR, detector

pytestmark = pytest.mark.slow


def test_once_tells_the_story_beside_a_taken_port_and_leaves_nothing(tmp_path):
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Then it is taken already.
            stack.enter_context(socket.create_server(("127.0.0.1", 9743)))
        result = detector("demo", "--once", cwd=tmp_path, env={"TMPDIR": str(tmp_path)})
    for told in (
        "ALERT  role/checkout-api in account production (111122223333) lost",
        "Crossplane is still retrying",
        "Statement[1].Actions",
        "6 calls denied",
        "aws iam put-role-policy --role-name checkout-api",
        "RESOLVED  Restored: role/invoice-worker",
        "has been denied kms:Decrypt for",
        "Access is lost now: kms:Decrypt.",
        "ALERT  role/orders-api",
        "governance-ci attached SCP region-lock",
        "RESOLVED  Restored: role/orders-api",
        "WARNING  role/nightly-report",
    ):
        assert told in result.stdout
    assert re.search(r"Page +http://127\.0\.0\.1:\d+/\n", result.stdout)
    assert result.stderr == ""
    assert list(tmp_path.iterdir()) == []


def get(url, token=None, data=None):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(url, data, headers={"Authorization": f"Bearer {token}"})
    with direct.open(request, timeout=30) as response:
        return response.read().decode()


def test_it_serves_what_it_points_at_and_tells_alertmanager_until_ctrl_c(endpoint):
    alertmanager, token = endpoint(), "open-sesame"
    command = [DETECTOR, "demo", "--listen", "127.0.0.1:0", "--alertmanager", alertmanager.url]
    env = os.environ | {"DETECTOR_TOKEN": token}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            told = ""
            while "Ctrl-C" not in told:
                told += next(process.stdout)
            links = dict(re.findall(r"(\w+) +(http://\S+)", told))
            assert token not in told
            with pytest.raises(urllib.error.HTTPError, match="401"):
                get(links["Page"])
            assert "role/invoice-worker" in get(links["Page"], token)
            assert "<mark>" in get(links["Incident"], token)
            assert "serviceaccount/shop/checkout" in get(links["Role"], token)
            assert "ops@example.com" in get(links["Changes"], token)
            incidents = json.loads(get(links["API"], token))["incidents"]
            assert {each["subject"]: (each["rule"], each["status"]) for each in incidents} == {
                "role/checkout-api": ("iam-inline-policy-lost", "open"),
                "role/invoice-worker": ("iam-inline-policy-lost", "resolved"),
                "role/receipt-mailer": ("iam-removal-caused-denials", "open"),
                "role/orders-api": ("working-call-denied", "resolved"),
                "role/nightly-report": ("access-in-use-removed", "open"),
            }
            assert re.search(r"detector_incidents_open\{.*111122223333.* 1", get(links["Metrics"]))
            resolve = f"{links['API']}/{incidents[0]['id']}/resolve"
            with pytest.raises(urllib.error.HTTPError, match="403"):
                get(resolve, token, b'{"reason": "meant"}')
            write_token = re.search(r"Token +(\w+)", told)[1]
            assert (
                json.loads(get(resolve, write_token, b'{"reason": "meant"}'))["reason"] == "meant"
            )
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()
    assert alertmanager.accepted[0][0]["labels"]["subject"] == "role/checkout-api"


def test_a_reader_that_leaves_early_sees_no_traceback():
    command = [DETECTOR, "demo", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize(
    ("option", "value", "says"),
    [
        ("--listen", "9743", "--listen: Expected HOST:PORT"),
        ("--listen", "0.0.0.0:0", "needs --token"),
        ("--alertmanager", "localhost", "--alertmanager: Expected a URL"),
    ],
)
def test_a_mistaken_option_is_named(option, value, says):
    assert says in detector("demo", "--once", option, value, expect=2).stderr
