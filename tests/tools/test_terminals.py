import sys

import pytest

from tests.support.guards import PYTHON_ROOTS, linux
from tests.support.parts import program
from tests.tools.waiting import mark, running, until

pytestmark = linux


@pytest.fixture(params=["bubblewrap", "landlock"])
async def shell(bench, request):
    if request.param == "bubblewrap":
        program("bwrap")
    await bench.update("sandbox", config={"backend": request.param})
    await bench.update("sandbox-policy", config={"writableRoots": PYTHON_ROOTS})
    await bench.add("tool-bash-persistent", "tool-bash-persistent")
    await bench.add("tool-terminal", "tool-terminal", config={"idleSilenceMs": 20_000})
    return bench


async def send(shell, text, **more):
    return await shell.ok("terminal_send", sessionId="terminal-1", text=text, **more)


async def test_the_persistent_shell_keeps_its_state_across_calls_and_reloads(shell):
    assert list(shell.tools["bash"].spec.parameters["properties"]) == ["command"]
    assert await shell.ok("bash", command="mkdir sub; cd sub; x='é!\t'; test -t 1 </dev/tty") == "(no output)"
    await shell.update("tool-bash-persistent", config={"timeoutMs": 200_000})
    assert await shell.ok("bash", command='printf "$PWD $x"; false') == f"{shell.cwd}/sub é!\t\n[exit code: 1]"
    assert await shell.ok("bash", command=f"wc -c <<'E'\n{'z' * 20_000}\nE") == "20001"
    await shell.ok("bash", command="stty echo")
    assert "-echo" in (await shell.ok("bash", command="stty -a </dev/tty")).split()
    assert (await shell.ok("bash", command="echo 'open")).endswith("[exit code: 2]")
    assert "[exit code: 7]\n[the shell has ended" in await shell.ok("bash", command="exit 7")
    assert await shell.ok("bash", command="pwd") == str(shell.cwd)


async def test_a_command_that_hangs_is_interrupted(shell):
    await shell.ok("bash", command="x=kept")
    await shell.update("tool-bash-persistent", config={"timeoutMs": 300})
    word = mark()
    assert "timed out after 300 ms" in await shell.error("bash", command=f"sleep {word}")
    await until(lambda: not running(word))
    await shell.update("tool-bash-persistent", config={"timeoutMs": 60_000})
    assert await shell.ok("bash", command="echo $x") == "kept"


async def test_a_shell_that_cannot_ask_for_more_is_not_told_to(shell, person):
    await shell.update("sandbox-policy", config={"mode": "read-only"})
    refused = await shell.ok("bash", command=f"touch {shell.cwd}/made")
    assert "[sandbox:" in refused and "sandbox_permissions" not in refused


async def test_a_shell_does_not_outlive_its_rights(shell):
    assert "[sandbox:" in await shell.ok("bash", command="touch /var/tmp/dsh-test-refused")
    await shell.ok("terminal_open")
    shell.become(ceiling="read-only")
    assert "sandbox has changed" in await shell.ok("bash", command="touch made")
    assert "looser sandbox" in await shell.error("terminal_send", sessionId="terminal-1", text="touch made")
    assert not (shell.cwd / "made").exists()


async def test_a_debugger_is_driven_and_interrupted(shell):
    (shell.cwd / "bug.py").write_text(
        "import time\nx = 6 * 7\nbreakpoint()\nopen('on', 'w').close()\ntime.sleep(300)\n"
    )
    await shell.ok("terminal_open", type="shell", name="debug")
    assert (await send(shell, f"{sys.executable} bug.py")).endswith("(Pdb) \n[waiting for input]")
    assert "\n42\n(Pdb)" in await send(shell, "p x")
    assert "terminal-job-1" in await send(shell, "continue", run_in_background=True)
    await until((shell.cwd / "on").exists)
    await shell.ok("terminal_signal", sessionId="debug", signal="SIGTERM")
    assert (await shell.ok("job_output", job_id="terminal-job-1", wait=True)).endswith("exit code: 143]")
    assert "\n42\n" in await shell.ok("terminal_read", sessionId="terminal-1")
    assert await shell.ok("terminal_list") == "terminal-1 [at the shell's prompt; exit code: 143] debug"


@pytest.mark.parametrize("how", ["tool", "agent"])
async def test_closing_kills_what_runs_in_it(shell, how):
    word = mark()
    await shell.ok("terminal_open")
    await send(shell, f"nohup sleep {word} &")
    await until(lambda: running(word))
    await (shell.ok("terminal_close", sessionId="terminal-1") if how == "tool" else shell.caller.resources.aclose())
    await until(lambda: not running(word))
    assert "closed" in await shell.error("terminal_send", sessionId="terminal-1", text="ls")


async def test_rules_for_bash_bind_terminals(bench):
    await bench.add("tool-terminal", "tool-terminal")
    await bench.update("approval", config={"deny": ["bash(git push *)"]})
    assert "deny rule" in await bench.error("terminal_send", sessionId="terminal-1", text="ls; git push")
    await bench.update("approval", config={"deny": ["bash"]})
    assert "deny rule" in await bench.error("terminal_open")
