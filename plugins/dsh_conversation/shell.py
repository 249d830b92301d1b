"""`!command`: the user's own command, whose output the model sees at its next step."""

from __future__ import annotations

import codecs
import json
from contextlib import aclosing
from pathlib import Path
from secrets import token_hex

import anyio

from dsh_core import Generation
from dsh_credentials.seam import child_environment
from dsh_sandbox.seam import POLICY, SANDBOX

from .feed import Feed
from .seam import Call, CommandError

KEPT = 30_000
"""Characters. Of a longer output, the start and the end are kept."""
_LINGER_SECONDS = 0.2
_UNATTENDED = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_PAGER": "cat"}


async def run(gen: Generation, feed: Feed, line: str, cwd: Path) -> str:
    """Run *line* with the user's rights, as a running call in the state, and give a report of it."""
    sandbox, policies = gen.get(SANDBOX), gen.get(POLICY)
    if not line:
        raise CommandError("Give a command, as in !git status.")
    if not (sandbox and policies):
        raise CommandError("Commands cannot be started. Enable the rows 'sandbox' and 'sandbox-policy'.")
    policy = policies.resolve(gen, cwd, "danger-full-access")
    process = await sandbox.spawn(["bash", "-c", line], policy, cwd, child_environment(gen) | _UNATTENDED)
    id, decoder, output = token_hex(8), codecs.getincrementaldecoder("utf-8")("replace"), ""
    shown = Call(id=id, call_id=id, session_id=feed.session_id, name="!", arguments=json.dumps({"command": line}))
    feed.state.calls[id] = shown

    async def gather() -> None:
        nonlocal output
        while piece := await process.read():
            feed.add_output(id, text := decoder.decode(piece))
            feed.changed()
            output += text
            if len(output) > KEPT:
                output = f"{output[: KEPT // 2]}\n[...]\n{output[-KEPT // 3 :]}"

    try:
        async with aclosing(process), anyio.create_task_group() as tasks:
            tasks.start_soon(gather)
            code = await process.wait()
            # The pipe ends at once, unless a child that was left running holds it open.
            tasks.cancel_scope.deadline = anyio.current_time() + _LINGER_SECONDS
    finally:
        feed.state.calls.pop(id, None)
        feed.state.output.pop(id, None)
    lines = [f"The user ran: {line}", output.rstrip() or "(no output)", f"[exit code {code}]" if code else ""]
    return "\n".join(filter(None, lines))
