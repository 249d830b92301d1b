"""Turns, as the page's socket sees them."""

import base64
import json
import subprocess

import pytest

from dsh_core import Tree
from tests.support.harness import model, work
from tests.support.model_server import Fail, Gate, Say, call
from tests.support.parts import DSH
from tests.support.web import Served, connected, serving

__all__ = ["model", "work"]

ROWS = [
    {"id": "inspector", "name": "app-web-inspector"},
    {"id": "web-chat", "name": "app-web-chat"},
    {"id": "approval", "config": {"ask": ["write"]}},
]


@pytest.fixture
async def tree(model, work, capsys, monkeypatch):
    monkeypatch.setenv("MOCK_KEY", "hush-of-the-model")
    async with Tree.open("base", model.rows(apiKeyEnv="MOCK_KEY"), ROWS) as opened:
        yield opened


@pytest.fixture
def served(tree, capsys):
    return Served.announced(capsys.readouterr().err)


@pytest.fixture
async def page(served):
    async with connected(served) as client:
        yield client


async def turn(page, text, **options):
    before = len(page.of("end"))
    session = (await page.ask("send", text=text, **options))["result"]
    await page.until(lambda: len(page.of("end")) > before)
    return session


async def asked(page):
    await page.until(lambda: page.state["asks"])
    return page.state["asks"][0]


def said(page):
    return ["".join(piece for piece in item["pieces"] if isinstance(piece, str)) for item in page.of("text")]


async def test_a_question_waits_for_whichever_page_comes_next(served, model, work):
    model.will(call("write", file_path="a.txt", content="plum"), "Written.")
    async with connected(served) as first:
        session = (await first.ask("send", text="Write"))["result"]
        await asked(first)
    async with connected(served) as second:
        await second.ask("open", session=session)
        ask = (await asked(second))["id"]
        assert "one of: once, session, deny" in (await second.ask("answer", ask=ask, answer="yes"))["error"]
        assert "no longer waiting" in (await second.ask("answer", ask="other", answer="once"))["error"]
        assert not (work / "a.txt").exists()
        await second.ask("answer", ask=ask, answer="once")
        await second.until(lambda: second.of("end"))
    assert (work / "a.txt").read_text() == "plum"


async def test_stopping_withdraws_the_question(page, model, work):
    model.will(call("write", file_path="a.txt", content="plum"))
    await page.ask("send", text="Write")
    await asked(page)
    await page.ask("stop")
    await page.until(lambda: page.of("end") and not page.state["asks"])
    assert not (work / "a.txt").exists()
    assert "No turn is running" in (await page.ask("stop"))["error"]


@pytest.mark.parametrize("stop", [False, True])
async def test_a_message_during_a_turn_steers_it_and_is_never_lost(page, model, stop):
    model.will(Say("One", gate := Gate()), "Two")
    await page.ask("send", text="Count")
    await gate.arrival()
    await page.ask("send", text="Go on")
    await page.until(lambda: page.state["turn"] and page.state["turn"]["waiting"] == ["Go on"])
    if stop:
        await page.ask("stop")
    gate.open()
    await page.until(lambda: page.of("end"))
    assert [item["text"] for item in page.of("user")] == ["Count", "Go on"]
    assert len(model.requests) == 2 - stop


async def test_a_turn_and_its_page_outlive_a_restart_of_the_web_rows(tree, page, model):
    model.will(Say("Before", gate := Gate(), " and after", call("write", file_path="a.txt", content="")), "Denied.")
    await page.ask("send", text="Go")
    await gate.arrival()
    async with tree.edit() as edit:
        edit.update("inspector", config={"hostnames": ["box.example"]})
    await page.until(lambda: "web-chat" in page.state["history"][-1]["stopped"])
    gate.open()
    await page.ask("answer", ask=(await asked(page))["id"], answer="deny")
    await page.until(lambda: page.of("end") and not page.state["draining"])
    assert said(page) == ["Before and after", "Denied."]


async def test_a_key_that_a_tool_or_the_provider_quotes_is_masked(page, model, work):
    (work / "notes.txt").write_text("key: hush-of-the-model\n")
    model.will(call("read", file_path="notes.txt"), lambda request: Fail(401, f"{request.key} is revoked"))
    await turn(page, "Read")
    assert model.requests[0].key == "hush-of-the-model"
    assert "key: ***" in page.of("result")[0]["text"] and "is revoked" in page.of("error")[0]["text"]
    assert "hush" not in page.heard


async def test_a_stored_key_that_the_provider_quotes_is_masked(page, model, work, monkeypatch):
    monkeypatch.delenv("MOCK_KEY")
    (work / ".env").write_text("MOCK_KEY=hush-in-a-file\n")
    model.will(call("read", file_path=".env"), lambda request: Fail(401, f"{request.key} is revoked"))
    await turn(page, "Read")
    assert model.requests[0].key == "hush-in-a-file"
    assert "is revoked" in page.heard and "hush" not in page.heard


