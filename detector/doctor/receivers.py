"""Sends a test alert through the real receivers, and resolves it. The store never hears of it."""

import asyncio
import secrets
import time
from collections.abc import Sequence

import aiohttp
from msgspec.structs import replace

from detector.cloudtrail.event import Event
from detector.config import Config
from detector.correlation.incident import Incident
from detector.doctor.result import Result, Status
from detector.receivers.base import (
    AlertIncident,
    DeliveryError,
    Memo,
    Notification,
    NotificationKind,
    Receiver,
    send_in_time,
)
from detector.receivers.factory import build_receiver
from detector.receivers.settings import ReceiverSettings
from detector.report.alert import gravity
from detector.util.errors import UserError
from detector.util.text import listed


def chosen_receivers(config: Config, names: Sequence[str]) -> list[ReceiverSettings]:
    """The receivers with these names, or all of them if no name is given."""
    known = [receiver.name for receiver in config.receivers]
    for name in names:
        if name not in known:
            raise UserError(f"--receiver: none is named {name}; the config has {listed(known, 20)}")
    return [receiver for receiver in config.receivers if not names or receiver.name in names]


async def send_tests(receivers: Sequence[ReceiverSettings], resolve_after: float) -> list[Result]:
    async with aiohttp.ClientSession(trust_env=True) as session:
        tests = (
            _send_test(settings, build_receiver(settings, session), resolve_after)
            for settings in receivers
        )
        return await asyncio.gather(*tests)


async def _send_test(
    settings: ReceiverSettings, receiver: Receiver, resolve_after: float
) -> Result:
    check, alert_id = f"receiver {settings.name}", secrets.token_hex(8)
    incident = _test_incident(settings, alert_id)

    async def send(kind: NotificationKind, incident: Incident, memo: Memo) -> Memo:
        shown = [AlertIncident(incident, None, {}, None)]
        return await send_in_time(receiver, Notification(kind, alert_id, shown, time.time(), memo))

    try:
        memo = await send("trigger", incident, {})
    except DeliveryError as error:
        fix = "Check its address and its secret, and that this host can reach it."
        if error.maybe_delivered:
            fix += " If the test alert did arrive, resolve it by hand."
        return Result(check, Status.FAIL, f"the test alert was not accepted: {error}", fix)
    try:
        try:
            await asyncio.sleep(resolve_after)
        finally:  # Ctrl-C must not leave a page open.
            await send("resolve", _ended(incident), memo)
    except DeliveryError as error:
        detail = f"the test alert was accepted, but not its resolve: {error}"
        return Result(check, Status.FAIL, detail, f"Resolve alert {alert_id} by hand.")
    return Result(
        check, Status.OK, f"a {incident.severity} test alert and its resolve were accepted"
    )


def _test_incident(settings: ReceiverSettings, incident_id: str) -> Incident:
    now = int(time.time())
    return Incident(
        id=incident_id,
        rule="doctor-test",
        severity=max(settings.severities, key=gravity, default="info"),
        title="TEST: a test alert from `detector doctor`; nothing is wrong",
        runbook="Do nothing. It shows that alerts arrive here, and will resolve by itself.",
        subject="test/detector-doctor",
        started_at=now,
        last_seen_at=now,
        count=1,
        latest=Event("doctor-test", now, "detector:SendTest", caller="detector doctor"),
    )


def _ended(incident: Incident) -> Incident:
    return replace(
        incident,
        resolution="manual",
        resolved_at=int(time.time()),
        resolved_by="detector doctor",
        reason="The test is over.",
    )
