from detector.cli.asking import (
    AccountOption,
    FromOption,
    RegionOption,
    SubjectArgument,
    asker,
    print_answer,
)
from detector.cli.options import FormatOption, SinceOption
from detector.cli.stored import StoreOption, UrlOption
from detector.queries.questions import UsageQuestion
from detector.report.usage import usage_lines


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
    question = UsageQuestion(subject=subject, account=account, region=region, since=since)
    print_answer(asker(config_file, url, inputs)(question), usage_lines, output)
