"""Requests to a running service, with no redirect followed."""

import http.client
from json import dumps, loads
from typing import NamedTuple
from urllib.parse import urlencode


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return loads(self.text)


def send(running, method, path, headers=None, *, json=None, form=None, body=None):
    headers = dict(headers or {})
    if form is not None:
        body, headers["Content-Type"] = urlencode(form), "application/x-www-form-urlencoded"
    elif json is not None:
        body, headers["Content-Type"] = dumps(json), "application/json"
    connection = http.client.HTTPConnection(running.url.removeprefix("http://"), timeout=60)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read().decode())
    finally:
        connection.close()


def bearer(token):
    return {"Authorization": f"Bearer {token}".encode()}


def sign_in(running, headers=None, **form):
    return send(running, "POST", "/login", headers, form=form)


def session(running, token):
    """The header of a browser that has signed in."""
    return {"Cookie": sign_in(running, token=token).headers["Set-Cookie"].partition(";")[0]}
