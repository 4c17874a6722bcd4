"""The `run_links` of the config: from a caller's session to the pipeline run behind it."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import subject_name
from detector.correlation.incident import Incident
from detector.report.lost import concerned_losses
from detector.rules.schema import matches_any
from detector.util.settings import Settings, Text, Url

_PLACEHOLDER = re.compile(r"\{(\w*)\}")
_ALWAYS_KNOWN = ("session", "source_identity", "caller", "account")
_LONGEST_NAME = 64  # STS's limit for a session name and a source identity.


class RunLink(Settings, frozen=True):
    url: Url
    caller: Text = "*"
    """A glob."""
    session: Text | None = None
    """A regular expression for the whole name, as is `source_identity`."""
    source_identity: Text | None = None

    def __post_init__(self) -> None:
        known = set(_ALWAYS_KNOWN)
        for key, pattern in self._patterns().items():
            try:
                known |= re.compile(pattern).groupindex.keys()
            except re.error as error:
                raise ValueError(f"`{key}` is not a regular expression: {error}") from None
        if unknown := set(_PLACEHOLDER.findall(self.url)) - known:
            expected = ", ".join(sorted(known))
            raise ValueError(f"`url` has {{{min(unknown)}}}. Expected one of {expected}")
        # Callers choose their session names, and must not choose where a link leads.
        if _PLACEHOLDER.search(self.url.split("/")[2]):
            raise ValueError("`url` may have placeholders only after its host and a slash")

    def fill(self, event: Event, account: str | None) -> str | None:
        """The link, or None if the call does not match or lacks a value."""
        caller = subject_name(event.caller or "")
        found = (event.session, event.source_identity, caller, account)
        values = dict(zip(_ALWAYS_KNOWN, found, strict=True))
        if not matches_any(event.caller, [self.caller]):
            return None
        for key, pattern in self._patterns().items():
            name = values[key] or ""
            if not (match := len(name) <= _LONGEST_NAME and re.fullmatch(pattern, name)):
                return None
            values |= match.groupdict()
        if not all((values[name] or "").strip(".") for name in _PLACEHOLDER.findall(self.url)):
            return None
        return _PLACEHOLDER.sub(lambda match: quote(values[match[1]] or "", safe=""), self.url)

    def _patterns(self) -> dict[str, str]:
        patterns = {"session": self.session, "source_identity": self.source_identity}
        return {key: pattern for key, pattern in patterns.items() if pattern}


def run_url(links: Iterable[RunLink], event: Event, account: str | None) -> str | None:
    """The first link that fits the call."""
    return next(filter(None, (link.fill(event, account) for link in links)), None)


def run_url_of(incident: Incident, links: Sequence[RunLink]) -> str | None:
    """The run behind the first removal or the newest call. With no loss, the first suspect's."""
    if incident.suspects and not incident.losses:
        return run_url(links, incident.suspects[0].event, incident.suspects[0].account)
    removals = [loss.removal for loss in concerned_losses(incident)]
    calls = sorted(removals, key=lambda removal: removal.time)
    if incident.failures or not incident.calls:  # Else the newest call is a workload's denial.
        calls.append(incident.latest)
    return next(filter(None, (run_url(links, call, incident.account) for call in calls)), None)
