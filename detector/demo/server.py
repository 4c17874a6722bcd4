"""Runs the service for the demo, on a temporary store and a file that the tour appends to."""

import asyncio
import logging
import secrets
import tempfile
from functools import partial
from pathlib import Path

import msgspec

from detector.accounts import Account
from detector.config import Config
from detector.demo.story import ACCOUNTS
from detector.demo.tour import tour
from detector.receivers.settings import AlertmanagerSettings, LogSettings, ReceiverSettings
from detector.report.run_links import RunLink
from detector.service.main import serve
from detector.sources.settings import FileSettings
from detector.util.durations import Duration
from detector.util.errors import UserError
from detector.util.logs import configure_logs

USUAL_ADDRESS = "127.0.0.1:9743"
_ANY_PORT = "127.0.0.1:0"


def run_demo(listen: str | None, token: str | None, alertmanager: str | None, once: bool) -> None:
    try:
        _run(listen or USUAL_ADDRESS, token, alertmanager, once)
    except UserError:
        if listen:
            raise
        _run(_ANY_PORT, token, alertmanager, once)  # Any other mistake will come up again.


def _run(listen: str, token: str | None, alertmanager: str | None, once: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="detector-demo-") as folder:
        trail = Path(folder, "trail.jsonl")
        trail.touch()
        config = _config(trail, listen, token, alertmanager)
        configure_logs(config.secrets(), logging.ERROR)
        asyncio.run(serve(config, partial(tour, trail=trail, once=once)))


def _config(trail: Path, listen: str, token: str | None, alertmanager: str | None) -> Config:
    receivers: list[ReceiverSettings] = [LogSettings(given_name="on-call")]
    if alertmanager:
        try:
            receivers.append(msgspec.convert({"urls": [alertmanager]}, AlertmanagerSettings))
        except msgspec.ValidationError:
            raise UserError("--alertmanager: Expected a URL such as http://host:9093") from None
    try:
        config = Config(
            listen=listen,
            store=f"sqlite:///{trail.with_name('demo.db')}",
            hold=Duration(0),
            token=(token or "").strip() or None,
            write_token=secrets.token_hex(16),
            sources=[FileSettings(path=str(trail), delay=Duration(0))],
            receivers=receivers,
            run_links=[RunLink(url="https://ci.example.com/{session}", session=r"run-\d+")],
            accounts={key: Account(name=name) for key, name in ACCOUNTS.items()},
        )
    except ValueError as error:
        raise UserError(f"--{error}") from None
    if not (config.token or config.is_on_loopback):
        raise UserError("--listen: beyond loopback the page needs --token, or DETECTOR_TOKEN")
    host, port = config.address
    address = f"localhost:{port}" if host in ("0.0.0.0", "::") else listen
    return msgspec.structs.replace(config, external_url=f"http://{address}" if port else None)
