import json
import re

import pytest

from tests.receivers.alerts import HOSTILE, alert, lost, role_names, rollout, shown, text_objects
from tests.support.records import (
    ACCOUNT,
    CROSSPLANE,
    delete,
    loss,
    policy,
    put,
    refused,
    seconds_until_now,
)


def test_a_bot_edits_one_message_threads_the_resolve_and_starts_afresh(service, slack):
    running = service(receivers=[slack.bot]).start()
    now = seconds_until_now()
    running.feed(loss(now - 50))
    running.until(lambda: slack.calls)
    running.feed([refused(now - 40)])
    running.stop()
    running.start()  # This also spares the minute until the message's next refresh.
    running.until(lambda: "2 failed calls" in shown(slack.messages[-1]))
    running.feed([put(now - 30)])
    running.until(lambda: "thread_ts" in slack.messages[-1])

    (_, first), *edits, (_, reply) = slack.calls
    assert first["channel"] == "#ops"
    places = {(method, each["channel"], each["ts"]) for method, each in edits}
    assert places == {("chat.update", "C01", "1700.001000")}
    assert edits[-1][1]["text"].startswith("Restored: role/orders-api")
    assert (reply["channel"], reply["thread_ts"]) == ("C01", "1700.001000")

    running.feed(loss(now - 10))
    running.until(lambda: slack.messages[-1] is not reply)
    assert slack.calls[len(edits) + 2][0] == "chat.postMessage"
    assert "thread_ts" not in slack.messages[-1]


@pytest.mark.parametrize("kind", ["update", "resolve"])
async def test_a_message_that_is_gone_is_posted_afresh(receiver, slack, kind):
    slack.errors = ["message_not_found"]
    memo = await receiver(**slack.bot)(alert(*lost()), kind, {"channel": "C01", "ts": "1.0"})
    assert [method for method, _ in slack.calls] == ["chat.postMessage"]
    assert memo == {"channel": "C01", "ts": "1700.001000"}


async def test_a_resolve_whose_trigger_was_never_confirmed_is_posted(receiver, slack):
    await receiver(**slack.bot)(alert(*lost(), put(30)), "resolve")
    ((method, message),) = slack.calls
    assert (method, message["channel"]) == ("chat.postMessage", "#ops")


@pytest.mark.parametrize("ending", ["/", "/chat.postMessage"])
async def test_the_url_may_name_the_method(receiver, slack, ending):
    send = receiver(**slack.bot | {"url": slack.endpoint.url + ending})
    await send(alert(*lost()), "update", await send(alert(*lost())))
    assert [method for method, _ in slack.calls] == ["chat.postMessage", "chat.update"]


@pytest.mark.parametrize("way", ["webhook", "bot"])
async def test_blocks_that_slack_refuses_still_alert(receiver, slack, way):
    slack.errors = ["msg_blocks_too_long"]
    await receiver(**getattr(slack, way))(alert(*lost()))
    (message,) = slack.messages
    assert "lost inline policy `app`" in shown(message)
    assert "detector incidents show id0" in shown(message)


async def test_event_text_neither_mentions_nor_links(receiver, slack):
    names = {"role": HOSTILE.replace("/", ""), "by": "@channel"}
    incidents = alert(
        put(-9, HOSTILE, document=policy(HOSTILE), **names),
        delete(0, HOSTILE, **names),
        refused(1, HOSTILE, document=policy("s3:<!here>"), error=("Malformed", HOSTILE), **names),
        *lost(policy("s3:<@U1>"), role="@everyone"),
    )
    send = receiver(**slack.webhook)
    for members in (incidents, incidents[::-1]):
        for kind in ("trigger", "update"):
            await send(members, kind)

    for message in slack.messages:
        texts = list(text_objects(message))
        everything = "".join([message["text"], *(each["text"] for each in texts)])
        hosts = re.findall(r"<https://([^/]+)", everything)
        assert hosts == ["d.example", "console.aws.amazon.com"]
        assert everything.count("<") == 2
        assert not re.search("[\u202e\x1b]", everything)
        assert not re.search("@(channel|here|everyone)", message["text"])
        for each in texts:
            if each["type"] == "mrkdwn":
                assert each["verbatim"] is True
                assert re.fullmatch(r"```[^`]*```|\*[A-Za-z ]+\*|<[^<>]+>", each["text"])
            else:
                assert each["emoji"] is False
        assert "<!channel> @here" in shown(message)


