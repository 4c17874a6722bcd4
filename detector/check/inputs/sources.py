"""Finds a plan's resources in its `.tf` files."""

import os
import re
from functools import cache
from itertools import pairwise
from pathlib import Path

from detector.check.inputs.plan import without_indexes
from detector.check.inputs.report import Source

_BLOCK = re.compile(r'\s*(resource|module)\s+"([\w-]+)"(?:\s+"([\w-]+)")?')
_MODULE = re.compile(r"module\.[\w-]+(?=\.)")


class Sources:
    def __init__(self, root: Path, modules: dict[str, str]) -> None:
        """`root` is the folder in which Terraform ran, and `modules` gives each one's `source`."""
        self._root, self._modules = root, modules
        self._blocks = cache(_blocks)

    def place_of(self, address: str) -> Source | None:
        """The resource's block; or its module's, if it is deleted or in a remote module."""
        return self._find(address)[0]

    def text_of(self, address: str) -> str:
        """The source from the start of the resource's block, or nothing if that is not at hand."""
        return self._find(address)[1]

    def _find(self, address: str) -> tuple[Source | None, str]:
        rest, path, folder, call = without_indexes(address), "", self._root, None
        while module := _MODULE.match(rest):
            rest, path = rest[module.end() + 1 :], f"{path}.{module[0]}".lstrip(".")
            call, _ = self._blocks(folder).get(module[0], (call, ""))
            if not self._modules.get(path, "").startswith(("./", "../")):
                return call, ""
            folder = Path(os.path.normpath(folder / self._modules[path]))
        return self._blocks(folder).get(rest, (call, ""))


def _blocks(folder: Path) -> dict[str, tuple[Source, str]]:
    """The place and the text of each resource and module call, by its address."""
    found = {}
    for file in filter(Path.is_file, sorted(folder.glob("*.tf"))):
        lines = file.read_text("utf-8-sig", "replace").split("\n")
        starts = {at: block for at, line in enumerate(lines) if (block := _BLOCK.match(line))}
        for start, end in pairwise([*starts, len(lines)]):
            kind, first, second = starts[start].groups()
            name = f"module.{first}" if kind == "module" else f"{first}.{second}"
            found[name] = Source(str(file), start + 1), "\n".join(lines[start:end])
    return found
