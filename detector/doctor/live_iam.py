"""Checks that IAM can be read in each account, and its last-accessed reports too."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

from botocore.parsers import ResponseParserError

from detector.cloudtrail.arn import Arn
from detector.config import Config, IamSettings
from detector.doctor.result import Result, Status
from detector.sources import iam, last_accessed
from detector.sources.aws import AWS_ERRORS, Client, advice, is_denial, is_overloaded
from detector.util.text import counted, listed

_ACCOUNTS_AT_ONCE = 8

Problems = dict[str, Exception]
"""By account, the error that a probe met there."""


async def check_iam(config: Config, settings: IamSettings) -> AsyncIterator[Result]:
    try:
        own = await iam.own_identity()
    except AWS_ERRORS as error:
        yield Result("iam", Status.FAIL, advice(error, "sts:GetCallerIdentity"))
        return
    accounts = settings.accounts_to_read(own.account, config.directory)
    everywhere = counted(len(accounts), "account")
    problems = await _probe(accounts, own, settings, _read_a_group)
    if refused := {key: error for key, error in problems.items() if not is_overloaded(error)}:
        fix = "Set the module's `read_iam`, and give the forwarder template its DetectorRoleArn."
        if settings.role:
            fix += f" To assume the role, allow {iam.ASSUME_PERMISSIONS}."
        yield Result("iam", Status.FAIL, f"IAM cannot be read in {_where(refused)}", fix)
    elif problems:
        yield Result("iam", Status.UNKNOWN, f"IAM is overloaded in {_where(problems)}")
    else:
        yield Result("iam", Status.OK, f"IAM can be read in {everywhere}")
        if config.usage:
            yield _of_reports(await _probe(accounts, own, settings, _ask_for_a_report), everywhere)


def _of_reports(problems: Problems, everywhere: str) -> Result:
    check = "last accessed"
    if denied := {account: error for account, error in problems.items() if is_denial(error)}:
        return Result(
            check,
            Status.WARN,
            f"the reports cannot be read in {_where(denied)}",
            f"Allow {last_accessed.PERMISSIONS}: apply the module again, and update the "
            "forwarders. Until then, a role can lose S3, DynamoDB or SQS with no warning.",
        )
    if problems:
        return Result(check, Status.UNKNOWN, f"IAM gave no report in {_where(problems)}")
    return Result(check, Status.OK, f"the reports can be read in {everywhere}")


async def _probe(
    accounts: list[str], own: Arn, settings: IamSettings, call: Callable[[Client], Awaitable[None]]
) -> Problems:
    turn = asyncio.Semaphore(_ACCOUNTS_AT_ONCE)
    problems: Problems = {}

    async def look(account: str) -> None:
        try:
            async with (
                turn,
                iam.iam_in(account, own, settings.role, settings.external_id) as client,
            ):
                await call(client)
        except (*AWS_ERRORS, ResponseParserError, iam.NoAccessError) as error:
            problems[account] = error

    await asyncio.gather(*map(look, accounts))
    return problems


async def _read_a_group(client: Client) -> None:
    await client.get_account_authorization_details(Filter=["Group"], MaxItems=1)


async def _ask_for_a_report(client: Client) -> None:
    """Makes both calls about one role, without waiting for the report."""
    page = await client.get_account_authorization_details(Filter=["Role"], MaxItems=1)
    for role in page.get("RoleDetailList", [])[:1]:
        job = await client.generate_service_last_accessed_details(Arn=role["Arn"])
        await client.get_service_last_accessed_details(JobId=job["JobId"], MaxItems=1)


def _where(problems: Problems) -> str:
    """The accounts, and the error of the first."""
    return f"{listed(sorted(problems))}: {problems[min(problems)]}"
