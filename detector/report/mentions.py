"""The `detector incidents` commands that a sentence mentions, each as it can be run.

`store` is the option that says where the incidents are kept. It is empty if that is not known.
"""

import shlex
from collections.abc import Sequence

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


def _mention(words: Sequence[str], store: Sequence[str]) -> str:
    command = printable(shlex.join(["detector", "incidents", *words]))
    return f"`{command}`" if store else f"`{command}` (add {STORE_OPTIONS})"
