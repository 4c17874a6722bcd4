"""The real AWS CLI, kept loaded in one process: starting it for each call takes most of a second.

Run as a script by the CLI's own Python, it reads one command's arguments after another from a
pipe, and writes what each prints to files.
"""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

_FUNCTION = """aws() {{
  printf '%s\\0' "$@" >{0}/arguments; echo >{0}/asked; read -r status <{0}/answered
  cat {0}/out; cat {0}/err >&2; return "$status"
}}
"""


@contextlib.contextmanager
def warm_aws(cli, folder, env):
    """Gives the text of a shell function `aws`, which calls with the credentials in `env`."""
    folder.mkdir()
    for name in ("asked", "answered"):
        os.mkfifo(folder / name)
    command = [cli.with_name("python"), "-P", __file__, folder]
    with subprocess.Popen(command, env=os.environ | env) as process:
        try:
            yield _FUNCTION.format(folder)
        finally:
            process.kill()


def _serve(folder):
    from awscli.clidriver import create_clidriver

    loader = create_clidriver().session.get_component("data_loader")
    while (folder / "asked").read_text():
        arguments = (folder / "arguments").read_text().split("\0")[:-1]
        driver = create_clidriver()
        driver.session.register_component("data_loader", loader)
        with (
            (folder / "out").open("w") as out,
            (folder / "err").open("w") as err,
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
        ):
            status = driver.main(arguments)
        (folder / "answered").write_text(f"{status}\n")


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
