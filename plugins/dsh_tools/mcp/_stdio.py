"""A server that is a child process, with one message a line."""

import json
import os
import re
import signal
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import TaskGroup

from dsh_llm.seam import Json
from dsh_wire.seam import decode_json, encode_json

from .._child import child
from ._connection import MAX_MESSAGE_BYTES, Connection

_INHERITED = "HOME LANG LC_ALL LC_CTYPE LOGNAME NODE_EXTRA_CA_CERTS PATH SHELL SSL_CERT_FILE TERM TMPDIR TZ USER"
_MESSAGE_START = re.compile(r'\{\s*"(jsonrpc|id|method|result|error)"')


class _Stdio(Connection):
    def __init__(self, tasks: TaskGroup, process: Process) -> None:
        super().__init__(tasks)
        assert process.stdin and process.stdout and process.stderr
        self.stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._process = process
        self._last_words = b""
        tasks.start_soon(self._read)
        tasks.start_soon(self._read_errors)

    async def carry(self, message: Json) -> None:
        with suppress(ConnectionError):  # the reader finds out why
            self.stdin.write(encode_json(message) + b"\n")
            await self.stdin.drain()

    async def _read(self) -> None:
        try:
            async for line in self._stdout:
                self._receive_line(line)
        except ValueError:
            self.lose(f"it sent a message of over {MAX_MESSAGE_BYTES >> 20} MiB.")
        with anyio.move_on_after(0.5):
            await self._process.wait()
        words = self._last_words.decode(errors="replace").strip()
        self.lose(f"it exited with status {self._process.returncode}. {words}".strip())

    def _receive_line(self, line: bytes) -> None:
        try:
            self.receive(decode_json(line))
        except ValueError as error:
            for answer in _answers_within(line):
                self.receive(answer)
            # Servers print banners. But an answer that cannot be read must not leave its call waiting.
            if line.startswith(b"{") and b'"jsonrpc"' in line and b'"result"' in line:
                found = re.match(rb'[^[]{0,40}?"id": ?(\d+)', line) or re.search(rb'"id": ?(\d+)[^]]*$', line[-50:])
                if found:
                    self.receive({"id": int(found[1]), "error": {"message": f"text that is not JSON: {error}."}})

    async def _read_errors(self) -> None:
        while data := await self._stderr.read(1 << 16):
            self._last_words = (self._last_words + data)[-1000:]


def _answers_within(line: bytes) -> Iterator[Json]:
    """The answers on a line that they share, with each other or with what the server printed without a line end."""
    text, end = line.decode(errors="replace"), 0
    with suppress(ValueError, RecursionError):
        while start := _MESSAGE_START.search(text, end):
            message, end = json.JSONDecoder(strict=False).raw_decode(text, start.start())
            if "jsonrpc" in message and "method" not in message:  # a request here is the server's log of one of ours
                yield decode_json(text[start.start() : end].encode())


@asynccontextmanager
async def connect(argv: Sequence[str], env: Mapping[str, str], cwd: str | None) -> AsyncIterator[Connection]:
    """The server gets a few harmless variables and its row's `env`, so no key can reach it by accident."""
    env = {**{name: os.environ[name] for name in _INHERITED.split() if name in os.environ}, **env}
    async with (
        child(argv, env=env, cwd=cwd, stdin=PIPE, stdout=PIPE, stderr=PIPE, limit=MAX_MESSAGE_BYTES) as process,
        anyio.create_task_group() as tasks,
    ):
        connection = _Stdio(tasks, process)
        try:
            yield connection
        finally:
            connection.lose("it was closed.")
            tasks.cancel_scope.cancel()
            connection.stdin.close()
            with anyio.move_on_after(1, shield=True):
                await process.wait()
            if process.returncode is None:
                with anyio.move_on_after(1, shield=True), suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGTERM)
                    await process.wait()
