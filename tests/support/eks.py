"""A stand-in for one EKS cluster's access entries, which moto lacks. It follows the API model."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

_NODE = {"username": "system:node:{{EC2PrivateDNSName}}", "kubernetesGroups": ["system:nodes"]}


class Cluster(HTTPServer):
    """`entries` and `policies` hold the requests that made them, by principal."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.entries, self.policies = {}, {}
        self.env = {"AWS_ENDPOINT_URL_EKS": f"http://127.0.0.1:{self.server_port}"}

    def answer(self, method, path, body):
        """The name of an error or None, and the answer."""
        principal, *rest = [*map(unquote, path.split("/")[4:])] or [body.pop("principalArn")]
        body.pop("clientRequestToken", None)
        if method == "POST" and not rest:
            if principal in self.entries:
                return "ResourceInUseException", {}
            if body.get("type", "STANDARD") != "STANDARD" and body.keys() & _NODE.keys():
                return "InvalidParameterException", {}
            self.entries[principal] = body
        if principal not in self.entries:
            return "ResourceNotFoundException", {}
        if not rest:
            return None, {"accessEntry": described(principal, self.entries[principal])}
        if method == "POST":
            self.policies.setdefault(principal, {})[body["policyArn"]] = body["accessScope"]
        scopes = self.policies.get(principal, {}).items()
        listed = [{"policyArn": arn, "accessScope": scope} for arn, scope in scopes]
        return None, {"associatedAccessPolicies": listed}


def described(principal, request):
    """An entry as EKS answers with it, filled in."""
    session = principal.replace(":iam:", ":sts:").replace(":role/", ":assumed-role/")
    filled = {"type": "STANDARD", "username": session + "/{{SessionName}}", "kubernetesGroups": []}
    filled |= _NODE if request.get("type", "STANDARD") != "STANDARD" else {}
    return filled | request | {"principalArn": principal, "accessEntryArn": "arn:aws:eks:::entry"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        error, answer = self.server.answer(self.command, self.path, body)
        self.send_response(400 if error else 200)
        if error:
            self.send_header("x-amzn-ErrorType", error)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@contextmanager
def serving_cluster():
    with Cluster() as cluster:
        threading.Thread(target=cluster.serve_forever, args=(0.01,), daemon=True).start()
        yield cluster
        cluster.shutdown()
