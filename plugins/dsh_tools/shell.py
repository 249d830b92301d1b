"""The `bash` tool, and the row that starts its commands in the sandbox."""

import logging
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated

import anyio
from pydantic import Field

from dsh_agent.seam import progress
from dsh_core import Context, plugin
from dsh_credentials.seam import child_environment
from dsh_sandbox.seam import SANDBOX, SandboxError

from ._access import can_ask
from ._command import SHELL, Command, report
from ._config import Settings
from ._output import Capture, room
from .seam import (
    JOBS,
    PIPELINE,
    SPILL,
    Invocation,
    Jobs,
    ToolError,
    ToolResult,
    add_tool,
    sandbox_notes,
    without_escapes,
)

_MAX_COMMAND_BYTES = 128_000  # Linux refuses a longer argument
_UNATTENDED = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_PAGER": "cat", "GIT_TERMINAL_PROMPT": "0"}
_LEFT_BEHIND = "whatever it left running was killed; to keep a process, use run_in_background, without &"

_HERE_DOCUMENT = r"""(?ms)(?<!<)<<-? *['"\\]?([A-Za-z_]\w*+)['"]?([^\n]*+).*?(?:^\t*\1$|\Z)"""
_NOT_COMMANDS = r"""\\.|'[^']*'|"[^"]*"|(?<!\S)#.*|\(\([^()]*\)\)"""  # quotes, comments and arithmetic


class Config(Settings):
    timeout_ms: float = Field(60_000, gt=0)
    """The time limit of a command that gives none."""
    max_timeout_ms: float = Field(600_000, gt=0)
    """The longest limit that the model may ask for."""
    max_output_bytes: int = Field(64_000, ge=2)
    """Past this, or the spill limit if that is less, a command's output streams to a spill file."""
    cwd: str = ""
    """Where commands start, if not in the agent's working folder."""


class ToolConfig(Settings):
    promote_on_timeout: bool = True
    """Whether a command that outlasts the default limit becomes a job, rather than being killed."""


class _Bash:
    def __init__(self, config: Config, cwd: str) -> None:
        self._config = config
        self._cwd = cwd
        self._told = ""

    def seconds(self, ms: float | None) -> float:
        return min(ms or self._config.timeout_ms, self._config.max_timeout_ms) / 1000

    async def start(self, call: Invocation, text: str, workdir: str, seconds: float | None) -> Command:
        gen = call.gen
        sandbox = gen.get(SANDBOX)
        if sandbox is None:
            raise ToolError("There is no sandbox, so the command did not run. Enable the row 'sandbox'.")
        cwd = call.path(workdir or ("" if call.directory else self._cwd))
        if not cwd.is_dir():
            raise ToolError(f"The working folder {cwd} does not exist. Leave workdir out to run in {call.cwd}.")
        output = Capture(room(gen, self._config.max_output_bytes), gen.get(SPILL))
        env = child_environment(gen) | _UNATTENDED | {"DSH_SESSION_ID": call.caller.session.info.id}
        policy = call.policy()
        try:
            process = await sandbox.spawn(["bash", "-c", text], policy, cwd, env)
        except SandboxError as error:
            if str(error) != self._told:  # only the user can mend it, and a front end may not show tool results
                self._told = str(error)
                logging.getLogger("dsh").warning("%s", error)
            raise
        explain = partial(sandbox_notes, call.caller, policy, cwd, env, text, can_ask=can_ask(gen, call.caller))
        return Command(text, process, output, seconds, explain)


@plugin(provides=[SHELL], config=Config)
def executor(ctx: Context, config: Config) -> None:
    """Starts shell commands in the sandbox, and sets their limits."""
    ctx.provide(SHELL, _Bash(config, config.cwd and str(ctx.path(config.cwd, "cwd"))))


