"""The chat in a real pseudo-terminal, read through a terminal emulator. Import `chat` into a test module."""

import os
import re
import signal
import time

import pexpect
import pyte
import pytest

from tests.support.parts import DSH

PATIENCE = 60
UP, DOWN, CTRL_C, CTRL_D = "\x1b[A", "\x1b[B", "\x03", "\x04"


class Emulator(pyte.Screen):
    """Keeps the lines that scroll off the top."""

    def __init__(self):
        self.scrollback = []
        super().__init__(100, 30)

    def line(self, y):
        row = self.buffer[y]
        return "".join(row[x].data for x in range(max(row, default=-1) + 1)).rstrip()

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrollback.append(self.line(0))
        super().index()


class Terminal:
    def __init__(self, arguments, env):
        self.screen, self.raw = Emulator(), b""
        self._stream = pyte.ByteStream(self.screen)
        self.child = pexpect.spawn(DSH, arguments, env=env, dimensions=(30, 100))
        self.child.delaybeforesend = None
        self.child.ptyproc.delayafterclose = 0

    @property
    def text(self):
        return "\n".join([*self.screen.scrollback, *map(self.screen.line, range(self.screen.lines))]).rstrip()

    def _read(self):
        try:
            data = self.child.read_nonblocking(65536, timeout=0.1)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        self.raw += data
        self._stream.feed(data)
        return True

    def until(self, check):
        deadline = time.monotonic() + PATIENCE
        while not check():
            assert self._read() and time.monotonic() < deadline, f"the screen stayed:\n{self.text}"

    def sees(self, text, times=1):
        self.until(lambda: self.text.count(text) >= times)

    def rests(self, after=""):
        """Wait for *after*, and then for an input box with nothing running."""

        def resting():
            text = self.text
            box = after in text and re.search(r"\n>.*\n.*gen \d+", text[text.index(after) + len(after) :])
            return box and "Ctrl-C stops" not in text

        self.until(resting)

    def type(self, keys):
        self.child.send(keys)

    def says(self, line, answer):
        """Send a line, and wait for a new *answer* and for rest."""
        before = self.text.count(answer)
        self.type(f"{line}\r")
        self.sees(answer, before + 1)
        self.rests(answer)

    def colour(self, text):
        y = next(y for y in range(self.screen.lines) if text in self.screen.line(y))
        return self.screen.buffer[y][self.screen.line(y).index(text)].fg

    def ends(self):
        deadline = time.monotonic() + PATIENCE
        while self._read():
            assert time.monotonic() < deadline, f"it did not exit:\n{self.text}"
        self.child.wait()
        assert "Traceback" not in self.text
        return self.child.exitstatus


@pytest.fixture
def chat(model, work, tmp_path, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    opened = []

    def start(*arguments, rows=(), quiet=20, patched=True, **env):
        patch = model.patch(tmp_path, {"id": "app-chat", "config": {"quietMs": quiet}}, *rows)
        environment = {**os.environ, "TERM": "xterm-256color", **env}
        opened.append(Terminal([*(["--patch", patch] if patched else []), *arguments], environment))
        return opened[-1]

    yield start
    for terminal in opened:
        terminal.child.kill(signal.SIGKILL)
        terminal.child.wait()
        terminal.child.close()
