from typing import Annotated

import typer

from detector.cli.asking import (
    ActionArgument,
    AtOption,
    ContextOption,
    FromOption,
    RegionOption,
    asker,
    print_answer,
)
from detector.cli.options import FormatOption
from detector.cli.stored import StoreOption, UrlOption
from detector.queries.questions import WhoCanQuestion
from detector.report.decisions import principals_lines


def who_can(
    action: ActionArgument,
    resource: Annotated[
        str, typer.Argument(metavar="RESOURCE", help="An ARN, a subject such as bucket/NAME, or *.")
    ],
    context: ContextOption = None,
    at: AtOption = None,
    account: Annotated[
        str | None, typer.Option(help="The resource's account, if its ARN has none.")
    ] = None,
    region: RegionOption = None,
    config_file: StoreOption = None,
    url: UrlOption = None,
    inputs: FromOption = None,
    output: FormatOption = "text",
) -> None:
    """List who is allowed an action on a resource, by their own policies or the resource's."""
    question = WhoCanQuestion(
        action=action,
        resource=resource,
        context=context or [],
        at=at,
        account=account,
        region=region,
    )
    print_answer(asker(config_file, url, inputs)(question), principals_lines, output)
