"""The real Pi, with the extension and a real dsh behind it. Import `pi` into a test module."""

import json
import os
import subprocess
from contextlib import ExitStack, suppress
from itertools import count

import pytest

from tests.support.parts import DSH, ROOT, program

EXTENSION = ("-ne", "-e", str(ROOT / "integrations" / "pi"))


class Rpc:
    """`pi --mode rpc`."""

    def __init__(self, process):
        self.process = process
        self.heard = []
        self._ids = count(1)

    def write(self, **message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def until(self, wanted):
        while line := self.process.stdout.readline():
            self.heard.append(message := json.loads(line))
            if wanted(message):
                return message
        pytest.fail(f"Pi hung up: {self.process.stderr.read().decode()}")

    def ask(self, type, **more):
        self.write(type=type, id=(id := f"r{next(self._ids)}"), **more)
        return self.until(lambda message: message["type"] == "response" and message.get("id") == id)

    def prompt(self, text, **more):
        self.write(type="prompt", message=text, **more)

    def delta(self, text):
        return self.until(lambda message: message.get("assistantMessageEvent", {}).get("delta") == text)

    def dialog(self, method):
        return self.until(lambda message: message.get("method") == method)

    def settled(self):
        """The answer, once Pi has nothing more to do: no retry, compaction or queued prompt."""
        self.until(lambda message: message["type"] == "agent_settled")
        return [message for message in self.heard if message["type"] == "message_end"][-1]["message"]

    def run(self, text, **more):
        self.prompt(text, **more)
        return self.settled()

    @property
    def notices(self):
        return [message["message"] for message in self.heard if message.get("method") == "notify"]

    def quit(self):
        self.process.communicate()
        return self.process.returncode


class Pi:
    """A user's machine. Its dsh command notes each start, and then becomes the real one."""

    def __init__(self, folder, stack):
        self.project, self.agent = folder / "project", folder / "user" / ".pi" / "agent"
        self.project.mkdir()
        self.agent.mkdir(parents=True)
        self._log, self._stack = folder / "starts", stack
        (bin := folder / "noting dsh").write_text(f'#!/bin/sh\necho "$$ $*" >> "{self._log}"\nexec "{DSH}" "$@"\n')
        bin.chmod(0o755)
        self.env = {name: os.environ[name] for name in ("PATH", "DSH_HOME", "DSH_AGENTS_HOME")}
        self.env |= {"PI_OFFLINE": "1", "HOME": str(folder / "user"), "PI_DSH_BIN": str(bin)}

    def write(self, name, value):
        (self.agent / name).write_text(json.dumps(value))

    def command(self, *args, env=None):
        options = {"cwd": self.project, "env": self.env | (env or {}), "stdin": subprocess.DEVNULL}
        return subprocess.run(args, capture_output=True, text=True, **options)

    def print(self, text, *args, extension=EXTENSION, **env):
        return self.command(*self._argv(*extension, *args), "-p", text, env=env)

    def rpc(self, *args, extension=EXTENSION, **env):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        argv = self._argv(*extension, *args, "--mode", "rpc")
        process = subprocess.Popen(argv, cwd=self.project, env=self.env | env, **pipes)
        self._stack.callback(self._stop, process)
        return Rpc(process)

    @property
    def starts(self):
        """The pid and the arguments of each dsh so far."""
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        return [(int(pid), args) for pid, args in (line.split(" ", 1) for line in lines)]

    def _argv(self, *args):
        return [program("pi"), "--provider", "dsh", "--model", "dsh", *args]

    def _stop(self, process):
        process.kill()
        with suppress(BrokenPipeError, ValueError), process:
            pass


@pytest.fixture
def pi(tmp_path, model):
    with ExitStack() as stack:
        yield Pi(tmp_path, stack)
