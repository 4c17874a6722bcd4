"""The real AWS CLI, loaded once and forked for each call, since a start takes half a second.

`path_with_aws` puts a small `aws` on the PATH. That hands its arguments, environment and open
files to this script, which the CLI's own Python runs as a server.
"""

import atexit
import functools
import gc
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

_CLIENT = """#!{python} -IS
import json, os, socket, sys
with socket.socket(socket.AF_UNIX) as server:
    server.connect({address!r})
    socket.send_fds(server, [b" "], [0, 1, 2])
    server.sendall(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]).encode())
    server.shutdown(socket.SHUT_WR)
    sys.exit(int(server.recv(8)))
"""


@functools.cache
def path_with_aws(cli):
    """A PATH on which `aws` runs this CLI."""
    folder = tempfile.TemporaryDirectory()
    address, client = f"{folder.name}/socket", Path(folder.name, "aws")
    client.write_text(_CLIENT.format(python=sys.executable, address=address))
    client.chmod(0o755)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        command = [cli.with_name("python"), "-P", __file__]
        server = subprocess.Popen(command, stdin=listener, stdout=subprocess.DEVNULL)
    atexit.register(folder.cleanup)
    atexit.register(server.kill)
    return f"{folder.name}{os.pathsep}{os.environ['PATH']}"


def _serve(listener):
    from awscli.clidriver import create_clidriver

    driver = create_clidriver()
    driver.session.get_available_services()
    for service in ("iam", "sts"):
        # Only for the files that it reads: this client and its credentials go with `other`.
        other = create_clidriver().session
        other.register_component("data_loader", driver.session.get_component("data_loader"))
        other.create_client(service)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.disable()
    while True:
        with listener.accept()[0] as client:
            if os.fork() == 0:
                try:
                    client.sendall(b"%d" % _run(driver, client))
                finally:
                    os._exit(0)


def _run(driver, client):
    """Makes one call as the client's process would, and returns its exit status."""
    for number, file in enumerate(socket.recv_fds(client, 1, 3)[1]):
        os.dup2(file, number)
    arguments, environment, folder = json.load(client.makefile())
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    try:
        return driver.main(arguments)
    except SystemExit as stop:  # As for an argument that it does not know.
        return stop.code
    finally:
        sys.stdout.flush()
        sys.stderr.flush()


if __name__ == "__main__":
    _serve(socket.socket(fileno=os.dup(0)))
