from typing import Annotated

import typer

from detector.cli.asking import (
    AccountOption,
    AtOption,
    FromOption,
    RegionOption,
    SubjectArgument,
    asker,
    print_answer,
)
from detector.cli.options import FormatOption
from detector.cli.stored import StoreOption, UrlOption
from detector.queries.questions import Question
from detector.report.access import answer_lines


def can(
    subject: SubjectArgument,
    action: Annotated[str, typer.Argument(metavar="ACTION", help="Such as s3:GetObject.")],
    resource: Annotated[str | None, typer.Argument(metavar="[RESOURCE]", help="An ARN.")] = None,
    context: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="A condition key. KEY= says that it is absent."),
    ] = None,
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
    print_answer(asker(config_file, url, inputs)(question), answer_lines, output)
