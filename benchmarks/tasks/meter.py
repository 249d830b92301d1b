"""A proxy in front of the model. It gives every agent the same settings and limits, and counts what each uses."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

MOST_STEPS = 6
SETTINGS = {"temperature": 0, "max_tokens": 256, "stream_options": {"include_usage": True}}
TOO_MANY_STEPS = json.dumps({"error": {"type": "invalid_request_error", "message": "No steps are left."}}).encode()


class Meter(ThreadingHTTPServer):
    def __init__(self, model: str) -> None:
        super().__init__(("127.0.0.1", 0), Forward)
        self.model = model
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reset()

    def reset(self) -> None:
        self.steps = 0
        self.tokens = 0
        self.messages: list[Any] = []
        """The history in the newest request."""

    def ask(self, method: str, path: str, body: bytes | None = None) -> tuple[int, str, bytes]:
        connection = HTTPConnection(self.model)
        try:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.headers["Content-Type"], response.read()
        finally:
            connection.close()

    def step(self, path: str, request: dict[str, Any]) -> tuple[int, str, bytes]:
        self.messages = request["messages"]
        if self.steps == MOST_STEPS:
            return 400, "application/json", TOO_MANY_STEPS
        self.steps += 1
        request.pop("max_completion_tokens", None)
        status, kind, body = self.ask("POST", path, json.dumps(request | SETTINGS).encode())
        events = [json.loads(line.removeprefix(b"data: ")) for line in body.splitlines() if line.startswith(b"data: {")]
        self.tokens += sum(event["usage"]["total_tokens"] for event in events if event.get("usage"))
        return status, kind, body


class Forward(BaseHTTPRequestHandler):
    server: Meter

    def do_GET(self) -> None:
        self.answer(*self.server.ask("GET", self.path))

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(*self.server.step(self.path, request))

    def answer(self, status: int, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Keep the report free of request lines."""


@contextmanager
def metered(model: str) -> Iterator[Meter]:
    """Serve a meter for the model at `HOST:PORT`."""
    with Meter(model) as meter:
        threading.Thread(target=meter.serve_forever, daemon=True).start()
        try:
            yield meter
        finally:
            meter.shutdown()
