"""Finds a plan's resources in its configuration, so that a finding can point at a line."""

import os
import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from detector.check.inputs.plan import without_indexes
from detector.check.inputs.report import Report, Source

_BLOCK = re.compile(r'\s*(resource|module)\s+"([\w-]+)"(?:\s+"([\w-]+)")?')
_MODULE = re.compile(r"module\.[\w-]+(?=\.)")


def add_sources(report: Report, root: Path) -> None:
    """`root` is the folder in which Terraform ran."""
    if (modules := report.modules) is not None:
        report.findings = [
            replace(each, source=_source_of(each.resource or "", modules, root))
            for each in report.findings
        ]


def _source_of(address: str, modules: dict[str, str], folder: Path) -> Source | None:
    """A resource that is deleted, or is in a module from elsewhere, is found at its module."""
    rest, path, call = without_indexes(address), "", None
    while module := _MODULE.match(rest):
        rest, path = rest[module.end() + 1 :], f"{path}.{module[0]}".lstrip(".")
        call = _blocks(folder).get(module[0], call)
        if not modules.get(path, "").startswith(("./", "../")):
            return call
        folder = Path(os.path.normpath(folder / modules[path]))
    return _blocks(folder).get(rest, call)


@lru_cache(maxsize=256)
def _blocks(folder: Path) -> dict[str, Source]:
    found = {}
    for file in filter(Path.is_file, sorted(folder.glob("*.tf"))):
        for number, line in enumerate(file.read_text("utf-8-sig", "replace").split("\n"), 1):
            if block := _BLOCK.match(line):
                kind, first, second = block.groups()
                name = f"module.{first}" if kind == "module" else f"{first}.{second}"
                found[name] = Source(str(file), number)
    return found
