"""A real Kubernetes API server on loopback. It stores objects, and no controller acts on them."""

import json
import os
import secrets
import subprocess

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.servers import eventually, free_port, serving
from tests.support.tools import ETCD, KUBE_APISERVER, KUBECTL


class Cluster:
    def __init__(self, folder, url, token):
        self._kubectl = KUBECTL.require()
        server = {"server": url, "certificate-authority": str(folder / "apiserver.crt")}
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        self.env = {
            "KUBECONFIG": str(folder / "kubeconfig"),
            "KUBECACHEDIR": str(folder / "cache"),
            "PATH": f"{self._kubectl.parent}{os.pathsep}{os.environ['PATH']}",
        }
        """With these variables, kubectl and Helm know of this server alone."""

    def kubectl(self, *args, stdin=None, check=True):
        options = {"env": os.environ | self.env, "capture_output": True, "text": True}
        result = subprocess.run([self._kubectl, *args], input=stdin, **options)
        assert not (check and result.returncode), result.stderr
        return result.stdout

    def create(self, *objects):
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("create", "--validate=false", "--filename=-", stdin=json.dumps(listed))

    def define(self, *definitions):
        """Creates custom resource definitions, and waits until kubectl can find their kinds."""
        self.create(*definitions)
        names = {each["metadata"]["name"] for each in definitions}
        eventually(lambda: names <= set(self.kubectl("api-resources", "--output=name").split()))


def definition(kind, group, *, namespaced, categories=()):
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
            "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    """An empty cluster, which the tests of a module share."""
    folder, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex(16)
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    (folder / "signing.key").write_bytes(_new_key())
    port, store_port = free_port(), free_port()
    url = f"https://127.0.0.1:{port}"
    store, peer = (f"http://127.0.0.1:{each}" for each in (store_port, free_port()))
    cluster = Cluster(folder, url, token)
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
    ]
    with serving(etcd, store_port, cwd=folder), serving(api_server, port, cwd=folder):
        eventually(lambda: cluster.kubectl("get", "--raw=/readyz", check=False) == "ok", 120)
        yield cluster


def _new_key():
    return ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