@plugin(config=ToolConfig)
def shell(ctx: Context, config: ToolConfig) -> None:
    """The `bash` tool."""

    async def bash(
        call: Invocation,
        command: str,
        description: Annotated[str, "What it does, in a few words"] = "",
        timeoutMs: Annotated[float | None, "Kill it after this. Default: it becomes a job after 60000"] = None,
        workdir: Annotated[str, "Only if not the working folder"] = "",
        run_in_background: Annotated[bool, "Only for servers and long work"] = False,
    ) -> ToolResult:
        """Run a shell command, such as a script, tests, git, mv or rm.

        Each gets a fresh bash with no input. What it leaves running is killed.
        """
        if "\0" in command or len(command.encode()) > _MAX_COMMAND_BYTES:
            raise ToolError(
                f"A command holds at most {_MAX_COMMAND_BYTES} bytes, and no NUL. Write a script and run that."
            )
        if timeoutMs is not None and timeoutMs < 0:
            raise ToolError("timeoutMs must be above 0.")
        runner = call.gen.get(SHELL)
        if runner is None:
            raise ToolError("There is no shell, so the command did not run. Enable the row 'bash-sandbox'.")
        if run_in_background:
            jobs = _room_for_job(call)
            running = await runner.start(call, command, workdir, timeoutMs and timeoutMs / 1000)
            job_id = jobs.add(call.caller, running, "bash")
            return _as_job(job_id, f"Started job {job_id}. Read it with job_output.")

        seconds = runner.seconds(timeoutMs)
        running = await runner.start(call, command, workdir, None)
        await _attend(call, running, seconds)
        if running.status == "running" and config.promote_on_timeout and not timeoutMs:
            with suppress(ToolError):
                return _promote(call, running, seconds)
        await running.stop(f"timed out after {seconds * 1000:.0f} ms")
        return _result(running)

    returns = "{output: str, exit_code: int | None, job_id: str | None}"
    add_tool(ctx, bash, kind="execute", subject="command", escalates=True, returns=returns)


def _room_for_job(call: Invocation) -> Jobs:
    jobs = call.gen.get(JOBS)
    if jobs is None or "job_output" not in call.gen[PIPELINE].available(call.gen, call.caller):
        raise ToolError("This agent has no job tools, so it cannot run a command in the background.")
    jobs.check_room(call.caller)
    return jobs


async def _attend(call: Invocation, running: Command, seconds: float) -> None:
    """Show the user what the command prints, until it ends, *seconds* pass or the call is cancelled."""
    running.on_output = partial(progress, call)
    try:
        with anyio.move_on_after(seconds):
            await running.done.wait()
        if running.status != "running":  # its last output may still be on the way
            await running.done.wait()
    except anyio.get_cancelled_exc_class():
        await running.stop("cancelled")
        if not call.caller.cancel:
            raise
    finally:
        running.on_output = None


def _promote(call: Invocation, running: Command, seconds: float) -> ToolResult:
    job_id = _room_for_job(call).add(call.caller, running, "bash")
    output = running.take_output()
    note = f"still running after {seconds:g} s, now as job {job_id}; follow it with job_output, or end it with job_kill"
    return _as_job(job_id, report(output, note), output)


def _as_job(job_id: str, text: str, output: str = "") -> ToolResult:
    return ToolResult.of(text, {"jobId": job_id}, value={"output": output, "exit_code": None, "job_id": job_id})


def _result(ended: Command) -> ToolResult:
    if ended.error:
        raise ended.error
    output = without_escapes(ended.output.take())
    if ended.exit_code is None:
        stopped = ToolResult.error(f"The command was stopped. Its output so far:\n{report(output, ended.status)}")
        return replace(stopped, meta={"outcome": "cancelled"}) if ended.status == "cancelled" else stopped
    notes = [ended.status] if ended.exit_code else []
    notes += ended.explain(output, bool(ended.exit_code))
    if _detaches(ended.label):
        notes.append(_LEFT_BEHIND)
    value = {"output": output, "exit_code": ended.exit_code, "job_id": None}
    return ToolResult.of(report(output, *notes), {"exitCode": ended.exit_code}, value=value)


def _detaches(command: str) -> bool:
    """Whether a command line seems to start something that it neither waits for nor ends."""
    bare = re.sub(_NOT_COMMANDS, " ", re.sub(_HERE_DOCUMENT, r" \2\n", command))
    return bool(re.search(r"(?<![&|<>])&(?![&>])|\bsetsid\b", bare)) and not re.search(r"\b(wait|kill)\b", bare)
