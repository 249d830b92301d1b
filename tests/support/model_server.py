"""A scripted model on loopback, speaking openai-completions and Messages.

with ModelServer() as model:
    model.will(call("read", file_path="a.txt"), "Done.")
    run([DSH, "--profile", "headless", "--patch", model.patch(folder), "Read a.txt"])
    assert model.requests[1].results == [...]
"""

import json
import re
import sys
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import anyio

PATIENCE = 120
_ids = count(1)


class Gate:
    """Put one among a reply's pieces: the stream pauses there until `open()`."""

    def __init__(self):
        self.reached = threading.Event()
        self._opened = threading.Event()

    def open(self):
        self._opened.set()

    def wait(self):
        assert self.reached.wait(PATIENCE), "no stream reached the gate"

    async def arrival(self):
        await anyio.to_thread.run_sync(self.wait, abandon_on_cancel=True)


@dataclass
class Call:
    name: str
    arguments: str
    id: str = field(default_factory=lambda: f"call_{next(_ids)}")


def call(name, /, **arguments):
    return Call(name, json.dumps(arguments))


@dataclass
class Think:
    text: str


class Drop:
    """A piece at which the connection is cut."""


class Say:
    """A reply, streamed a piece at a time: text, `Think`, `Call`, `Gate` or `Drop`."""

    def __init__(self, *pieces, tokens=(10, 5), cut_off=False):
        self.pieces = pieces
        self.tokens = tokens
        self.cut_off = cut_off


@dataclass
class Fail:
    status: int
    message: str = "scripted failure"
    headers: dict = field(default_factory=dict)


@dataclass
class Received:
    """One request. `system`, `texts`, `results` and `tools` read alike in both protocols."""

    path: str
    headers: dict
    """With names in lower case."""
    body: dict
    size: int
    port: int
    """The client's, which tells connections apart."""

    @property
    def key(self):
        return self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def system(self):
        first = self.messages[0]
        return _text(first["content"] if first["role"] in ("system", "developer") else self.body.get("system"))

    def texts(self, role="user"):
        """What *role* said. Chat completions join the user's messages with two blank lines, which this undoes."""
        texts = [text for m in self.messages if m["role"] == role and (text := _text(m.get("content")))]
        if role == "assistant":
            return [text for text in texts if text != "I have the results."]  # only there for a chat template's sake
        return [piece for text in texts for piece in re.split(r"\n\n\n(?!\n)", text)]

    @property
    def results(self):
        blocks = [block for m in self.messages if isinstance(m.get("content"), list) for block in m["content"]]
        found = [m for m in self.messages if m["role"] == "tool"] + [b for b in blocks if b["type"] == "tool_result"]
        return [_text(result.get("content")) for result in found]


def _text(content):
    return content if isinstance(content, str) else "\n".join(b["text"] for b in content or () if b["type"] == "text")


