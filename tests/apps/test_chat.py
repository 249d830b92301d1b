"""The chat, through a real pseudo-terminal and a terminal emulator."""

import json
import os
import re
import signal
import stat
import subprocess
import termios

import anyio
import pytest

from dsh_agent.harness import Harness
from dsh_llm.seam import Image, Text
from tests.support.harness import model, work
from tests.support.model_server import Fail, Gate, Say, Think, call
from tests.support.parts import DSH
from tests.support.terminal import CTRL_C, CTRL_D, DOWN, UP, chat

__all__ = ["chat", "model", "work"]

ASKED = "Type y, a or n"
LOOSE = {"sandbox_permissions": "danger-full-access", "justification": "to test"}


def typed(request):
    return [text for text in request.texts() if not text.startswith("<")]


def test_an_answer_streams_and_leaves_clean_scrollback(chat, model):
    gate, lines = Gate(), [f"- item {n}\n" for n in range(80)]
    model.will(Say(Think("Let me think."), "# Plan\n\nSome **bo", "ld** words", gate, ".\n\n", *lines, "\nThe end."))
    terminal = chat("Hello", "there")

    terminal.sees("Some bold words")
    gate.open()
    terminal.rests("The end.")
    assert re.search(r"mock/m · \d+% of 128k · \$0.00 · workspace-write · gen 1", terminal.text)
    terminal.type(CTRL_D)

    assert terminal.ends() == 0
    *shown, last = terminal.text.split("\n")[2:]
    assert [line for line in shown if line] == [
        *("> Hello there", "Let me think.", "Plan", "Some bold words."),
        *(f" • item {n}" for n in range(80)),
        "The end.",
    ]
    assert last.startswith("To resume: dsh --session-id session-")


@pytest.mark.parametrize("no_color", ["", "1"])
def test_tools_show_their_work_and_escape_codes_stay_text(chat, model, no_color):
    with open("a.txt", "w") as file:
        file.write("old line\n")
    model.will(
        call("read", file_path="a.txt"),
        call("edit", file_path="a.txt", old_string="old", new_string="new"),
        call("bash", command=r"printf '\033]0;owned\007[red]tool\033[2J'"),
        "Model \x1b]0;owned\x07 \x1b[2J done",
    )
    terminal = chat("--sandbox", "danger-full-access", "Go", **({"NO_COLOR": "1"} if no_color else {}))

    terminal.rests("done")

    assert "● read a.txt\n  1 line\n\n● edit a.txt" in terminal.text
    assert r"\x1b]0;owned\x07[red]tool\x1b[2J" in terminal.text
    assert r"Model \x1b]0;owned\x07 \x1b[2J done" in terminal.text
    assert b"\x1b[2J" not in terminal.raw and terminal.screen.title == ""
    colours = terminal.colour("-old line"), terminal.colour("+new line")
    assert colours == (("default", "default") if no_color else ("red", "green"))
    assert bool(re.search(rb"\x1b\[(\d+;)*(3[0-8]|4[0-8]|9\d)(;\d+)*m", terminal.raw)) != bool(no_color)


def test_an_approval_shows_the_whole_call_and_takes_only_a_real_answer(chat, model):
    sly = "touch denied #\r\u202eharmless\n" + "x" * 150
    allowed = [call("bash", command="echo again >> allowed", **LOOSE) for _ in range(2)]
    model.will(call("bash", command=sly, workdir=".", **LOOSE), *allowed, "Finished.")
    terminal = chat("Go")

    terminal.sees(ASKED)
    assert f"│ touch denied #\\r\\u202eharmless\n│ {'x' * 97}\n│ {'x' * 53}\n" in terminal.text
    assert "\u202e".encode() not in terminal.raw
    assert "\nworkdir: .\n" in terminal.text and "in the danger-full-access sandbox?" in terminal.text
    terminal.type("\ryes and also this\rn\r")
    terminal.sees("│ echo again >> allowed")
    terminal.sees(ASKED)
    terminal.type("a\r")
    terminal.rests("Finished.")

    assert os.listdir() == ["allowed"]
    assert os.path.getsize("allowed") == len("again\n") * 2
    assert "rejected" in model.requests[1].results[0]
    assert "\n> yes and also this\n" in terminal.text  # kept in the input box, and not sent
    assert typed(model.requests[-1]) == ["Go"]


def test_the_status_line_has_the_mode_that_the_role_leaves(chat):
    terminal = chat(
        "--role", "reader", rows=[{"id": "reader", "name": "agent-role", "config": {"sandbox": "read-only"}}]
    )
    terminal.rests()
    assert "· read-only ·" in terminal.text


