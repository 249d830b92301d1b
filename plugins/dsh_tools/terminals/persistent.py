"""Row `tool-bash-persistent`: a `bash` that keeps its folder and variables from one call to the next."""

import signal
from dataclasses import dataclass, field
from functools import partial

import anyio
from pydantic import BaseModel, PositiveFloat

from dsh_agent.seam import progress
from dsh_core import Context, plugin
from dsh_tools.seam import Invocation, ToolError, ToolResult, add_tool

from ._console import Console, with_notes

_MAX_COMMAND_BYTES = 128_000
_BYTES_PER_LINE = 200  # a terminal takes lines of only so many
_INTERRUPT_SECONDS = 2


class Config(BaseModel):
    timeoutMs: PositiveFloat = 300_000
    """A command that takes longer is interrupted."""


@dataclass
class _Shell:
    """One agent's."""

    console: Console | None = None
    rights: object = None
    lock: anyio.Lock = field(default_factory=anyio.Lock)


@plugin(config=Config)
def persistent(ctx: Context, config: Config) -> None:
    """Replaces `bash` with one long-lived shell on a terminal."""

    async def bash(call: Invocation, command: str) -> ToolResult:
        """Run a command in a sandboxed bash that keeps its folder, variables and background processes between calls."""
        if "\0" in command or len(command.encode()) > _MAX_COMMAND_BYTES:
            raise ToolError(f"A command holds at most {_MAX_COMMAND_BYTES} bytes, and no NUL.")
        shell: _Shell = call.caller.state.setdefault("tool-bash-persistent", _Shell())
        async with shell.lock:
            console, notes = await _console_for(call, shell)
            finished = await _run(call, console, command, config.timeoutMs / 1000)
            output = console.take()
        if console.closed:
            shell.console = None
            notes.append("the shell has ended; the next call gets a new one")
        if not finished:
            notes.insert(0, f"timed out after {config.timeoutMs:.0f} ms")
            raise ToolError(f"The command was stopped. Its output so far:\n{with_notes(output, notes)}")
        code = console.exit_code
        notes = [*([f"exit code: {code}"] if code else []), *console.notes(call, command, output), *notes]
        return ToolResult.of(with_notes(output, notes), {"exitCode": code}, value={"output": output, "exit_code": code})

    add_tool(ctx, bash, override=True, kind="execute", subject="command", returns="{output: str, exit_code: int}")


async def _console_for(call: Invocation, shell: _Shell) -> tuple[Console, list[str]]:
    """The agent's shell; or a new one, and a note on why. A running shell's sandbox cannot be changed."""
    policy = call.policy()
    rights = policy.mode, policy.network, policy.writable, policy.stated
    notes = []
    if old := shell.console:
        if not old.closed and shell.rights == rights:
            return old, []
        notes.append(f"this is a new shell, since {'the last had ended' if old.closed else 'the sandbox has changed'}")
        await old.close()
    # The kernel may echo the end of a long command only after that has begun to print.
    shell.console, shell.rights = await Console.open(call, "", prompt="", echo=False), rights
    return shell.console, notes


async def _run(call: Invocation, console: Console, command: str, seconds: float) -> bool:
    """Whether it ended by itself. If not, it has been interrupted or, failing that, its shell has been closed."""
    finished = False
    try:
        with anyio.move_on_after(seconds):
            await console.type(_as_typed(command, console.mark))
            console.on_output = partial(progress, call)
            await console.until_prompt()
            finished = True
    finally:
        console.on_output = None
        if not finished:
            console.terminal.signal(signal.SIGINT)
            with anyio.move_on_after(_INTERRUPT_SECONDS, shield=True):
                await console.until_prompt()
            if console.exit_code is None:
                await console.close()
    return finished


def _as_typed(command: str, mark: str) -> str:
    """One statement that runs *command*. Every byte is escaped, so none is a key that the terminal acts on."""
    data = command.encode()
    pieces = (data[at : at + _BYTES_PER_LINE] for at in range(0, len(data), _BYTES_PER_LINE))
    quoted = "\\\n".join("$'" + "".join(f"\\x{byte:02x}" for byte in piece) + "'" for piece in pieces)
    # Not eval, which in an interactive shell reports success for some syntax errors.
    return f"printf '\\033]{mark};begin\\a'; source <(printf %s {quoted})\n"
