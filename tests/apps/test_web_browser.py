"""The page in real Chromium, against a real `dsh web`."""

import re
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.support.browser import button, finishes, page, send, window
from tests.support.harness import model, work
from tests.support.model_server import Fail, Gate, Say, Think, call
from tests.support.ports import reserved_port
from tests.support.web import serving

__all__ = ["model", "page", "window", "work"]

MODELS = [{"id": "m", "contextWindow": 10_000, "cost": {"input": 10, "output": 100}}, {"id": "other"}]
STYLE = """\
from dsh_agent.seam import PROMPT
from dsh_core import plugin

@plugin
def style(ctx):
    ctx.contribute(PROMPT, "style", lambda gen, caller: "Be brief.")
"""
MARKUP = '<img src="/ping" onerror="document.title=1"><script>document.title=1</script><u>under</u>'


@pytest.fixture
def visit(page, model, work):
    """Start `dsh web` with the given flags and more rows, and open it."""
    with ExitStack() as stack:

        def start(*flags, rows=()):
            patch = model.patch(work, {"id": "approval", "config": {"ask": ["write"]}}, *rows, models=MODELS)
            served = stack.enter_context(serving("web", "--patch", patch, *flags, cwd=work))
            page.goto(served.url)
            expect(page.get_by_label("Model")).to_have_value("mock/m")
            return served

        yield start


def test_a_turn_streams_and_shows_its_diff_and_cost(page, visit, model, work):
    (work / "a.txt").write_text("tea\ncup\n")
    edit = call("edit", file_path="a.txt", old_string="cup", new_string="mug")
    thinking, writing = Gate(), Gate()
    model.will(
        Say(Think("Read it first."), thinking, call("read", file_path="a.txt"), tokens=(1000, 10)),
        Say(edit, tokens=(1000, 10)),
        Say("It is a **mug** now.", writing, "\n\n| a | b |\n|---|---|\n| 1 | 2 |", tokens=(970, 10)),
    )
    visit()
    expect(page).not_to_have_url(re.compile("token"))
    send(page, "Swap the cup")
    expect(page.get_by_text("Read it first.")).to_be_visible()
    thinking.open()
    expect(page.locator("#draft strong")).to_have_text("mug")
    expect(page.locator(".diff .removed")).to_have_text("-cup")
    expect(page.locator(".diff .added")).to_have_text("+mug")
    writing.open()
    expect(page.get_by_role("log").get_by_role("cell")).to_have_text(["1", "2"])
    expect(page.locator("#usage")).to_have_text("3K tokens · $0.0327 · 10% of context")
    expect(button(page, "Stop")).to_be_hidden()


def test_sessions_are_listed_and_resume_with_their_model_after_a_restart(page, visit, model):
    model.will("Plum.", Fail(401, "bad key"), "Still plum.")
    port = str(reserved_port())
    first = visit("--port", port)
    page.get_by_label("Model").select_option("mock/other")
    send(page, "Pick a word")
    finishes(page, "Plum.")
    page.get_by_role("link", name="New session").click()
    expect(page.get_by_role("log")).to_be_empty()
    send(page, "Something else")
    expect(page.locator(".error")).to_contain_text("bad key")

    first.process.terminate()
    first.process.wait()
    expect(page.get_by_role("alert")).to_contain_text("Not connected")
    send(page, "Not lost")
    expect(page.get_by_label("Message")).to_have_value("Not lost")
    visit("--port", port)
    page.get_by_role("link", name="Pick a word").click()  # perhaps before the page has connected again
    expect(page.get_by_role("log")).to_contain_text("Plum.")
    send(page, "Again")
    expect(page.get_by_role("log")).to_contain_text("Still plum.")
    assert [request.body["model"] for request in model.requests] == ["other", "m", "other"]
    assert model.requests[-1].texts() == ["Pick a word", "Again"]


def test_approvals_and_questions_are_answered(page, visit, model, work):
    question = {"id": "size", "question": "Which size?", "options": [{"label": "Small"}, {"label": "Large"}]}
    model.will(
        call("write", file_path="no.txt", content="left\u202eright"),
        call("write", file_path="yes.txt", content="plum"),
        call("ask_user_question", questions=[question]),
        "Done.",
    )
    visit()
    send(page, "Write two files")
    expect(page.get_by_label("Approval")).to_contain_text(r"left\u{202e}right")
    button(page, "Deny").click()
    expect(page.get_by_label("Approval")).to_contain_text("yes.txt")
    button(page, "Allow once").click()
    page.get_by_label("Large").check()
    button(page, "Answer").click()
    expect(page.get_by_role("log")).to_contain_text("Done.")
    assert [file.name for file in work.glob("*.txt")] == ["yes.txt"]
    assert "Large" in model.requests[-1].results[-1]


