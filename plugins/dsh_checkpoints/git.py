"""Row `checkpoints`: remember the workspace around each turn that changes it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from dsh_agent.seam import AGENT_STATE, TURN_ENDING, Turn, progress
from dsh_core import Context, Generation, home, plugin
from dsh_sandbox.seam import POLICY
from dsh_sessions.seam import Events, Session, SessionError
from dsh_tools.seam import EXECUTE, TOOLS, Caller, Invocation, ToolResult

from ._config import Config
from ._events import COMMAND, SUBAGENT, TIMELINE
from ._looking import only_looks
from .seam import CHECKPOINTS, Overwrite, Restored

if TYPE_CHECKING:
    from ._keeper import Keeper


class GitCheckpoints:
    def __init__(self, root: Path, config: Config) -> None:
        self._root = root
        self._config = config

    @cached_property
    def _keeper(self) -> Keeper:
        from ._keeper import Keeper  # a run that changes nothing never imports it

        return Keeper(self._root, self._config)

    def turns(self, session: Session) -> Sequence[int]:
        timeline = TIMELINE.of(session)
        turns = [saved["turn"] for saved in timeline.saved if "turn" in saved]
        if timeline.open and timeline.open["turn"] in timeline.saved_by:  # not every pool announces a turn's end
            turns.append(timeline.open["turn"])
        return list(dict.fromkeys(turns))

    async def diff(self, session: Session, turn: int | None = None) -> str:
        return await self._keeper.diff(session, turn)

    async def restore(
        self, session: Session, turn: int, *, before: bool = False, overwrite: Overwrite | None = None
    ) -> Restored:
        return await self._keeper.restore(session, turn, before, overwrite)

    async def undo(self, session: Session, *, overwrite: Overwrite | None = None) -> Restored:
        return await self._keeper.undo(session, overwrite)

    async def before_call(self, call: Invocation, next: Callable[[Invocation], Awaitable[ToolResult]]) -> ToolResult:
        tool = call.gen.contributions(TOOLS).get(call.name)
        if not (tool and only_looks(tool, call)) and call.gen.get(POLICY) and (turn := _users_turn(call.caller)):
            await self._cover(turn, call, names_its_file=tool is not None and tool.kind == "edit")
        return await next(call)

    async def _cover(self, turn: Turn, call: Invocation, *, names_its_file: bool) -> None:
        """See that *turn* has begun its checkpoint."""
        policy, session = call.policy(), turn.agent.session
        if policy.mode == "read-only":
            return
        async with turn.caller().state.setdefault("checkpoints", anyio.Lock()):
            timeline = TIMELINE.of(session)
            begun = timeline.open and timeline.open["turn"] == turn.number
            if not begun and turn.number not in timeline.missed:
                hidden = [*policy.hidden, home().resolve(), self._root.resolve()]
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(_explain_the_wait, call)
                    await self._keeper.begin(session, turn.number, policy.workspace, hidden)
                    tasks.cancel_scope.cancel()
            timeline = TIMELINE.of(session)
            # A subagent's results are in its own log, so the files that it names are not known here.
            known = names_its_file and call.caller.session is session
            if timeline.open and not timeline.ran_command and not known:
                COMMAND.append(session, {})

    async def after_turn(self, gen: Generation, caller: Caller, ending: str) -> None:
        if not TIMELINE.of(caller.session).open:
            return
        saved = await self._keeper.finish(caller.session)
        users = Turn.of(caller).lineage[-1].agent.session
        if saved and "commit" in saved and users is not caller.session and (newest := Events.TURN_START.last(users)):
            with suppress(SessionError):  # the user has left that session
                SUBAGENT.append(users, {**saved, "turn": newest["turn"]})


async def _explain_the_wait(call: Invocation) -> None:
    await anyio.sleep(3)
    progress(call, "Saving a checkpoint first. Later ones in this folder will be quick.\n")


def _users_turn(caller: Caller) -> Turn | None:
    """The outermost running turn that *caller* works for."""
    if not AGENT_STATE.of(caller.session).turn:
        return None
    for turn in reversed(Turn.of(caller).lineage):
        running = AGENT_STATE.of(turn.agent.session).turn
        if running and running.number == turn.number:
            return turn
    return None


@plugin(provides=[CHECKPOINTS], config=Config)
def checkpoints(ctx: Context, config: Config) -> None:
    """Keep what each turn changes in the workspace, for `/diff` and `/rewind`."""
    service = GitCheckpoints(ctx.path(config.root, "root") if config.root else home() / "checkpoints", config)
    ctx.provide(CHECKPOINTS, service)
    ctx.on(EXECUTE, service.before_call)
    ctx.on(TURN_ENDING, service.after_turn)
