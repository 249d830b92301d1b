"""A real `dsh` process that serves the page, and a client for its socket."""

import re
import signal
import subprocess
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import aiohttp
import anyio

from tests.support.parts import DSH


@dataclass
class Served:
    origin: str
    token: str
    process: subprocess.Popen | None = None

    @classmethod
    def announced(cls, text, process=None):
        found = re.search(r"(http://\S+)/#token=(\S+)", text)
        assert found, text
        return cls(*found.groups(), process)

    @property
    def url(self):
        return f"{self.origin}/#token={self.token}"


@contextmanager
def serving(*arguments, cwd, stream="stdout"):
    """Run `dsh ARGUMENTS` until the block ends. It prints its address on *stream*."""
    process = subprocess.Popen(
        [DSH, *arguments], cwd=cwd, stdin=subprocess.DEVNULL, text=True, **{stream: subprocess.PIPE}
    )
    with process:
        try:
            yield Served.announced(getattr(process, stream).readline(), process)
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(30)
            finally:
                process.kill()


class Client:
    """What a page knows: the latest of each topic in `state`, and the transcript in `items`."""

    def __init__(self, socket):
        self.socket = socket
        self.state = {"asks": [], "draft": [], "turn": None}
        self.items = []
        self.heard = ""

    async def until(self, test):
        with anyio.fail_after(60):
            while not test():
                message = await self.socket.receive()
                self.heard += message.data
                frame = message.json()
                self.items = ([] if "session" in frame else self.items) + frame.get("items", [])
                self.state.update(frame)

    async def reply(self):
        await self.until(lambda: "reply" in self.state)
        return self.state.pop("reply")

    async def ask(self, command, **arguments):
        await self.socket.send_json({"id": 1, "do": command, **arguments})
        return await self.reply()

    def of(self, kind):
        return [item for item in self.items if item["kind"] == kind]


@asynccontextmanager
async def connected(served):
    async with (
        aiohttp.ClientSession() as http,
        http.ws_connect(f"{served.origin}/socket", protocols=["dsh", served.token], origin=served.origin) as socket,
    ):
        client = Client(socket)
        await client.until(lambda: "rows" in client.state)
        yield client
