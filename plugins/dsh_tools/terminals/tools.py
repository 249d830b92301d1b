"""Row `tool-terminal`: terminals that the model types into, for REPLs, debuggers and programs that ask questions."""

import asyncio
import re
import signal as signals
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import anyio
from pydantic import BaseModel, PositiveFloat, PositiveInt

from dsh_agent.seam import progress
from dsh_core import Context, Flag, plugin
from dsh_tools.seam import JOBS, Caller, Invocation, ToolError, ToolResult, add_tool

from ._console import Console, with_notes

_ASKS = r"[>$#:?)\]%] \Z"
"""How a program's prompt ends: `>>> `, `(Pdb) `, `Continue? `."""
_SETTLE_SECONDS = 0.15


class Config(BaseModel):
    timeoutMs: PositiveFloat = 30_000
    """The longest that `terminal_send` waits."""
    idleSilenceMs: PositiveFloat = 3000
    """It also returns after this long with no output."""
    maxTerminals: PositiveInt = 8
    """How many terminals one agent may have open."""


@dataclass
class _Open:
    name: str
    console: Console
    job: "_Sending | None" = None


class _Sending:
    """Implements `Job`: what was typed, until the shell prompts again."""

    def __init__(self, console: Console, text: str) -> None:
        self.label = text
        self.status = "running"
        self.done = Flag()
        self.take_output = console.take
        self._console = console
        self._scope = anyio.CancelScope()
        self._task = asyncio.create_task(self._follow())

    async def stop(self, status: str = "killed") -> None:
        if not self.done:
            self.status = status
            self._console.terminal.signal(signals.SIGINT)
            self._scope.cancel()
            with anyio.CancelScope(shield=True):
                await self.done.wait()

    async def _follow(self) -> None:
        with self._scope:
            await self._console.until_prompt()
            self.status = _state(self._console)
        self.done.set()


@plugin(config=Config)
def terminals(ctx: Context, config: Config) -> None:
    """The `terminal_*` tools."""

    async def terminal_open(call: Invocation, type: Literal["shell"] = "shell", name: str = "", cwd: str = "") -> str:
        """Open a sandboxed bash on a terminal that keeps its state, for REPLs, debuggers and other interactive work."""
        opened = _terminals(call.caller)
        if sum(not one.console.closed for one in opened.values()) >= config.maxTerminals:
            raise ToolError(f"{config.maxTerminals} terminals are open already. Close one with terminal_close.")
        console = await Console.open(call, cwd, prompt="$ ")
        opened[session_id := f"terminal-{len(opened) + 1}"] = _Open(name, console)
        return f"Opened {session_id}."

    async def terminal_send(
        call: Invocation,
        sessionId: str,
        text: str,
        submit: Annotated[bool, "Press Enter after it"] = True,
        run_in_background: bool = False,
    ) -> ToolResult:
        """Type into a terminal. Returns its new output at a prompt, or after some silence."""
        terminal = _ready(call, sessionId)
        console, keys = terminal.console, f"{text}\n" if submit else text
        jobs = call.gen.get(JOBS) if run_in_background else None
        if run_in_background and not jobs:
            raise ToolError("This agent has no job tools, so it cannot run this in the background.")
        if jobs:
            jobs.check_room(call.caller)
        with anyio.move_on_after(config.timeoutMs / 1000) as limit:
            await console.type(keys)
            if jobs:
                terminal.job = _Sending(console, text)
                job_id = jobs.add(call.caller, terminal.job, "terminal-job")
                return ToolResult.of(f"Started job {job_id}. Read it with job_output.", {"jobId": job_id})
            state = await _attend(call, console, config.idleSilenceMs / 1000)
        if limit.cancelled_caught:
            state = f"still running after {config.timeoutMs:.0f} ms"
        output = console.take()
        notes = [state, *console.notes(call, text, output)]
        return ToolResult.of(with_notes(output, notes), value={"output": output, "state": state})

    add_tool(ctx, terminal_open, kind="execute")
    add_tool(ctx, terminal_send, kind="execute", subject="text", returns="{output: str, state: str}")
    add_tool(ctx, terminal_read, kind="read", parallel=True)
    add_tool(ctx, terminal_signal, kind="execute")
    add_tool(ctx, terminal_list, kind="read", parallel=True)
    add_tool(ctx, terminal_close, kind="execute")


