"""A loopback model that costs next to nothing however long the request. It prints its URL, and ends with its input.

POST /order sets what the next turn gets: `steps` calls of the tool `look`, or `deltas` pieces of text that each tell
when they were sent. GET /times gives the arrival of each request since then. A request without tools gets a few words.
"""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

order, times = {}, []


def pieces(body):
    """The deltas of the reply."""
    if b'"tools":' not in body:
        yield {"content": "Many files were looked at."}
        return
    times.append(time.monotonic())
    if (step := len(times)) <= order.get("steps", 0):
        time.sleep(order.get("pause", 0))
        function = {"name": "look", "arguments": json.dumps({"page": step})}
        yield {"tool_calls": [{"index": 0, "id": f"call_{step}", "type": "function", "function": function}]}
        return
    for _ in range(order.get("deltas", 0)):
        yield {"content": f"{time.monotonic()} "}
        time.sleep(order["pause"])
    yield {"content": "Done."}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.send_json(times)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/order":
            order.clear()
            order.update(json.loads(body))
            times.clear()
            return self.send_json({})
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 9, "total_tokens": len(body) // 4 + 9}
        reply = {"id": f"reply-{time.monotonic_ns()}", "created": 1, "model": "m"}
        if b'"stream":true' not in body:
            [piece] = pieces(body)
            choice = {"index": 0, "message": {"role": "assistant", **piece}, "finish_reason": ending(piece)}
            return self.send_json({**reply, "object": "chat.completion", "choices": [choice], "usage": usage})
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
        for piece in pieces(body):
            self.wfile.write(frame(json.dumps({**reply, "choices": [{"index": 0, "delta": piece}]})))
        last = {**reply, "choices": [{"index": 0, "delta": {}, "finish_reason": ending(piece)}], "usage": usage}
        self.wfile.write(frame(json.dumps(last)) + frame("[DONE]") + b"0\r\n\r\n")

    def send_json(self, value):
        data = json.dumps(value).encode()
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(data)
        self.wfile.write(head + data)


def ending(piece):
    return "tool_calls" if "tool_calls" in piece else "stop"


def frame(text):
    data = f"data: {text}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(data), data)


class Server(ThreadingHTTPServer):
    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # that is a worker being killed
            super().handle_error(request, address)


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    sys.stdin.read()
