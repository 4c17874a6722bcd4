"""Decisions as one line for a shell, which first checks that nothing has changed.

A document is compared by `cksum`, which keeps a command short and quotes nothing.
"""

import json
import re
import shlex
import zlib
from collections.abc import Callable, Iterator, Sequence

from detector.access.grants import GrantKind, policy_subject
from detector.cloudtrail.subjects import PRINCIPAL_KINDS, resource_name, subject_key
from detector.policy.documents import parse_document
from detector.policy.gains import gains
from detector.recovery.calls import made_in
from detector.recovery.plan import RestoreCall
from detector.recovery.planner import Decision
from detector.recovery.reads import Reading, principal_reading, reading_of
from detector.recovery.room import reversal_of
from detector.recovery.shell import aws
from detector.recovery.state import DEFAULT_VERSION, POLICIES, Effect, Grant, State
from detector.util.text import printable

_HAS_CHANGED = (
    "echo 'Nothing was changed: AWS is not as this command expects. Use detector restore.' >&2"
)
_IS_ABSENT = "2>&1 | grep -qE '^null$|occurred .(NoSuch|[A-Za-z]*NotFound)'"
# All but IAM's inline and managed policies come back in AWS's own order and spelling.
_SORTED_WORDS = "LC_ALL=C tr -cs 'A-Za-z0-9*' '\\n' | LC_ALL=C sort | "
# JMESPath for one line a holder, such as `role<TAB>api`.
_MEMBERS = "Users[].['user',UserName]"
_ATTACHED = (
    "[PolicyRoles[].['role',RoleName],PolicyUsers[].['user',UserName],"
    "PolicyGroups[].['group',GroupName]][]"
)
_MOST_HOLDERS_NAMED = 20
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def _command_of(call: RestoreCall) -> str:
    return aws(call.call or "", call.parameters, call.region)


def checked_command(
    decisions: Sequence[Decision], start: State, knows_holders: Callable[[str], bool]
) -> str:
    """A line that makes the calls, and stops at the first that fails.

    `start` is the state before any step. `knows_holders` says of a policy or group whether that
    state has all who hold it.
    """
    calls = [decision.call for decision in decisions]
    commands, reversals = [], []
    for call in calls:
        command = _command_of(call)
        if reversal := reversal_of(call):
            commands.append(command)
            reversals.append(f"{_command_of(reversal)}; ")
        else:  # If it fails, what was removed to make room for it is put back.
            back = "".join(reversals)
            commands.append(f"{{ {command} || {{ {back}false; }}; }}" if back else command)
            reversals = []
    now = decisions[0].state
    if not (checks := [*_checks_for(calls, now, start), *_of_holders(calls, now, knows_holders)]):
        return " && ".join(commands)
    return f"if {' && '.join(checks)}; then {' && '.join(commands)}; else {_HAS_CHANGED}; false; fi"


def _checks_for(calls: Sequence[RestoreCall], now: State, start: State) -> list[str]:
    """The tests that these calls rest on, where `now` is `start` after the earlier steps."""
    checks, after = [check for call in calls for check in _own(call, now)], made_in(now, calls)
    holders = _concerned(calls, now)
    is_few = len(holders) <= _MOST_HOLDERS_NAMED
    for holder in holders if is_few else dict.fromkeys(call.subject for call in calls):
        checks += _of_limits(holder, now, after)
    links = filter(None, (call.grant.link for call in calls))
    for subject in now.linked_from([*holders, *links]):
        checks += _of_earlier_steps(subject, now, start)
    return list(dict.fromkeys(checks))


def _concerned(calls: Sequence[RestoreCall], now: State) -> list[str]:
    """The calls' subjects that exist, with all who have access through them."""
    holders = now.holders_of(*(call.subject for call in calls))
    return [holder for holder in holders if not now.lacks(holder)]


def _of_holders(
    calls: Sequence[RestoreCall], now: State, knows_holders: Callable[[str], bool]
) -> Iterator[str]:
    """Tests that each policy or group concerned has no new holder. Many are only counted."""
    arns = {subject_key(call.subject): call.item for call in calls if call.kind is GrantKind.POLICY}
    for shared in filter(knows_holders, _concerned(calls, now)):
        if shared in arns:
            read, query = aws("iam:ListEntitiesForPolicy", {"PolicyArn": arns[shared]}), _ATTACHED
        elif shared.startswith("group/"):
            read, query = aws("iam:GetGroup", {"GroupName": resource_name(shared)}), _MEMBERS
        else:
            continue
        listing = f"{{ {read} --query \"{query}\" --output text || echo failed; }} | tr '\\t' /"
        if len(holders := now.linked_to(shared)) > _MOST_HOLDERS_NAMED:
            yield f'[ "$({listing} | grep -c /)" = {len(holders)} ]'
        else:
            known = " ".join(f"-e {shlex.quote(printable(name))}" for name in holders or [""])
            yield f'[ -z "$({listing} | grep -vixF {known})" ]'


