"""The manual: its examples print what it shows, and what it links to and names exists."""

import os
import re
import shlex
import subprocess
from urllib.request import ProxyHandler, build_opener

import pytest
import typer

from detector.cli import app
from tests.support.command import DETECTOR, detector
from tests.support.forked import Forked
from tests.support.servers import eventually, free_port
from tests.support.shared import REPOSITORY

PAGES = {
    str(path.relative_to(REPOSITORY)): path.read_text()
    for path in sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")])
}
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page, language):
    found = CODE_BLOCK.findall(PAGES[page])
    return [code.replace("\\\n", "") for kind, code in found if kind == language]


def examples(page):
    """Each command after a `$`, with the output that the page shows for it."""
    found = re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")))
    assert found
    return found


def is_shown(output, shown):
    """Whether `shown` is the output, where `...` is any lines, or within a line any text."""
    pattern = "".join(
        r"(?:.*\n)*" if line.strip() == "..." else re.escape(line).replace(r"\.\.\.", ".*") + "\n"
        for line in shown.splitlines()
    )
    return re.fullmatch(pattern + "\n?", output) is not None


def output_of(command, folder):
    program, *args = shlex.split(command, comments=True)
    if program == "detector":
        return detector(*args, cwd=folder).stdout
    return subprocess.check_output(["bash", "-c", command], cwd=folder, text=True)


def run_examples(found, folder):
    for command, shown in found:
        output = output_of(command, folder)
        assert is_shown(output, shown), f"$ {command}\n{output}"


@pytest.fixture
def clone(tmp_path):
    """A folder to write in, which has what the examples read from a clone."""
    for name in ("docs", "tests"):
        (tmp_path / name).symlink_to(REPOSITORY / name)
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["README.md", "docs/denied.md", "docs/access.md", "docs/diagnosis.md"]
)
def test_the_examples_print_what_is_shown(page, clone):
    run_examples(examples(page), clone)


def test_make_knows_the_readmes_commands():
    """They install from the network, so they are only planned. `test_demo.py` runs the demo."""
    (commands,) = blocks("README.md", "sh")
    demo, test = (output_of(f"MAKEFLAGS=n {line}", REPOSITORY) for line in commands.splitlines())
    assert "detector demo" in demo
    assert "pytest" in test


@pytest.mark.slow
def test_the_tutorial_leads_to_a_page_and_its_resolve(clone):
    *before, (serve, first_page), (fix, _), (listing, restored) = examples("docs/tutorial.md")
    run_examples(before, clone)

    address = f"127.0.0.1:{free_port()}"
    (config,) = blocks("docs/tutorial.md", "yaml")
    (clone / "detector.yaml").write_text(f"{config}listen: {address}\n")
    (log := clone / "log").touch()
    service = Forked([DETECTOR, *serve.split()[1:]], env=dict(os.environ), cwd=clone, stderr=log)
    try:
        service.give_input(b"")
        first_page = first_page.replace("127.0.0.1:9743", address)
        eventually(lambda: is_shown(log.read_text(), first_page), what=log.read_text)
        incident = re.search(r'"incident": "(\w+)"', first_page)[1]
        with build_opener(ProxyHandler({})).open(f"http://{address}/incidents/{incident}") as page:
            assert "detector restore" in page.read().decode()
        output_of(fix, clone)
        eventually(lambda: '"kind": "resolve"' in log.read_text(), what=log.read_text)
        # The guides' examples of `backup` and `doctor` go on from the tutorial.
        guides = [*examples("docs/upgrade.md"), *examples("docs/deploy.md")]
        run_examples([(listing, restored), *guides], clone)
    finally:
        service.kill()
        service.wait()


def options_of(words):
    """The options of the command that the words begin with, such as `silence add`."""
    command = typer.main.get_command(app)
    context = typer.Context(command)
    while words and hasattr(command, "resolve_command"):
        _, command, words = command.resolve_command(context, words)
    return {name for parameter in command.params for name in parameter.opts}


@pytest.mark.slow
def test_each_command_and_option_that_is_shown_exists():
    text = "".join(PAGES.values()).replace("\\\n", "")
    commands = set(re.findall(r"(?m)(?:^|`|\$ |\| |-- )detector ([a-z][^`|#\n]*)", text))
    assert len(commands) > 40
    for command in commands:
        assert set(re.findall(r"--[a-z-]+", command)) <= options_of(command.split()), command


def anchors_of(text):
    headings = re.findall(r"(?m)^#+ (.*)", CODE_BLOCK.sub("", text))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_each_link_leads_to_a_file_and_a_heading(page):
    here = REPOSITORY / page
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = here.parent / path if path else here
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target.read_text()), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if f"]({page})" not in PAGES["README.md"]] == ["README.md"]


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_each_module_that_is_named_exists(page):
    folders = (REPOSITORY / "detector", REPOSITORY / "tests")
    modules = [str(path) for folder in folders for path in folder.rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", PAGES[page])
    assert named
    assert [name for name in named if not any(m.endswith(f"/{name}") for m in modules)] == []
