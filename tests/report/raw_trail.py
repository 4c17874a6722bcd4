"""Checks a printed story against the raw records, with no code of the detector's.

Each function in `CHECKS` reads one kind of claim out of the text, and yields those that the
records do not bear out.
"""

import json
import re
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import unquote

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ"
MINUTE = r"(?:\d{4}-\d\d-\d\d )?\d\d:\d\d UTC"
ACTION = r"[\w-]+:[A-Z]\w+"
DENIED = re.compile(
    r"(?P<who>\S+)(?: of account (?P<account>\d+)| in account \d+(?:, [\w-]+)?)? "
    rf"(?:is being|has been|was) denied (?P<action>{ACTION})"
)
UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}


def seconds(text):
    return int(datetime.fromisoformat(text).timestamp())


class Record:
    def __init__(self, raw):
        self.id, self.time = raw["eventID"], seconds(raw["eventTime"])
        self.name = re.sub(r"\d{8}(v\d)?$", "", raw["eventName"])
        self.error, self.message = raw.get("errorCode"), raw.get("errorMessage") or ""
        self.request, self.is_write = raw.get("requestParameters") or {}, not raw.get("readOnly")
        self.action = f"{raw['eventSource'].partition('.')[0]}:{self.name}"
        identity = raw["userIdentity"]
        self.session = identity.get("arn")
        arn = self.session or "".join(re.findall(r"User: (arn:\S+)", self.message))
        named = re.search(r"(role|user)/([^/]+)", arn)
        self.caller = named[0] if named else identity.get("userName") or arn.rpartition(":")[2]
        # The resource's owner may be told only the account of a caller.
        self.account_alone = None if self.session else identity.get("accountId")

    @property
    def is_denial(self):
        return bool(re.search("AccessDenied|Unauthorized", self.error or ""))

    @property
    def document(self):
        keys = ("policyDocument", "assumeRolePolicyDocument")
        return next((self.request[key] for key in keys if key in self.request), None)

    def is_by(self, name):
        """Whether the name is the caller's, or that of the person in a permission set's session."""
        person = re.findall(r"/AWSReservedSSO_[^/]+/(.+)", self.session or "")
        return name.endswith(person[0] if person else self.caller.rpartition("/")[2])

    def names(self, item):
        """Whether the call is about the item: its policy if it names one, or else anything."""
        if policy := self.request.get("policyArn") or self.request.get("policyName"):
            return item in (policy.rpartition("/")[2], self.request.get("keyId"))
        whole = rf"(?<![\w-]){re.escape(item)}(-\w{{6}})?(?![\w-])"  # As a secret's ARN ends.
        return bool(re.search(whole, unquote(json.dumps(self.request)) + self.message))


class Told(NamedTuple):
    """An incident as the terminal shows it, and the records up to `now`."""

    text: str
    subject: str
    event_ids: list[str]
    started_at: int
    resolved_at: int | None
    now: int
    records: list[Record]

    @property
    def headline(self):
        return self.text.partition("\n")[0]

    @property
    def rows(self):
        return [
            (seconds(at), row) for at, row in re.findall(rf"(?m)^    ({TIME})  (.*)", self.text)
        ]

    def fact(self, label):
        return "".join(re.findall(rf"(?m)^  {label} +(.*)", self.text))

    def minute(self, text):
        today = f"{datetime.fromtimestamp(self.now, UTC):%Y-%m-%d} "
        return seconds(f"{today * (len(text) < 10)}{text.removesuffix(' UTC')}Z")

    def made(self, name, start=0, end=None):
        """The calls of that name that succeeded in the period."""
        named = (one for one in self.records if one.name == name and not one.error)
        return [one for one in named if start <= one.time <= (end or self.now)]

    def denials(self, who, action):
        """Those of the incident's time."""
        found = (one for one in self.records if one.is_denial and one.action == action)
        end = self.resolved_at or self.now
        return [one for one in found if one.caller == who and self.started_at <= one.time <= end]

    def changes(self):
        """The incident's successful calls, up to the one that ended it."""
        end = self.resolved_at or self.now + 1
        found = (one for one in self.records if one.id in self.event_ids and not one.error)
        return [one for one in found if self.started_at <= one.time < end]


