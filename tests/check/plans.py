"""Small plans in the shape of real ones, calls to replay, and `check` run in this process."""

import json

from typer.testing import CliRunner

from detector.cli import app
from tests.support.records import ACCOUNT, lines, record


def document(*statements):
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


def allow(*actions, on="*", effect="Allow", **more):
    return {"Effect": effect, "Action": actions, "Resource": on, **more}


def deny(*actions, **more):
    return allow(*actions, effect="Deny", **more)


def trust(principal):
    return document({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": principal})


def change(address, before, after, actions=None, **marks):
    usual = "delete" if after is None else "no-op" if before == after else "update"
    actions = actions or ["create" if before is None else usual]
    details = {"actions": actions, "before": before, "after": after, **marks}
    return {"address": address, "type": address.partition("[")[0].split(".")[-2], "change": details}


def kept(address, values):
    return change(address, values, values)


def inline(before, after, holder="role/api", label="app"):
    """A change to one inline policy. Each side is a list of statements, or None."""
    kind, name = holder.split("/")
    sides = (e and {kind: name, "name": label, "policy": document(*e)} for e in (before, after))
    return change(f"aws_iam_{kind}_policy.{label}", *sides)


def role(name="api", **more):
    arn = f"arn:aws:iam::{ACCOUNT}:role/{name}"
    return {"name": name, "id": name, "arn": arn, **more}


def policy_arn(name, account=ACCOUNT):
    return f"arn:aws:iam::{account}:policy/{name}"


def plan(*changes, configured=(), **more):
    configuration = {"root_module": {"resources": configured}}
    return json.dumps({"resource_changes": changes, "configuration": configuration, **more})


def call(action, request=None, *, by="role/api", at=0, **options):
    kind, name = by.split("/")
    made = record(at, action, request, by=name, **options)
    if kind == "user":
        arn = f"arn:aws:iam::{made['recipientAccountId']}:user/{name}"
        made["userIdentity"] = {"type": "IAMUser", "arn": arn, "userName": name}
    return made


def run(*args):
    """The result of `detector check`, without the second that a new process costs."""
    return CliRunner().invoke(app, ["check", *map(str, args)], catch_exceptions=False)


def check(folder, text, events=None, *args):
    (folder / "change.json").write_text(text)
    if events is not None:
        (folder / "events.jsonl").write_text(lines(events))
        args = (*args, "--against", folder / "events.jsonl")
    return json.loads(run(folder / "change.json", *args, "--format", "json").stdout)


def check_stored(folder, text, events, *args):
    """As `check`, but from the usage of the events, and not from the events themselves."""
    (folder / "stored.jsonl").write_text(lines(events))
    return check(folder, text, None, "--from", folder / "stored.jsonl", *args)


def either_way(folder, text, events, *args):
    """What breaks, which must be the same from the events and from their usage."""
    found = broken(check(folder, text, events, *args))
    assert broken(check_stored(folder, text, events, *args)) == found
    return found


def made_by(event, **identity):
    return event | {"userIdentity": identity}


def unverified(result):
    return [one["detail"] for one in result["findings"] if one["cause"] == "unverified-loss"]


def broken(result):
    """By principal and level, the actions that are said to break."""
    return {
        (each["principal"], each["level"]): [calls["action"] for calls in each["calls"]]
        for each in result["findings"]
        if each["cause"] == "breaks-recent-calls"
    }