def test_keys_typed_as_an_approval_appears_do_not_answer_it(chat, model):
    model.will(call("bash", command="touch made", **LOOSE))
    terminal = chat("Go", quiet=600_000)

    terminal.sees("Waiting for a pause")
    terminal.type(f"y\r{CTRL_C}")
    terminal.rests("Stopped.")

    assert os.listdir() == []
    assert "\n> y\n" in terminal.text and "Allowed" not in terminal.text


def test_the_model_asks_questions_and_puts_a_plan(chat, model):
    options = [{"label": name} for name in ("red", "green", "blue")]
    questions = [
        {"id": "one", "question": "Which one?", "options": options},
        {"id": "many", "question": "Which ones?", "options": options, "multi_select": True},
        {"id": "free", "question": "Why so?"},
    ]
    model.will(call("ask_user_question", questions=questions), call("exit_plan_mode", plan="**Paint** it"), "Painted.")
    terminal = chat("/plan", "Paint")

    for hint, keys in (("Type a number", DOWN * 2), ("Type numbers", "1 3"), ("Type your own", "I like it")):
        terminal.sees(hint)
        terminal.type(f"{keys}\r")
    terminal.sees("Type y or n")
    terminal.sees("plan mode · gen")
    assert "\nPaint it\n" in terminal.text
    terminal.type("y\r")
    terminal.rests("Painted.")
    terminal.sees("workspace-write · gen")

    assert json.loads(model.requests[1].results[0]) == {"one": "green", "many": "red, blue", "free": "I like it"}


def test_typing_steers_a_turn_and_ctrl_c_stops_one(chat, model):
    first, second = Gate(), Gate()
    model.will(Say("Starting", first, "."), Say("Half an answer", second), "Still here.")
    terminal = chat("Go")

    terminal.sees("Starting")
    terminal.type("Use tabs\r/context\r")
    terminal.sees("↳ Use tabs")
    terminal.sees("Estimated tokens")
    first.open()
    terminal.sees("Half an answer")
    terminal.type(f"/new\r{CTRL_C}")
    terminal.rests("Stopped.")
    terminal.says("Go on", "Still here.")
    second.open()

    assert re.findall("Go on|Go|Use tabs", " ".join(model.requests[2].texts())) == ["Go", "Use tabs", "Go on"]
    assert model.requests[2].texts("assistant") == ["Starting.", "Half an answer"]
    terminal.type(f"a draft{CTRL_C}{CTRL_C}")
    terminal.sees("Ctrl-C again")
    terminal.type(CTRL_C)
    assert terminal.ends() == 0


def test_input_has_lines_paste_files_and_a_private_history(chat, model, home):
    model.reply = lambda request: "Noted."
    os.makedirs("src/deep")
    with open("src/deep/my notes.md", "w") as file:
        file.write("12345")
    terminal = chat()
    terminal.rests()
    assert not (home / "sessions").exists()

    terminal.says("one\x1b\rtwo\\\rthree \x1b[200~四\r\n/exit\r\x1b[201~five", "Noted.")
    assert typed(model.requests[0]) == ["one\ntwo\nthree 四\n/exit\nfive"]
    terminal.type("See @note")
    terminal.sees("src/deep/my notes.md")
    terminal.type("\t")
    terminal.sees('See @"src/deep/my notes.md"')
    terminal.says("\rplease", "Noted.")
    assert "[Attached file: src/deep/my notes.md (5 bytes)" in typed(model.requests[1])[-1]
    terminal.says(" off the record", "Noted.")
    terminal.type("/exit\r")
    assert terminal.ends() == 0

    history = home / "chat-history.v1"
    assert stat.S_IMODE(history.stat().st_mode) == 0o600
    assert "off the record" not in history.read_text()
    again = chat()
    again.rests()
    again.type(UP * 2)
    again.sees('> See @"src/deep/my notes.md" please')


