"""`detector run`: start the service."""

import asyncio

import structlog
import typer

from detector.cli.options import ConfigOption
from detector.config import Config, load_config
from detector.service.main import serve
from detector.service.reload import Reloader
from detector.util.errors import UserError
from detector.util.logs import configure_logs, redact


def run(config_file: ConfigOption) -> None:
    """Run the service: read the sources, keep incidents, serve metrics and send alerts.

    SIGHUP reloads the config and the rules.
    """
    secrets: list[str] = []  # Of each config that was read, as an old one may still be quoted.

    def read_config() -> Config:
        config = load_config(config_file)
        secrets.extend(set(config.secrets()).difference(secrets))
        if not config.sources:
            problem = "sources: Expected at least one; nothing would be watched"
            raise UserError(f"{config_file}: {problem}")
        return config

    config = read_config()
    configure_logs(secrets)
    try:
        asyncio.run(serve(config, reloader=Reloader(read_config)))
    except UserError as error:
        raise UserError(redact(str(error), secrets)) from None
    except Exception:
        structlog.get_logger().exception("a task died; exiting")
        raise typer.Exit(1) from None
