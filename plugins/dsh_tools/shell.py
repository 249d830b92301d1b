"""The `bash` tool, and the row that starts its commands in the sandbox."""

import logging
from typing import Annotated

import anyio
from pydantic import Field

from dsh_core import Context, plugin
from dsh_credentials.seam import child_environment
from dsh_sandbox.seam import SANDBOX, SandboxError

from ._command import SHELL, Command, jobs_of, report
from ._config import Settings
from ._output import Capture, room
from .seam import PIPELINE, SPILL, Invocation, ToolError, ToolResult, add_tool

_MAX_JOBS = 32
_MAX_COMMAND_BYTES = 128_000  # Linux refuses a longer argument
_UNATTENDED = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_PAGER": "cat", "GIT_TERMINAL_PROMPT": "0"}


class Config(Settings):
    timeout_ms: float = Field(60_000, gt=0)
    max_timeout_ms: float = Field(600_000, gt=0)
    max_output_bytes: int = Field(64_000, ge=2)
    cwd: str = ""


class _Bash:
    def __init__(self, config: Config, cwd: str) -> None:
        self._config = config
        self._cwd = cwd
        self._told = ""

    async def start(self, call: Invocation, text: str, workdir: str, ms: float | None, job: bool) -> Command:
        config, gen = self._config, call.gen
        sandbox = gen.get(SANDBOX)
        if sandbox is None:
            raise ToolError("There is no sandbox, so the command did not run. Enable the row 'sandbox'.")
        cwd = call.path(workdir or self._cwd)
        if not cwd.is_dir():
            raise ToolError(f"The working folder {cwd} does not exist.")
        limit = ms if job else min(ms or config.timeout_ms, config.max_timeout_ms)
        output = Capture(room(gen, config.max_output_bytes), gen.get(SPILL))
        env = child_environment(gen) | _UNATTENDED
        try:
            process = await sandbox.spawn(["bash", "-c", text], call.policy(), cwd, env)
        except SandboxError as error:
            if str(error) != self._told:  # only the user can mend it, and a front end may not show tool results
                self._told = str(error)
                logging.getLogger("dsh").warning("%s", error)
            raise
        return Command(text, process, output, limit and limit / 1000)


@plugin(provides=[SHELL], config=Config)
def executor(ctx: Context, config: Config) -> None:
    """Starts shell commands in the sandbox, and sets their limits."""
    ctx.provide(SHELL, _Bash(config, config.cwd and str(ctx.path(config.cwd, "cwd"))))


@plugin
def shell(ctx: Context) -> None:
    """The `bash` tool."""
    add_tool(ctx, bash, kind="execute", subject="command", escalates=True)


async def bash(
    call: Invocation,
    command: str,
    description: Annotated[str, "What it does, in a few words"] = "",
    timeoutMs: float | None = None,
    workdir: str = "",
    run_in_background: Annotated[bool, "Return a job id at once; for servers and long work"] = False,
) -> ToolResult:
    """Run a command in a fresh, sandboxed bash with no input. Whatever it leaves running is killed."""
    if "\0" in command or len(command.encode()) > _MAX_COMMAND_BYTES:
        raise ToolError(f"A command holds at most {_MAX_COMMAND_BYTES} bytes, and no NUL. Write a script and run that.")
    if timeoutMs is not None and timeoutMs <= 0:
        raise ToolError("timeoutMs must be above 0.")
    runner, caller, jobs = call.gen.get(SHELL), call.caller, jobs_of(call.caller)
    if runner is None:
        raise ToolError("There is no shell, so the command did not run. Enable the row 'bash-sandbox'.")
    if run_in_background and "job_output" not in call.gen[PIPELINE].available(call.gen, caller):
        raise ToolError("This agent has no job tools, so it cannot run a command in the background.")
    if run_in_background and sum(not job.done for job in jobs.values()) >= _MAX_JOBS:
        raise ToolError(f"{_MAX_JOBS} jobs are running already. End one with job_kill.")

    running = await runner.start(call, command, workdir, timeoutMs, run_in_background)
    if run_in_background:
        jobs[id := f"bash-{len(jobs) + 1}"] = running
        caller.resources.push_async_callback(running.stop)
        return ToolResult.of(f"Started job {id}. Read it with job_output.", {"jobId": id})
    try:
        await running.done.wait()
    except anyio.get_cancelled_exc_class():
        await running.stop("cancelled")
        if not caller.cancel:
            raise
    if running.error:
        raise running.error
    if running.exit_code is None:
        raise ToolError(f"The command was stopped. Its output so far:\n{report(running.output.take(), running.status)}")
    notes = [running.status] if running.exit_code else []
    return ToolResult.of(report(running.output.take(), *notes), {"exitCode": running.exit_code})
