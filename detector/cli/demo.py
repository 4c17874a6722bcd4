"""`detector demo`: run the service on a made-up story."""

from typing import Annotated

import typer

from detector.demo.server import USUAL_ADDRESS, run_demo


def demo(
    once: Annotated[bool, typer.Option("--once", help="Exit when the story is told.")] = False,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help=f"Where to serve. Else {USUAL_ADDRESS}, or a free port."
        ),
    ] = None,
    token: Annotated[
        str | None, typer.Option(envvar="DETECTOR_TOKEN", help="Guards the page and the API.")
    ] = None,
    alertmanager: Annotated[
        str | None, typer.Option(metavar="URL", help="Send the alerts to this Alertmanager too.")
    ] = None,
) -> None:
    """Run the real service on a made-up story. Needs no AWS account and no network."""
    run_demo(listen, token, alertmanager, once)
