"""The stack that a template is deployed as, which starts every name that CloudFormation makes."""

import re
from pathlib import Path

from detector.check.inputs.report import Stack
from detector.policy.documents import parse_document
from detector.util.nested import text_at, value_at
from detector.util.textfile import read_text

_CDK_TEMPLATE = re.compile(r"([A-Za-z][A-Za-z\d-]*)\.template\.json")
_ACCOUNT = re.compile(r"aws://(\d{12})/")
_MOST_MEBIBYTES = 64


def stack_of(template: Path, given: str | None) -> Stack:
    """The stack that is given, or that CDK's manifest has; or else the one in the file's name."""
    manifest = template.with_name("manifest.json")
    assembly = parse_document(read_text(manifest, _MOST_MEBIBYTES)) if manifest.is_file() else None
    artifacts = value_at(assembly, "artifacts")
    for name, artifact in artifacts.items() if isinstance(artifacts, dict) else ():
        if text_at(artifact, "properties", "templateFile") == template.name:
            account = _ACCOUNT.match(text_at(artifact, "environment"))
            name = given or text_at(artifact, "properties", "stackName") or name
            return Stack(name, account[1] if account else "")
    is_named = given or _CDK_TEMPLATE.fullmatch(template.name)
    return Stack(given or template.name.partition(".")[0], is_guess=not is_named)
