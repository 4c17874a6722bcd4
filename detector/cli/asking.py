"""The commands that put a question to the ledger: in a store, in files, or in a service."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from detector.cli.options import Format, FormatOption, SinceOption, UntilOption
from detector.cli.output import print_json
from detector.cli.stored import StoreOption, UrlOption, connected
from detector.client import Client
from detector.client.files import FilesClient
from detector.queries import questions
from detector.queries.questions import Asked, whole_answer
from detector.report.access import Json, changes_lines, history_lines
from detector.report.decisions import decision_lines, principals_lines
from detector.report.usage import usage_lines
from detector.util.errors import UserError
from detector.util.text import printable

FromOption = Annotated[
    list[str] | None,
    typer.Option(
        "--from",
        metavar="INPUT",
        help="Events, or what get-account-authorization-details prints. Can be repeated.",
    ),
]
SubjectArgument = Annotated[
    str,
    typer.Argument(
        metavar="SUBJECT", help="Such as role/NAME, serviceaccount/NAMESPACE/NAME, or an ARN."
    ),
]
ActionArgument = Annotated[str, typer.Argument(metavar="ACTION", help="Such as s3:GetObject.")]
ContextOption = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="A condition key. KEY= says that it is absent."),
]
AccountOption = Annotated[str | None, typer.Option(help="Settles a tie between accounts.")]
RegionOption = Annotated[str | None, typer.Option(help="Settles a tie between regions.")]
AtOption = Annotated[str | None, typer.Option(metavar="WHEN", help="As of this time, not now.")]
_NEWEST = {"text": 50, "json": 1000}
"""How many changes are given without --since."""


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
    question = questions.CanQuestion(
        subject=subject,
        account=account,
        region=region,
        at=at,
        action=action,
        resource=resource,
        principal=principal,
        context=context or [],
    )
    _answer(question, decision_lines, output, config_file, url, inputs)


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
    question = questions.WhoCanQuestion(
        action=action,
        resource=resource,
        context=context or [],
        at=at,
        account=account,
        region=region,
    )
    _answer(question, principals_lines, output, config_file, url, inputs)


def usage(
    subject: SubjectArgument,
    since: SinceOption = None,
    account: AccountOption = None,
    region: RegionOption = None,
    config_file: StoreOption = None,
    url: UrlOption = None,
    inputs: FromOption = None,
    output: FormatOption = "text",
) -> None:
    """Show what a role called, who uses it or a resource, and which grants were not seen used."""
    question = questions.UsageQuestion(subject=subject, account=account, region=region, since=since)
    _answer(question, usage_lines, output, config_file, url, inputs)


def changes(
    account: Annotated[str | None, typer.Option(help="Only this account's, by id or name.")] = None,
    caller: Annotated[
        str | None, typer.Option(help="Only by this role, user, session or person; a part will do.")
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    config_file: StoreOption = None,
    url: UrlOption = None,
    inputs: FromOption = None,
    output: FormatOption = "text",
) -> None:
    """List what changed in access, newest first, and what each change gave and took."""
    question = questions.ChangesQuestion(
        account=account, caller=caller, since=since, until=until, limit=_NEWEST[output]
    )
    _answer(question, changes_lines, output, config_file, url, inputs)


def history(
    subject: SubjectArgument,
    since: SinceOption = None,
    at: AtOption = None,
    account: AccountOption = None,
    region: RegionOption = None,
    config_file: StoreOption = None,
    url: UrlOption = None,
    inputs: FromOption = None,
    output: FormatOption = "text",
) -> None:
    """Show who changed a role, user, policy or resource, and what it held at a time."""
    question = questions.Question(
        subject=subject, account=account, region=region, since=since, at=at
    )
    _answer(question, history_lines, output, config_file, url, inputs)


@contextmanager
def ledger_at(
    config_file: Path | None, url: str | None, inputs: list[str] | None
) -> Iterator[Client | FilesClient]:
    """The client of the one store, service or set of files that the options name."""
    if sum(map(bool, (config_file, url, inputs))) > 1:
        raise UserError("give only one of --config, --url and --from")
    if inputs:
        yield FilesClient(inputs)
    elif config_file or url or os.environ.get("DETECTOR_CONFIG"):
        with connected(config_file, url) as client:
            yield client
    else:
        raise UserError("say where the ledger is: --config FILE, --url URL or --from INPUT")


def _answer(
    question: Asked,
    lines: Callable[[Json], Iterable[str]],
    output: Format,
    config_file: Path | None,
    url: str | None,
    inputs: list[str] | None,
) -> None:
    with ledger_at(config_file, url, inputs) as client:
        answer = whole_answer(client.ask, question)
    if output == "json":
        print_json(answer)
    else:
        print(*map(printable, lines(answer)), sep="\n")
