from typing import Annotated

import typer

from detector.cli.asking import (
    AccountOption,
    ActionArgument,
    AtOption,
    ContextOption,
    FromOption,
    RegionOption,
    SubjectArgument,
    asker,
    print_answer,
)
from detector.cli.options import FormatOption
from detector.cli.stored import StoreOption, UrlOption
from detector.queries.questions import Question
from detector.report.decisions import decision_lines


def can(
    subject: SubjectArgument,
    action: ActionArgument,
    resource: Annotated[str | None, typer.Argument(metavar="[RESOURCE]", help="An ARN.")] = None,
    context: ContextOption = None,
    principal: Annotated[
        str | None, typer.Option(metavar="ARN", help="Ask whether the subject admits this one.")
    ] = None,
    at: AtOption = None,
    account: AccountOption = None,
    region: RegionOption = None,
    config_file: StoreOption = None,
    url: UrlOption = None,
    inputs: FromOption = None,
    output: FormatOption = "text",
) -> None:
    """Say whether an action is allowed, by which statement, and which change took it away."""
    question = Question(
        subject=subject,
        account=account,
        region=region,
        at=at,
        action=action,
        resource=resource,
        principal=principal,
        context=context or [],
    )
    print_answer(asker(config_file, url, inputs)(question), decision_lines, output)