def test_sessions_are_rewound_left_and_resumed(chat, model):
    model.reply = lambda request: f"Answer {len(model.requests)}."
    terminal = chat("--session-id", "kept", "first")
    terminal.rests("Answer 1.")

    terminal.says("second", "Answer 2.")
    terminal.says("/rewind 9", "from 1 to 2")
    terminal.says("/rewind 1", "Took back 1 turn")
    terminal.says(" try", "Answer 3.")
    assert typed(model.requests[-1]) == ["first", "second try"]
    terminal.type("/rewind\r")
    terminal.sees(" 1  second try\n   2  first\n")
    terminal.says(DOWN, "Took back 1 turn")
    terminal.says(f"{CTRL_C}/new", "This is a new session")
    assert subprocess.run([DSH, "sessions", "rewind", "kept", "1"]).returncode == 0, "another process can have it"
    terminal.says("elsewhere", "Answer 4.")
    assert typed(model.requests[-1]) == ["elsewhere"]
    terminal.says("/resume nowhere", "'nowhere'")
    terminal.type("/resume\r")
    terminal.sees("Resume which session?")
    terminal.says("2", "Resumed kept.")
    assert terminal.text.count("Answer 1.") == 2
    terminal.says("third", "Answer 5.")
    assert typed(model.requests[-1]) == ["first", "third"]

    second = chat("--session-id", "kept")
    assert second.ends() == 1
    assert "kept" in second.text


def test_a_resumed_session_shows_its_diffs_failures_and_cost(chat, model):
    priced = [{"id": "m", "cost": {"input": 2, "output": 10}}]
    rows = [{"id": "llm-providers", "config": {"providers": {"mock": {"models": priced}}}}]
    calls = call("write", file_path="a.txt", content="fresh\n"), call("bash", command="exit 3")
    model.will(Say(*calls, tokens=(50_000, 10_000)), Say("Done.", tokens=(50_000, 0)))

    for task in (["Go"], []):
        terminal = chat("--sandbox", "danger-full-access", "--session-id", "a", *task, rows=rows)
        terminal.rests("Done.")
        terminal.sees("· $0.30 ·")
        assert terminal.colour("+fresh") == "green" and "✗ bash exit 3" in terminal.text and "> Go" in terminal.text
        terminal.type(CTRL_D)
        assert terminal.ends() == 0


def test_warnings_show_even_when_a_plugin_logs_to_a_file(chat, tmp_path):
    os.makedirs(".agents/skills/bad")
    with open(".agents/skills/bad/SKILL.md", "w") as file:
        file.write("---\nname: [\n---\n")
    (tmp_path / "logs.py").write_text(
        "import logging, dsh_core\nlogs = dsh_core.plugin(lambda ctx: logging.basicConfig(filename='all.log'))\n"
    )
    terminal = chat("/skills", rows=[{"id": "logs", "name": "./logs.py:logs"}])

    terminal.rests("There are no skills")

    assert "bad/SKILL.md:" in terminal.text.replace("\n", "")
    assert terminal.text.count("Skipped") == 1 and terminal.colour("Skipped") == "brown"


def test_commands_for_models_skills_and_the_context(chat, model):
    os.makedirs(".agents/skills/tidy")
    with open(".agents/skills/tidy/SKILL.md", "w") as file:
        file.write("---\nname: tidy\ndescription: Sorts imports\n---\nSort them well.\n")
    models = [{"id": "m"}, {"id": "other-one", "contextWindow": 50_000}]
    terminal = chat(
        rows=[
            {"id": "llm-providers", "config": {"providers": {"mock": {"models": models}}}},
            {"id": "compaction-basic", "config": {"retainTokens": 1}},
        ]
    )
    model.will(Fail(400, "no such luck"), "Sorted. " * 200, "Again.")
    model.will(*[Fail(400, "no summary")] * 2, "A summary.", "Last.")
    terminal.rests()

    terminal.says("/help", "/rewind [COUNT]")
    terminal.says("/nope", "There is no command /nope")
    terminal.says("/model nobody/x", "'nobody'")
    terminal.says("/model other-o", "The model is now mock/other-one")
    terminal.sees("mock/other-one · 0% of 50k")
    terminal.says("/tree", "agent-pool")
    terminal.says("/skills", "Sorts imports")
    terminal.says("/etc/hosts is odd", "no such luck")
    terminal.says("/tidy a.py", "Sorted.")
    assert model.requests[-1].body["model"] == "other-one"
    assert re.search(r"/tidy a.py\s.*Sort them well", "\n".join(model.requests[-1].texts()), re.DOTALL)
    terminal.says("more", "Again.")
    terminal.says("/compact", "no summary")
    terminal.says("/compact", "is now a summary")
    assert terminal.text.count("no summary") == 1
    terminal.says("last", "Last.")
    assert "A summary." in "".join(model.requests[-1].texts())


GREETER = """\
from dsh_apps.seam import COMMANDS, Command
from dsh_core import plugin

@plugin
def greeter(ctx):
    async def greet(chat, gen, name):
        print("printed by a plugin")
        chat.show(f"{WORD} {name[0]}!")

    ctx.contribute(COMMANDS, "greet", Command(greet, "Say hello"))
"""


