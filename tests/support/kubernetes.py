"""A real Kubernetes API server on loopback. It stores objects, and no controller acts on them.

One serves a whole run, however many workers that has. The first test to need it starts this module
as a program, which keeps the server until the last such test is done, or pytest has gone.
"""

import contextlib
import fcntl
import json
import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.servers import eventually, free_port, serving
from tests.support.tools import ETCD, HELM, KUBE_APISERVER, KUBECTL


class Cluster:
    def __init__(self, folder):
        self._folder = folder
        self.env = {
            "GOGC": "800",  # Collecting garbage is a quarter of a short Go program's time.
            "HOME": str(folder),
            "KUBECONFIG": str(folder / "kubeconfig"),
            "PATH": f"{KUBECTL.require().parent}{os.pathsep}{os.environ['PATH']}",
        }
        """With only these variables, kubectl and Helm know of this server alone."""

    def kubectl(self, *args, **options):
        return self._run(KUBECTL, *args, **options)

    def helm(self, *args, **options):
        return self._run(HELM, *args, **options)

    def create(self, *objects, flags=(), expect=0):
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        flags = ("--validate=false", "--filename=-", *flags)
        return self.kubectl("create", *flags, stdin=json.dumps(listed), expect=expect)

    def define(self, definitions, *others):
        """Creates custom resource definitions and other objects, unless a test has done so."""
        names = {definition["metadata"]["name"] for definition in definitions}
        if not (done := self._folder / min(names)).exists():
            self.create(*definitions, *others)
            eventually(lambda: names <= set(self.kubectl("api-resources", "--output=name").split()))
            done.touch()

    def _run(self, tool, *args, stdin=None, expect=0):
        """Its standard output; or if it is expected to fail, its standard error."""
        command = [tool.require(), *map(str, args)]
        result = subprocess.run(command, input=stdin, env=self.env, capture_output=True, text=True)
        assert expect in (None, result.returncode), result.stdout + result.stderr
        return result.stderr if expect else result.stdout


def definition(kind, group, *, namespaced, categories=(), version="v1beta1"):
    """A custom resource definition that takes any fields, `status` among them."""
    plural = f"{kind[:-1]}ies".lower() if kind.endswith("y") else f"{kind}s".lower()
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": {"kind": kind, "plural": plural, "categories": categories},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


def namespace(name, labels=None):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def pytest_collection_modifyitems(items):
    """Puts the server's tests first and together, since it costs CPU time while it is idle too."""
    items.sort(key=lambda item: "kubernetes" not in item.fixturenames)


@pytest.fixture
def kubernetes(request, tmp_path_factory):
    """The cluster, which tests take turns at. Each removes what another could trip over."""
    for tool in (ETCD, KUBE_APISERVER, KUBECTL):
        tool.require()
    base, is_worker = tmp_path_factory.getbasetemp(), hasattr(request.config, "workerinput")
    folder = (base.parent if is_worker else base) / "kubernetes"
    folder.mkdir(exist_ok=True)
    with (folder / "turns").open("a") as turns:
        fcntl.flock(turns, fcntl.LOCK_EX)
        try:
            if not (folder / "log").exists():
                tests = sum("kubernetes" in item.fixturenames for item in request.session.items)
                _start(folder, tests, os.getppid() if is_worker else os.getpid())
            assert (folder / "ready").exists(), (folder / "log").read_text()
            yield Cluster(folder)
        finally:
            turns.write(".")


def _start(folder, tests, pytest_pid):
    command = [sys.executable, "-m", __name__, str(folder), str(tests), str(pytest_pid)]
    with (folder / "log").open("w") as log:
        keeper = subprocess.Popen(
            command, cwd=Path(__file__).parents[2], stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    eventually(lambda: (folder / "ready").exists() or keeper.poll() is not None, 240)


def _keep(folder, tests, pytest_pid):
    with _serving(folder), contextlib.suppress(ProcessLookupError):
        (folder / "ready").touch()
        while (folder / "turns").stat().st_size < tests:
            os.kill(pytest_pid, 0)  # Sends nothing, and raises once pytest has gone.
            time.sleep(0.2)


@contextlib.contextmanager
def _serving(folder):
    token, port, store_port = secrets.token_hex(16), free_port(), free_port()
    url = f"https://127.0.0.1:{port}"
    store, peer = f"http://127.0.0.1:{store_port}", f"http://127.0.0.1:{free_port()}"
    server = {"server": url, "certificate-authority": str(folder / "apiserver.crt")}
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    (folder / "signing.key").write_bytes(_new_key())
    etcd = [
        ETCD.require(),
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    ]
    api_server = [
        KUBE_APISERVER.require(),
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        "--cert-dir=.",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        f"--service-account-issuer={url}",
        "--service-account-key-file=signing.key",
        "--service-account-signing-key-file=signing.key",
        "--service-cluster-ip-range=10.0.0.0/24",
        f"--version={_version()}-eks-test",  # The chart checks the storage classes only on EKS.
    ]
    with serving(etcd, store_port, cwd=folder), serving(api_server, port, cwd=folder):
        kubectl = Cluster(folder).kubectl
        eventually(lambda: kubectl("get", "--raw=/readyz", expect=None) == "ok" or time.sleep(0.5))
        yield


def _version():
    """The server's own, such as `v1.34.3`. It takes another only if that adds a suffix to this."""
    return subprocess.check_output([KUBE_APISERVER.require(), "--version"], text=True).split()[-1]


def _new_key():
    return ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


if __name__ == "__main__":
    _keep(Path(sys.argv[1]), *map(int, sys.argv[2:]))
