"""The results as SARIF 2.1.0, for code scanning."""

import hashlib
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from detector.check.formats import wording
from detector.check.inputs.report import Finding, Results
from detector.util.text import printable

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"


def describe_as_sarif(results: Results) -> dict[str, Any]:
    """The SARIF log. A suppressed finding is a note, as GitHub opens an alert for every result."""
    found = list(results.findings())
    causes = sorted({finding.diagnosis.cause for _, finding in found})
    driver = {
        "name": "cloudtrail-detector",
        "version": version("cloudtrail-detector"),
        "rules": [
            {"id": cause.value, "shortDescription": {"text": cause.summary}} for cause in causes
        ],
    }
    notes = wording.notes(results) + wording.coverage_sentences(results.coverage)
    invocation = {
        "executionSuccessful": not results.problems,
        "toolExecutionNotifications": [
            {"level": level, "message": _message(printable(text))}
            for level, texts in (("error", results.problems), ("note", notes))
            for text in texts
        ],
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [invocation],
        "results": [_result(*pair) for pair in found],
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _result(name: str, finding: Finding) -> dict[str, Any]:
    file, line = wording.place_of(name, finding)
    diagnosis = finding.diagnosis
    location = {
        "artifactLocation": {"uri": quote(file, errors="surrogateescape")},
        "region": {"startLine": line or 1},
    }
    where = (finding.resource, finding.field, diagnosis.path, finding.principal, finding.account)
    digest = hashlib.sha256(ascii((diagnosis.cause.value, diagnosis.level, *where)).encode())
    return {
        "ruleId": diagnosis.cause.value,
        "level": diagnosis.level,
        "message": _message(wording.message(finding)),
        "locations": [{"physicalLocation": location}],
        "partialFingerprints": {"finding/v1": digest.hexdigest()[:32]},
        "suppressions": [],
    }


def _message(text: str) -> dict[str, str]:
    """A SARIF message, with braces and `[text](target)` escaped: they mark values and links."""
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}