@pytest.mark.parametrize("kind", ["trigger", "update", "resolve"])
async def test_200_roles_in_several_accounts_keep_their_list_and_way_back(receiver, slack, kind):
    names = [name[:28] for name in role_names(200)]
    repairs = [put(30, role=name) for name in names[:40:2]]
    await receiver(**slack.webhook)(
        alert(*rollout(names, (ACCOUNT, "444455556666")), *repairs), kind
    )
    (message,) = slack.messages
    assert message["text"].endswith("and 179 more like it, in 2 accounts")
    lines = shown(message).splitlines()
    listed = {
        state: re.findall(r"role/([\w-]+)", " ".join(e for e in lines if e.startswith(state)))
        for state in ("Open in", "Restored in")
    }
    assert sorted(listed["Restored in"]) == names[:40:2]
    assert sorted(listed["Open in"] + listed["Restored in"]) == names
    assert "detector restore --alert a1" in shown(message)


async def test_names_beyond_the_limits_are_counted(receiver, slack):
    await receiver(**slack.bot)(alert(*rollout(role_names(400))), external_url="https://d.example")
    text = shown(slack.messages[0])
    named = set(re.findall(r"service-\d+", text))
    assert len(named) + int(re.search(r"And (\d+) more", text)[1]) == 400
    assert len(named) > 100
    assert "detector restore --alert a1 --url https://d.example" in text
    assert "<https://d.example/alerts/a1|Alert page>" in text


@pytest.mark.parametrize(("length", "fits"), [(300, True), (900, False)])
async def test_a_command_is_whole_or_absent(receiver, slack, length, fits):
    """An ampersand is five characters once escaped."""
    (listed,) = alert(*lost(policy("s3:GetObject").replace("*", "&" * length)))
    await receiver(**slack.webhook)([listed])
    text = shown(slack.messages[0])
    assert (listed.way_back.recoveries[0].command in text) == fits
    assert ("put-role-policy" in text) == fits
    assert ("too long to show here: `detector incidents show id0`" in text) != fits


async def test_the_largest_alert_stays_within_the_limits(receiver, slack):
    options = {"role": "&" * 5000, "agent": CROSSPLANE}
    names = [f"policy-{number}" for number in range(40)]
    incidents = alert(
        *(put(-90, name, **options) for name in names),
        *(delete(-9, name, **options) for name in names),
        refused(-8, names[0], error=("<" * 5000, "é&" * 5000), **options),
        *rollout([f"{number}{'&' * 60}" for number in range(100)]),
    )
    await receiver(**slack.bot)(incidents)
    assert "detector restore --alert a1" in shown(slack.messages[0])
    await receiver(**slack.bot)(incidents[:1])
    assert re.search(
        r"detector restore id0\n.*prints \d+ (more )?steps", shown(slack.messages[1]), re.DOTALL
    )


async def test_an_end_by_silence_is_never_called_a_repair(receiver, slack):
    await receiver(**slack.webhook)(alert(*map(refused, range(0, 100, 20)), now=5000), "resolve")
    (message,) = slack.messages
    assert message["text"].startswith("Stopped: ")
    assert not re.search(r"(?i)fixed|restored|resolved|✅", json.dumps(message, ensure_ascii=False))


async def test_a_relapse_is_one_subject_told_by_its_latest_incident(receiver, slack):
    await receiver(**slack.webhook)(alert(*lost(), put(30), *loss(600), put(720)), "resolve")
    assert slack.messages[0]["text"].endswith("for 2 minutes from 2025-03-04T09:10:00Z")