async def terminal_read(
    call: Invocation, sessionId: str, offset: Annotated[int, "Lines back from the end"] = 0, count: int = 200
) -> str:
    """The last lines that a terminal has shown."""
    if offset < 0 or count < 1:
        raise ToolError("offset must be 0 or more, and count 1 or more.")
    console = _find(call, sessionId).console
    lines = str(console.scrollback).split("\n")
    end = max(0, len(lines) - offset)
    shown = lines[max(0, end - count) : end]
    return with_notes("\n".join(shown), [f"{len(shown)} of {len(lines)} lines; {_state(console)}"])


async def terminal_signal(
    call: Invocation, sessionId: str, signal: Literal["SIGINT", "SIGTERM", "SIGKILL", "SIGTSTP", "SIGHUP"]
) -> str:
    """Signal the program in a terminal's foreground."""
    _find(call, sessionId).console.terminal.signal(signals.Signals[signal])
    return f"Sent {signal}."


async def terminal_list(call: Invocation) -> str:
    """List your terminals."""
    lines = [f"{id} [{_state(one.console)}] {one.name}".rstrip() for id, one in _terminals(call.caller).items()]
    return "\n".join(lines) or "No terminals."


async def terminal_close(call: Invocation, sessionId: str) -> str:
    """Close a terminal, and kill what runs in it."""
    await _find(call, sessionId).console.close()
    return f"Closed {sessionId}."


async def _attend(call: Invocation, console: Console, silence: float) -> str:
    """Wait until there is reason to look at the terminal, and say which."""
    console.on_output = partial(progress, call)
    try:
        while not console.closed:
            # Several lines that were typed at once each get a prompt, so even the shell's must settle.
            prompts = console.exit_code is not None
            asks = prompts or bool(re.search(_ASKS, console.ending))
            with anyio.move_on_after(_SETTLE_SECONDS if asks else silence) as quiet:
                await console.next_change()
            if quiet.cancelled_caught and not prompts:
                return "waiting for input" if asks else f"silent for {silence:g} s, and may still be running"
            if quiet.cancelled_caught:
                break
        return _state(console)
    finally:
        console.on_output = None


def _state(console: Console) -> str:
    if console.closed:
        return "closed" if console.exit_code is None else f"closed; exit code: {console.exit_code}"
    return "running" if console.exit_code is None else f"at the shell's prompt; exit code: {console.exit_code}"


def _terminals(caller: Caller) -> dict[str, _Open]:
    opened: dict[str, _Open] = caller.state.setdefault("tool-terminal", {})
    return opened


def _find(call: Invocation, session_id: str) -> _Open:
    opened = _terminals(call.caller)
    by_name = {one.name: one for one in opened.values() if one.name}
    if found := opened.get(session_id) or by_name.get(session_id):
        return found
    known = ", ".join(opened) or "none"
    raise ToolError(f"There is no terminal {session_id!r}; terminals end with the process. Yours are: {known}.")


def _ready(call: Invocation, session_id: str) -> _Open:
    terminal = _find(call, session_id)
    if terminal.console.closed:
        raise ToolError(f"{session_id} has closed. Open another.")
    if not terminal.console.is_held_to(call.policy()):
        raise ToolError(f"{session_id} was opened under a looser sandbox than you have now. Open another.")
    if terminal.job and not terminal.job.done:
        raise ToolError(f"{session_id} is running a job. Wait for it with job_output, or end it with job_kill.")
    return terminal
