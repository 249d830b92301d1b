"""What is written once is there in all six front ends: one script, run against each."""

import json
from contextlib import ExitStack, asynccontextmanager

import pytest

from tests.support import front_ends
from tests.support import pi as real_pi
from tests.support.harness import model, work
from tests.support.model_server import Drop, Fail, Say, call
from tests.support.terminal import chat

__all__ = ["chat", "model", "work"]

PLUGIN = """\
from dsh_apps.seam import COMMANDS, Command
from dsh_conversation.seam import COMMAND_SOURCES
from dsh_core import plugin

async def review(chat, gen, path):
    chat.show(f"Reviewing {path}.")
    return f"Review {path}. List bugs only."

async def count(chat, gen, argument):
    chat.table([("plums", "seven")])

async def of_the_project(gen, cwd):
    return {"count": Command(count, "Count the fruit")} if (cwd / "fruit").exists() else {}

@plugin
def mine(ctx):
    ctx.contribute(COMMANDS, "review", Command(review, "Look for bugs", "PATH"))
    ctx.contribute(COMMAND_SOURCES, "mine", of_the_project)
"""


@pytest.fixture
def more_rows():
    return []


@pytest.fixture(params=["headless", "chat", "web", "sdk", "acp", "pi"])
def front_end(request, model, work, home, tmp_path, chat, more_rows):
    (tmp_path / "mine.py").write_text(PLUGIN)
    rows = [{"id": "mine", "name": f"{tmp_path}/mine.py:mine"}, {"id": "approval", "config": {"ask": ["bash"]}}]
    rows += more_rows
    patch = model.patch(tmp_path, *rows)

    @asynccontextmanager
    async def start():
        match request.param:
            case "headless":
                yield front_ends.Headless(patch)
            case "chat":
                yield front_ends.Chat(chat(rows=rows))
            case "web":
                async with front_ends.in_a_page(patch, work) as page:
                    yield page
            case "sdk" | "acp":
                kind = front_ends.Sdk if request.param == "sdk" else front_ends.Acp
                async with front_ends.over_stdio(kind, patch, work) as client:
                    yield client
            case "pi":
                (home / "cordis.patch.yml").write_text(json.dumps([*model.rows(), *rows]))
                with ExitStack() as stack:
                    pi = real_pi.Pi(tmp_path, stack)
                    pi.project = work
                    yield front_ends.Pi(pi.rpc())

    return start


async def test_commands_skills_questions_notices_and_undo(front_end, model, work, home):
    (work / "fruit").mkdir()
    (home / "skills/tidy").mkdir(parents=True)
    (home / "skills/tidy/SKILL.md").write_text("---\nname: tidy\ndescription: Tidy up\n---\nSort the imports.\n")

    def sent():
        return "\n".join(model.requests[-1].texts())

    async with front_end() as user:
        model.will("No bugs.")
        shown = await user.say("/review app.py")
        assert "Reviewing app.py." in shown and "No bugs." in shown
        assert "Review app.py. List bugs only." in sent() and "/review" not in sent()

        shown = await user.say("/count")
        assert "plums" in shown and "seven" in shown and len(model.requests) == 1

        model.will(Fail(503, "too busy", {"Retry-After": "0"}), Say("A false start", Drop()), "Sorted.")
        shown = await user.say("/tidy a.py")
        assert "too busy" in shown and "is abandoned" in shown and "Sorted." in shown
        assert "Sort the imports." in sent()

        question = {"id": "q", "question": "Indent?", "options": [{"label": "Tabs"}, {"label": "Spaces"}]}
        model.will(call("bash", command="touch allowed"), call("ask_user_question", questions=[question]), "Asked.")
        await user.say("Ask me")
        assert (work / "allowed").exists() == user.can_ask
        assert ("Spaces" if user.can_ask else "Nobody can be asked") in model.requests[-1].results[-1]

        (work / "shot.png").write_bytes(b"\x89PNG\r\n\x1a\n")
        model.will(call("read_image", file_path="shot.png"), "Unseen.")
        assert "is not known to see images" in await user.say("Look")

        model.will(call("write", file_path="made.txt", content="quince\n"), "Written.")
        await user.say("Write it")
        assert "+quince" in await user.say("/diff last")
        await user.say("/rewind 1 both")
        assert not (work / "made.txt").exists()

        model.will("Fine.")
        await user.say("And now")
        assert "Write it" not in sent() and "Ask me" in sent() and "made.txt" in sent()
