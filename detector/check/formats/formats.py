"""The formats, by name."""

from io import StringIO
from typing import Literal

import orjson
from rich.console import Console

from detector.check.formats.data import describe_results
from detector.check.formats.github import github_lines
from detector.check.formats.markdown import render_markdown
from detector.check.formats.sarif import describe_as_sarif
from detector.check.formats.text import print_results
from detector.check.inputs.report import Results

Format = Literal["text", "json", "sarif", "github", "markdown"]


def render(results: Results, output: Format) -> bytes:
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
    match output:
        case "json":
            return orjson.dumps(describe_results(results), option=options)
        case "sarif":
            return orjson.dumps(describe_as_sarif(results), option=options)
        case "github":
            return "".join(f"{line}\n" for line in github_lines(results)).encode()
        case "markdown":
            return render_markdown(results).encode()
        case "text":
            text = StringIO()
            print_results(Console(file=text, markup=False, emoji=False, soft_wrap=True), results)
            return text.getvalue().encode()
