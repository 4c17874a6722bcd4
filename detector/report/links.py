"""Where to go from an incident: the AWS console, and commands, each as it can be run.

`store` is the option that says where the incidents are kept. It is empty if that is not known.
"""

import shlex
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from detector.cloudtrail.event import partition_of
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.correlation.incident import Incident
from detector.recovery.calls import call_for, noun_of
from detector.recovery.survey import still_gone
from detector.recovery.suspects import may_have_call, to_be_undone
from detector.report.fallback import or_in_brief
from detector.util.text import plural, printable

_CONSOLES = {
    "aws": "https://console.aws.amazon.com",
    "aws-us-gov": "https://console.amazonaws-us-gov.com",
    "aws-cn": "https://console.amazonaws.cn",
}
STORE_OPTIONS = "--url URL or --config FILE"


def console_url(incident: Incident) -> str | None:
    """The subject's page in the AWS console, if its type and its partition have one."""
    console = _CONSOLES.get(partition_of(incident.latest))
    kind, _, name = incident.subject.partition("/")
    page = RESOURCE_TYPES[kind].console if kind in RESOURCE_TYPES else None
    region = incident.latest.region or ""
    if not (console and name and page) or ("{region}" in page and not region):
        return None
    if kind == "policy" and (arn := incident.latest.policy_arn):
        page, name = page + "/details/{name}", arn
    return f"{console}/{page.format(name=quote(name, safe=''), region=quote(region, safe=''))}"


def restore_command(
    incidents: Iterable[Incident], store: Sequence[str], alert_id: str | None = None
) -> str | None:
    """`detector restore` for an alert, or else for these incidents. None with nothing to do."""
    still_open = [
        incident
        for incident in incidents
        if incident.missing or (incident.is_open and incident.suspects)
    ]
    if not any(map(items_with_way_back, still_open)):
        return None
    what = ["--alert", alert_id] if alert_id else [incident.id for incident in still_open]
    return shlex.join(["detector", "restore", *what, *store])


def alert_restore_command(
    alert_id: str, worst: Sequence[Incident], still_open: int, store: Sequence[str]
) -> str | None:
    """As `restore_command`, from an alert's worst incidents. The rest may have a way back."""
    if sum(incident.is_open for incident in worst) < still_open:
        return shlex.join(["detector", "restore", "--alert", alert_id, *store])
    return restore_command(worst, store, alert_id)


def way_back_scope(incidents: Sequence[Incident]) -> str:
    """For how many incidents, or items of one, a way back is known: ` for 1 of 5`."""
    if len(incidents) == 1:
        known, total = items_with_way_back(incidents[0]), len(incidents[0].missing)
        return f" for {known:,} of {total:,} {plural(noun_of(incidents[0]))}" * (known < total)
    known = sum(map(bool, map(items_with_way_back, incidents)))
    return f" for {'all' if known == len(incidents) else f'{known:,} of'} {len(incidents):,}"


def way_back_mark(incident: Incident) -> str | None:
    """What to say beside an open incident whose way back is not all known."""
    known, total = items_with_way_back(incident), len(incident.missing)
    if known >= total:
        return None
    return f"a way back for {known:,} of {total:,}" if known else "no way back known"


@or_in_brief
def items_with_way_back(incident: Incident) -> int:
    """For how many lost items or suspects the events give all that a call needs, safe or not."""
    calls = (call_for(incident, loss).call for loss in still_gone(incident).values())
    undoable = (may_have_call(incident, suspect) for suspect in to_be_undone(incident))
    return sum(map(bool, (*calls, *undoable)))


def show_mention(incident_id: str, store: Sequence[str]) -> str:
    return _mention(["show", incident_id, *store], store)


def list_mention(alert_id: str, store: Sequence[str]) -> str:
    return _mention(["list", "--alert", alert_id, *store], store)


def resolve_mention(incident: Incident, store: Sequence[str]) -> str:
    """The command that resolves the incident, unless it has lost more since this message."""
    options = ["--reason", "given up or moved", "--shown", incident.fingerprint]
    mention = _mention(["resolve", incident.id, *store, *options], store)
    return f"{mention}, with the write token in DETECTOR_TOKEN" if "--url" in store else mention


def _mention(words: Sequence[str], store: Sequence[str]) -> str:
    command = printable(shlex.join(["detector", "incidents", *words]))
    return f"`{command}`" if store else f"`{command}` (add {STORE_OPTIONS})"
