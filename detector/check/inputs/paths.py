"""Checks the files and folders that the command was pointed at."""

import re
from collections.abc import Iterator
from pathlib import Path

from detector.check.inputs.files import check_file, resembles_template
from detector.check.inputs.report import Report, Results, UnreadableError, UnrelatedError
from detector.check.inputs.uses import Use
from detector.util.errors import UserError
from detector.util.textfile import name_of, read_text

MAX_MEBIBYTES = 128

_SUFFIXES = (".json", ".yaml", ".yml", ".template")
# Hidden things, and the folders in which CDK keeps the code of functions.
_PASSED_OVER = re.compile(r"(^|/)(\.|asset\.[0-9a-f]+/)")


def check_paths(paths: list[Path], use: Use | None, *, skip_unrelated: bool) -> Results:
    results = Results()
    for path, is_named in _files(paths):
        name = name_of(path)
        try:
            results.reports[name] = _check_path(path, use, is_named=is_named)
        except UserError as error:
            results.problems.append(str(error))
        except (UnreadableError, UnrelatedError) as error:
            if isinstance(error, UnreadableError) or (is_named and not skip_unrelated):
                results.problems.append(f"{name}: {error}")
            else:
                results.reports[name] = Report(skipped=[str(error)])
    return results


def _check_path(path: Path, use: Use | None, *, is_named: bool) -> Report:
    if path.is_dir():
        raise UnrelatedError("a folder with no JSON, YAML or template; for HCL, check a plan")
    text = read_text(path, MAX_MEBIBYTES)
    # Many tools use this suffix for text with placeholders.
    if path.suffix.lower() == ".template" and not (is_named or resembles_template(text)):
        raise UnrelatedError("not for CloudFormation: render it, and check the result")
    return check_file(text, use)


def _files(paths: list[Path]) -> Iterator[tuple[Path, bool]]:
    """Each file, and whether it was named itself. A folder with none stands for itself."""
    for path in paths:
        if path.is_dir():
            yield from ((each, False) for each in list(_files_in(path)) or [path])
        else:
            yield path, True


def _files_in(folder: Path) -> Iterator[Path]:
    for found in sorted(folder.rglob("*")):
        is_passed_over = _PASSED_OVER.search(found.relative_to(folder).as_posix())
        if found.suffix.lower() in _SUFFIXES and found.is_file() and not is_passed_over:
            yield found
