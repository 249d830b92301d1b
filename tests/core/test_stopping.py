"""The command ends within its limits, whatever its plugins do."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

APP = """
import asyncio, signal, sys, threading, time
import anyio
from dsh_core import MAIN, plugin

async def deaf():
    while True:
        try:
            await asyncio.sleep(0.05)
        except BaseException:
            time.sleep(0.01)

@plugin(provides=[MAIN])
def app(ctx):
    ctx.effect(lambda: open("disposed", "w").close())
    ctx.logger.info("starting")
    ctx.logger.debug("in detail")

    async def main(argv):
        print("ready", file=sys.stderr, flush=True)
        match argv:
            case ["thread"]:
                await anyio.to_thread.run_sync(time.sleep, 600)
            case ["deaf"]:
                await deaf()
            case ["flood"]:
                while True:
                    print("y" * 1000)
                    await anyio.sleep(0)
            case ["blocked"]:
                time.sleep(600)
            case ["left-thread"]:
                threading.Thread(target=time.sleep, args=(600,)).start()
            case ["left-executor"]:
                asyncio.get_running_loop().run_in_executor(None, time.sleep, 600)
            case ["exits"]:
                async def leave():
                    sys.exit(7)
                asyncio.get_running_loop().call_soon(sys.exit, 8)
                await asyncio.wait([asyncio.create_task(leave())])
            case ["exiting-handler"]:
                asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, sys.exit, 9)
                signal.raise_signal(signal.SIGUSR1)
                await anyio.sleep_forever()
            case ["left-task"]:
                main.task = asyncio.create_task(deaf())
                await anyio.sleep(0)
        return 3

    ctx.provide(MAIN, main)
"""


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Each mistake's exit code, standard error, and whether the disposers ran. They wait out their limits together."""
    signalled = ["thread", "deaf", "flood", "blocked"]
    ending = ["left-thread", "left-executor", "left-task", "exits", "exiting-handler"]
    children = {}
    try:
        for how in (*signalled, *ending):
            folder = tmp_path_factory.mktemp(how)
            (folder / "app.py").write_text(APP)
            (folder / "app.yml").write_text("- name: ./app.py\n")
            command = [sys.executable, "-c", "import dsh_core; raise SystemExit(dsh_core.main())", "--profile=app.yml"]
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            children[how] = folder, subprocess.Popen([*command, how], cwd=folder, text=True, **pipes)
        for _, child in children.values():
            assert child.stderr.readline() == "ready\n"
        stat = Path(f"/proc/{children['flood'][1].pid}/stat")
        while ") S " not in stat.read_text():  # it sleeps only once the pipe is full
            time.sleep(0.02)
        for how in signalled:
            children[how][1].send_signal(signal.SIGTERM)
        return {
            how: (child.wait(45), child.stderr.read(), (folder / "disposed").exists())
            for how, (folder, child) in children.items()
        }
    finally:
        for _, child in children.values():
            child.kill()
            child.communicate()


@pytest.mark.parametrize(
    ("how", "code", "said", "disposed"),
    [
        ("thread", 143, "the app is still running 5 s after it was cancelled", True),
        ("deaf", 143, "the app is still running 5 s after it was cancelled", True),
        ("blocked", 143, "the event loop is still blocked", False),
        ("left-thread", 3, "a thread is still running", True),
        ("left-executor", 3, "a thread is still running", True),
        ("left-task", 3, "a task or a thread is still running", True),
    ],
)
def test_it_ends_with_its_exit_code_and_says_what_it_left(outcomes, how, code, said, disposed):
    assert (outcomes[how][0], said in outcomes[how][1], outcomes[how][2]) == (code, True, disposed), outcomes[how]


def test_an_exit_in_a_callback_or_a_task_does_not_end_the_app_but_one_in_a_signal_handler_does(outcomes):
    code, said, disposed = outcomes["exits"]
    assert (code, disposed, outcomes["exiting-handler"][0]) == (3, True, 9)
    assert "a callback called sys.exit(8)" in said


def test_a_reader_that_has_stalled_does_not_prevent_a_clean_end(outcomes):
    assert outcomes["flood"] == (143, "", True)


def test_log_level_shows_a_rows_logger_under_its_id(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "app.yml").write_text("- {id: mine, name: ./app.py}\n")
    command = [Path(sys.executable).with_name("dsh"), "--profile", "app.yml", "--log-level", "INFO"]
    assert (
        subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr == "dsh: mine: starting\nready\n"
    )
