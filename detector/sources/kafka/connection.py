"""A consumer for the configured brokers, with TLS, SASL or MSK's IAM tokens."""

import asyncio
import logging
import math
import re
import ssl
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.abc import AbstractTokenProvider

from detector.sources.settings import KafkaSettings
from detector.sources.stopping import briefly
from detector.util.durations import MINUTE
from detector.util.errors import UserError

Consumer = Any

_MSK_REGION = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.")
_LOGGERS = ("aiokafka", "aiokafka.consumer.fetcher", "aiokafka.consumer.group_coordinator")

_said_at: dict[tuple[str, int], float] = {}


def connection_options(settings: KafkaSettings) -> dict[str, Any]:
    options: dict[str, Any] = {"bootstrap_servers": settings.brokers}
    if settings.uses_tls:
        options |= {"security_protocol": "SSL", "ssl_context": _tls_context(settings)}
    if settings.sasl:
        options["security_protocol"] = "SASL_SSL" if settings.uses_tls else "SASL_PLAINTEXT"
    if settings.sasl == "msk-iam":
        options["sasl_mechanism"] = "OAUTHBEARER"
        options["sasl_oauth_token_provider"] = _MskTokens(settings)
    elif settings.sasl:
        options["sasl_mechanism"] = settings.sasl.upper()
        options["sasl_plain_username"] = settings.username
        options["sasl_plain_password"] = settings.password
    return options


@asynccontextmanager
async def open_consumer(settings: KafkaSettings, **options: Any) -> AsyncIterator[Consumer]:
    """A consumer that is not yet started. Certificates are read anew, as they may be renewed."""
    consumer = AIOKafkaConsumer(
        client_id="cloudtrail-detector",
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        **connection_options(settings),
        **options,
    )
    try:
        yield consumer
    finally:
        # If a broker hangs, it finishes in the background: cut short, it would leave tasks running.
        await briefly(asyncio.shield(_stop(consumer)))


def partitions_of(consumer: Consumer, topics: Collection[str]) -> list[TopicPartition]:
    numbers = {topic: consumer.partitions_for_topic(topic) or () for topic in topics}
    return [TopicPartition(topic, number) for topic in topics for number in numbers[topic]]


async def _stop(consumer: Consumer) -> None:
    try:
        await consumer.stop()
    except asyncio.CancelledError:
        # aiokafka raises this if a fetch was backing off, before it has closed its connections.
        await consumer._client.close()


def _tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    loading = f"ca_file: {settings.ca_file}"
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            loading = f"cert_file: {settings.cert_file}, or its key"
            # With no password at all, OpenSSL would ask for one on the terminal.
            password = settings.key_password or ""
            context.load_cert_chain(settings.cert_file, settings.key_file, password)
    except OSError as error:
        problem = "not PEM, or the wrong key" if isinstance(error, ssl.SSLError) else error.strerror
        raise UserError(f"sources: {settings.name}: {loading}: {problem}") from None
    return context


class _MskTokens(AbstractTokenProvider):  # type: ignore[misc]  # aiokafka has no type hints.
    def __init__(self, settings: KafkaSettings) -> None:
        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        except ImportError:
            raise UserError(
                f"sources: {settings.name}: `sasl: msk-iam` needs cloudtrail-detector[msk]"
            ) from None
        self._sign = MSKAuthTokenProvider.generate_auth_token
        in_address = _MSK_REGION.search(settings.brokers[0])
        self._region = settings.region or (in_address and in_address[1])
        if not self._region:
            raise UserError(f"sources: {settings.name}: `sasl: msk-iam` needs a `region`")

    async def token(self) -> str:
        token, _expiry = await asyncio.to_thread(self._sign, self._region)
        return str(token)


def quieten_aiokafka() -> None:
    """Rate-limits aiokafka, which in an outage logs the same errors a hundred times a second."""
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_once_a_minute)


def _once_a_minute(record: logging.LogRecord) -> bool:
    statement = (record.pathname, record.lineno)
    if record.created < _said_at.get(statement, -math.inf) + MINUTE:
        return False
    _said_at[statement] = record.created
    return True
