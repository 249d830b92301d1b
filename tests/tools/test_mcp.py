import hashlib
import json
import socket
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from dsh_agent.seam import PROMPT
from dsh_core import CompositionError, Flag
from dsh_llm.seam import Image
from tests.tools.waiting import mark, running, until

OFFICIAL, ROUGH = (str(Path(__file__).with_name(f"{name}_server.py")) for name in ("official", "rough"))
QUICKLY = {"reconnect": {"initialDelayMs": 10}}


def rough(*args, **more):
    return {"serverName": "s", "command": sys.executable, "args": ["-S", ROUGH, *args], **more}


async def about(bench):
    return json.loads(await bench.ok("mcp__s__about"))


class HttpServer:
    def __init__(self, listening):
        self.listening = listening
        self.url = f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
        self.config = {"serverName": "s", "transport": "streamable-http", "url": self.url}

    def start(self):
        descriptor = self.listening.fileno()
        self.process = subprocess.Popen([sys.executable, OFFICIAL, str(descriptor)], pass_fds=[descriptor])

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def http():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        server = HttpServer(listening)
        server.start()
        yield server
        server.stop()


@pytest.mark.parametrize(("protocol", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_the_official_server(bench, http, transport, protocol, version):
    config = {"serverName": "s", "command": sys.executable, "args": [OFFICIAL]} if transport == "stdio" else http.config
    await bench.add("mcp", "mcp-client", {**config, "protocol": protocol, "startupTimeoutMs": 120_000})
    assert "read_mcp_resource" not in bench.tools
    tools = await bench.step()
    assert (tools["mcp__s__add"].spec.description, tools["mcp__s__add"].parallel) == ("Add two numbers.", True)
    assert not tools["mcp__s__grow"].parallel
    with bench.tree.lease() as gen:
        assert gen.contributions(PROMPT)["mcp-s"](gen, bench.caller).endswith("Add before you grow.")

    assert await bench.ok("mcp__s__version") == version
    assert await bench.ok("mcp__s__add", a=1, b=2) == "3"
    assert "integer" in await bench.error("mcp__s__add", a="x", b=2)
    assert (await bench("mcp__s__picture")).content == (Image("image/png", "iVBORw=="),)
    assert "note://today" in await bench.ok("list_mcp_resources", server="s")
    assert await bench.ok("read_mcp_resource", server="s", uri="note://today") == "Sunny."
    await bench.update("spill-policy", disabled=True)
    long = "up\u2028down" * 50_000
    assert await bench.ok("mcp__s__echo", text=long, region="Zürich\r\n") == f"{long}Zürich\r\n"

    await bench.ok("mcp__s__grow", name=f"new.{protocol}")
    name = f"mcp__s__new_{protocol}_" + hashlib.sha256(f"s\0new.{protocol}".encode()).hexdigest()[:12]
    await until(lambda: name in bench.tools)
    assert await bench.ok(name, a=2, b=2) == "4"

    file = bench.cwd / "hang"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: bench.error("mcp__s__hang", file=str(file)))
        await until(file.exists)
        bench.caller.cancel.set()
    await until(lambda: file.read_text() == "cancelled")
    bench.become(cancel=Flag())
    assert await bench.ok("mcp__s__add", a=1, b=1) == "2"


async def test_a_restarted_http_server_is_found_again(bench, http):
    await bench.add("mcp", "mcp-client", {**http.config, **QUICKLY, "protocol": "legacy"})
    await bench.step()
    await bench.ok("mcp__s__grow", name="brief")
    await until(lambda: "mcp__s__brief" in bench.tools)
    http.stop()
    http.start()
    await until(lambda: "mcp__s__brief" not in bench.tools)
    assert await bench.ok("mcp__s__add", a=1, b=2) == "3"


async def test_a_wrong_url_is_reported_without_its_secrets(bench, http):
    config = {**http.config, "url": f"{http.url}-wrong?key=hunter2", "failOnStartupError": True}
    with pytest.raises(CompositionError, match="HTTP 404") as refused:
        await bench.add("mcp", "mcp-client", config)
    assert "hunter2" not in str(refused.value)


async def test_a_server_starts_late_survives_reloads_and_goes_with_its_row(bench):
    word = mark()
    await bench.add("mcp", "mcp-client", rough(word))
    await bench.ok("bash", command="true")
    assert not running(word)
    assert [name for name in await bench.step() if "mcp" in name] == ["mcp__s__about", "mcp__s__die", "mcp__s__hang"]
    pid = (await about(bench))["pid"]

    await bench.update("mcp", config=rough(word, toolCallTimeoutMs=500))
    assert "within 500 ms" in await bench.error("mcp__s__hang")
    assert (await about(bench))["pid"] == pid

    await bench.update("mcp", config=rough(word, env={"NEW": "1"}))
    assert (await about(bench))["env"]["NEW"] == "1"
    assert pid not in running(word)

    await bench.update("mcp", disabled=True)
    assert "mcp__s__about" not in bench.tools
    await until(lambda: not running(word))


async def test_a_server_gets_no_secret_but_its_own_and_is_restarted(bench, monkeypatch, caplog):
    monkeypatch.setenv("ANY_KEY", "hunter2")
    await bench.add("mcp", "mcp-client", rough(mark(), env={"TOKEN": "its-own-token"}, **QUICKLY))
    await bench.step()
    before = await about(bench)
    assert before["env"]["TOKEN"] == "its-own-token" and "ANY_KEY" not in before["env"]
    assert "status 1. Cannot go on with ***." in await bench.error("mcp__s__die")
    assert (await about(bench))["pid"] != before["pid"]
    assert "Trying again" in caplog.text and "its-own-token" not in caplog.text


async def test_without_reconnection_the_tools_are_withdrawn(bench):
    await bench.add("mcp", "mcp-client", rough(reconnect={"enabled": False}))
    await bench.step()
    await bench.error("mcp__s__die")
    await until(lambda: "mcp__s__about" not in bench.tools)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"command": "no-such-program"}, "no-such-program"),
        ({"command": "sleep", "args": ["300"], "startupTimeoutMs": 50}, "slow to start"),
    ],
)
async def test_a_broken_server_is_reported_and_holds_nothing_up(bench, caplog, config, words):
    await bench.add("mcp", "mcp-client", {"serverName": "s", **config})
    assert "bash" in await bench.step()
    assert words in caplog.text


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"url": "http://127.0.0.1/"}, "set transport: streamable-http"),
        ({"command": "no-such-program", "failOnStartupError": True}, "did not start.*no-such-program"),
    ],
)
async def test_a_row_that_cannot_work_is_refused(bench, config, words):
    with pytest.raises(CompositionError, match=words):
        await bench.add("mcp", "mcp-client", {"serverName": "s", **config})


async def test_a_server_and_its_children_die_with_a_killed_harness(tmp_path):
    word = mark()
    rows = [{"id": "mcp", "name": "mcp-client", "config": rough(word, failOnStartupError=True, protocol="legacy")}]
    host = f"""import anyio, dsh_core
async def main():
    async with dsh_core.Tree.open({rows!r}):
        await anyio.sleep_forever()
anyio.run(main)"""
    with subprocess.Popen([sys.executable, "-c", host]) as process:
        try:
            await until(lambda: len(running(word)) == 2)
        finally:
            process.kill()
    await until(lambda: not running(word))
