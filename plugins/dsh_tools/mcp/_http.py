"""A server at a URL: MCP's streamable HTTP."""

import base64
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import aiohttp
import anyio
from aiohttp.http_exceptions import LineTooLong
from anyio.abc import TaskGroup
from pydantic_core import to_json

from dsh_llm.seam import Json

from ._rpc import MAX_MESSAGE_BYTES, MODERN, Connection, Refusal

_FAILURES = (aiohttp.ClientError, LineTooLong, TimeoutError, ValueError)


class _Http(Connection):
    def __init__(self, tasks: TaskGroup, http: aiohttp.ClientSession, url: str) -> None:
        super().__init__(tasks)
        self._http = http
        self._url = url
        self._session = ""

    async def send(self, message: Json, mirrored: Mapping[str, object]) -> None:
        headers = {"Content-Type": "application/json"}
        if self.version == MODERN:
            if "id" not in message:
                return  # closing a request's stream is what cancels it
            params = message.get("params", {})
            values = {"Method": message.get("method"), "Name": params.get("name") or params.get("uri")}
            values |= {f"Param-{name}": value for name, value in mirrored.items()}
            headers |= {f"Mcp-{name}": _header(value) for name, value in values.items() if value is not None}
        async with self._open("POST", headers, to_json(message)) as response:
            if message.get("method") == "initialize":
                self._session = response.headers.get("Mcp-Session-Id", "")
            async for data in _messages(response):
                self.receive(data)
                if self.answered(message):
                    break
            if not self.answered(message):
                raise Refusal(f"HTTP {response.status}, with no result. Check the row's url and headers.")

    async def listen(self) -> None:
        streamed = False
        while True:  # a server or proxy may end an idle stream
            if self.version == MODERN:
                await super().listen()
            else:
                async with self._open("GET", {}) as response:
                    if response.content_type != "text/event-stream":
                        if streamed:
                            self.lose("the server has ended the session.")
                        return
                    streamed = True
                    self.stale.set()
                    async for data in _messages(response):
                        self.receive(data)
            await anyio.sleep(1)

    async def end_session(self) -> None:
        if self._session:
            with anyio.move_on_after(1, shield=True), suppress(Exception):
                async with self._open("DELETE", {}):
                    pass

    @asynccontextmanager
    async def _open(
        self, verb: str, headers: dict[str, str], body: bytes | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        known = {"MCP-Protocol-Version": self.version, "Mcp-Session-Id": self._session}
        headers |= {"Accept": "application/json, text/event-stream", **{k: v for k, v in known.items() if v}}
        try:
            # A redirect is not followed: it would take the row's headers, and their secrets, elsewhere.
            async with self._http.request(verb, self._url, data=body, headers=headers, allow_redirects=False) as reply:
                if reply.status == 404 and self._session and verb == "POST":
                    raise self.lose("the server has forgotten the session.")
                yield reply
        except _FAILURES as error:
            # Only a failure to connect is quoted, since the others may quote a URL that holds a key.
            cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            raise self.lose(f"{cause}.") from None


async def _messages(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    events, data = response.content_type == "text/event-stream", bytearray()
    async for line in response.content:
        if not events or line.startswith(b"data:"):
            data += line[5 * events :]
            if len(data) > MAX_MESSAGE_BYTES:
                raise LineTooLong("a message", MAX_MESSAGE_BYTES)
        elif not line.strip():
            yield bytes(data)
            data.clear()
    yield bytes(data)


def _header(value: object) -> str:
    text = value if isinstance(value, str) else to_json(value).decode()
    plain = re.fullmatch(r"[ -~]*", text) and text == text.strip() and not text.startswith("=?base64?")
    return text if plain else f"=?base64?{base64.b64encode(text.encode()).decode()}?="


@asynccontextmanager
async def connect(url: str, headers: Mapping[str, str]) -> AsyncIterator[Connection]:
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=30)
    async with (
        aiohttp.ClientSession(
            headers=headers, timeout=timeout, trust_env=True, read_bufsize=MAX_MESSAGE_BYTES // 2
        ) as http,
        anyio.create_task_group() as tasks,
    ):
        connection = _Http(tasks, http, url)
        try:
            yield connection
        finally:
            connection.lose("it was closed.")
            tasks.cancel_scope.cancel()
            await connection.end_session()
