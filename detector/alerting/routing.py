"""What an incident's account means for who is told of it, and with which others."""

import re

from msgspec.structs import replace

from detector.config import Config
from detector.correlation.incident import Incident
from detector.receivers.settings import AlertmanagerSettings, ReceiverSettings
from detector.report.fallback import note_failure

ID_OR_GLOB = re.compile(r"\d{12}|(?=.*[*?\[])[\d*?\[\]!-]+")


def is_routed(config: Config, receiver: ReceiverSettings, incident: Incident) -> bool:
    """Whether the receiver hears of the incident. If its routes fail, only the severity counts."""
    try:
        return _passes_routes(config, receiver, incident)
    except Exception as error:
        note_failure(f"incident {incident.id}", error, "is routed by its severity alone")
        takes_its_kind = bool(receiver.drills) if incident.is_drill else receiver.drills != "only"
        return takes_its_kind and incident.severity in receiver.severities


def _passes_routes(config: Config, receiver: ReceiverSettings, incident: Incident) -> bool:
    """Whether the routes take the incident. Names and labels not yet read keep none out."""
    account = config.directory.get(incident.account)
    if config.directory.is_unknown(incident.account):
        labels = {key: globs for key, globs in receiver.labels.items() if key in account.labels}
        receiver = replace(receiver, labels=labels)
        unwanted = [glob for glob in receiver.accounts if glob.startswith("!")]
        wanted = set(receiver.accounts).difference(unwanted)
        if account.name is None and not all(map(ID_OR_GLOB.fullmatch, wanted)):
            receiver = replace(receiver, accounts=unwanted)
    return receiver.wants(incident, account.name, account.labels)


def grouping_labels(config: Config, account_id: str | None) -> list[tuple[str, str]]:
    """The labels in which the incidents of one alert must agree.

    A tag can differ in every account, which would split a rollout into as many pages. So the
    organisation's labels count only if something routes by them, as Alertmanager may by any.
    """
    labels = config.directory.get(account_id).labels
    if not any(isinstance(receiver, AlertmanagerSettings) for receiver in config.receivers):
        counted = set(config.directory.configured(account_id).labels)
        counted.update(*(receiver.labels for receiver in config.receivers))
        labels = {key: value for key, value in labels.items() if key in counted}
    return sorted(labels.items())
