"""Under `--watch`, each front end moves to a successor process between turns, and keeps its conversation."""

import os

import anyio
import pytest

from tests.support import front_ends
from tests.support.harness import model, work
from tests.support.model_server import Gate, Say, call
from tests.support.terminal import CTRL_D, chat
from tests.support.web import connected, serving

__all__ = ["chat", "model", "work"]

ROW = {"id": "kit", "name": "kit.word:word"}
PLUGIN = """\
from dsh_conversation.seam import COMMANDS, STATUS, Command
from dsh_core import plugin
from . import seam

async def tell(chat, gen, argument):
    chat.show(f"The word is {seam.WORD}.")

@plugin
def word(ctx):
    ctx.contribute(COMMANDS, "word", Command(tell, ""))
    ctx.contribute(STATUS, "word", lambda chat, gen: seam.WORD)
"""


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Changes a seam, which only a new process can take."""

    def save(word):
        (kit / "next").write_text(f"WORD = {word!r}\n")
        (kit / "next").replace(kit / "seam.py")

    (kit := tmp_path / "lib" / "kit").mkdir(parents=True)
    (kit / "__init__.py").touch()
    (kit / "word.py").write_text(PLUGIN)
    monkeypatch.setenv("PYTHONPATH", str(kit.parent))
    save("plum")
    return save


def test_the_chat_finishes_its_turn_and_keeps_its_session_options_and_draft(chat, model, save):
    model.will(Say("Before", gate := Gate(), " and after."), "Again.")
    terminal = chat("--watch", "Go", rows=[ROW])
    terminal.sees("Before")
    terminal.type("/sandbox danger-full-access\r/model mock/other\rhalf typ")
    terminal.sees("> half typ")
    save("quince")
    gate.open()
    terminal.sees("danger-full-access · quince · gen")
    terminal.says("ed", "Again.")

    last = model.requests[-1]
    assert (last.texts(), last.texts("assistant")) == (["Go", "half typed"], ["Before and after."])
    assert last.body["model"] == "other" and terminal.text.count("Before") == terminal.text.count("dsh in") == 1
    terminal.type(CTRL_D)
    assert terminal.ends() == 0


@pytest.mark.parametrize("kind", [front_ends.Sdk, front_ends.Acp])
async def test_a_client_on_a_pipe_goes_on_without_starting_again(kind, model, work, tmp_path, save):
    model.will("Noted.", call("bash", command="touch made"), "Again.")
    patch = model.patch(tmp_path, ROW, {"id": "approval", "config": {"ask": ["bash"]}})
    async with front_ends.over_stdio(kind, patch, work, "--watch") as client:
        await client.say("Go")
        save("quince")
        while "quince" not in await client.say("/word"):
            await anyio.sleep(0.2)
        await client.say("More")
    assert model.requests[-1].texts("assistant") == ["Noted."] and os.listdir(work) == ["made"]


async def test_a_page_connects_again_at_the_same_address(model, work, tmp_path, save):
    model.will("Noted.", "Again.")
    with serving("web", "--watch", "--patch", model.patch(tmp_path, ROW), cwd=work) as served:
        async with connected(served) as page:
            await front_ends.Web(page).say("Go")
            session = page.state["session"][0]
            save("quince")
            async for _ in page.socket:
                pass
        async with connected(served) as page:
            await page.ask("open", session=session)
            await page.until(lambda: page.of("end"))
            assert "quince" in await front_ends.Web(page).say("/word")
