"""Builds a receiver from its settings."""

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
