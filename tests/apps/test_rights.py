"""Rights that belong to a subagent, a plan or a folder, as a front end's user meets them."""

import json
import subprocess

from tests.support import front_ends
from tests.support.harness import model, work
from tests.support.model_server import call
from tests.support.parts import DSH

__all__ = ["model", "work"]

LOOSE = {"sandbox_permissions": "danger-full-access", "justification": "It needs to."}


def write(name):
    return call("write", file_path=name, content="new\n")


class Agreeable(front_ends.Sdk):
    """Allows each call for the session, and picks each question's first option."""

    def reply(self, method, params):
        if method == "approval/request":
            return {"answer": "session"}
        return {"answers": [question["options"][0] for question in params["questions"]]}


def test_a_subagent_of_a_read_only_run_stays_so_when_it_is_opened_alone(model, work, tmp_path):
    headless = [DSH, "headless", "--patch", model.patch(tmp_path)]
    model.will(call("subagent", description="Look", prompt="Look."), "Seen.", "Done.", write("a"), "Refused.")
    subprocess.run([*headless, "--sandbox", "read-only", "Go"], stdin=subprocess.DEVNULL, check=True)
    listed = map(json.loads, subprocess.check_output([DSH, "sessions", "list", "--all", "--json"]).splitlines())
    (child,) = [info["id"] for info in listed if info["parent"]]

    subprocess.run([*headless, "--session-id", child, "Write"], stdin=subprocess.DEVNULL, check=True)

    assert "read-only" in model.requests[-1].results[-1] and not (work / "a").exists()


async def test_rights_over_the_sdk(model, work, tmp_path):
    async with front_ends.over_stdio(Agreeable, model.patch(tmp_path), work) as client:
        # A rewind takes back the approval of a plan, and what was read.
        (work / "old").write_text("old\n")
        model.will(call("exit_plan_mode", plan="# Plan\nRead it."), call("read", file_path="old"), "Read.")
        await client.say("/plan Think")
        await client.say("/rewind 1")
        model.will(write("planned"), "Refused.", write("old"), "Refused.")
        await client.say("Write")
        assert "Plan mode is off" in await client.say("/plan")
        await client.say("Overwrite")
        assert not (work / "planned").exists() and (work / "old").read_text() == "old\n"

        # What was allowed for the session in one folder is asked about again in another.
        (work / "sub").mkdir()
        model.will(*(call("bash", command="touch here", workdir=at, **LOOSE) for at in (".", ".", "sub")), "Done.")
        client.ask("session/prompt", sessionId="s", contentBlocks=[{"type": "text", "text": "Touch"}])
        client.ask("session/wait", sessionId="s")
        assert [message["method"] for message in client.heard].count("approval/request") == 2