def test_a_reloaded_page_rejoins_a_running_turn_and_can_stop_it(page, visit, model):
    first, second = Gate(), Gate()
    model.will(Say("One,", first, " two,", second, " three."), "Fresh.")
    visit()
    send(page, "Count")
    expect(page.locator("#draft")).to_have_text("One,")
    page.get_by_label("Message").fill("Half typed")
    page.reload()
    expect(page.locator("#draft")).to_have_text("One,")
    expect(page.get_by_label("Message")).to_have_value("Half typed")
    first.open()
    expect(page.locator("#draft")).to_have_text("One, two,")
    button(page, "Stop").click()
    expect(page.locator("#items > :not(.spent)")).to_have_text(["Count", "One, two,", "Stopped."])
    second.open()
    send(page, "Go on")
    expect(page.get_by_role("log")).to_contain_text("Fresh.")
    assert model.requests[1].texts("assistant") == ["One, two,"]


def test_markup_from_anyone_stays_text(page, visit, model, work):
    (work / "a.html").write_text(MARKUP)
    links = "[run](javascript:alert(1)) [near](/ping) ![pixel](http://127.0.0.1:1/ping) [fine](https://example.com/)"
    model.will(
        Say(Think(MARKUP), call("read", file_path="a.html"), call("write", file_path="b.html", content=MARKUP)),
        Say(f"{MARKUP}\n\n{links}\n\n```{MARKUP}\n{MARKUP}\n```", call(MARKUP)),
        Fail(400, MARKUP),
    )
    visit(rows=[{"id": "tool-subagent", "config": {"persona": MARKUP}}])
    send(page, MARKUP)
    expect(page.get_by_label("Approval")).to_contain_text(MARKUP)
    button(page, "Allow once").click()
    for place in ".error", ".user", ".aside", ".call pre", ".diff", "#items > .prose > p", ".prose pre":
        expect(page.locator(place).first).to_contain_text(MARKUP)
    expect(page.get_by_role("log").get_by_role("link")).to_have_text(["image: pixel", "fine"])
    page.get_by_label("Views").get_by_text("Inspector").click()
    page.get_by_label("Plugin tree").get_by_text("tool-subagent").click()
    expect(page.get_by_label("Config")).to_contain_text("<u>under</u>")
    expect(page.locator("main script, main u, main img:not([src='icon.svg'])")).to_have_count(0)
    expect(page).to_have_title("dsh")


def test_the_keyboard_is_enough(page, visit, model, work):
    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    model.will(call("write", file_path="a.txt", content="plum"), Say("Written", gate := Gate()))
    visit()
    press("a", "Shift+Enter", "b", "Enter")
    expect(page.get_by_label("Approval")).to_be_visible()
    expect(page.get_by_label("Message")).to_be_focused()
    press("Shift+Tab")
    expect(button(page, "Allow once")).to_be_focused()
    press("Enter")
    expect(page.locator("#draft")).to_have_text("Written")
    expect(page.get_by_label("Message")).to_be_focused()
    press("Escape")
    expect(page.get_by_role("log")).to_contain_text("Stopped.")
    gate.open()
    assert (model.requests[0].texts(), (work / "a.txt").read_text()) == (["a\nb"], "plum")

    press("Alt+2")
    expect(page.get_by_label("Filter rows")).to_be_focused()
    press(*"approval", "Tab", "ArrowDown", "Enter")
    expect(page.get_by_label("Config")).to_contain_text(re.compile(r'ask\.0"write"model\.patch\.yml:\d+'))
    press("Tab")
    expect(page.get_by_label("Dependency graph").get_by_role("link", name="approval")).to_be_focused()
    press("Alt+n")
    expect(page.get_by_role("heading", name="What shall we work on?")).to_be_visible()
    expect(page.get_by_label("Message")).to_be_focused()


