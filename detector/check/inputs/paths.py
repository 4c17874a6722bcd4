"""Checks the files and folders that the command was pointed at."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from detector.check.inputs.cloudformation import stack_of
from detector.check.inputs.files import check_file, resembles_template
from detector.check.inputs.report import (
    Report,
    Results,
    UnreadableError,
    UnrelatedError,
    UnrenderedError,
)
from detector.check.inputs.uses import Use
from detector.util.errors import UserError
from detector.util.textfile import STANDARD_INPUT, name_of, read_text

MAX_MEBIBYTES = 128

_SUFFIXES = (".json", ".yaml", ".yml", ".template")
# Hidden things, and the folders in which CDK keeps the code of functions.
_PASSED_OVER = re.compile(r"(^|/)(\.|asset\.[0-9a-f]+/)")
_EMPTY_FOLDER = "a folder with no JSON, YAML or template; for HCL, check a plan"


@dataclass(frozen=True, kw_only=True)
class PathChecker:
    use: Use | None = None
    skip_unrelated: bool = False
    source: Path | None = None
    """The folder of a plan's `.tf` files, if they are not beside it."""
    stack: str | None = None

    def check(self, paths: list[Path], base: Path | None) -> Results:
        """The reports on all the files. `base` is a copy of the paths from before the change."""
        results, before = Results(), _counterparts(paths, base) if base else {}
        for path in paths:
            files = _files_in(path) if path.is_dir() else [path]
            if path != STANDARD_INPUT and any(file.is_relative_to(path) for file in before):
                files = list(filter(Path.exists, files))  # The change may delete them all.
            elif not files:
                results.reports[str(path)] = Report(skipped=[_EMPTY_FOLDER], is_unrelated=True)
            for file in files:
                self._add(results, file, is_named=file == path)
        _note_unplanned(results, paths)
        templates = [name for name, report in results.reports.items() if report.stack]
        if self.stack and templates[1:]:
            raise UserError(f"--stack is for one template, but there are {len(templates)}")
        if base and before and not base.is_dir() and len(templates) == 1:
            before = {Path(templates[0]): base}
        for file, old in before.items():
            self._add_base(results, file, old)
        return results

    def _add(self, results: Results, path: Path, *, is_named: bool) -> None:
        name = name_of(path)
        try:
            results.reports[name] = self._report(path, is_named=is_named)
        except UserError as error:
            results.problems.append(str(error))
        except (UnreadableError, UnrelatedError) as error:
            if isinstance(error, UnreadableError) or (is_named and not self.skip_unrelated):
                results.problems.append(f"{name}: {error}")
            else:
                report = results.reports[name] = Report(skipped=[str(error)], is_unrelated=True)
                report.is_unrendered = isinstance(error, UnrenderedError)

    def _add_base(self, results: Results, path: Path, old: Path) -> None:
        """What a file declared counts as deleted only if the file is gone, or was read in full."""
        name = name_of(path)
        report = results.reports.get(name, None if path.exists() else Report())
        if report is None or report.is_unrendered:
            return
        try:
            base = self._report(old, is_named=False).declared
        except (UserError, UnreadableError, UnrelatedError) as error:
            # This is no problem of the change, which may be the one that mends the file.
            if report.declared or not isinstance(error, UnrelatedError):
                report.skipped.append(f"its copy in --base, which cannot be read: {error}")
        else:
            if report.stack or all(resource.may_be_templated for resource in base):
                report.base = base
            else:
                report.skipped.append("its template is gone, which does not delete its stack")
        report.is_unrelated &= not report.base
        if report.base or report.skipped:
            results.reports[name] = report

    def _report(self, path: Path, *, is_named: bool) -> Report:
        text = read_text(path, MAX_MEBIBYTES)
        # Many tools use this suffix for text with placeholders.
        if path.suffix.lower() == ".template" and not (is_named or resembles_template(text)):
            raise UnrenderedError("not for CloudFormation: render it, and check the result")
        report = check_file(text, self.use, self.source or path.parent)
        if not all(resource.may_be_templated for resource in report.declared):
            report.stack = stack_of(path, self.stack)
        return report


def _note_unplanned(results: Results, paths: list[Path]) -> None:
    """Says so if a folder has Terraform's source, and no plan was checked."""
    reports = list(results.reports.values())
    if reports and not any(report.locate for report in reports):
        folders = (
            path for path in paths if str(path) not in results.reports and any(path.rglob("*.tf"))
        )
        reports[0].skipped += [f"the .tf files in {folder}; check a plan" for folder in folders]


def _counterparts(paths: list[Path], base: Path) -> dict[Path, Path]:
    """The files in `base`, each by the path that it has after the change."""
    if not base.exists():
        raise UserError(f"--base: {base}: No such file or directory")
    found = {}
    for path, old in _pairs(paths, base):
        if not old.is_dir():
            found[path / old.name if path.is_dir() else path] = old
        elif not path.is_file():
            if path.resolve() in old.resolve().parents:
                raise UserError(f"--base: {base} is inside {path}, so it would be checked too")
            found |= {path / file.relative_to(old): file for file in _files_in(old)}
    return found


def _pairs(paths: list[Path], base: Path) -> Iterator[tuple[Path, Path]]:
    """Each path with its copy. `base` mirrors the current folder, or stands for the paths."""
    relative = {path: os.path.relpath(path) for path in paths}
    mirrored = {path: base / name for path, name in relative.items() if not name.startswith("..")}
    if any(map(Path.exists, mirrored.values())):
        yield from ((path, old) for path, old in mirrored.items() if old.exists())
    elif base.is_dir() and (paths[1:] or paths[0].is_file()):
        yield from ((path, base / path.name) for path in paths if (base / path.name).exists())
    else:
        path = next((path for path in paths if path.name == base.name), paths[0])
        if path == STANDARD_INPUT or path.exists():
            yield path, base


def _files_in(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in _SUFFIXES and path.is_file()
        if not _PASSED_OVER.search(path.relative_to(folder).as_posix())
    ]
