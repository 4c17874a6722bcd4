import asyncio

import structlog
import typer

from detector.cli.options import ConfigOption
from detector.config import load_config
from detector.service.main import serve
from detector.util.errors import UserError
from detector.util.logs import configure_logs, redact


def run(config_file: ConfigOption) -> None:
    """Run the service: read the sources, keep incidents, serve metrics and send alerts."""

    config = load_config(config_file)
    if not config.sources:
        raise UserError(f"{config_file}: sources: Expected at least one; nothing would be watched")
    configure_logs(config.secrets())
    try:
        asyncio.run(serve(config))
    except UserError as error:
        raise UserError(redact(str(error), config.secrets())) from None
    except Exception:
        structlog.get_logger().exception("a task died; exiting")
        raise typer.Exit(1) from None
