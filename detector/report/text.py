"""An incident as a short report for the terminal."""

from rich.console import Console
from rich.text import Text

from detector.correlation.incident import Incident
from detector.events.event import format_time
from detector.report.safety import printable


def print_incident(console: Console, incident_id: str, incident: Incident) -> None:
    status = incident.resolution or "open"
    console.print(Text(printable(f"{status.upper()} {incident.title} ({incident_id})"), "bold"))
    for moment in incident.moments:
        line = f"  {format_time(moment.event.time)} {moment.kind} {moment.event.action}"
        console.print(Text(printable(line)))
