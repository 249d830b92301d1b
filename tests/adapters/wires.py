"""A loopback server that sends exactly the bytes it is told to, and the seam in front of it."""

import asyncio
import json
import struct
import zlib
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from dsh_core import Tree
from dsh_llm.seam import LLM, Message, Request

APIS = [
    "openai-completions",
    "anthropic-messages",
    "openai-responses",
    "google-generative-ai",
    "bedrock-converse-stream",
]
KEY = "sk-test-0123456789"


@dataclass
class Answer:
    pieces: object = ()
    """Bytes, or an iterable of bytes and of coroutine functions to wait for."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    end: str = "whole"
    """Or `cut`, which drops the connection, or `hang`, which waits for the client to."""


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


class Server:
    def __init__(self):
        self.answers = []
        """Taken in turn; the last is repeated."""
        self.seen = []
        self.connections = 0
        self.hung_up = asyncio.Event()
        self._tasks = set()

    def will(self, *answers):
        self.answers = [answer if isinstance(answer, Answer) else Answer(answer) for answer in answers]

    @asynccontextmanager
    async def running(self, ssl=None):
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=ssl, backlog=1024)
        self.url = f"http{'s' if ssl else ''}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield self
        finally:
            server.close()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks)

    async def _serve(self, reader, writer):
        self.connections += 1
        self._tasks.add(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while await self._exchange(reader, writer):
                pass
        self.hung_up.set()
        writer.close()

    async def _exchange(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        raw = await reader.readexactly(int(headers.get("content-length", 0)))
        self.seen.append(Seen(*first.split()[:2], headers, raw))
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if answer.status:
            head = {"content-type": "text/event-stream", "transfer-encoding": "chunked", **answer.headers}
            writer.write(f"HTTP/1.1 {answer.status} X\r\n".encode())
            writer.write("".join(f"{name}: {value}\r\n" for name, value in head.items()).encode() + b"\r\n")
        for piece in [answer.pieces] if isinstance(answer.pieces, bytes) else answer.pieces:
            if callable(piece):
                await piece()
            elif piece:
                writer.write(b"%x\r\n%s\r\n" % (len(piece), piece))
                await writer.drain()
                for _ in range(3):  # enough turns of the loop for the client to read this piece alone
                    await asyncio.sleep(0)
        if answer.end == "hang":
            await reader.read()
        elif answer.end == "whole":
            writer.write(b"0\r\n\r\n")
        return answer.end == "whole"


class Seam:
    def __init__(self, tree):
        self.tree = tree

    async def ask(self, *messages, provider="test", model="m", **options):
        with self.tree.lease() as gen:
            request = Request(provider, model, messages or (Message.user("Hi"),), **options)
            return await gen[LLM].prepare(gen, request).complete()


@asynccontextmanager
async def seam(providers, deepseek=None):
    rows = [
        {"id": "credentials", "name": "dsh_credentials.store:credentials"},
        {"id": "llm", "name": "dsh_llm.service:llm"},
        {"id": "llm-deepseek", "name": "dsh_adapters.deepseek:deepseek", "config": deepseek or {}},
        {"id": "llm-providers", "name": "dsh_adapters.providers:providers", "config": {"providers": providers}},
    ]
    async with Tree.open(rows) as tree:
        yield Seam(tree)


def at(server, api, **settings):
    """The seam, with the provider `test` speaking *api* to *server*."""
    return seam({"test": {"api": api, "baseURL": server.url, "apiKeyEnv": "TEST_KEY", **settings}})


def stored(message):
    """A message after a trip through the session log."""
    return Message.from_json(json.loads(json.dumps(message.to_json())))


def sse(*events):
    lines = (event if isinstance(event, str) else json.dumps(event, ensure_ascii=False) for event in events)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def frame(kind, payload, message_type="event"):
    names = {":message-type": message_type, f":{message_type}-type": kind}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + b"\x07" + len(value).to_bytes(2) + value.encode()
        for name, value in names.items()
    )
    body = json.dumps(payload, ensure_ascii=False).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    whole = prelude + zlib.crc32(prelude).to_bytes(4) + headers + body
    return whole + zlib.crc32(whole).to_bytes(4)


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def spoken(api, texts=(), calls=(), thought=None, cut_short=False, usage=(7, 3)):
    """A reply as `(content, ending)` bytes. A call is `(id, name, fragments)`; a thought is `(text, signature)`."""
    return _SPEAKERS[api](texts, calls, thought, cut_short, usage)


def saying(api, *texts, **more):
    return b"".join(spoken(api, texts, **more))


def _completions(texts, calls, thought, cut_short, tokens):
    events = []
    if thought:
        details = [{"type": "reasoning.text", "text": thought[0], "signature": thought[1], "index": 0}]
        events.append(delta(reasoning=thought[0], reasoning_details=details))
    events += [delta(content=text) for text in texts]
    for index, (id, name, fragments) in enumerate(calls):
        events.append(delta(tool_calls=[{"index": index, "id": id, "function": {"name": name}}]))
        events += [delta(tool_calls=[{"index": index, "function": {"arguments": text}}]) for text in fragments]
    usage = {"choices": [], "usage": {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}}
    return sse(*events), sse(delta("length" if cut_short else "stop"), usage, "[DONE]")


def _anthropic(texts, calls, thought, cut_short, tokens):
    blocks = [({"type": "thinking"}, [{"thinking": thought[0]}, {"signature": thought[1]}])] if thought else []
    blocks += [({"type": "text", "text": ""}, [{"text": text} for text in texts])] if texts else []
    for id, name, fragments in calls:
        blocks.append(({"type": "tool_use", "id": id, "name": name}, [{"partial_json": text} for text in fragments]))
    events = [{"type": "message_start", "message": {"id": "msg_1", "usage": {"input_tokens": tokens[0]}}}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": part} for part in deltas]
        events.append({"type": "content_block_stop", "index": index})
    reason = {"stop_reason": "max_tokens" if cut_short else "end_turn"}
    ending = {"type": "message_delta", "delta": reason, "usage": {"output_tokens": tokens[1]}}
    return sse(*events), sse(ending, {"type": "message_stop"})


def _responses(texts, calls, thought, cut_short, tokens):
    items = []
    if thought:
        summary = [{"type": "summary_text", "text": thought[0]}]
        item = {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": thought[1]}
        items.append((item, "reasoning_summary_text", [thought[0]]))
    items += [({"type": "message", "id": "msg_1"}, "output_text", texts)] if texts else []
    for id, name, fragments in calls:
        items.append(
            ({"type": "function_call", "id": "fc_1", "call_id": id, "name": name}, "function_call_arguments", fragments)
        )
    events = [{"type": "response.created"}]
    for index, (item, kind, deltas) in enumerate(items):
        events.append({"type": "response.output_item.added", "output_index": index, "item": item})
        events += [{"type": f"response.{kind}.delta", "output_index": index, "delta": text} for text in deltas]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    response = {"id": "resp_1", "usage": {"input_tokens": tokens[0], "output_tokens": tokens[1]}}
    return sse(*events), sse(
        {"type": "response.incomplete" if cut_short else "response.completed", "response": response}
    )


def _google(texts, calls, thought, cut_short, tokens):
    parts = [{"text": text} for text in texts]
    parts += [{"functionCall": {"id": id, "name": name, "args": json.loads("".join(f))}} for id, name, f in calls]
    if thought:
        parts.insert(0, {"text": thought[0], "thought": True})
        next((part for part in parts if "functionCall" in part), parts[-1])["thoughtSignature"] = thought[1]
    usage = {"promptTokenCount": tokens[0], "candidatesTokenCount": tokens[1]}
    ending = {"candidates": [{"finishReason": "MAX_TOKENS" if cut_short else "STOP"}], "usageMetadata": usage}
    return sse(*({"candidates": [{"content": {"parts": [part]}}]} for part in parts)), sse(ending)


def _bedrock(texts, calls, thought, cut_short, tokens):
    blocks = (
        [(None, [{"reasoningContent": {"text": thought[0]}}, {"reasoningContent": {"signature": thought[1]}}])]
        if thought
        else []
    )
    blocks += [(None, [{"text": text} for text in texts])] if texts else []
    for id, name, fragments in calls:
        blocks.append(({"toolUse": {"toolUseId": id, "name": name}}, [{"toolUse": {"input": t}} for t in fragments]))
    frames = [frame("messageStart", {})]
    for index, (start, deltas) in enumerate(blocks):
        frames += [frame("contentBlockStart", {"contentBlockIndex": index, "start": start})] if start else []
        frames += [frame("contentBlockDelta", {"contentBlockIndex": index, "delta": part}) for part in deltas]
        frames.append(frame("contentBlockStop", {"contentBlockIndex": index}))
    ending = frame("messageStop", {"stopReason": "max_tokens" if cut_short else "end_turn"})
    return b"".join(frames), ending + frame(
        "metadata", {"usage": {"inputTokens": tokens[0], "outputTokens": tokens[1]}}
    )


_SPEAKERS = dict(zip(APIS, [_completions, _anthropic, _responses, _google, _bedrock], strict=True))