def test_a_contributed_command_reloads_and_the_chat_lasts(chat, model, tmp_path):
    source, gate = tmp_path / "greeter.py", Gate()
    source.write_text(f"{GREETER}WORD = 'Hello'\n")
    rows = [{"id": "greeter", "name": "./greeter.py:greeter"}]
    terminal = chat("--watch", rows=rows)
    model.will(Say("Before", gate, " and after."))
    terminal.rests()

    terminal.says("/greet you", "Hello y!")
    terminal.says("/greet", "A plugin failed with IndexError")
    terminal.type("Go\r/greet")
    terminal.sees("Before")
    source.write_text(f"{GREETER}WORD = 'Howdy'\n")
    terminal.sees("restarted greeter")
    model.patch(tmp_path, {"id": "app-chat", "config": {"quietMs": 5}}, *rows)
    terminal.sees("restarted app-chat")
    source.write_text("def broken(:\n")
    terminal.sees("change refused")
    gate.open()
    terminal.rests("Before and after.")
    terminal.says(" me", "Howdy m!")

    terminal.sees("· gen 3")
    assert re.search(r"\ngeneration 2: restarted greeter \(\d+ ms\)\n", terminal.text)
    assert terminal.text.count("Before") == 1 and "\nprinted by a plugin\n" in terminal.text


def test_a_reload_after_a_command_changed_the_harness_is_confirmed_first(chat, model, tmp_path):
    model.will(call("bash", command=f"echo '# mine' >> {tmp_path}/model.patch.yml"), "Changed.")
    terminal = chat("--watch", "--sandbox", "danger-full-access", "Go")
    terminal.rests("Changed.")
    terminal.sees("not applied: /reload")

    for choice, reloads in (("1", 0), ("2", 1)):
        terminal.type("/reload\r")
        terminal.sees("Accept that, and reload?")
        terminal.type(f"{choice}\r")
        terminal.until(lambda: "Accept that" not in terminal.text)
        terminal.rests("no row restarted" * reloads)
        assert ("no row restarted" in terminal.text) == bool(reloads)
    terminal.until(lambda: "not applied" not in terminal.text)


def test_with_no_model_it_says_how_to_set_one(chat):
    terminal = chat(patched=False)

    terminal.rests("DEEPSEEK_API_KEY")

    assert "/model" in terminal.text and "no model · " in terminal.text


@pytest.mark.parametrize("how", ["terminated", "hung up"])
def test_a_chat_that_is_ended_mid_turn_keeps_what_was_said(chat, model, home, how):
    model.will(Say("Half an answer", gate := Gate()))
    terminal = chat("--session-id", "cut", "Go")
    terminal.sees("Half an answer")

    if how == "terminated":
        terminal.child.kill(signal.SIGTERM)
        assert terminal.ends() == 143
        assert termios.tcgetattr(terminal.child.child_fd)[3] & termios.ECHO
    else:
        terminal.child.ptyproc.fileobj.close()
        terminal.child.wait()
    gate.open()

    (log,) = home.glob("sessions/*/cut/events.jsonl")
    *_, said, _, ended = map(json.loads, log.read_bytes().splitlines())
    assert said["data"]["message"]["content"] == [{"type": "text", "text": "Half an answer"}]
    assert ended["data"]["reason"]["kind"] == "aborted"


def test_away_from_a_terminal_it_points_to_headless():
    done = subprocess.run([DSH, "chat"], stdin=subprocess.DEVNULL, capture_output=True, text=True)

    assert done.returncode == 2
    assert "--profile headless" in done.stderr


def test_a_rewound_image_goes_again_while_its_mark_stays_in_the_box(chat, model, work):
    picture = Image("image/png", "cGFzdGVk")

    async def send_from_elsewhere():
        async with Harness.open("base", model.rows()) as harness:
            await harness.run([Text("Look"), picture], "s")

    model.reply = lambda request: f"Answer {len(model.requests)}."
    anyio.run(send_from_elsewhere)
    terminal = chat("--session-id", "s", rows=model.rows(models=[{"id": "m", "input": ["text", "image"]}]))
    terminal.rests("Answer 1.")
    terminal.says("/rewind 1", "Took back 1 turn")
    terminal.says(" closely", "Answer 2.")
    assert typed(model.requests[-1]) == ["Look closely"] and picture.data in str(model.requests[-1].body)

    terminal.says("/rewind 1", "Took back 1 turn")
    terminal.says(f"{CTRL_C}Never mind", "Answer 3.")
    assert picture.data not in str(model.requests[-1].body)
