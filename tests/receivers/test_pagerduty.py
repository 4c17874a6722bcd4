from tests.receivers.alerts import alert, lost, role_names, rollout
from tests.support.records import delete, policy, put, refused


async def test_the_key_is_the_alert_s_whatever_it_holds(receiver, pagerduty):
    send = receiver(**pagerduty.config)
    await send(alert(*lost()))
    await send(alert(*rollout(["a", "b"])), "update")
    await send(alert(*lost(), put(30)), "resolve")
    assert pagerduty.actions == [("trigger", "a1"), ("trigger", "a1"), ("resolve", "a1")]
    trigger, _, resolve = pagerduty.endpoint.accepted
    assert resolve == {"routing_key": "k" * 32, "dedup_key": "a1", "event_action": "resolve"}
    assert trigger["payload"]["severity"] == "critical"
    assert trigger["payload"]["source"] == "production (111122223333)"
    assert [link["text"] for link in trigger["links"]] == ["Incident page", "AWS console"]


async def test_a_rollout_lists_its_roles(receiver, pagerduty):
    names = role_names(200)
    await receiver(**pagerduty.config)(alert(*rollout(names)))
    payload = pagerduty.endpoint.accepted[0]["payload"]
    assert payload["summary"].endswith("and 199 more like it")
    assert all(name in " ".join(payload["custom_details"]["subjects"]) for name in names)


async def test_the_largest_alert_stays_within_the_limits_with_no_command_cut(receiver, pagerduty):
    role, names = "é" * 2000, [f"policy-{number}" for number in range(10)]
    # IAM does not count white space against the quota.
    large = policy("s3:GetObject").replace("*", " " * 30_000)
    incidents = alert(
        *(put(-90, name, role=role, document=large) for name in names),
        *(delete(-9, name, role=role) for name in names),
        refused(-8, names[0], role=role, document="{", error=("Malformed", "\\" * 50_000)),
        *rollout([f"{number}" + '"' * 190 for number in range(400)]),
    )
    await receiver(**pagerduty.config)(incidents)

    (request,) = pagerduty.endpoint.requests
    assert len(request.body) < 512_000
    payload = request.json["payload"]
    assert len(payload["summary"].encode()) <= 1024
    assert payload["summary"].endswith("…, and 400 more like it")
    recovery_steps = payload["custom_details"]["way_back"]
    given = [line for line in recovery_steps.splitlines() if "put-role-policy" in line]
    whole = [each.command for each in incidents[0].way_back.recoveries]
    assert given == whole[: len(given)]
    assert 0 < len(given) == 10 - recovery_steps.count("too long to show here") < 10