def _own(call: RestoreCall, now: State) -> Iterator[str]:
    """Tests the call's item, and the document of the policy that it attaches."""
    wanted = call.grant
    if call.kind is GrantKind.POLICY:
        yield from _policy(call.item, now)
    elif now.lacks(call.subject):
        yield from _slot(call.subject, Grant(GrantKind.EXISTENCE), now)
    elif call.kind and principal_reading(call.subject, wanted):
        if not (wanted.link and now.lacks(wanted.link)):
            yield from _slot(call.subject, wanted, now)
    elif call.kind is not GrantKind.VERSION and (reading := reading_of(call)):
        current = now.grants(call.subject).get(call.slot)
        yield _test(reading, call.region, Grant(None, call.item), current)
    if wanted.link and wanted.name.startswith("arn:") and not call.removes:
        yield from _policy(wanted.name, now)


def _of_limits(holder: str, now: State, after: State) -> Iterator[str]:
    """Tests each Deny and boundary of the holder without which the calls would give it more."""
    intended = after.permissions(holder)
    for subject in (name for name in now.linked_from([holder]) if name.startswith(PRINCIPAL_KINDS)):
        for limit in filter(now.is_limit, now.grants(subject).values()):
            lifting = Effect(subject, removes=(limit.slot,))
            has, had = after.after(lifting), now.after(lifting)
            if gains(has.permissions(holder), [intended, had.permissions(holder)]):
                yield from _slot(subject, limit, now)
                yield from _policy(limit.name, now) if limit.name.startswith("arn:") else ()
            else:  # Of two that deny the same, the second is then tested.
                after, now = has, had


def _of_earlier_steps(subject: str, now: State, start: State) -> Iterator[str]:
    """Tests that the earlier steps were made, but for those that only added an Allow."""
    had, has = start.grants(subject), now.grants(subject)
    for slot, grant in {**had, **has}.items():
        only_adds = slot not in had and grant.kind in POLICIES and not now.is_limit(grant)
        if had.get(slot) == has.get(slot) or only_adds:
            continue
        if slot != DEFAULT_VERSION:
            yield from _slot(subject, grant, now)
        elif arn := _arn_of(subject, now):
            yield from _policy(arn, now)


def _arn_of(policy: str, state: State) -> str | None:
    grants = (grant for holder in state.holders for grant in state.grants(holder).values())
    return next((grant.name for grant in grants if grant.link == policy), None)


def _slot(subject: str, grant: Grant, state: State) -> Iterator[str]:
    if reading := principal_reading(subject, grant):
        yield _test(reading, None, grant, state.grants(subject).get(grant.slot))


def _policy(arn: str, state: State) -> Iterator[str]:
    """Tests that a managed policy is absent, or has its document or version, if that is known."""
    subject = policy_subject(arn)
    default = Reading("iam:GetPolicy", {"PolicyArn": arn}, "Policy.DefaultVersionId")
    grant = state.grants(subject).get(DEFAULT_VERSION)
    if state.lacks(subject):
        yield f"{_read(default, None)} {_IS_ABSENT}"
    elif grant and grant.document:
        version = Reading("iam:GetPolicyVersion", {"PolicyArn": arn}, "PolicyVersion.Document")
        read = f'{_read(version, None)} --version-id "$({_read(default, None)})"'
        yield _has_document(read, grant.document, is_parsed=True, keeps_order=True)
    elif grant and grant.name:
        yield f'[ "$({_read(default, None)})" = {shlex.quote(grant.name)} ]'


def _test(reading: Reading, region: str | None, item: Grant, current: Grant | None) -> str:
    """Tests that the place which `reading` shows holds `current`, or with None, lacks the item."""
    read = _read(reading, region)
    is_boundary = item.kind is GrantKind.BOUNDARY
    if reading.is_list and (current or not is_boundary):
        named = shlex.quote(json.dumps(reading.listed_as or (current or item).name))
        return f"{'' if current else '! '}{read} 2>&1 | grep -qiF {named}"
    if current is None:
        return f"{read} {_IS_ABSENT}"
    is_parsed, keeps_order = reading.call.startswith("iam:"), item.kind is GrantKind.INLINE
    return _has_document(read, current.document or "", is_parsed=is_parsed, keeps_order=keeps_order)


def _has_document(read: str, document: str, *, is_parsed: bool, keeps_order: bool) -> str:
    """Tests what `read` prints. If `is_parsed`, the CLI parses it and prints it again compactly."""
    text = json.dumps(parse_document(document), separators=(",", ":")) if is_parsed else document
    data = f"{text}\n".encode(errors="replace")
    if not keeps_order:
        words = re.sub(rb"[^A-Za-z0-9*]+", b"\n", data).splitlines()
        data = b"".join(word + b"\n" for word in sorted(words))
    return f"[ \"$({read} | {'' if keeps_order else _SORTED_WORDS}cksum)\" = '{_cksum(data)}' ]"


def _read(reading: Reading, region: str | None) -> str:
    query = shlex.quote(f"to_string({reading.path} || null)")
    return f"{aws(reading.call, reading.parameters, region)} --query {query} --output text"


def _cksum(data: bytes) -> str:
    """What POSIX `cksum` prints: zlib's CRC with the bits mirrored, over the data and its size."""
    size = len(data).to_bytes((len(data).bit_length() + 7) // 8, "little")
    mirrored = zlib.crc32((data + size).translate(_MIRRORED), 0xFFFFFFFF)
    return f"{int(f'{mirrored:032b}'[::-1], 2)} {len(data)}"
