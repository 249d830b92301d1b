"""What a user of Pi does beside sending prompts: narrowing tools, steering, running commands and cloning."""

import json

import pytest

from tests.support.model_server import Drop, Gate, ModelServer, Say, call
from tests.support.pi import EXTENSION, pi

__all__ = ["pi"]

ESCALATE = {"sandbox_permissions": "danger-full-access", "justification": "It needs more."}


@pytest.fixture
def model(home):
    with ModelServer() as server:
        (home / "cordis.patch.yml").write_text(json.dumps(server.rows()))
        yield server


@pytest.mark.parametrize("mode", ["pool", "oneshot"])
def test_pis_choice_of_tools_binds_dsh_run_by_run(pi, model, mode):
    model.reply = "Fine."
    model.will(call("write", file_path="a.txt", content=""))
    for flags in (["--no-tools"], ["--tools", "read,find,web_fetch"], ["--tools", "+write"]):
        assert pi.print("Go.", "--session-id", "s", *flags, PI_DSH_MODE=mode).stdout == "Fine.\n"

    none, _, some, every = (set(request.tools) for request in model.requests)
    assert (none, some) == (set(), {"read", "read_image", "glob", "web_fetch"})
    assert "write" in every and not (pi.project / "a.txt").exists()


def test_oneshot_prints_a_retried_answer_once_and_names_its_own_setting(pi, model):
    model.will(call("bash", command="true", **ESCALATE), Say("A false start", Drop()), "Refused.")
    done = pi.print("Go.", PI_DSH_MODE="oneshot")
    assert done.stdout == "Refused.\n"
    assert "PI_DSH_SANDBOX=danger-full-access" in done.stderr and "--sandbox" not in done.stderr


def test_steering_commands_approvals_and_clones_reach_dsh(pi, model):
    rpc = pi.rpc()
    model.will(Say("One", gate := Gate(), call("todo_write", todos=[])), "Steered.")
    rpc.prompt("Go.")
    rpc.delta("One")
    rpc.ask("prompt", message="Use tabs.", streamingBehavior="steer")
    gate.open()
    rpc.settled()
    assert len(model.requests) == 2 and model.requests[1].texts()[-1] == "Use tabs."

    model.will(*[call("bash", command="echo x >> log", **ESCALATE) for _ in range(3)], "Done.")
    rpc.ask("bash", command="echo qui''nce")
    rpc.prompt("Thrice.")
    rpc.write(type="extension_ui_response", id=rpc.dialog("confirm")["id"], confirmed=True)
    menu = rpc.dialog("select")
    rpc.write(type="extension_ui_response", id=menu["id"], value="Allow this same call for the session")
    rpc.settled()
    assert (pi.project / "log").read_text() == "x\n" * 3
    assert "quince" in model.requests[2].texts()[-1]

    assert "Estimated tokens" in str(rpc.run("/dsh context")["content"])
    model.will("Cloned.")
    rpc.ask("clone")
    rpc.run("And?")
    assert model.requests[-1].texts("assistant") == ["One", "Steered.", "Done."] and rpc.notices == []


STOPPED_CLOCK = """
export default function (pi) {
  const now = Date.now();
  Date.now = () => now;
  pi.on("before_agent_start", () => ({ message: { customType: "aside", content: "An aside.", display: false } }));
  pi.on("context", ({ messages }) => {
    const censored = JSON.parse(JSON.stringify(messages).replaceAll("quince", "fruit"));
    return { messages: [...censored, { role: "user", content: "A reminder.", timestamp: now }] };
  });
  pi.registerCommand("nudge", { handler: async () => {
    pi.sendMessage({ customType: "nudge", content: "Go on.", display: true }, { triggerTurn: true });
  }});
}
"""


@pytest.mark.parametrize("neighbour_first", [True, False])
def test_messages_of_one_millisecond_are_told_apart(pi, model, tmp_path, neighbour_first):
    (neighbour := tmp_path / "neighbour.ts").write_text(STOPPED_CLOCK)
    flags = ("-e", str(neighbour))
    rpc = pi.rpc(extension=(*flags, *EXTENSION) if neighbour_first else (*EXTENSION, *flags))
    model.will(Say("First.", gate := Gate()), "Second.", "Third.")
    rpc.ask("bash", command="echo qui''nce")
    rpc.ask("bash", command="echo private", excludeFromContext=True)
    rpc.prompt("One.")
    rpc.delta("First.")
    rpc.ask("follow_up", message="Two.")
    gate.open()
    rpc.settled()
    rpc.run("/nudge")
    ran = "Ran `echo qui''nce`\n```\nfruit\n\n```"
    assert model.requests[-1].texts() == [f"One.\n\n{ran}", "Two.", "Go on.\n\nAn aside."]