async def test_a_plan_is_approved_from_the_page(page, model):
    model.will(call("exit_plan_mode", plan="# Steps"), "Doing it.")
    await page.ask("send", text="Plan", plan=True)
    ask = await asked(page)
    assert ask["approval"]["plan"] == [["h1", ""], "Steps", 0]
    await page.ask("answer", ask=ask["id"], answer="once")
    await page.until(lambda: page.of("end"))
    assert [item["active"] for item in page.of("plan")] == [True, False]


async def test_a_subagents_session_can_be_read_but_not_written_to(page, model):
    model.will(call("subagent", description="Look", prompt="Look around"), "Nothing here.", "It found nothing.")
    session = await turn(page, "Delegate")
    assert [entry["id"] for entry in (await page.ask("sessions"))["result"]] == [session]
    await page.ask("open", session=page.of("child")[0]["session"])
    await page.until(lambda: said(page) == ["Nothing here."])
    assert "subagent's session" in (await page.ask("send", text="Do more"))["error"]


async def test_a_slash_names_a_skill(page, model, home):
    (home / "skills/tidy").mkdir(parents=True)
    (home / "skills/tidy/SKILL.md").write_text("---\nname: tidy\ndescription: Tidy up\n---\nSort the imports.\n")
    model.will("Sorted.")
    assert (await page.ask("choices"))["result"]["skills"] == {"tidy": "Tidy up"}
    await turn(page, "/tidy a.py")
    assert any(text.startswith("/tidy a.py") and "Sort the imports." in text for text in model.requests[0].texts())
    assert [item["text"] for item in page.of("user")] == ["/tidy a.py"]
    assert "Sort the imports." in page.of("context")[0]["text"]


async def test_a_command_that_exits_with_an_error_is_marked_as_failed(page, model):
    model.will(call("bash", command="true"), call("bash", command="exit 3"), "Done.")
    await turn(page, "Go")
    assert [item["failed"] for item in page.of("result")] == [False, True]


async def test_bad_requests_are_explained_and_store_nothing(page):
    assert "empty" in (await page.ask("send", text=" \n"))["error"]
    assert "nothing to compact" in (await page.ask("send", text="/compact"))["error"]
    assert "text: " in (await page.ask("send", text=7))["error"]
    for session in "absent", "../up", "x" * 5000, "\0":
        assert "plugin failed" not in (await page.ask("open", session=session))["error"]
    assert (await page.ask("sessions"))["result"] == []


async def test_ctrl_c_keeps_the_partial_answer_for_another_front_end(model, work, tmp_path):
    model.will(Say("Half an", gate := Gate()), "Whole.")
    patch = model.patch(tmp_path)
    with serving("web", "--patch", patch, "--model", "mock/other", cwd=work) as served:
        async with connected(served) as page:
            session = (await page.ask("send", text="Go"))["result"]
            await page.until(lambda: "Half an" in json.dumps(page.state["draft"]))
    gate.open()
    subprocess.run([DSH, "headless", "--patch", patch, "--session-id", session, "Again"], check=True)
    assert model.requests[0].body["model"] == "other"
    assert model.requests[1].texts("assistant") == ["Half an"]


async def test_the_conversation_row_can_be_disabled_and_enabled_again(tree, page, model):
    async def switch(disabled):
        async with tree.edit() as edit:
            edit.update("conversation", disabled=disabled)
        await tree.drained()

    model.reply = "Fine."
    await turn(page, "One")
    await switch(True)
    assert "'conversation' is disabled" in (await page.ask("open", session=""))["error"]
    await switch(False)
    await turn(page, "Two")
    assert said(page) == ["Fine.", "Fine."]


async def test_a_row_shows_the_commands_of_its_source(page):
    def commands():
        return next(row for row in page.state["rows"] if row["id"] == "commands")["contributions"].get("apps/commands")

    await page.until(commands)
    assert "rewind" in commands()


async def test_undo_gives_the_page_its_image_back_and_retry_keeps_it_in_view(page, model):
    model.reply, data = "A dot.", base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
    await page.ask("upload", image=0, offset=0, data=data)
    await turn(page, "Look", images=["dot.png"])
    (message,) = page.of("user")

    model.reply = "A speck."
    await page.ask("send", text="/retry")
    await page.until(lambda: said(page) == ["A speck."])
    assert page.of("user") == [message] and not page.of("context")

    await page.ask("send", text="/rewind 1")
    await page.until(lambda: "draft" in page.state["signals"][-1])
    assert page.state["signals"][-1] == {"draft": "Look", "images": [f"data:image/png;base64,{data}"]}
