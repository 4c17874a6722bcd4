from detector.cli.asking import (
    AccountOption,
    AtOption,
    FromOption,
    RegionOption,
    SubjectArgument,
    asker,
    print_answer,
)
from detector.cli.options import FormatOption, SinceOption
from detector.cli.stored import StoreOption, UrlOption
from detector.queries.questions import Question
from detector.report.access import history_lines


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
    question = Question(subject=subject, account=account, region=region, since=since, at=at)
    print_answer(asker(config_file, url, inputs)(question), history_lines, output)
