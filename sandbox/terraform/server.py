"""Serves the fake AWS and GKE on loopback."""

import threading
from contextlib import AbstractContextManager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from sandbox.processes import LOOPBACK, serving
from sandbox.terraform.fake_aws import FakeAws
from sandbox.terraform.fake_gke import FakeGke


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # Tofu creates many resources at a time.

    def __init__(self, gke: FakeGke) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self._aws, self._gke = FakeAws(), gke
        self._turn = threading.Lock()

    def answer(self, method: str, url: str, body: str) -> str:
        service, _, path = urlsplit(url).path.removeprefix("/").partition("/")
        with self._turn:
            match service:
                case "ec2":
                    return self._aws.ec2(body)
                case "iam":
                    return self._aws.iam(body)
                case "eks":
                    return self._aws.eks(method, path, body)
                case "gke":
                    return self._gke.answer(method, path, body)
                case _:
                    raise LookupError(url)


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def respond(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        try:
            status, answer = 200, self.server.answer(self.command, self.path, body)
        except LookupError as missing:
            status, answer = 404, f"The stand-in does not know {missing}."
        self.send_response(status)
        self.end_headers()
        self.wfile.write(answer.encode())

    do_GET = do_POST = respond  # noqa: N815

    def log_message(self, *_: Any) -> None:
        pass


def fake_clouds(gke: FakeGke) -> AbstractContextManager[str]:
    """Yields the server's URL."""
    return serving(_Server(gke))
