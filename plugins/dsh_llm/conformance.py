"""A pytest suite that any HTTP adapter can run. Subclass `AdapterSuite` under a name that starts with `Test`.

The suite plays the provider on a loopback port. The subclass says how to mount the adapter against
that port, and how its protocol spells an answer.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import pytest
from aiohttp import web

from dsh_core import Context, Tree, plugin
from dsh_credentials.seam import CREDENTIALS

from .seam import (
    LLM,
    ROUTES,
    Block,
    BlockEnd,
    BlockStart,
    Finish,
    FinishReason,
    Message,
    PreparedCall,
    Reply,
    Request,
    Text,
    TextDelta,
    ToolCall,
    ToolSpec,
    Usage,
)

__all__ = ["AdapterSuite"]

_USAGE = Usage(input=11, output=7)
_TEXT = "up\u2028down\x85left, caf\xe9 \U0001f600"
_TOOL = ToolSpec("look_up", "Finds a word.", {"type": "object", "properties": {"word": {"type": "string"}}})
_CALLS = (ToolCall("callAAAA1", "look_up", '{"word":"a"}'), ToolCall("callBBBB2", "look_up", '{"word":"b"}'))


class _AnyKey:
    """Every name resolves, and no real key is ever read."""

    async def resolve(self, name: str) -> str:
        return "conformance-key"

    async def grant(self, provider: str, renew: object = None) -> None: ...
    async def store(self, name: str, secret: object) -> None: ...


@plugin(provides=[CREDENTIALS])
def _credentials(ctx: Context) -> None:
    ctx.provide(CREDENTIALS, _AnyKey())


@dataclass
class _Provider:
    pieces: Sequence[bytes]
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    stall: bool = False
    drop: bool = False
    bodies: list[bytes] = field(default_factory=list)
    hung_up: asyncio.Event = field(default_factory=asyncio.Event)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self.bodies.append(await request.read())
        response = web.StreamResponse(status=self.status, headers=self.headers)
        try:
            await response.prepare(request)
            for piece in self.pieces:
                await response.write(piece)
                await asyncio.sleep(0)
            if self.stall:
                await asyncio.Event().wait()
            if self.drop and request.transport:
                request.transport.close()
        finally:
            self.hung_up.set()
        return response


class AdapterSuite:
    """The tests that an HTTP adapter must pass. Subclass it, and give it `provider`, `rows` and `encode`."""

    pytestmark = pytest.mark.anyio
    provider: str
    model = "conformance"
    content_type = "text/event-stream"

    def rows(self, url: str) -> list[dict[str, Any]]:
        """The rows that mount the adapter, with `provider` pointed at *url*. `llm` and a stand-in key are supplied."""
        raise NotImplementedError

    def encode(self, blocks: Sequence[Block], finish: FinishReason, usage: Usage) -> list[bytes]:
        """The wire events of an answer of `Text` and `ToolCall` blocks. Put the finish after the last content."""
        raise NotImplementedError

    @pytest.fixture
    def anyio_backend(self) -> str:
        return "asyncio"

    async def test_text_and_usage_arrive_however_the_bytes_are_cut(self) -> None:
        body = b"".join(self.encode([Text(_TEXT)], "stop", _USAGE))
        for size in (len(body), 7, 1):
            reply = await self._reply(_Provider([body[at : at + size] for at in range(0, len(body), size)]))
            assert (reply.finish, reply.error, reply.message.text) == ("stop", None, _TEXT), reply
            assert replace(reply.usage, cost=0) == _USAGE, reply

    async def test_each_tool_call_keeps_its_own_arguments(self) -> None:
        reply = await self._reply(_Provider(self.encode([Text("Looking."), *_CALLS], "tool-calls", _USAGE)))
        calls = [(call.name, call.arguments.replace(" ", "")) for call in reply.message.tool_calls]
        assert (reply.finish, calls) == ("tool-calls", [(call.name, call.arguments) for call in _CALLS]), reply
        assert len({call.id for call in reply.message.tool_calls}) == 2, reply

    async def test_the_token_limit_is_reported(self) -> None:
        reply = await self._reply(_Provider(self.encode([Text("Once upon")], "max-tokens", _USAGE)))
        assert (reply.finish, reply.message.text) == ("max-tokens", "Once upon"), reply

    async def test_chunks_come_in_order(self) -> None:
        async with self._call(_Provider(self.encode([Text("Hi."), *_CALLS], "tool-calls", _USAGE))) as call:
            route = call.gen.contributions(ROUTES)[self.provider]
            chunks = [chunk async for chunk in route.stream(call.request, call.model, call.gen)]
        assert [chunk for chunk in chunks if isinstance(chunk, Finish)] == chunks[-1:], "Finish comes once, last"
        started: set[int] = set()
        for chunk in chunks:
            if isinstance(chunk, BlockStart):
                started.add(chunk.index)
            elif not isinstance(chunk, Usage | Finish):
                assert chunk.index in started, f"{chunk} is outside its block"
                if isinstance(chunk, BlockEnd):
                    started.remove(chunk.index)

    async def test_the_whole_history_is_sent(self) -> None:
        results = (Message("tool", (Text(f"result-{call.id}"),), tool_call_id=call.id) for call in _CALLS)
        history = (Message.user("first-question"), Message("assistant", _CALLS), *results, Message.user("second-one"))
        provider = _Provider(self.encode([Text("Yes.")], "stop", _USAGE))
        await self._reply(provider, messages=history, system="house-rules")
        for text in ("house-rules", "first-question", "result-callAAAA1", "result-callBBBB2", "second-one", "Finds"):
            assert text.encode() in provider.bodies[0], f"{text} was not sent"

    async def test_a_cut_stream_is_an_error_that_keeps_its_text(self) -> None:
        reply = await self._reply(_Provider(self._unfinished()))
        assert (reply.message.text, _code(reply) in ("TRANSPORT", "MALFORMED_RESPONSE")) == ("Partial", True), reply

    async def test_a_broken_connection_is_an_error_that_can_be_retried(self) -> None:
        reply = await self._reply(_Provider([], drop=True))
        assert _code(reply) == "TRANSPORT", reply

    @pytest.mark.parametrize("body", [b"", b"<html><body>Sign in to the network</body></html>"])
    async def test_a_success_that_holds_no_answer_is_a_coded_error(self, body: bytes) -> None:
        reply = await self._reply(_Provider([body], headers={"Content-Type": "text/html"}))
        assert _code(reply) in ("EMPTY_RESPONSE", "MALFORMED_RESPONSE", "TRANSPORT"), reply

    @pytest.mark.parametrize(("status", "code"), [(401, "AUTH"), (429, "RATE_LIMIT"), (502, "SERVER")])
    async def test_a_failure_is_classified_and_not_retried(self, status: int, code: str) -> None:
        provider = _Provider([b"<html>Not now</html>"], status, {"Content-Type": "text/html", "Retry-After": "3"})
        error = (await self._reply(provider)).error
        assert error and (error.code, error.status, len(provider.bodies)) == (code, status, 1), error
        assert status != 429 or error.retry_after == 3, "Retry-After was lost"

    async def test_cancelling_a_silent_stream_closes_its_connection(self) -> None:
        provider = _Provider(self._unfinished(), stall=True)
        async with self._call(provider) as call:
            async for chunk in call.stream():
                if isinstance(chunk, TextDelta) and call.reply.message.text == "Partial":
                    asyncio.get_running_loop().call_soon(call.request.cancel.set)
            assert (call.reply.finish, call.reply.message.text) == ("aborted", "Partial"), call.reply
            await provider.hung_up.wait()

    def _unfinished(self) -> list[bytes]:
        events = self.encode([Text("Partial")], "stop", _USAGE)
        return events[: 1 + next(place for place, event in enumerate(events) if b"Partial" in event)]

    async def _reply(self, provider: _Provider, **fields: Any) -> Reply:
        async with self._call(provider, **fields) as call:
            return await call.complete()

    @asynccontextmanager
    async def _call(self, provider: _Provider, **fields: Any) -> AsyncIterator[PreparedCall]:
        provider.headers = provider.headers or {"Content-Type": self.content_type}
        runner = web.ServerRunner(web.Server(provider.handle, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            rows: list[dict[str, Any]] = [{"id": "credentials", "name": _credentials}, {"id": "llm", "name": "llm"}]
            rows += self.rows(f"http://127.0.0.1:{runner.addresses[0][1]}")
            request = replace(Request(self.provider, self.model, (Message.user("Hello."),), tools=(_TOOL,)), **fields)
            async with Tree.open(rows) as tree, asyncio.timeout(60):
                with tree.lease() as gen:
                    yield gen[LLM].prepare(gen, request)
        finally:
            await runner.cleanup()


def _code(reply: Reply) -> str | None:
    return reply.error.code if reply.error else None
