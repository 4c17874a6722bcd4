"""Checks that the organisation can be read, and that every account is heard from and has usage."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence

from detector.accounts import AccountDirectory, Member, OrganizationSettings, with_leavers
from detector.alerting.routing import grouping_labels
from detector.config import Config
from detector.correlation.fold import Rules
from detector.decoding.outcomes import Heartbeat
from detector.doctor.result import Result, Status
from detector.report.usage_note import USAGE_IS_OFF, recently_seen, usage_note
from detector.rules.needs import rests_on_usage
from detector.sources.organization import read_members
from detector.usage.coverage import Coverage
from detector.util.durations import MINUTE, format_duration
from detector.util.errors import UserError
from detector.util.text import counted, listed

_SILENT_AFTER = 15 * MINUTE
_MOST_NAMED = 20
_FEW_ALERTS = 5


async def check_organization(
    settings: OrganizationSettings, directory: AccountDirectory, known: Sequence[Member]
) -> Result:
    """Reads the organisation into `directory`, or on failure the members `known` to the store."""
    try:
        members = await read_members(settings)
    except (UserError, TimeoutError) as error:
        directory.learn(known)
        return Result(
            "organization",
            Status.FAIL,
            str(error),
            "Set the module's `read_organization` and `management_account_id`, and "
            "ReadsOrganization on the forwarder's stack in that account.",
        )
    directory.learn(with_leavers(members, known))
    active = sum(member.is_active for member in members)
    return Result("organization", Status.OK, f"it has {counted(active, 'active account')}")


def check_grouping(config: Config) -> Iterator[Result]:
    """Warns of labels that have a value of their own in most accounts."""
    accounts = config.directory.active
    labels = {label for account in accounts for label in grouping_labels(config, account)}
    values = Counter(key for key, _ in labels)
    most = max(_FEW_ALERTS, len(accounts) // 2)
    if splitting := sorted(key for key, count in values.items() if count > most):
        yield Result(
            "grouping",
            Status.WARN,
            f"most accounts differ in {listed(splitting)}, so a rollout would page for each",
            "List under `organization.tags` only the tags that you route by.",
        )


def check_heartbeats(heartbeats: list[Heartbeat], config: Config) -> Iterator[Result]:
    directory = config.directory

    def named(account: str) -> str:
        return f"{name} ({account})" if (name := directory.get(account).name) else account

    clock, heard_from = time.time(), {beat.account for beat in heartbeats}
    current = [beat for beat in heartbeats if not directory.has_left(beat.account)]
    silent = [
        f"{named(beat.account)} in {beat.region} for {format_duration(clock - beat.time)}"
        for beat in sorted(current, key=lambda beat: beat.time)
        if clock - beat.time > _SILENT_AFTER
    ]
    expected = directory.owing_heartbeats(heard_from, len(config.sources))
    unheard = [account for account in expected if account not in heard_from]
    problems = []
    if silent:
        problems.append(f"nothing from {listed(silent, _MOST_NAMED)}")
    if unheard:
        problems.append(f"none on record from {listed([*map(named, unheard)], _MOST_NAMED)}")
    if problems:
        yield Result(
            "heartbeats",
            Status.WARN,
            "; ".join(problems),
            "If the service is running, check the forwarder's stack there, and the bus's policy. "
            "List an account that should have no forwarder under `without_heartbeats`.",
        )
    elif current:
        yield Result("heartbeats", Status.OK, f"{counted(len(current), 'forwarder')} heard from")


def check_usage(coverage: Coverage | None, config: Config, rules: Rules) -> Iterator[Result]:
    """Says which accounts have usage. It warns only while a rule that rests on usage is on."""
    if not config.usage:
        note, fix = USAGE_IS_OFF, "Remove that key"
    elif coverage is None:
        return
    else:
        directory, now = config.directory, time.time()
        accounts = directory.active_with(recently_seen(coverage, now))
        note = usage_note(coverage, accounts, directory.names, now)
        fix = "Read the trail's files, or set `forward_reads` and the forwarders' ForwardReads"
    detail = " ".join([f"{note.headline}.", *note.sentences])
    resting = sorted(rule.id for rule in rules.values() if rests_on_usage(rule))
    if note.lacks_reads and resting:
        yield Result("usage", Status.WARN, detail, f"{fix}, for {listed(resting)}.")
    else:
        yield Result("usage", Status.OK, detail)
