"""The `detector incidents` commands that a sentence mentions, each as it can be run.

`store` is the option that says where the incidents are kept. It is empty if that is not known.
"""

import shlex
from collections.abc import Sequence
from typing import Any

from detector.correlation.incident import Incident
from detector.util.text import printable

STORE_OPTIONS = "--url URL or --config FILE"


def show_mention(incident_id: str, store: Sequence[str]) -> str:
    return _mention(["show", incident_id, *store], store)


def list_mention(alert_id: str, store: Sequence[str]) -> str:
    return _mention(["list", "--alert", alert_id, *store], store)


def resolve_mention(incident: Incident, store: Sequence[str]) -> str:
    """It has the reason that a service asks for, and ends no loss that comes after this message."""
    options = ["--reason", "given up or moved", "--shown", incident.fingerprint]
    mention = _mention(["resolve", incident.id, *store, *options], store)
    return f"{mention}, with the write token in DETECTOR_TOKEN" if "--url" in store else mention


def with_store(told: Any, incident_id: str, store: Sequence[str]) -> Any:
    """Text or JSON, with `store` in the `show` command that stands in for a document."""
    if isinstance(told, dict):
        return {key: with_store(value, incident_id, store) for key, value in told.items()}
    if isinstance(told, list):
        return [with_store(each, incident_id, store) for each in told]
    if isinstance(told, str):
        bare = f"`detector incidents show {incident_id}`"
        return told.replace(bare, show_mention(incident_id, store))
    return told


def _mention(words: Sequence[str], store: Sequence[str]) -> str:
    command = printable(shlex.join(["detector", "incidents", *words]))
    return f"`{command}`" if store else f"`{command}` (add {STORE_OPTIONS})"
