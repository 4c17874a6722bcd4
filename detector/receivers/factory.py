"""Builds a receiver from its settings."""

from functools import partial

from aiohttp import ClientSession

from detector.receivers import alertmanager, log, pagerduty, slack, webhook
from detector.receivers.base import Receiver
from detector.receivers.settings import (
    AlertmanagerSettings,
    LogSettings,
    PagerDutySettings,
    ReceiverSettings,
    SlackSettings,
    WebhookSettings,
)


def build_receiver(settings: ReceiverSettings, session: ClientSession) -> Receiver:
    match settings:
        case PagerDutySettings():
            return partial(pagerduty.send, settings, session)
        case SlackSettings(webhook_url=str(url)):
            return partial(slack.send_by_webhook, url, settings.documents, session)
        case SlackSettings():
            return slack.SlackBotReceiver(settings, session).send
        case AlertmanagerSettings():
            return alertmanager.AlertmanagerReceiver(settings, session).send
        case WebhookSettings():
            return partial(webhook.send, settings, session)
        case LogSettings():
            return partial(log.send, settings)
