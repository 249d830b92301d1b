"""One activity's work on one session: take its requests and drive its turns, until there is nothing more to do."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Literal

import anyio
from anyio.abc import TaskGroup

from dsh_agent.seam import RUNNERS, TRACER, AgentEvent, Progress, Runner
from dsh_core import Context, Flag
from dsh_postgres.seam import POSTGRES, Hints
from dsh_sessions.seam import SESSIONS, Events, LogEvent, SessionError, flush

from . import tracing
from .callbacks import StandIns
from .events import RECEIVED, WAITING, is_set_aside
from .intake import SLOW, Intake
from .roots import Roots
from .tables import Tables
from .temporal import TEMPORAL

Outcome = Literal["idle", "waiting", "more"]
"""`waiting` is for a person. `more` asks for another worker to go on."""
_PROGRESS_TAIL = 8000


class Stretch:
    def __init__(self, ctx: Context, tables: Tables, id: str, roots: Roots, client_patience: float) -> None:
        self.runner: Runner | None = None
        self.done = Flag()
        self._ctx, self._tables, self._id = ctx, tables, id
        self._roots, self._client_patience = roots, client_patience
        self._news = Flag()
        self._jobs: set[str] = set()
        """What goes on in tasks of its own: `drive`, and the slow requests by id."""
        self._stopping = False
        self._progress: dict[tuple[str, str], str] = {}
        self._has_progress = Flag()
        self._sent_progress = False

    async def stop(self, grace: float) -> None:
        """Let the present step end. Past *grace* seconds, leave the turn to the next worker as a crash would."""
        self._stopping = True
        self._news.set()
        if self.runner:
            self.runner.pause()
        with anyio.move_on_after(grace):
            await self.done.wait()
        if self.runner and not self.done:
            _abandon(self.runner)

    async def run(self) -> Outcome:
        try:
            with self._ctx.lease() as gen:
                runners, store, postgres = gen[RUNNERS], gen[SESSIONS], gen[POSTGRES]
            if not await store.find(self._id):  # it was deleted
                await self._tables.remove(self._id, [request.id for request in await self._tables.pending(self._id)])
                return "idle"
            await postgres.evict(self._id)  # Temporal has chosen this worker, so any other holder is out of date
            try:
                async with self._tables.hints(self._id) as hints, runners.attach(self._id) as runner:
                    stand_ins = StandIns(runner.session, self._client_patience)
                    intake = Intake(runners, runner, stand_ins, self._roots, self._ctx[TEMPORAL])
                    return await self._attend(runner, intake, stand_ins, hints)
            finally:
                with anyio.CancelScope(shield=True):
                    await runners.release(self._id)
                    with anyio.move_on_after(1), suppress(SessionError):
                        await postgres.settle()
                        if self._sent_progress:
                            await self._tables.clear_progress(self._id)
        finally:
            self.done.set()

    async def _attend(self, runner: Runner, intake: Intake, stand_ins: StandIns, hints: Hints) -> Outcome:
        self.runner = runner
        with ExitStack() as subscriptions:
            subscriptions.callback(runner.subscribe(partial(self._heard, runner)))
            subscriptions.callback(
                runner.subscribe_subagents(lambda child, event: self._note_progress(child.id, event))
            )
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._hear_hints, hints)
                tasks.start_soon(self._send_progress)
                try:
                    await intake.restore()
                    outcome = await self._work(runner, intake, stand_ins, tasks)
                except BaseException:
                    _abandon(runner)
                    raise
                tasks.cancel_scope.cancel()
        return outcome

    async def _work(self, runner: Runner, intake: Intake, stand_ins: StandIns, tasks: TaskGroup) -> Outcome:
        session = runner.session
        while True:
            self._news = Flag()
            if not self._stopping or self._jobs or runner.busy:  # a last step may need a reply, or be cancelled
                await self._take_requests(runner, intake, tasks)
            state = runner.state
            cancelled = bool(state.turn and state.turn.number == RECEIVED.of(session).cancelled)
            if self._jobs or runner.busy:
                pass
            elif self._stopping:
                await flush(session)
                return "more"
            elif state.due or cancelled:
                self._start(tasks, "drive", partial(self._drive, runner, stand_ins, cancelled))
            else:
                if state.turn and not is_set_aside(session):
                    WAITING.append(session, {"turn": state.turn.number})
                await flush(session)
                if not (runner.held or self._news):  # a background job or subagent keeps its worker
                    return "waiting" if runner.state.turn else "idle"
            await self._news.wait()  # hints come every few seconds in any case

    async def _take_requests(self, runner: Runner, intake: Intake, tasks: TaskGroup) -> None:
        try:
            requests = await self._tables.pending(self._id)
        except SessionError:
            if not self._jobs:
                raise
            return  # a running turn outlasts a restart of PostgreSQL
        for request in requests:
            if request.id in self._jobs or request.id in RECEIVED.of(runner.session).receipts:
                continue
            if request.kind not in SLOW:
                await intake.carry_out(request)
            elif not self._stopping:
                self._start(tasks, request.id, partial(intake.carry_out, request))
        if done := [request.id for request in requests if request.id in RECEIVED.of(runner.session).receipts]:
            await flush(runner.session)
            with suppress(SessionError):  # their receipts keep them from being carried out again
                await self._tables.remove(self._id, done)

    def _start(self, tasks: TaskGroup, name: str, job: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                await job()
            finally:
                self._jobs.remove(name)
                self._news.set()

        self._jobs.add(name)
        tasks.start_soon(run)

    async def _drive(self, runner: Runner, stand_ins: StandIns, cancelled: bool) -> None:
        """Drive one turn, since each has its own trace and its own client's code."""
        if self._stopping:
            return
        state = runner.state
        message_id = state.turn.message_id if state.turn else next(iter(state.queue), None)
        prompt = RECEIVED.of(runner.session).prompts.get(message_id or "", {})
        with self._ctx.lease() as gen:
            tracer = gen.get(TRACER)
        if cancelled:
            runner.cancel()
        with tracing.continued(tracer, prompt.get("traceparent")):
            result = await runner.drive(spec=stand_ins.spec(prompt))
        if result and result.error and result.error.code == "SESSION":
            raise SessionError(str(result.error))

    def _heard(self, runner: Runner, event: AgentEvent) -> None:
        self._note_progress(runner.id, event)
        if not isinstance(event, LogEvent):
            return
        if event.type == Events.TURN_END or (event.type == Events.STEP_START and self._stopping):
            runner.pause()
        if event.type in (Events.TURN_END, Events.NOTICE, Events.SUBAGENT_END):
            self._news.set()

    async def _hear_hints(self, hints: Hints) -> None:
        while True:
            await hints.wait()
            self._news.set()

    def _note_progress(self, session_id: str, event: AgentEvent) -> None:
        if isinstance(event, Progress):
            call = session_id, event.call_id
            self._progress[call] = (self._progress.get(call, "") + event.text)[-_PROGRESS_TAIL:]
            self._has_progress.set()

    async def _send_progress(self) -> None:
        while True:
            await self._has_progress.wait()
            unsent, self._progress, self._has_progress = self._progress, {}, Flag()
            self._sent_progress = True
            try:
                await self._tables.send_progress(self._id, [(*call, text) for call, text in unsent.items()])
            except SessionError as error:
                logging.getLogger("dsh").debug("A call's progress was dropped. %s", error)
            await anyio.sleep(0.05)


def _abandon(runner: Runner) -> None:
    """Stop what is running. The log is closed first, so that the turn stays open in it."""
    runner.session.close()
    if runner.busy:
        runner.cancel()
