"""Who is told: one module a receiver, behind the protocol in `base`."""

from typing import TYPE_CHECKING

from detector.receivers.base import Receiver
from detector.receivers.settings import (
    AlertmanagerSettings,
    LogSettings,
    PagerDutySettings,
    ReceiverSettings,
    SlackSettings,
    WebhookSettings,
)

if TYPE_CHECKING:
    from aiohttp import ClientSession


def build_receiver(settings: ReceiverSettings, session: "ClientSession") -> Receiver:
    # Commands that only read the config import this package, and need no HTTP client.
    from detector.receivers import alertmanager, log, pagerduty, slack, webhook

    match settings:
        case PagerDutySettings():
            return pagerduty.PagerDutyReceiver(settings, session)
        case SlackSettings(token=None):
            return slack.SlackWebhookReceiver(settings, session)
        case SlackSettings():
            return slack.SlackBotReceiver(settings, session)
        case AlertmanagerSettings():
            return alertmanager.AlertmanagerReceiver(settings, session)
        case WebhookSettings():
            return webhook.WebhookReceiver(settings, session)
        case LogSettings():
            return log.LogReceiver(settings)
