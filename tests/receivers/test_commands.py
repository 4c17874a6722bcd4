"""The `detector` commands in alerts, pages and reports, run as they are printed."""

import html
import re
import shlex

import pytest

from tests.page.client import bearer
from tests.restore.test_command import happen, lost_inline, new_account
from tests.support.command import detector
from tests.support.records import GOOD, lines, loss, put, seconds_until_now, shifted
from tests.support.servers import free_port

TOKENS = {"token": "read", "write_token": "write"}


def texts_in(value):
    if isinstance(value, dict | list):
        values = value.values() if isinstance(value, dict) else value
        return [text for each in values for text in texts_in(each)]
    return [html.unescape(value)] if isinstance(value, str) else []


def commands_in(told):
    """Those in backticks, in an element or on a line of their own, each with what follows it."""
    pattern = r"(?:`|<code>|<pre>|^ *)(detector [^`<\n]+)(?:`|</code>)?( \(add [^)]+\))?"
    return {found for text in texts_in(told) for found in re.findall(pattern, text, re.MULTILINE)}


def run(command, **options):
    return detector(*shlex.split(command)[1:], **options)


def reachable():
    port = free_port()
    return {"listen": f"127.0.0.1:{port}", "external_url": f"http://127.0.0.1:{port}/"}


def told_of_a_loss(service, endpoint, cloud, **config):
    """The service, and all that each receiver and the pages say of one loss."""
    servers = [endpoint() for _ in range(4)]
    receivers = [
        {"type": "pagerduty", "routing_key": "k" * 32, "url": servers[0].url},
        {"type": "slack", "webhook_url": servers[1].url},
        {"type": "alertmanager", "urls": [servers[2].url]},
        {"type": "webhook", "url": servers[3].url},
        {"type": "log"},
    ]
    receivers = [each | {"documents": False} for each in receivers]
    running = service(receivers=receivers, **TOKENS, **config).start()
    running.feed(shifted(happen(cloud, *lost_inline("api")), seconds_until_now() - 60))
    running.until(lambda: all(each.accepted for each in servers) and running.logged("alert"))
    key = running.incidents()[0]["id"]
    pages = [running.get(f"/{each}/{key}", bearer("read"))[1] for each in ("incidents", "alerts")]
    return running, [*(each.accepted[0] for each in servers), running.logged("alert"), *pages]


@pytest.mark.parametrize("source", ["alerts and pages", "show --url", "show --config"])
def test_each_command_runs_as_printed(service, endpoint, moto, source):
    cloud = new_account(moto)
    running, told = told_of_a_loss(service, endpoint, cloud, **reachable())
    env = cloud.env | {"DETECTOR_TOKEN": "write"}
    if source != "alerts and pages":
        store = ["--url", running.url] if "url" in source else ["--config", running.config_file]
        told = [detector("incidents", "show", running.incidents()[0]["id"], *store, env=env).stdout]
    assert all(map(commands_in, told))
    *others, resolve = sorted((e for e, _ in commands_in(told)), key=lambda e: " resolve " in e)

    for command in others:
        assert "role/api" in run(command, env=env, stdin="y\n").stdout
    assert list(cloud.inline("api")) == ["app"]
    assert "role/api lost inline policy app" in run(resolve, env=env).stdout
    assert running.incidents()[0]["resolution"] == "manual"


def test_without_external_url_each_command_says_what_to_add(service, endpoint, moto):
    running, told = told_of_a_loss(service, endpoint, new_account(moto))
    mentioned = {each for each in commands_in(told) if " restore " not in each[0]}
    assert {hint for _, hint in mentioned} == {" (add --url URL or --config FILE)"}
    assert "and asks. Add --url URL or --config FILE." in str(told[0])
    resolve, show = sorted(command for command, _ in mentioned)
    for command in (show, resolve):
        assert "role/api" in running.command(*shlex.split(command)[1:]).stdout


def test_the_resolve_of_an_old_message_ends_no_later_loss(service, pagerduty):
    running = service(receivers=[pagerduty.config], **TOKENS, **reachable()).start()
    running.feed(loss(seconds_until_now() - 60))
    [(resolve, _)] = commands_in(running.until(lambda: pagerduty.endpoint.accepted))
    running.feed(loss(seconds_until_now() - 30, name="logs"))
    refused = run(resolve, env={"DETECTOR_TOKEN": "write"}, expect=2)
    assert "has lost more than was shown; it now lacks app and logs" in refused.stderr


@pytest.mark.parametrize("form", ["text", "html"])
def test_a_scan_prints_no_command_that_needs_a_store(form):
    trail = lines([put(-60, document=GOOD), *loss()])
    printed = detector("scan", "-", "--format", form, stdin=trail).stdout
    assert "aws iam put-role-policy" in printed
    assert [command for command, _ in commands_in(printed) if "--from" not in command] == []