def test_edits_appear_in_the_inspector_while_an_answer_streams(page, visit, model, work):
    def save(text):
        (work / "next").write_text(text)
        (work / "next").replace(work / "style.py")

    save(STYLE)
    model.will(Say("Begun", gate := Gate(), " and ended."), "Kindly.")
    visit("--watch", rows=[{"id": "style", "name": "./style.py:style"}])
    send(page, "Talk")
    gate.wait()
    page.get_by_label("Views").get_by_text("Inspector").click()
    entries = page.get_by_label("Generations").get_by_role("listitem")
    oldest = entries.filter(has=page.get_by_role("heading", name="Generation 1", exact=True))

    save(STYLE.replace("brief", "kind"))
    expect(entries.filter(has_text=re.compile(r"restarted.*style"))).to_be_visible()
    expect(oldest).to_contain_text("An answer still streams on this generation: Talk")
    expect(oldest).to_contain_text(re.compile("agent-loop .* keeps the old .*style"))
    save(STYLE.replace("ctx.contribute", "ctx.contribut"))
    expect(entries.first).to_contain_text(re.compile(r'Edit refused.*contribut.*"style\.py", line 6', re.DOTALL))
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.get_by_role("status").get_by_role("link", name="edit refused")).to_be_in_viewport(ratio=1)
    expect(entries.first).to_be_in_viewport()

    gate.open()
    expect(oldest).not_to_contain_text("draining")
    page.get_by_label("Views").get_by_text("Chat").click()
    finishes(page, "Begun and ended.")
    send(page, "Again")
    expect(page.get_by_role("log")).to_contain_text("Kindly.")
    assert "Be brief." in model.requests[0].system and "Be kind." in model.requests[1].system


def test_a_commands_edit_to_the_harness_loads_only_once_it_is_accepted(page, visit, model, work):
    (work / "style.py").write_text(STYLE)
    model.will(call("bash", command="sed -i s/brief/bold/ style.py"), "Edited.")
    visit("--sandbox", "danger-full-access", rows=[{"id": "style", "name": "./style.py:style"}])
    send(page, "Edit")
    finishes(page, "Edited.")
    page.keyboard.press("Alt+2")
    latest = page.get_by_label("Generations").get_by_role("listitem").first

    button(page, "Reload").click()
    expect(latest).to_contain_text(re.compile(r"Edit refused.*style\.py", re.DOTALL))
    button(page, "Accept those changes and reload").click()
    expect(latest).to_contain_text(re.compile("Generation 2.*restarted.*style"))


def test_with_no_agent_the_page_is_the_inspector_in_either_theme_and_at_any_width(page, work):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    (work / "app.yml").write_text("- {id: inspector, name: app-web-inspector}\n")
    with serving("--profile", "app.yml", cwd=work, stream="stderr") as served:
        page.goto(served.origin)
        expect(page.get_by_role("alert")).to_contain_text("Open the address that it printed")
        page.goto(served.url)
        expect(page.get_by_label("Plugin tree").get_by_role("link")).to_have_text(["inspector"])
        expect(page.get_by_role("link", name="Chat")).to_be_hidden()

        light = background()
        page.emulate_media(color_scheme="dark")
        assert background() != light
        button(page, "Switch between light and dark").click()
        assert background() == light

        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("[document.body, inspector].every((box) => box.scrollWidth <= innerWidth)")


def test_commands_menus_live_output_and_a_reason_for_a_denial(page, visit, model, work):
    command = call("bash", command="echo plum > a.txt; echo ear''ly; until [ -e go ]; do sleep 0.05; done; rm go")
    model.will("Hello.", call("write", file_path="no.txt", content=""), command, "Written.")
    visit()
    log = page.get_by_role("log")
    send(page, "/help")
    expect(log.get_by_role("cell", name="/diff [last | TURN]")).to_be_visible()
    send(page, "First")
    finishes(page, "Hello.")
    send(page, "Write")
    page.get_by_label("Reason for denying").fill("Use bash.")
    button(page, "Deny").click()
    expect(page.locator(".call .live")).to_have_text("early")
    (work / "go").touch()
    finishes(page, "Written.")
    expect(page.locator(".status").first).to_have_text("denied")
    assert "Use bash." in model.requests[-1].results[0]

    send(page, "/rewind")
    button(page, "[changed files] Write").click()
    button(page, "The conversation and the files (both)").click()
    expect(log).to_contain_text("Restored a.txt")
    expect(page.get_by_label("Message")).to_have_value("Write")
    page.reload()
    expect(log).to_contain_text("Hello.")
    expect(log).not_to_contain_text("Written.")
    send(page, "/new")
    expect(log).not_to_contain_text("Hello.")
    expect(page).not_to_have_url(re.compile("session="))
