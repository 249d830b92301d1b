"""The tools that follow background jobs. The jobs belong to their agent, not to this row."""

from typing import Annotated

import anyio

from dsh_core import Context, plugin

from ._command import Command, jobs_of, report
from .seam import Invocation, ToolError, add_tool

_MAX_WAIT_MS = 600_000


@plugin
def jobs(ctx: Context) -> None:
    """The `job_list`, `job_output` and `job_kill` tools."""
    add_tool(ctx, job_list, kind="read", parallel=True)
    add_tool(ctx, job_output, kind="read", parallel=True)
    add_tool(ctx, job_kill, kind="execute")


async def job_list(call: Invocation) -> str:
    """List your background jobs."""
    return "\n".join(f"{id} [{job.status}] {job.text[:200]}" for id, job in jobs_of(call.caller).items()) or "No jobs."


async def job_output(
    call: Invocation, job_id: str, wait: Annotated[bool, "Wait for it to end"] = False, timeout_ms: float = 30_000
) -> str:
    """A job's status, and its output since you last asked."""
    job = _find(call, job_id)
    if wait:
        with anyio.move_on_after(min(timeout_ms, _MAX_WAIT_MS) / 1000):
            await job.done.wait()
    return report(job.output.take(bool(job.done)), job.status if job.done else "running")


async def job_kill(call: Invocation, job_id: str, reason: str = "") -> str:
    """End a job and its children."""
    job = _find(call, job_id)
    await job.stop(f"killed: {reason}" if reason else "killed")
    return report(job.output.take(), job.status)


def _find(call: Invocation, id: str) -> Command:
    jobs = jobs_of(call.caller)
    if id not in jobs:
        raise ToolError(f"There is no job {id!r}; jobs end with the process. Your jobs: {', '.join(jobs) or 'none'}.")
    return jobs[id]
