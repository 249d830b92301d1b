"""The limits and refusals of the chat's requests, as the page's socket sees them."""

import subprocess

import anyio
import pytest

from dsh_apps.seam import PANELS, Panel
from dsh_core import CompositionError, Tree, plugin
from tests.support.harness import model, work
from tests.support.model_server import Gate, Say, call
from tests.support.parts import DSH
from tests.support.web import Served, connected

__all__ = ["model", "work"]

ROWS = [{"id": "inspector", "name": "app-web-inspector"}, {"id": "web-chat", "name": "app-web-chat"}]


@pytest.fixture
async def tree(model, work, capsys):
    async with Tree.open("base", model.rows(), ROWS, report=lambda report: None) as opened:
        yield opened


@pytest.fixture
async def page(tree, capsys):
    async with connected(Served.announced(capsys.readouterr().err)) as client:
        yield client


async def add_panel(tree, panel):
    async with tree.edit() as edit:
        edit.add("mine", plugin(lambda ctx: ctx.contribute(PANELS, "mine", panel) and None))


async def test_a_message_with_a_known_key_is_not_run_again(page, model):
    model.will("Once.")
    sessions = [(await page.ask("send", text="Go", key="k"))["result"] for _ in range(2)]
    await page.until(lambda: page.of("end"))
    assert len(page.of("user")) == 1
    assert [(await page.ask("outcome", key="k", run=page.state["run"]))["result"]] * 2 == sessions
    assert (await page.ask("outcome", key="other", run=page.state["run"]))["result"] is None
    assert "restarted" in (await page.ask("outcome", key="k", run="earlier"))["error"]


async def test_bad_requests_are_refused_in_plain_words(page, model):
    model.will(Say("Busy", gate := Gate()))
    session = (await page.ask("send", text="Go"))["result"]
    for command, arguments, complaint in [
        ("delete", {"session": session}, "at work"),
        ("delete", {"session": "absent"}, "no session 'absent'"),
        ("rename", {"session": session, "title": " \n"}, "cannot be empty"),
        ("choose", {"sandbox": "none"}, "sandbox: "),
        ("sessions", {"limit": 0}, "limit: "),
        ("upload", {"image": 10, "offset": 0, "data": ""}, "at most 10 images"),
        ("send", {"text": "", "images": ["never-sent.png"]}, "never-sent.png is not a PNG"),
    ]:
        assert complaint in (await page.ask(command, **arguments))["error"]
    part = "A" * 1_000_000
    replies = [await page.ask("upload", image=0, offset=n * len(part), data=part) for n in range(28)]
    assert "error" not in replies[-2] and "at most 20 MiB" in replies[-1]["error"]
    gate.open()


async def test_a_panel_that_hangs_holds_up_nothing(tree, page, model):
    asked = anyio.Event()

    async def hang(chat, gen):
        asked.set()
        await anyio.sleep_forever()

    with pytest.raises(CompositionError, match=r"Panel\(title, content\)"):
        await add_panel(tree, hang)
    await add_panel(tree, Panel("Mine", hang))
    model.will("Still here.")
    await page.ask("open", session="")
    await page.ask("panel", name="mine")
    await asked.wait()
    await page.ask("send", text="Go")
    await page.until(lambda: page.of("end"))


async def test_the_changes_of_a_killed_process_are_shown_and_the_page_comes_to_rest(page, model, work, tmp_path):
    model.will(call("write", file_path="a.txt", content="plum\n"), Say("Half", gate := Gate()))
    with subprocess.Popen([DSH, "--patch", model.patch(tmp_path), "--session-id", "cut", "Go"]) as process:
        await gate.arrival()
        process.kill()
    gate.open()
    await page.ask("open", session="cut")
    await page.until(lambda: page.of("end"))
    await page.ask("panel", name="changes")
    await page.until(lambda: "panel" in page.state)
    with anyio.move_on_after(2):
        await page.until(lambda: False)
    assert page.state["session"][2] <= 4  # how often the transcript has started again
    assert "+plum" in str(page.state["panel"])
