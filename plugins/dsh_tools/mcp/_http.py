"""A server at a URL: MCP's streamable HTTP."""

import base64
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import TaskGroup

from dsh_llm.seam import Json
from dsh_wire.seam import EventReader, Http, Response, WireError, decode_json, encode_json

from ._connection import EXCHANGE, MAX_MESSAGE_BYTES, MODERN, Connection, Refusal, TurnedAway
from ._oauth import Login

_STREAM = "text/event-stream"
_MAX_RESUMES = 5
"""Failed attempts in a row."""


class _Http(Connection):
    def __init__(self, tasks: TaskGroup, http: Http, url: str, headers: Mapping[str, str], login: Login | None) -> None:
        super().__init__(tasks)
        self._http = http
        self._url = url
        self._headers = {name.lower(): value for name, value in headers.items()}
        self._login = login
        self._session = ""

    async def carry(self, message: Json) -> None:
        headers = {"content-type": "application/json"}
        if self.version == MODERN:
            if "id" not in message:
                return  # closing a request's stream is what cancels it
            headers |= _routing_headers(message)
        method = message.get("method")
        id = message.get("id") if method else None
        try:
            async with await self._open("POST", headers, encode_json(message), method != "tools/call") as response:
                if method == "initialize":
                    self._session = response.headers.get("mcp-session-id", "")
                if response.content_type != _STREAM:
                    await self._read_whole(response, id)
                elif id is not None:
                    await self._read_answer(response, id)
        except WireError as error:
            if error.kind == "malformed":
                raise Refusal(str(error)) from None
            advice = " Set NODE_EXTRA_CA_CERTS for a private CA." if error.kind == "certificate" else ""
            raise self.lose(f"{error}{advice}") from None

    async def listen(self) -> None:
        last_id, streamed = "", False
        while True:  # a server or proxy may end an idle stream
            if self.version == MODERN:
                await super().listen()
            else:
                try:
                    response = await self._open("GET", {"last-event-id": last_id} if last_id else {})
                except WireError as error:
                    if streamed:
                        self.lose(str(error))
                    return
                async with response:
                    if response.content_type != _STREAM:
                        if streamed:
                            self.lose("the server has ended the session.")
                        return
                    streamed = True
                    self.stale.set()
                    with suppress(WireError):
                        last_id = (await self._read_events(response, lambda: True)).last_id or last_id
            await anyio.sleep(1)

    async def end_session(self) -> None:
        if self._session:
            with anyio.move_on_after(1, shield=True), suppress(Exception):
                (await self._open("DELETE", {})).close()

    async def _open(
        self, verb: str, own: Mapping[str, str], body: bytes | None = None, resend: bool = True
    ) -> Response:
        known = {"mcp-protocol-version": self.version, "mcp-session-id": self._session}
        headers = {**self._headers, "accept": f"application/json, {_STREAM}", **own}
        headers |= {name: value for name, value in known.items() if value}
        refused = 0
        while True:
            if self._login and self._login.token:
                headers["authorization"] = f"Bearer {self._login.token}"
            response = await self._http.request(verb, self._url, headers=headers, body=body, resend=resend)
            challenge = response.headers.get("www-authenticate", "")
            if not self._login or not (response.status == 401 or "insufficient_scope" in challenge):
                return response
            async with response:
                if body and not challenge:
                    self._check_session(response.status, await response.read(1000), None)
            refused += 1
            sent = headers.get("authorization", "").removeprefix("Bearer ")
            await self._login.renew(sent, response.status, challenge, give_up=refused > 2)

    async def _read_whole(self, response: Response, id: object) -> None:
        body = await response.read(MAX_MESSAGE_BYTES + 1)
        if len(body) > MAX_MESSAGE_BYTES:
            raise Refusal(f"a message of over {MAX_MESSAGE_BYTES >> 20} MiB.")
        self._check_session(response.status, body, id)
        words = "no result"
        with suppress(ValueError):
            self.receive(answer := decode_json(body))
            match answer:
                case {"error": {"message": str(said)}}:
                    words = f"the error {said[:300]!r}"
        if self.awaits(id):
            raise Refusal(f"HTTP {response.status}, with {words}. Check the server's url and headers.")

    def _check_session(self, status: int, body: bytes, id: object) -> None:
        """The specification has 404 for a session that is gone. Many servers say it in their own words."""
        if self._session and (status in (404, 410) or (status in (400, 401) and _ends_session(body, id))):
            raise TurnedAway(str(self.lose("the server has forgotten the session.")))

    async def _read_answer(self, response: Response, id: object) -> None:
        """Read a request's stream up to its answer, and resume it from its last event whenever it ends sooner."""
        events = await self._read_events(response, lambda: self.awaits(id))
        last_id, pause, attempts = events.last_id, events.retry, 0
        while self.awaits(id):
            if not last_id or attempts == _MAX_RESUMES:
                raise self.lose("its stream ended before the answer. The call may have run.")
            await anyio.sleep(1 if pause is None else pause)
            attempts += 1
            with suppress(WireError):
                async with await self._open("GET", {"last-event-id": last_id}) as resumed:
                    events = await self._read_events(resumed, lambda: self.awaits(id))
                    if resumed.content_type == _STREAM:
                        last_id, attempts = events.last_id or last_id, 0

    async def _read_events(self, response: Response, wanted: Callable[[], bool]) -> EventReader:
        """Read until nothing more is *wanted*, or the stream ends or breaks."""
        events = EventReader(self.receive)
        while wanted():
            try:
                data = await response.receive()
            except WireError:
                break
            if not data:
                events.eof()
                break
            events.feed(data)
        return events


def _ends_session(body: bytes, id: object) -> bool:
    """Whether an error is about the session. One that bears the request's id may be a tool's, so it must be plain."""
    try:
        answer = decode_json(body)
    except ValueError:
        answer = None
    if isinstance(answer, dict) and id is not None and answer.get("id") == id:
        return bool(re.search(rb"(?i)no valid session id|mcp-session-id|server not initialized", body))
    return bool(re.search(rb"(?i)session|not initialized", body))


def _routing_headers(message: Json) -> dict[str, str]:
    params, exchange = message.get("params", {}), EXCHANGE.get()
    values = {"method": message.get("method"), "name": params.get("name") or params.get("uri")}
    values |= {f"param-{name}": value for name, value in (exchange.mirrored if exchange else {}).items()}
    return {f"mcp-{name}": _header(value) for name, value in values.items() if value is not None}


def _header(value: object) -> str:
    text = value if isinstance(value, str) else encode_json(value).decode()
    plain = re.fullmatch(r"[ -~]*", text) and text == text.strip() and not text.startswith("=?base64?")
    return text if plain else f"=?base64?{base64.b64encode(text.encode()).decode()}?="


@asynccontextmanager
async def connect(url: str, headers: Mapping[str, str], login: Login | None) -> AsyncIterator[Connection]:
    async with Http() as http, anyio.create_task_group() as tasks:
        connection = _Http(tasks, http, url, headers, login)
        try:
            yield connection
        finally:
            connection.lose("it was closed.")
            tasks.cancel_scope.cancel()
            await connection.end_session()
