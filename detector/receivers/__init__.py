"""Who is told: one module a receiver, behind the protocol in `base`."""

from typing import TYPE_CHECKING

from detector.errors import UserError
from detector.receivers.base import Receiver
from detector.receivers.settings import LogSettings, ReceiverSettings

if TYPE_CHECKING:
    from aiohttp import ClientSession


def build_receiver(settings: ReceiverSettings, session: "ClientSession") -> Receiver:
    from detector.receivers.log import LogReceiver

    match settings:
        case LogSettings():
            return LogReceiver()
    raise UserError(f"receivers: {settings.name}: this type is not available")
