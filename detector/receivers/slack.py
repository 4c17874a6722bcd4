"""Slack, by an incoming webhook, which can only post, or by a bot token, which can also edit."""

from collections.abc import Awaitable, Callable
from functools import partial

import orjson
from aiohttp import ClientSession

from detector.receivers.base import DeliveryError, Memo, Notification
from detector.receivers.content import AlertContent
from detector.receivers.http import Answer, post
from detector.receivers.settings import SlackSettings
from detector.receivers.slack_blocks import Message, bare_message, full_message, short_message

_MAY_HAVE_WORKED = ("fatal_error", "internal_error")
_PASSING = ("ratelimited", "rate_limited", "service_unavailable", "request_timeout")
_TOO_MUCH = ("invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long", "msg_too_long")
_GONE = ("message_not_found", "cant_update_message", "edit_window_closed", "channel_not_found")


async def send_by_webhook(
    url: str, documents: bool, session: ClientSession, notification: Notification
) -> Memo:
    async def call(message: Message) -> Answer:
        return _ok(await post(session, url, orjson.dumps(message)))

    content = AlertContent(notification, documents)
    layout = full_message if notification.kind == "trigger" else short_message
    await _send_or_shorten(call, layout(content), content)
    return {}


class SlackBotReceiver:
    """Posts a message and edits it. Its memo is the message's `channel` and `ts`."""

    def __init__(self, settings: SlackSettings, session: ClientSession) -> None:
        self._settings, self._session = settings, session
        self._api = settings.url.rstrip("/").removesuffix("/chat.postMessage")

    async def send(self, notification: Notification) -> Memo:
        content = AlertContent(notification, self._settings.documents)
        memo = notification.memo
        if (
            notification.kind == "trigger"
            or "ts" not in memo
            or not await self._edit(content, memo)
        ):
            return await self._post(content)
        if notification.kind == "resolve":
            # An edit notifies nobody, and a reply does.
            thread = {"channel": memo["channel"], "thread_ts": memo["ts"]}
            reply = partial(self._call, "chat.postMessage", thread)
            await _send_or_shorten(reply, short_message(content), content)
        return memo

    async def _post(self, content: AlertContent) -> Memo:
        channel = self._settings.channel or ""
        call = partial(self._call, "chat.postMessage", {"channel": channel})
        posted = (await _send_or_shorten(call, full_message(content), content)).fields
        if "ts" not in posted:
            return {}
        # An edit needs the channel's id, where the config may have its name.
        return {"channel": str(posted.get("channel", channel)), "ts": str(posted["ts"])}

    async def _edit(self, content: AlertContent, memo: Memo) -> bool:
        """Edits the alert's message. Returns False if the message is gone."""
        try:
            await _send_or_shorten(
                partial(self._call, "chat.update", memo), full_message(content), content
            )
        except DeliveryError as refusal:
            if refusal.reason in _GONE:
                return False
            raise
        return True

    async def _call(self, method: str, place: dict[str, str], message: Message) -> Answer:
        headers = {"Authorization": f"Bearer {self._settings.token}"}
        body = orjson.dumps(message | place)
        answer = await post(self._session, f"{self._api}/{method}", body, headers)
        if "ok" not in answer.fields:
            raise DeliveryError("the answer is not one of Slack's API; check `url`")
        return _ok(answer)


async def _send_or_shorten(
    call: Callable[[Message], Awaitable[Answer]], message: Message, content: AlertContent
) -> Answer:
    """Sends the message, or a bare one if Slack refuses it as too large."""
    try:
        return await call(message)
    except DeliveryError as refusal:
        if refusal.reason not in _TOO_MUCH:
            raise
    return await call(bare_message(content))


def _ok(answer: Answer) -> Answer:
    """Raises if the answer is a failure, which Slack's API sends with HTTP 200."""
    if answer.fields.get("ok", True):
        return answer
    raise DeliveryError(
        f"Slack answered {answer.reason or 'ok: false'}",
        permanent=answer.reason not in (*_PASSING, *_MAY_HAVE_WORKED),
        maybe_delivered=answer.reason in _MAY_HAVE_WORKED,
        reason=answer.reason,
    )
