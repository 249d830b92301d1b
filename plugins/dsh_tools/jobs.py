"""Row `tool-jobs`: keeps background jobs for their agents, reports each one's end, and has the tools to follow them."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Annotated, Literal, NotRequired, TypedDict

import anyio
from pydantic import Field

from dsh_agent.seam import SESSION_START, hold_agent, notify
from dsh_core import Context, Generation, plugin
from dsh_sessions.seam import EventType, Fold, Session, SessionError

from ._command import report
from ._config import Settings
from .seam import JOBS, Caller, Invocation, Job, ToolError, ToolResult, add_tool

_MAX_RUNNING = 32
_MAX_LABEL = 200
_OUTPUT = "{output: str, status: str, done: bool}"


class Config(Settings):
    completion_delivery: Literal["wakeup", "quiet"] = "wakeup"
    """Whether a job's end starts a turn for an idle agent, or waits for its next one."""
    wait_timeout_ms: float = Field(30_000, gt=0)
    """How long `job_output` waits for a job, if it is asked to wait and gives no time."""
    max_wait_timeout_ms: float = Field(600_000, gt=0)
    """The longest wait that the model may ask for."""


class Logged(TypedDict):
    jobId: str
    label: str
    status: NotRequired[str]


REGISTERED = EventType[Logged]("job/registered")
SETTLED = EventType[Logged]("job/settled")
_LOGGED = Fold(dict[str, Logged], rewinds=False)
"""The last word on each job that the session has ever had."""


@_LOGGED.on(REGISTERED)
@_LOGGED.on(SETTLED)
def _note(logged: dict[str, Logged], data: Logged) -> None:
    logged[data["jobId"]] = data


@dataclass
class _Table:
    """One agent's jobs. It lives in the agent's state, so it outlasts this row."""

    jobs: dict[str, Job] = field(default_factory=dict)
    awaited: list[str] = field(default_factory=list)
    """The jobs that a call is waiting on. Its result tells of their end, so no notice has to."""


def _table(caller: Caller) -> _Table:
    table: _Table = caller.state.setdefault("tool-jobs", _Table())
    return table


class _Jobs:
    def __init__(self, config: Config, by_session: dict[str, dict[str, Job]]) -> None:
        self._wakes = config.completion_delivery == "wakeup"
        self._by_session = by_session

    def of(self, session_id: str) -> Mapping[str, Job]:
        return self._by_session.get(session_id, {})

    def check_room(self, caller: Caller) -> None:
        if sum(not job.done for job in _table(caller).jobs.values()) >= _MAX_RUNNING:
            raise ToolError(f"{_MAX_RUNNING} jobs are running already. End one with job_kill.")

    def add(self, caller: Caller, job: Job, kind: str) -> str:
        session, table = caller.session, _table(caller)
        job_id = f"{kind}-{len(_LOGGED.of(session).keys() | table.jobs.keys()) + 1}"  # a resume reuses no id
        logged = Logged(jobId=job_id, label=job.label[:_MAX_LABEL])
        held = ExitStack()

        async def follow() -> None:
            with held:
                await job.done.wait()
                wake = self._wakes and not job.status.startswith("killed")
                with suppress(SessionError):  # the agent's next event reports the full disk
                    _settle(session, logged, job.status, tell=job_id not in table.awaited, wake=wake)

        async def close() -> None:
            await job.stop("killed: its session was closed")
            await follower
            self._by_session.pop(session.info.id, None)

        table.jobs[job_id] = job
        self._by_session[session.info.id] = table.jobs
        held.enter_context(hold_agent(caller))
        follower = asyncio.create_task(follow())
        caller.resources.push_async_callback(close)
        REGISTERED.append(session, logged)
        return job_id


def _settle(session: Session, job: Logged, status: str, *, tell: bool = True, wake: bool = False) -> None:
    SETTLED.append(session, {**job, "status": status})
    if tell:
        notify(session, f"Job {job['jobId']} has ended [{status}]: {job['label']}", source="tool-jobs", wake=wake)


def _settle_lost_jobs(gen: Generation, caller: Caller, how: str) -> None:
    """The process that ran them died before it could log their end."""
    for job in list(_LOGGED.of(caller.session).values()):
        if "status" not in job and job["jobId"] not in _table(caller).jobs:
            _settle(caller.session, job, "lost with the process that ran it")


@plugin(provides=[JOBS], config=Config)
async def jobs(ctx: Context, config: Config) -> None:
    """Background jobs, and the `job_list`, `job_output` and `job_kill` tools."""

    async def job_output(
        call: Invocation,
        job_id: str,
        wait: Annotated[bool, "Wait for it to end"] = False,
        timeout_ms: float | None = None,
    ) -> ToolResult:
        """A job's status, and its output since you last asked."""
        with _awaiting(call, job_id) as job:
            if wait and not job.done:
                with anyio.move_on_after(min(timeout_ms or config.wait_timeout_ms, config.max_wait_timeout_ms) / 1000):
                    await job.done.wait()
        return _progress(job)

    ctx.provide(JOBS, _Jobs(config, await ctx.keep("tools/jobs", dict)))
    ctx.on(SESSION_START, _settle_lost_jobs)
    add_tool(ctx, job_list, kind="read", parallel=True, returns="list[{job_id: str, status: str, label: str}]")
    add_tool(ctx, job_output, kind="read", parallel=True, returns=_OUTPUT)
    add_tool(ctx, job_kill, kind="execute", returns=_OUTPUT)


async def job_list(call: Invocation) -> ToolResult:
    """List your background jobs."""
    listed = [
        {"job_id": job_id, "status": job.status, "label": job.label[:_MAX_LABEL]}
        for job_id, job in _table(call.caller).jobs.items()
    ]
    text = "\n".join("{job_id} [{status}] {label}".format_map(job) for job in listed)
    return ToolResult.of(text or "No jobs.", value=listed)


async def job_kill(call: Invocation, job_id: str, reason: str = "") -> ToolResult:
    """End a job and its children."""
    with _awaiting(call, job_id) as job:
        await job.stop(f"killed: {reason}" if reason else "killed")
    return _progress(job)


@contextmanager
def _awaiting(call: Invocation, job_id: str) -> Iterator[Job]:
    table = _table(call.caller)
    if job_id not in table.jobs:
        known = ", ".join(table.jobs) or "none"
        raise ToolError(f"There is no job {job_id!r}; jobs end with the process. Your jobs: {known}.")
    table.awaited.append(job_id)
    try:
        yield table.jobs[job_id]
    finally:
        table.awaited.remove(job_id)


def _progress(job: Job) -> ToolResult:
    output, status = job.take_output(), job.status if job.done else "running"
    return ToolResult.of(report(output, status), value={"output": output, "status": status, "done": bool(job.done)})
