import time

import aiohttp
import msgspec
import pytest

from detector.receivers.base import Notification
from detector.receivers.factory import build_receiver
from detector.receivers.settings import ReceiverSettings
from tests.receivers.alerts import Slack


@pytest.fixture
async def receiver():
    """From a receiver's config, makes a function that sends one notification over real HTTP."""
    async with aiohttp.ClientSession() as session:

        def make(**config):
            built = build_receiver(msgspec.convert(config, ReceiverSettings), session)

            def send(incidents, kind="trigger", memo=None, **more):
                return built(Notification(kind, "a1", incidents, time.time(), memo or {}, **more))

            return send

        yield make


@pytest.fixture
def slack(endpoint):
    return Slack(endpoint())
