"""A loopback server that plays any provider through one tool conversation, well enough for other clients too."""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.adapters.wires import Seen, frame, saying, sse
from tests.support.model_server import Call, Say, Think, _completions, _messages

THOUGHT, SIGNATURE = "I should look.", "c2ln"
STEPS = [
    ("Looking.", [("callAAAA1", '{"path":"a"}'), ("callBBBB2", '{"path":"b"}')]),
    ("", [("callCCCC3", '{"path":"c"}')]),
    ("Done.", []),
]
"""The text and the calls of each reply. Each begins with a thought, unless the conversation's name ends in `plain`."""


@contextmanager
def any_provider():
    """Gives its URL, and the requests of each conversation. A conversation's name is the first part of its paths."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.seen = defaultdict(list)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.seen
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def log_message(self, *args):
        pass

    def do_POST(self):
        name = self.path.split("/")[1]
        path = self.path.removeprefix(f"/{name}")
        headers = {key.lower(): value for key, value in self.headers.items()}
        seen = self.server.seen[name]
        seen.append(Seen("POST", path, headers, self.rfile.read(int(headers["content-length"]))))
        body = _reply(path, len(seen) - 1, thinks=not name.endswith("plain"))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _reply(path, step, thinks):
    text, calls = STEPS[step]
    if "/responses" in path:
        return _responses(step, text, calls, thinks)
    if "GenerateContent" in path or "/converse" in path:
        api = "bedrock-converse-stream" if "/converse" in path else "google-generative-ai"
        signed = "google" in api or "claude" in path
        thought = (THOUGHT, SIGNATURE if signed else "") if thinks else None
        body = saying(
            api, *filter(None, [text]), calls=[(id, "read", [written]) for id, written in calls], thought=thought
        )
        return body.replace(frame("messageStart", {}), frame("messageStart", {"role": "assistant"}))
    pieces = [Think(THOUGHT) if thinks else None, text, *(Call("read", written, id) for id, written in calls)]
    speak = _completions if "/chat/completions" in path else _messages
    body = "".join(speak(Say(*filter(None, pieces)), None))
    if "api.mistral.ai" in path:
        parts = [{"type": "thinking", "thinking": [{"type": "text", "text": THOUGHT}]}]
        body = body.replace(json.dumps({"reasoning_content": THOUGHT}), json.dumps({"content": parts}))
    return body.encode()


def _responses(step, text, calls, thinks):
    items = []
    if thinks:
        summary = [{"type": "summary_text", "text": THOUGHT}]
        items.append({"type": "reasoning", "id": f"rs_{step}", "summary": summary, "encrypted_content": SIGNATURE})
    if text:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        items.append({"type": "message", "id": f"msg_{step}", "role": "assistant", "content": content})
    for id, written in calls:
        items.append({"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": "read", "arguments": written})
    events = [
        {"type": f"response.output_item.{stage}", "output_index": index, "item": item}
        for index, item in enumerate(items)
        for stage in ("added", "done")
    ]
    return sse(*events, {"type": "response.completed", "response": {"id": "r", "status": "completed", "output": items}})
