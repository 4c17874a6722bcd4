"""`detector run`: start the service."""

import signal

from detector.cli.options import ConfigOption


def run(config_file: ConfigOption) -> None:
    """Run the service: read the sources, keep incidents, serve metrics and send alerts.

    SIGHUP reloads the config and the rules.
    """
    # SIGHUP waits until the service can reload. The import takes a second, so it comes after.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    from detector.service.main import run_service

    run_service(config_file)
