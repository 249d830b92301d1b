"""A loopback provider for both protocols. Prints its URL, then serves until standard input closes.

The prompt is the order: `KIND DELTAS PAUSE`, for `text` or `tool`, with that many seconds after each event.
"""

import json
import sys
import threading
import time
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORDS = ["The", " quick", " café", ",", " then", " a", " line", ".\n"]
FRAGMENT = 100


def deltas(kind, count):
    if kind == "text":
        return [WORDS[i % len(WORDS)] for i in range(count)]
    whole = '{"text":"' + "x" * (count * FRAGMENT - 11) + '"}'
    return [whole[at : at + FRAGMENT] for at in range(0, len(whole), FRAGMENT)]


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def completions(kind, texts):
    """Events with all the fields that OpenAI sends."""

    def event(choices, usage=None):
        head = {"id": "chatcmpl-" + "B" * 29, "object": "chat.completion.chunk", "created": 1750000000}
        head |= {"model": "gpt-4o-mini-2024-07-18", "service_tier": "default", "system_fingerprint": "fp_0123456789"}
        return f"data: {compact({**head, 'choices': choices, 'usage': usage})}\n\n"

    def delta(finish=None, **fields):
        return event([{"index": 0, "delta": fields, "logprobs": None, "finish_reason": finish}])

    yield delta(role="assistant", content="")
    if kind == "text":
        yield from (delta(content=text) for text in texts)
    else:
        call = {"index": 0, "id": "call_1", "type": "function", "function": {"name": "write", "arguments": ""}}
        yield delta(tool_calls=[call])
        yield from (delta(tool_calls=[{"index": 0, "function": {"arguments": text}}]) for text in texts)
    yield delta("stop" if kind == "text" else "tool_calls")
    yield event([], {"prompt_tokens": 9, "completion_tokens": len(texts), "total_tokens": 9 + len(texts)})
    yield "data: [DONE]\n\n"


def messages(kind, texts):
    def event(type, **fields):
        return f"event: {type}\ndata: {compact({'type': type, **fields})}\n\n"

    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-haiku-4-5", "content": []}
    yield event("message_start", message={**message, "usage": {"input_tokens": 9, "output_tokens": 1}})
    if kind == "text":
        block, type, field = {"type": "text", "text": ""}, "text_delta", "text"
    else:
        block = {"type": "tool_use", "id": "toolu_1", "name": "write", "input": {}}
        type, field = "input_json_delta", "partial_json"
    yield event("content_block_start", index=0, content_block=block)
    yield from (event("content_block_delta", index=0, delta={"type": type, field: text}) for text in texts)
    yield event("content_block_stop", index=0)
    reason = "end_turn" if kind == "text" else "tool_use"
    yield event("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": len(texts)})
    yield event("message_stop")


@cache
def frames(spell, kind, count):
    return [b"%x\r\n%s\r\n" % (len(data), data) for data in map(str.encode, spell(kind, deltas(kind, count)))]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]["content"]
        kind, count, pause = (prompt if isinstance(prompt, str) else prompt[0]["text"]).split()
        events = frames(messages if "/messages" in self.path else completions, kind, int(count))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
        *body, last = events if float(pause) else [b"".join(events)]
        for piece in body:
            self.wfile.write(piece)
            time.sleep(float(pause))
        self.wfile.write(last + b"0\r\n\r\n")


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    sys.stdin.read()
