"""What the chart makes of a cluster's storage classes, from a stand-in for Kubernetes's API."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.deploy.test_helm import template

STORAGE = "storage.k8s.io/v1"
EKS = "v1.33.4-eks-e386d34"
KINDS = {
    "/api/v1": ["ConfigMap", "PersistentVolumeClaim", "Service", "ServiceAccount"],
    "/apis/apps/v1": ["Deployment"],
}
NO_CLASS = {
    "persistence": {"storageClass": ""},
    **{each: {"enabled": False} for each in ("ingress", "serviceMonitor", "prometheusRule")},
}


def resource(name, kind, namespaced=True):
    return {"name": name, "kind": kind, "namespaced": namespaced}


@pytest.fixture
def cluster(tmp_path):
    """The flags that aim Helm at it, and the annotations of its one class."""
    annotations = {}
    apps = {"name": "apps", "versions": [{"groupVersion": "apps/v1", "version": "v1"}]}
    answers = {
        "/version": {"major": "1", "minor": "33", "gitVersion": EKS},
        "/api": {"versions": ["v1"]},
        "/apis": {"groups": [apps]},
        **{
            path: {"resources": [resource(f"{kind.lower()}s", kind) for kind in kinds]}
            for path, kinds in KINDS.items()
        },
        f"/apis/{STORAGE}": {"resources": [resource("storageclasses", "StorageClass", False)]},
        f"/apis/{STORAGE}/storageclasses": {
            "apiVersion": STORAGE,
            "kind": "StorageClassList",
            "items": [{"metadata": {"name": "gp2", "annotations": annotations}}],
        },
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = answers.get(self.path.partition("?")[0])
            self.send_response(200 if answer else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer or {}).encode())

    (kubeconfig := tmp_path / "kubeconfig").touch(0o600)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        address = f"--kube-apiserver=http://127.0.0.1:{server.server_port}"
        flags = ("--dry-run=server", "--disable-openapi-validation", f"--kube-version={EKS}")
        yield (*flags, f"--kubeconfig={kubeconfig}", address), annotations
        server.shutdown()


def test_a_first_install_on_eks_is_refused_if_its_claim_could_never_be_bound(cluster):
    flags, annotations = cluster
    assert "persistence.storageClass (there is: gp2)" in template(NO_CLASS, *flags, expect=1)
    assert "PersistentVolumeClaim" in template(NO_CLASS, *flags, "--is-upgrade")
    assert "PersistentVolumeClaim" in template(NO_CLASS, f"--kube-version={EKS}")  # As in Argo CD.
    annotations["storageclass.kubernetes.io/is-default-class"] = "true"
    assert "PersistentVolumeClaim" in template(NO_CLASS, *flags)