class ModelServer(ThreadingHTTPServer):
    """Answers from the queue that `will` fills, then from `reply(request)`.

    A reply is a `Say`, a `Fail`, one piece, or a function of the request that gives one of those.
    """

    request_queue_size = 1024
    block_on_close = False

    def __init__(self, reply=None, record=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reply = reply or (lambda request: Fail(400, "the script has no more replies"))
        self.record = record
        self.requests = []
        self.queue = deque()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)

    def will(self, *replies):
        self.queue.extend(replies)

    @property
    def env(self):
        """Variables that point DeepSeek's route, in dsh or DSH, at this server."""
        return {"DEEPSEEK_BASE_URL": self.url, "DEEPSEEK_API_KEY": "sk-mock"}

    def rows(self, api="openai-completions", window=128_000, **provider):
        """A layer that makes this server the default model, `mock/m`."""
        base = self.url + ("/v1" if api == "openai-completions" else "")
        route = {"api": api, "baseURL": base, "models": [{"id": "m", "contextWindow": window}], **provider}
        return [
            {"id": "llm-providers", "config": {"providers": {"mock": route}}},
            {"id": "agent-default-model", "config": {"provider": "mock", "model": "m"}},
        ]

    def patch(self, folder, *more, **options):
        """Write `rows()`, and any more, to a file in *folder*; gives its path, for `--patch`."""
        path = folder / "model.patch.yml"
        path.write_text(json.dumps([*self.rows(**options), *more], indent=1))
        return str(path)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def log_message(self, *args):
        pass

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(self.path, headers, json.loads(raw), len(raw), self.client_address[1])
        if self.server.record:
            self.server.requests.append(request)
        try:
            reply = self.server.queue.popleft()
        except IndexError:
            reply = self.server.reply
        while callable(reply):
            reply = reply(request)
        if isinstance(reply, Fail):
            self._fail(reply)
        else:
            protocol = _completions if "/chat/completions" in self.path else _messages
            self._stream(protocol(reply if isinstance(reply, Say) else Say(reply), request.body.get("model")))

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _fail(self, reply):
        body = json.dumps({"type": "error", "error": {"type": "error", "message": reply.message}}).encode()
        self._start(reply.status, {"Content-Type": "application/json", "Content-Length": len(body), **reply.headers})
        self.wfile.write(body)

    def _stream(self, events):
        self._start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in events:
            if isinstance(event, Gate):
                self.wfile.flush()
                event.reached.set()
                event._opened.wait(PATIENCE)
            elif isinstance(event, Drop):
                self.close_connection = True
                return
            else:
                data = event.encode()
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")


def _completions(reply, model):
    def chunk(delta, finish=None, **more):
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
        data = {"id": "mock", "object": "chat.completion.chunk", "created": 0, "model": model, "choices": choices}
        return f"data: {json.dumps(data | more)}\n\n"

    yield chunk({"role": "assistant"})
    calls = 0
    for piece in reply.pieces:
        if isinstance(piece, str):
            yield chunk({"content": piece})
        elif isinstance(piece, Think):
            yield chunk({"reasoning_content": piece.text})
        elif isinstance(piece, Call):
            function = {"name": piece.name, "arguments": piece.arguments}
            yield chunk({"tool_calls": [{"index": calls, "id": piece.id, "type": "function", "function": function}]})
            calls += 1
        else:
            yield piece
    yield chunk({}, "length" if reply.cut_off else "tool_calls" if calls else "stop")
    sent, made = reply.tokens
    yield chunk(None, usage={"prompt_tokens": sent, "completion_tokens": made, "total_tokens": sent + made})
    yield "data: [DONE]\n\n"


def _messages(reply, model):
    def event(type, **data):
        return f"event: {type}\ndata: {json.dumps({'type': type, **data})}\n\n"

    def close():
        if kind is Think:
            yield event("content_block_delta", index=index, delta={"type": "signature_delta", "signature": "c2ln"})
        if kind:
            yield event("content_block_stop", index=index)

    usage = {"input_tokens": reply.tokens[0], "output_tokens": 0}
    head = {"id": "mock", "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage}
    yield event("message_start", message=head)
    index, kind = -1, None
    for piece in reply.pieces:
        if isinstance(piece, str):
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": piece}
        elif isinstance(piece, Think):
            block, delta = {"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": piece.text}
        elif isinstance(piece, Call):
            block = {"type": "tool_use", "id": piece.id, "name": piece.name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": piece.arguments}
        else:
            yield piece
            continue
        if type(piece) is not kind or kind is Call:
            yield from close()
            index, kind = index + 1, type(piece)
            yield event("content_block_start", index=index, content_block=block)
        yield event("content_block_delta", index=index, delta=delta)
    yield from close()
    calls = any(isinstance(piece, Call) for piece in reply.pieces)
    stop = "max_tokens" if reply.cut_off else "tool_use" if calls else "end_turn"
    yield event("message_delta", delta={"stop_reason": stop}, usage={"output_tokens": reply.tokens[1]})
    yield event("message_stop")
