"""Every check, from the inside out: the config, the store, the sources, and what feeds them."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence

from detector.config import Config
from detector.correlation.fold import Rules
from detector.doctor.accounts import (
    check_grouping,
    check_heartbeats,
    check_organization,
    check_usage,
)
from detector.doctor.live_iam import check_iam
from detector.doctor.result import Result, Status
from detector.doctor.storage import check_store
from detector.doctor.transport import describe
from detector.doctor.wiring import check_wiring
from detector.receivers.settings import LogSettings
from detector.sources.aws import AWS_ERRORS
from detector.sources.factory import build_source
from detector.sources.settings import KinesisSettings, SourceSettings, SqsSettings
from detector.util.errors import UserError, describe_error
from detector.util.text import counted, listed

_PROBE_SECONDS = 60


async def run_checks(config: Config, rules: Rules, regions: Sequence[str]) -> AsyncIterator[Result]:
    for result in _check_config(config, rules):
        yield result
    async for result in _check_store_and_accounts(config, rules):
        yield result
    transports = []
    for source in config.sources:
        yield await _check_source(source)
        if isinstance(source, SqsSettings | KinesisSettings):
            try:
                transports.append(await describe(source))
            except AWS_ERRORS:
                detail = f"what feeds source {source.name} is checked once it can be reached"
                yield Result("wiring", Status.UNKNOWN, detail)
    if transports:
        seen = set()  # One trail can be behind both a rule and a queue of its files.
        async for result in check_wiring(transports, rules, regions):
            if result not in seen:
                yield result
            seen.add(result)
    if config.iam:
        async for result in check_iam(config, config.iam):
            yield result


async def _check_store_and_accounts(config: Config, rules: Rules) -> AsyncIterator[Result]:
    store = await asyncio.to_thread(check_store, config.store)
    yield store.result
    if config.organization:
        yield await check_organization(config.organization, config.directory, store.members)
        for result in check_grouping(config):
            yield result
    if store.heartbeats is not None:
        for result in check_heartbeats(store.heartbeats, config):
            yield result
    for result in check_usage(store.coverage, config, rules):
        yield result


def _check_config(config: Config, rules: Rules) -> Iterator[Result]:
    if not config.sources:
        yield Result("config", Status.FAIL, "nothing is watched", "Add an entry to `sources`.")
    elif not rules:
        yield Result("config", Status.FAIL, "every rule is disabled", "Mend `overrides`.")
    else:
        parts = {"rule": rules, "source": config.sources, "receiver": config.receivers}
        detail = listed([counted(len(items), noun) for noun, items in parts.items()])
        yield Result("config", Status.OK, detail)
    told = (receiver for receiver in config.receivers if not isinstance(receiver, LogSettings))
    if not any(
        "critical" in receiver.severities and receiver.drills != "only" for receiver in told
    ):
        detail = "no receiver but the log hears of critical incidents"
        fix = "Add one, or load deploy/prometheus/incidents.rules.yaml into Prometheus."
        yield Result("config", Status.WARN, detail, fix)
    if not config.is_on_loopback and not (config.token or config.write_token):
        detail = f"on {config.listen}, the API and the page are locked"
        yield Result("config", Status.WARN, detail, "Set `token`.")


async def _check_source(settings: SourceSettings) -> Result:
    check = f"source {settings.name}"
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            return Result(check, Status.OK, await build_source(settings).probe())
    except UserError as error:  # It says how to mend it.
        return Result(check, Status.FAIL, str(error))
    except Exception as error:
        fix = "Check its settings, and that this host can reach it."
        return Result(check, Status.FAIL, describe_error(error), fix)
