"""An interactive bash on a confined terminal, with what it has printed."""

from __future__ import annotations

import asyncio
import codecs
import os
import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import anyio

from dsh_agent.seam import hold_agent
from dsh_core import Flag
from dsh_credentials.seam import child_environment
from dsh_sandbox.seam import TERMINALS, Policy, Terminal
from dsh_tools.seam import Invocation, ToolError, sandbox_notes, without_escapes

_KEPT_CHARACTERS = 1 << 20
_IDLE_SECONDS = 30 * 60
_START_SECONDS = 20
_BASH = ("bash", "--noprofile", "--norc", "--noediting", "+H", "-i")
_PLAIN = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_PAGER": "cat", "PYTHON_BASIC_REPL": "1", "HISTFILE": ""}


class Tail:
    """The end of a text of any length."""

    def __init__(self) -> None:
        self._pieces: deque[str] = deque()
        self._size = self._dropped = 0

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._size += len(text)
        while self._size - len(self._pieces[0]) >= _KEPT_CHARACTERS:
            dropped = len(self._pieces.popleft())
            self._size, self._dropped = self._size - dropped, self._dropped + dropped

    def __str__(self) -> str:
        text = without_escapes("".join(self._pieces), terminal=True)
        # A carriage return starts its line again, as a progress bar does.
        shown = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
        return f"[{self._dropped} earlier characters are gone]\n{shown}" if self._dropped else shown


class Console:
    """It belongs to its agent, and closes with it, when the shell exits, or after half an hour with no activity.

    The shell prints a mark as each command starts, and one with its exit code at the next prompt. They are not shown.
    """

    def __init__(self, call: Invocation, terminal: Terminal, policy: Policy, mark: str, env: dict[str, str]) -> None:
        self.terminal = terminal
        self.mark = mark
        self.scrollback = Tail()
        self.ending = ""
        self.exit_code: int | None = None
        """Of the last command, once the shell has prompted again."""
        self.closed = Flag()
        self.on_output: Callable[[str], None] | None = None
        self._policy = policy
        self._env = env
        self._unread = Tail()
        self._changed = anyio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + _IDLE_SECONDS)
        self._task = asyncio.create_task(self._run(call))
        call.caller.resources.push_async_callback(self.close)

    @classmethod
    async def open(cls, call: Invocation, cwd: str, prompt: str, *, echo: bool = True) -> Console:
        terminals, policy, mark = call.gen.get(TERMINALS), call.policy(), os.urandom(8).hex()
        if terminals is None:
            raise ToolError("No row opens terminals, so nothing ran. Enable the row 'sandbox'.")
        # Set from inside, because bash drops an inherited PS1 on its way through a shell that is not interactive.
        prompts = f"PS0='\\e]{mark};run\\a' PS1='{prompt}\\e]{mark};$?\\a' PS2='{prompt and '> '}'"
        if not echo:  # at each prompt, since a command may turn it on again
            prompts += "; command -p stty -echo 2>/dev/null"
        env = child_environment(call.gen) | _PLAIN | {"DSH_SESSION_ID": call.caller.session.info.id}
        argv = ["env", f"PROMPT_COMMAND={prompts}; export -n PROMPT_COMMAND", *_BASH]
        console = cls(call, await terminals.open(argv, policy, call.path(cwd), env), policy, mark, env)
        try:
            with anyio.move_on_after(_START_SECONDS):
                await console.until_prompt()
        finally:
            if console.exit_code is None:
                await console.close()
        if console.closed:
            raise ToolError(f"The shell did not start. {console.take()}".strip())
        console.take()
        return console

    def is_held_to(self, policy: Policy) -> bool:
        """Whether its sandbox, which cannot be changed, is at least as tight as *policy*."""
        own = self._policy
        if policy.mode == "danger-full-access":
            return True
        return (
            own.mode != "danger-full-access"
            and (policy.network or not own.network)
            and set(own.writable) <= set(policy.writable)
            and set(own.stated) >= set(policy.stated)
        )

    def notes(self, call: Invocation, typed: str, output: str) -> list[str]:
        return sandbox_notes(call.caller, self._policy, call.cwd, self._env, typed, output, bool(self.exit_code))

    async def type(self, text: str) -> None:
        self.exit_code, self.ending = None, ""
        self._scope.deadline = anyio.current_time() + _IDLE_SECONDS
        with suppress(OSError):  # it has closed, which the wait that follows will find
            await self.terminal.write(text.encode())

    async def next_change(self) -> None:
        await self._changed.wait()

    async def until_prompt(self) -> None:
        while self.exit_code is None and not self.closed:
            await self.next_change()

    def take(self) -> str:
        """What it has printed since this was last called."""
        unread, self._unread = self._unread, Tail()
        return str(unread)

    async def close(self) -> None:
        self._scope.cancel()
        with anyio.CancelScope(shield=True):
            await self.closed.wait()

    async def _run(self, call: Invocation) -> None:
        try:
            with self._scope, hold_agent(call.caller):
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._gather)
                    code = await self.terminal.wait()
                    tasks.cancel_scope.deadline = anyio.current_time() + 0.2  # a child may keep the terminal open
                self.exit_code = code
        finally:
            await self.terminal.aclose()
            self.closed.set()
            self._announce()

    async def _gather(self) -> None:
        decoder, waiting = codecs.getincrementaldecoder("utf-8")("replace"), ""
        while data := await self.terminal.read():
            text, waiting = waiting + decoder.decode(data), ""
            if unfinished := re.search(r"\x1b(\][0-9a-z;]{0,40})?\Z", text[-50:]):  # it may be half of a mark
                text, waiting = text.removesuffix(unfinished[0]), unfinished[0]
            first, *rest = re.split(rf"\x1b\]{self.mark};(\w+)\a", text)
            self._printed(first)
            for word, after in zip(rest[::2], rest[1::2], strict=True):
                if word.isdigit():
                    self.exit_code = int(word)
                elif word == "run":
                    self.exit_code = None
                else:  # what came before was only the echo of a command
                    self.take()
                self._printed(after)
            self._scope.deadline = anyio.current_time() + _IDLE_SECONDS
            self._announce()
            await anyio.lowlevel.checkpoint()

    def _printed(self, text: str) -> None:
        if text:
            self.ending = (self.ending + text)[-8:]
            self.scrollback.add(text)
            self._unread.add(text)
            if self.on_output:
                self.on_output(without_escapes(text, terminal=True).replace("\r\n", "\n"))

    def _announce(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()


def with_notes(output: str, notes: list[str]) -> str:
    return "\n".join([output.removesuffix("\n") or "(no output)", *(f"[{note}]" for note in notes)])