def who_was_denied(told):
    for claim in DENIED.finditer(told.text):
        if not told.denials(claim["who"], claim["action"]):
            yield claim[0]
    for action, who in re.findall(rf"({ACTION})[^,;]*, to ([^\s;]*[^\s;.])", told.fact("Denied")):
        if not told.denials(who, action):
            yield f"{action} to {who}"


def tense(told):
    present = "is being|has been denied|has lost|has not got|keeps |is lost now|admits |It last"
    present += "|may stop|may be hit"
    return re.findall(present, told.text) if told.resolved_at else []


def denial_times(told):
    if not (claim := DENIED.search(told.headline)):
        return
    times = [one.time for one in told.denials(claim["who"], claim["action"])] or [0]
    first, last = min(times), max(times)
    exact = list(map(seconds, re.findall(TIME, told.headline)))
    minutes = list(map(told.minute, re.findall(MINUTE, told.headline)))
    wanted = (
        [first // 60 * 60] if "(since" in told.headline else [first // 60 * 60, last // 60 * 60]
    )
    if (exact or minutes) != sorted({first, last} if exact else set(wanted)):
        yield told.headline
    spans = {r"for (\d+) (\w+?)s? \(since": told.now - first}
    if suspect := re.search(rf"The change at ({TIME})", told.text):
        spans[r"(\d+) (\w+?)s? before the first denial"] = first - seconds(suspect[1])
    for pattern, span in spans.items():
        if (said := re.search(pattern, told.text)) and int(said[1]) != span // UNITS[said[2]]:
            yield said[0]


def last_success(told):
    def minutes(who, action, before, account=None):
        made = told.made(action.partition(":")[2], end=before)
        own = (one for one in made if one.caller == who or one.account_alone == (account or ""))
        return [one.time // 60 * 60 for one in own]

    at_risk = rf"It may (?:stop|have stopped) (\S+) calling ({ACTION}).* last worked at ({MINUTE})"
    for who, action, at in re.findall(at_risk, told.text):
        if told.minute(at) not in minutes(who, action, told.started_at):
            yield f"{action} last worked at {at}"
    if claim := DENIED.search(told.headline):
        first = min((one.time for one in told.denials(claim["who"], claim["action"])), default=0)
        said = re.search(rf"last worked at ({MINUTE})(?:, as (\S+)\.)?", told.text)
        who = (said and said[2]) or claim["who"]
        last = max(minutes(who, claim["action"], first, claim["account"]), default=None)
        if last != (said and told.minute(said[1])):
            yield said[0] if said else "no earlier success"
        for at in re.findall(rf"worked again at ({MINUTE})", told.text):
            if told.minute(at) not in minutes(claim["who"], claim["action"], None):
                yield f"worked again at {at}"


def suspect(told):
    at = re.search(rf"The change at ({TIME})", told.text)
    said = re.search(r"the first denial, (?:Identity Center user )?(\S+) ", told.text)
    if at and said:
        writes = (one for one in told.records if one.time == seconds(at[1]) and not one.error)
        if not any(said[1] in (one.session or "").split("/") for one in writes):
            yield said[0]


def timeline(told):
    """Each row is a record of its second, by that caller, and about the item that it names."""
    form = r"([A-Z]\w+)(?: (\S+))? (?:by (?:Identity Center user )?([^\s,]+)|failed with ([^\s,]+))"
    for at, row in told.rows:
        same = [one for one in told.records if one.time == at]
        if said := re.match(form, row):
            name, item, by, error = said.groups()
            is_true = any(
                one.name == name
                and (one.is_by(by) if by else error in (one.error or ""))
                and (item is None or one.names(item))
                for one in same
            )
        elif said := re.match(rf"({ACTION}) was denied", row):
            is_true = any(one.is_denial and one.action == said[1] for one in same)
        else:
            is_true = "worked again" in row
        if not is_true:
            yield row


def counts(told):
    claim = DENIED.search(told.headline)
    who = claim["who"] if claim else told.subject
    for action, count in re.findall(rf"({ACTION}) \((\d+)\)", told.fact("Impact")):
        if int(count) != len(told.denials(who, action)):
            yield f"{action} ({count})"
    failed = 0
    for at, row in told.rows:
        said = re.search(rf", (\d+) times until ({TIME})", row)
        failed += (int(said[1]) if said else 1) * ("failed with" in row)
        if said and "was denied" not in row:
            alike = (one for one in told.records if one.name == row.split()[0])
            if int(said[1]) != sum(at <= one.time <= seconds(said[2]) for one in alike):
                yield row
    if (said := re.match(r"(\d+) failed call", told.fact("Calls"))) and int(said[1]) != failed:
        yield said[0]


def trust(told):
    """`admits` is of the trust policy as it stands, and `admitted` of the one before."""
    for verb, names in re.findall(r"(admits|admitted) (.*?)\.(?: Now it|$)", told.fact("Used by")):
        end = told.now if verb == "admits" else told.started_at - 1
        writes = told.made("CreateRole", end=end) + told.made("UpdateAssumeRolePolicy", end=end)
        roles = {told.subject, *re.findall(r"role/[\w-]+", told.fact("Replaced"))}
        own = [one for one in writes if f"role/{one.request['roleName']}" in roles]
        document = max(own, key=lambda one: one.time).document
        for name in re.split(", | and ", names):
            word = (
                re.sub(r"service account (.*)/", r"\1:", name).split(" of account")[0].split()[-1]
            )
            if word not in document:
                yield f"{verb} {name}"


def replaced_roles(told):
    roles = {one.request.get("roleName") for one in told.changes() if "Role" in one.name}
    for deletion in told.made("DeleteRole", told.started_at, told.resolved_at):
        old = f"role/{deletion.request['roleName']}"
        if old[5:] in roles and "was deleted" not in told.text:
            yield f"{old} is not said to be deleted"
        is_succeeded = old[5:] in roles and told.subject.startswith("role/") and old != told.subject
        if is_succeeded and f"replaced by {told.subject}" not in told.text:
            yield f"{old} is not said to be replaced"
    form = (
        rf"role/(\S+) was deleted at ({TIME}).*?(?:by role/(\S+), )?created (?:again )?at ({TIME})"
    )
    if said := re.match(form, told.fact("Replaced")):
        claims = (("DeleteRole", said[1], said[2]), ("CreateRole", said[3] or said[1], said[4]))
        for name, role, at in claims:
            made = told.made(name, seconds(at), seconds(at))
            if role not in (one.request["roleName"] for one in made):
                yield f"{name} {role} at {at}"


def failures_of_the_run(told):
    who = told.fact("Who")
    for removal in told.changes()[:1]:
        run = (one for one in told.records if one.session == removal.session and one.is_write)
        failed = [one for one in run if one.error and abs(one.time - removal.time) <= 120]
        lasting = [one for one in failed if not told.made(one.name, one.time, one.time + 180)]
        if lasting and "may be deliberate" in who:
            yield who
        for action, error, at in re.findall(rf"({ACTION}).* failed with (\w+) at ({TIME})", who):
            same = (one for one in failed if (one.action, one.time) == (action, seconds(at)))
            if not any(error in one.error for one in same):
                yield who


def narrowed_access(told):
    """An action that the edited policy still allows somewhere is not said to be lost outright."""
    for edit in (one for one in told.changes()[:1] if one.document):
        statements = json.loads(edit.document)["Statement"]
        allowed = json.dumps([one["Action"] for one in statements if one["Effect"] == "Allow"])
        for phrase in told.fact("Access").partition("is lost now: ")[2].split("; "):
            is_bounded = re.search(" (on|for|under) ", phrase)
            kept = [action for action in re.findall(ACTION, phrase) if f'"{action}"' in allowed]
            yield from () if is_bounded else kept


CHECKS = (
    *(who_was_denied, tense, denial_times, last_success, suspect, timeline, counts, trust),
    *(replaced_roles, failures_of_the_run, narrowed_access),
)


def untruths(told):
    """By the name of each check that fails, the claims that are untrue."""
    return {check.__name__: found for check in CHECKS if (found := list(check(told)))}
