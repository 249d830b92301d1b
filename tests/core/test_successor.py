"""Changes that only a new process can take, under a real `dsh --watch`."""

import os
import queue
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pexpect
import pytest

from tests.support.code import write
from tests.support.parts import DSH

SERVER = """
import os, sys
from contextlib import contextmanager
import anyio, asyncio
from dsh_core import plugin
from . import seam

def note(what):
    with open("notes", "a") as file:
        file.write(f"{what} {seam.WORD}\\n")

@contextmanager
def section():
    if seam.WORD == "unwilling":
        raise RuntimeError("cannot enter")
    note("enter")
    yield
    note("leave")

@plugin
async def server(ctx):
    sock = await ctx.listen("127.0.0.1", 0)
    ctx.exclusive("section", section)

    async def answer(reader, writer):
        with ctx.lease():
            writer.write(f"{seam.WORD} {os.getpid()}\\n".encode())
            await reader.readline()
            writer.write(f"{seam.WORD}\\n".encode())
            writer.close()

    async def serve():
        async with await asyncio.start_server(answer, sock=sock):
            print(f"port {sock.getsockname()[1]}", file=sys.stderr)
            await anyio.sleep_forever()

    ctx.spawn(serve)
"""
APPS = """
import os
import anyio
from dsh_core import MAIN, plugin, resumable
from . import seam

@plugin(provides=[MAIN])
def counter(ctx):
    @resumable
    async def main(argv, handover):
        count = handover.state or 0
        print(f"running {seam.WORD} from {count}", flush=True)
        while True:
            async with anyio.create_task_group() as race:
                async def until(wait):
                    await wait()
                    race.cancel_scope.cancel()
                race.start_soon(until, handover.wanted.wait)
                race.start_soon(until, lambda: anyio.wait_readable(0))
            if handover.wanted:
                handover.give(count)
                return 0
            line = os.read(0, 100).strip()
            if line == b"debug":
                breakpoint()
            if line == b"quit":
                return 7
            count += 1
            print(f"{argv[0]} {seam.WORD} {count}", flush=True)

    ctx.provide(MAIN, main)

@plugin(provides=[MAIN])
def busy(ctx):
    @resumable
    async def main(argv, handover):
        await handover.wanted.wait()
        print("wanted", flush=True)
        await anyio.sleep_forever()

    ctx.provide(MAIN, main)

@plugin(provides=[MAIN])
def fixed(ctx):
    async def main(argv):
        await anyio.sleep_forever()

    ctx.provide(MAIN, main)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    files = {"kit/__init__.py": "", "kit/server.py": SERVER, "kit/apps.py": APPS}
    write(tmp_path, {**files, "app.yml": "- {id: server, name: 'kit.server:server'}\n"})
    write(tmp_path, {f"{app}.yml": f"- {{id: app, name: 'kit.apps:{app}'}}\n" for app in ("counter", "busy", "fixed")})
    (tmp_path / "notes").touch()  # later, it would change a folder of sys.path, and no reserve would be used
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    save("one")


def save(word, head=""):
    Path("kit/seam.py").write_text(f"{head}\nWORD = {word!r}\n")


class Running:
    def __init__(self, process):
        self.process = process
        self.port = None
        self.lines = queue.Queue()
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self):
        for line in self.process.stdout:
            self.lines.put(line)
        self.lines.put("")

    def until(self, pattern):
        while line := self.lines.get(timeout=60):
            print(line, end="")
            if found := re.search(pattern, line):
                return found
        raise AssertionError(f"it ended without saying {pattern!r}")

    @contextmanager
    def call(self):
        """The word and process that answer, and a function that ends the call with the word again."""
        with socket.create_connection(("127.0.0.1", self.port), 60) as sock, sock.makefile("rw") as stream:
            word, pid = stream.readline().split()
            yield word, int(pid), lambda: (print(file=stream, flush=True), stream.readline().strip())[1]

    def ask(self):
        with self.call() as (word, pid, finish):
            assert finish() == word
        return word, pid

    def children(self):
        listing = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children")
        return [int(pid) for pid in listing.read_text().split()]

    def settle(self):
        """Wait until one process runs a tree, and return it. A reserve runs none, so it has only one thread."""

        def with_trees():
            return [pid for pid in self.children() if int(status(pid, "Threads")) > 1]

        eventually(lambda: len(with_trees()) == 1)
        return with_trees()[0]

    def reserve(self):
        """The process in reserve, once it has imported the kernel."""
        serving = self.settle()
        eventually(lambda: len(self.children()) == 2)
        (pid,) = set(self.children()) - {serving}
        eventually(lambda: int(status(pid, "SigBlk"), 16) == 0)
        return pid


def status(pid, field):
    try:
        return re.search(rf"{field}:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
    except OSError:
        return "0"


def eventually(condition):
    limit = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < limit
        time.sleep(0.02)


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


@contextmanager
def watching(*words, command=(DSH,), **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    words = [*command, "--watch", "--profile", "app.yml", *words]
    with subprocess.Popen(words, text=True, start_new_session=True, **pipes, **options) as process:
        running = Running(process)
        try:
            running.port = int(running.until(r"port (\d+)")[1])
            yield running
        finally:
            process.kill()
            running.reader.join(60)
        assert not running.reader.is_alive(), "a process has outlived the command"


def test_a_seam_edit_goes_live_under_load_and_a_call_in_flight_keeps_its_code():
    with watching() as dsh, dsh.call() as (_, first, finish):
        answers, done = [], threading.Event()

        def client():
            while not done.wait(0.01):
                try:
                    answers.append(dsh.ask()[0])
                except Exception as error:
                    answers.append(repr(error))

        (load := threading.Thread(target=client)).start()
        try:
            for word in ("two", "three"):
                save(word)
                dsh.until("has taken over")
                eventually(lambda word=word: word in answers)
        finally:
            done.set()
            load.join()
        assert set(answers) <= {"one", "two", "three"}
        assert not is_gone(first) and finish() == "one"
        last = dsh.settle()
        assert dsh.ask() == ("three", last)
        dsh.process.terminate()
        assert dsh.process.wait() == 143 and is_gone(last)
    steps = [f"{verb} {word}" for word in ("one", "two", "three") for verb in ("enter", "leave")]
    assert Path("notes").read_text().splitlines() == steps


def test_each_way_to_fail_leaves_the_old_process_serving_and_the_next_save_recovers():
    with watching() as dsh:
        before = dsh.ask()
        for word, head, said in [
            ("two", "import os; os._exit(3)", "ended before it could serve"),
            ("unwilling", "", "cannot enter"),
            ("two", "import helper", "SyntaxError"),
        ]:
            Path("helper.py").write_text("def broken(:\n")
            save(word, head)
            dsh.until("change refused")
            dsh.until(said)
            dsh.settle()
            assert dsh.ask() == before
        assert Path("notes").read_text().splitlines() == ["enter one", "leave one", "enter one"]
        Path("helper.py").write_text("mended = True\n")  # a file that the serving process has never read
        dsh.until("has taken over")
        dsh.settle()
        assert dsh.ask()[0] == "two"


def test_the_reserve_takes_over_unless_it_has_ended_and_it_ends_with_the_command():
    with watching() as dsh:
        reserve = dsh.reserve()
        dsh.process.send_signal(signal.SIGHUP)
        dsh.until("no row restarted")
        save("two")
        dsh.until(f"process {reserve} has taken over")
        os.kill(dsh.reserve(), signal.SIGINT)
        save("three")
        dsh.until("has taken over")
        reserve = dsh.reserve()
        assert dsh.ask()[0] == "three"
        dsh.process.kill()
        eventually(lambda: is_gone(reserve))


def test_a_reserve_that_has_imported_a_file_that_changed_is_not_used():
    Path("sitecustomize.py").write_text("import builtins; builtins.EARLY = 'old'")
    with watching() as dsh:
        dsh.reserve()
        Path("sitecustomize.py").write_text("import builtins; builtins.EARLY = 'newer'")
        Path("kit/seam.py").write_text("WORD = EARLY\n")
        dsh.until("has taken over")
        dsh.settle()
        assert dsh.ask()[0] == "newer"


def test_a_child_that_is_starting_does_not_outlive_a_killed_parent_that_nobody_has_waited_for():
    Path("sitecustomize.py").write_text(
        "import os, time\n"
        "if len(words := os.environ.get('DSH_PARENT', '').split()) == 3:\n"
        "    while os.getppid() == int(words[0]): time.sleep(0.01)\n"
    )
    with watching() as dsh:
        eventually(lambda: len(dsh.children()) == 2)
        children = dsh.children()
        dsh.process.kill()
        eventually(lambda: all(map(is_gone, children)))


def test_a_later_save_replaces_a_successor_that_hangs_and_kill_9_leaves_nothing():
    with watching() as dsh:
        first = dsh.ask()[1]
        save("two", "import os, time; print('stuck', os.getpid(), flush=True); time.sleep(600)")
        stuck = int(dsh.until(r"stuck (\d+)")[1])
        save("three")
        last = int(dsh.until(r"process (\d+) has taken over")[1])
        dsh.process.kill()
        eventually(lambda: all(map(is_gone, (first, stuck, last))))


def test_an_app_carries_its_state_over_and_its_exit_code_is_the_commands():
    with watching("--patch", "counter.yml", "count") as dsh:

        def say(line):
            print(line, file=dsh.process.stdin, flush=True)

        say("a")
        dsh.until("count one 1")
        save("unwilling")
        dsh.until("running one from 1")
        save("two")
        dsh.until("running two from 1")
        say("b")
        dsh.until("count two 2")
        say("quit")
        assert dsh.process.wait() == 7


def test_the_app_runs_on_while_a_slow_timer_holds_up_the_handover():
    slow = """
        import os, anyio
        from dsh_core import plugin
        from . import seam

        @plugin
        def slow(ctx):
            async def work():
                while not os.path.exists("done"):
                    await anyio.sleep(0.02)

            ctx.every(0.01, work)
            print(f"set up {seam.WORD}", flush=True)
    """
    write(Path(), {"kit/slow.py": slow, "slow.yml": "- {id: slow, name: 'kit.slow:slow'}\n"})
    with watching("--patch", "counter.yml", "--patch", "slow.yml", "count") as dsh:
        save("two")
        dsh.until("set up two")
        for count in range(1, 6):
            time.sleep(0.1)  # the successor says that it is ready to nobody but its predecessor
            print(file=dsh.process.stdin, flush=True)
            dsh.until(f"count one {count}")
        Path("done").touch()
        dsh.until("running two from 5")


def test_undoing_the_edit_dismisses_a_successor_that_waits_for_the_app():
    with watching("--patch", "busy.yml") as dsh:
        before = dsh.ask()
        save("two")
        dsh.until("wanted")
        assert dsh.ask() == before
        save("one")
        dsh.until("generation")
        assert (dsh.settle(), dsh.ask()) == (before[1], before)


def test_an_app_that_cannot_move_refuses_the_change_whole():
    with watching("--patch", "fixed.yml") as dsh:
        before = dsh.ask()
        save("two")
        dsh.until(r"restart needed: .*seam\.py")
        assert (dsh.ask(), dsh.settle()) == (before, before[1])


def test_a_port_that_was_opened_by_hand_cannot_be_passed_on_and_the_refusal_says_how():
    with socket.create_server(("127.0.0.1", 0)) as free:
        by_hand = f"__import__('socket').create_server({free.getsockname()})"
    write(Path(), {"kit/server.py": SERVER.replace('await ctx.listen("127.0.0.1", 0)', by_hand)})
    with watching() as dsh:
        before = dsh.ask()
        save("two")
        dsh.until(r"The old process has that port\. .*ctx\.listen")
        assert dsh.ask() == before


def test_a_successor_has_the_patch_that_came_through_a_pipe_and_hears_sighup():
    reader, writer = os.pipe()
    os.write(writer, Path("counter.yml").read_bytes())
    os.close(writer)
    program = "from dsh_core import main; import sys; words = sys.argv[1:]; del sys.argv[1:]; sys.exit(main(words))"
    with watching(
        "--patch", f"/dev/fd/{reader}", "x", command=(sys.executable, "-c", program), pass_fds=[reader]
    ) as dsh:
        os.close(reader)
        save("two")
        dsh.until("running two from 0")
        dsh.process.send_signal(signal.SIGHUP)
        dsh.until("no row restarted")
        os.killpg(dsh.process.pid, signal.SIGINT)  # it reaches parent and child, and is still one signal
        assert dsh.process.wait() == 130
    assert Path("notes").read_text().endswith("leave two\n")


def test_the_terminal_breakpoint_and_ctrl_c_work_after_a_handover():
    with pexpect.spawn(str(DSH), ["--watch", "--profile", "counter.yml", "n"], encoding="utf-8", timeout=60) as dsh:
        dsh.expect("running one")
        save("two")
        dsh.expect("running two")
        dsh.sendline("debug")
        dsh.expect(r"\(Pdb\)")
        dsh.sendline("p [seam.WORD]")
        dsh.expect_exact("['two']")
        dsh.sendline("quit")
        dsh.expect(pexpect.EOF)
        assert dsh.wait() == 1
    with pexpect.spawn(str(DSH), ["--watch", "--profile", "counter.yml", "n"], encoding="utf-8", timeout=60) as dsh:
        dsh.expect("running two")
        dsh.sendintr()
        dsh.expect(pexpect.EOF)
        assert dsh.wait() == 130 and "Traceback" not in dsh.before
