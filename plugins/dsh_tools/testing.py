"""`call_tool`, which the `dsh` fixture finds in the entry-point group `dsh.testing`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from dsh_approval.seam import APPROVAL, Answer, ApprovalRequest, Question
from dsh_llm.seam import ToolCall
from dsh_sandbox.seam import POLICY
from dsh_sessions.seam import SESSIONS

from .seam import PIPELINE, Caller, ToolResult

if TYPE_CHECKING:
    from dsh_core.testing import Bench

_USUAL_ROWS: dict[str, str] = {
    PIPELINE: "tools",
    APPROVAL: "user-approval",
    POLICY: "sandbox-policy",
    SESSIONS: "session-persistence-memory",
}


async def call_tool(bench: Bench, name: str, arguments: Mapping[str, Any] | None = None, /, **more: Any) -> ToolResult:
    """Call a tool as a model would, in the current folder, for a user who approves whatever they are asked.

    Each service that the call needs, and that the test has not provided, is mounted from its usual row.
    """
    for service, row in _USUAL_ROWS.items():
        if bench.lease().get(service) is None:
            await bench.mount(row, id=f"call_tool-{row}")
    call = ToolCall(id="call", name=name, arguments=json.dumps({**(arguments or {}), **more}))
    with bench.lease() as gen, closing(await gen[SESSIONS].open(uuid4().hex, Path.cwd())) as session:
        caller = Caller(session, Path.cwd(), answerer=_Agreeable())
        async with caller.resources:
            return await gen[PIPELINE].execute(gen, call, caller)


class _Agreeable:
    async def approve(self, request: ApprovalRequest) -> Answer:
        return "once"

    async def ask(self, questions: Sequence[Question]) -> None:
        return None
