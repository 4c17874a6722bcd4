"""What checking one file gives."""

from dataclasses import dataclass, field
from typing import Any

from detector.policy.finding import Diagnosis


class UnrelatedError(Exception):
    """The text is no policy, plan or manifest."""


class UnreadableError(Exception):
    """The text seems to be a plan or a manifest, but is damaged."""


@dataclass(frozen=True, slots=True)
class Finding:
    diagnosis: Diagnosis
    resource: str | None = None
    field: str | None = None
    line: int | None = None
    loss: str | None = None
    """A warning that applying this removes a working policy first."""

    def to_json(self) -> dict[str, Any]:
        return self.diagnosis.to_json() | {
            "detail": " ".join(filter(None, [self.diagnosis.detail, self.loss])),
            "level": self.diagnosis.level,
            "resource": self.resource,
            "field": self.field,
            "line": self.line,
            "deletes_working_policy": self.loss is not None,
        }


@dataclass(slots=True)
class Report:
    policies: int = 0
    findings: list[Finding] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
