"""Elicitation, prompts, roots, progress and OAuth, against the official package's servers and the reference ones."""

import socket
import subprocess
import sys
import threading
import urllib.request
from contextlib import aclosing
from pathlib import Path

import pytest

from dsh_agent.seam import Options, Progress
from dsh_conversation.seam import COMMAND_SOURCES, CONVERSATIONS, CommandError
from tests.support.model_server import call
from tests.support.parts import program


@pytest.fixture(scope="module")
def urls():
    with socket.create_server(("127.0.0.1", 0)) as plain, socket.create_server(("127.0.0.1", 0)) as guarded:
        descriptors = [plain.fileno(), guarded.fileno()]
        argv = [sys.executable, Path(__file__).with_name("official_server.py"), *map(str, descriptors)]
        with subprocess.Popen(argv, pass_fds=descriptors) as process:
            yield [f"http://127.0.0.1:{each.getsockname()[1]}/mcp" for each in (plain, guarded)]
            process.kill()


async def mount(harness, **config):
    config = {"serverName": "s", "startupTimeoutMs": 120_000, **config}
    async with harness.tree.edit() as edit:
        edit.add("mcp", "mcp-client", config={"transport": "streamable-http" if "url" in config else "stdio", **config})


async def result(harness, model, tool, options=None, listener=None, **arguments):
    model.will(call(f"mcp__s__{tool}", **arguments), "Done.")
    async with harness.agent(options=options) as agent:
        await agent.run("Go", listener)
    return model.requests[-1].results[0]


async def command(harness, name, argument=""):
    """What the command returns, and what it shows."""
    shown = []
    chat = type("Chat", (), {"options": Options(), "show": shown.append, "table": shown.extend})()
    with harness.tree.lease() as gen:
        commands = await gen.contributions(COMMAND_SOURCES)["mcp-commands"](gen, Path.cwd())
        return await commands[name].run(chat, gen, argument), shown


@pytest.mark.parametrize("protocol", ["modern", "legacy"])
async def test_questions_progress_and_prompts(harness, model, person, urls, protocol):
    await mount(harness, url=urls[0], protocol=protocol)
    user = person(["Accept"], ["many", "Yes"], ["3"])
    assert await result(harness, model, "order", Options(answerer=user)) == "3 True"
    assert "server s asks: How many?" in user.asked[0] and "not a whole number" in user.asked[-1]
    assert "Error" in await result(harness, model, "order")

    events = []
    assert await result(harness, model, "slow", listener=events.append) == "done"
    assert [event.text for event in events if isinstance(event, Progress)] == ["Halfway.\n"]

    blocks, _ = await command(harness, "mcp__s__review", "'a b.py' tabs and spaces")
    assert blocks[1].text.strip() == "Review a b.py for tabs and spaces."
    with pytest.raises(CommandError, match=r"FILE \[FOCUS\]"):
        await command(harness, "mcp__s__review")
    assert (
        "MCP server connected, with 2 tools and 1 prompts"
        in next(r for r in harness.tree.rows() if r.id == "mcp").effects
    )


async def test_a_servers_prompt_can_be_the_first_thing_sent(harness, model, urls):
    await mount(harness, url=urls[0])
    model.will("Fine.")
    with harness.tree.lease() as gen:
        conversation = gen[CONVERSATIONS].open(Options())
    async with aclosing(conversation):
        await conversation.submit("/mcp__s__review a.py speed").done.wait()
    assert "Review a.py for speed." in "".join(model.requests[0].texts())


async def test_signing_in_refreshing_and_signing_out(harness, model, urls, home, monkeypatch):
    def browser(url):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        threading.Thread(target=lambda: direct.open(url).close()).start()

    monkeypatch.setattr("webbrowser.open", browser)
    await mount(harness, url=urls[1], protocol="modern")
    assert "/mcp login s" in (await command(harness, "mcp"))[1][0][1]
    assert (await command(harness, "mcp", "login s"))[1][-1][1].startswith("connected")
    assert [await result(harness, model, "expire") for _ in range(2)] == ["1", "1"]
    stored = list((home / "mcp-oauth-v1").iterdir())
    assert stored and not any(file.stat().st_mode & 0o077 for file in stored)
    assert (await command(harness, "mcp", "logout s"))[1][-1][1].startswith("needs sign-in")


async def test_the_reference_filesystem_server_keeps_its_folder_and_sends_an_image_once(
    harness, model, tmp_path, person
):
    (folder := tmp_path / "data").mkdir()
    (folder / "a.png").write_bytes(b"\x89PNG" + bytes(40_000))
    await mount(harness, command=program("mcp-server-filesystem"), args=[str(folder)])
    assert "AAAAAAAA" not in (await result(harness, model, "read_media_file", path=str(folder / "a.png")))

    user, write = person(approval="deny"), {"path": str(folder / "b"), "content": "x"}
    careful = Options(sandbox="read-only", answerer=user)
    assert "a.png" in await result(harness, model, "list_directory", careful, path=str(folder))
    assert "rejected" in await result(harness, model, "write_file", careful, **write)
    assert len(user.asked) == 1 and not (folder / "b").exists()


@pytest.mark.parametrize("config", [{}, {"roots": True}])
async def test_a_server_that_is_given_a_folder_gains_the_sessions_only_if_the_row_says_so(
    harness, model, work, tmp_path, config
):
    (folder := tmp_path / "data").mkdir()
    await mount(harness, command=program("mcp-server-everything"), args=["stdio", f"--dir={folder}"], **config)
    roots = await result(harness, model, "get-roots-list")
    assert (folder.as_uri() in roots, work.as_uri() in roots) == (bool(config), bool(config))


async def test_the_reference_server_of_everything(harness, model, work, person):
    await mount(harness, command=program("mcp-server-everything"))
    await command(harness, "mcp")
    blocks, _ = await command(harness, "mcp__s__args-prompt", "Paris")
    assert "Paris" in blocks[1].text
    assert work.as_uri() in await result(harness, model, "get-roots-list")
    declining = Options(answerer=person(["Decline"]))
    assert "declined" in await result(harness, model, "trigger-elicitation-request", declining)
