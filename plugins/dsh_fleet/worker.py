"""Row `fleet-worker`: the app behind `dsh worker`. It takes sessions from Temporal's task queue and drives them."""

from __future__ import annotations

import argparse
import asyncio
import os
import signal
import socket
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta

import anyio
from pydantic import Field

from dsh_agent.seam import CEILINGS, RUNNERS, STEP_FACTS, TRACER
from dsh_core import (
    MAIN,
    REPORT,
    Context,
    Flag,
    Handover,
    mask,
    optional,
    parse_options,
    plugin,
    resumable,
    say,
)
from dsh_postgres.seam import POSTGRES
from dsh_sandbox.seam import Mode
from dsh_sessions.seam import SESSIONS, SessionError
from dsh_tools.seam import EXECUTE

from . import schedules
from .compositions import Compositions
from .roots import Roots
from .stretch import Stretch
from .tables import Request, Tables, WorkerReport
from .temporal import TEMPORAL, Settings

_BEAT = 1.0
"""Seconds between heartbeats, and between looks at whether this worker's report has changed."""
_REPORT_EVERY = 5.0
_HURRIED_GRACE = 2.0
"""What a step gets after Ctrl-C, or once Temporal has given its session to another worker."""
_IS_A_CLIENT = (
    "This worker has the patch `fleet`, so it would pass its turns on and run none. "
    "Take that out of its composition, and give it to the clients alone: --patch fleet."
)


class Config(Settings):
    ceiling: Mode = Field("workspace-write", description="The loosest sandbox mode that any turn here may have.")
    roots: tuple[str, ...] = ()
    """A turn's folders must be inside one of these. With none, a client can make any folder writable, even `/`."""
    max_sessions: int = Field(64, ge=1, description="How many sessions it drives at once.")
    drain_timeout_ms: int = Field(120_000, ge=0, description="How long a step may go on after SIGTERM.")
    client_timeout_ms: int = Field(300_000, ge=1, description="How long to wait for a client's own tool or check.")


class Worker:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.name = f"{socket.gethostname()}:{os.getpid()}"
        self.compositions = Compositions(ctx.tree)
        self.roots = Roots(ctx.path(root, "roots") for root in config.roots)
        self._ctx, self._config = ctx, config
        self._temporal, self._tables = ctx[TEMPORAL], Tables(ctx[POSTGRES])
        self._stretches: dict[str, Stretch] = {}
        self._draining = False

    async def main(self, argv: Sequence[str], handover: Handover) -> int:
        description = "Run the turns of a fleet's sessions, until SIGTERM."
        parse_options(self._ctx, argparse.ArgumentParser("dsh worker", description=description), argv)
        self._draining = False
        if any(row.name == "fleet-agents" and row.state == "active" for row in self._ctx.tree.rows()):
            say(_IS_A_CLIENT)
            return 2
        try:
            await self._temporal.check()
            await self._tables.report(self._report())
        except SessionError as error:
            say(str(error))
            return 1
        with _sigterm() as terminated:
            await self._serve(terminated, handover.wanted, self._ctx.retired)
        if not terminated:  # a new process, or a new version of this row, goes on
            handover.give({})
        return 0

    async def _serve(self, *reasons_to_stop: Flag) -> None:
        from temporalio import activity
        from temporalio import worker as sdk

        from .workflows import DELIVER, DRIVE, DeliveryWorkflow, SessionWorkflow

        @activity.defn(name=DRIVE)
        async def drive(session_id: str) -> str:
            with self._failing_quietly(session_id):
                return await self._drive(session_id, activity.heartbeat)

        @activity.defn(name=DELIVER)
        async def deliver(session_id: str, schedule_id: str) -> None:
            with self._failing_quietly(session_id):
                await self._deliver(session_id, schedule_id, str(activity.info().workflow_run_id))

        async with self._temporal.calling() as client:
            polling = sdk.Worker(
                client,
                task_queue=self._temporal.queue,
                identity=self.name,
                workflows=[SessionWorkflow, DeliveryWorkflow],
                activities=[drive, deliver],
                workflow_runner=sdk.UnsandboxedWorkflowRunner(),
                max_cached_workflows=0,  # a cached workflow would wait for this worker after its death
                max_concurrent_activities=self._config.max_sessions,
                max_heartbeat_throttle_interval=timedelta(seconds=_BEAT),
                graceful_shutdown_timeout=timedelta(days=1),  # `_drain` sets the limit
            )
        running = asyncio.create_task(polling.run())
        chores = [asyncio.create_task(chore()) for chore in (self._keep_reporting, self._watch_temporal)]
        waits = [asyncio.create_task(reason.wait()) for reason in reasons_to_stop]
        self._announce()
        grace = _HURRIED_GRACE
        try:
            await asyncio.wait([running, *waits], return_when=asyncio.FIRST_COMPLETED)
            grace = self._config.drain_timeout_ms / 1000
        finally:
            with anyio.CancelScope(shield=True):
                await self._drain(polling.shutdown, grace)
                for task in (*chores, *waits):
                    task.cancel()
                with anyio.move_on_after(1), suppress(SessionError):
                    await self._tables.sign_off(self.name)
        if running.done():
            running.result()

    def _announce(self) -> None:
        where = self.roots if self._config.roots else "any folder that a client names, since `roots` is not set"
        say(
            f"worker {self.name} is taking turns from the queue {self._temporal.queue!r}, "
            f"with up to {self._config.ceiling} access in {where}"
        )

    async def _drain(self, stop_polling: Callable[[], Awaitable[None]], grace: float) -> None:
        self._draining = True
        say(f"worker {self.name} is draining {len(self._stretches)} session(s)")
        stopped = asyncio.ensure_future(stop_polling())
        async with anyio.create_task_group() as tasks:
            for stretch in self._stretches.values():
                tasks.start_soon(stretch.stop, grace)
        await asyncio.wait([stopped], timeout=min(grace, 10) + 0.5)  # with Temporal down, it would never end

    async def _drive(self, session_id: str, heartbeat: Callable[[], None]) -> str:
        """The activity. Its stretch runs in a task of its own, since cancelling a turn would end it."""
        while earlier := self._stretches.get(session_id):  # Temporal gave that one up, but it has not heard yet
            heartbeat()
            await earlier.stop(_HURRIED_GRACE)
            await anyio.sleep(0.05)
        if self._draining:
            return "more"
        patience = self._config.client_timeout_ms / 1000
        stretch = self._stretches[session_id] = Stretch(self._ctx, self._tables, session_id, self.roots, patience)
        working = asyncio.create_task(stretch.run())
        working.add_done_callback(lambda _: self._stretches.pop(session_id))
        try:
            while not working.done():
                await asyncio.wait([working], timeout=_BEAT)
                heartbeat()
        except asyncio.CancelledError:
            self._ctx.logger.warning("Temporal has taken session %r from this worker.", session_id)
            await stretch.stop(_HURRIED_GRACE)
            await asyncio.gather(working, return_exceptions=True)
            return "more"
        return working.result()

    async def _deliver(self, session_id: str, schedule_id: str, run: str) -> None:
        with self._ctx.lease() as gen:
            store = gen[SESSIONS]
        if not await store.find(session_id):
            await schedules.unregister(self._temporal, session_id, schedule_id)
            return
        await self._tables.add(session_id, [Request("schedule", {"id": schedule_id, "run": run}, run)])
        await self._temporal.wake(session_id)

    @contextmanager
    def _failing_quietly(self, session_id: str) -> Iterator[None]:
        """Temporal stores an activity's error, which could quote a prompt or a key. It gets only a pointer."""
        from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

        try:
            yield
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            why = mask(str(cause) if isinstance(cause, SessionError) else repr(cause))
            self._ctx.logger.warning("Session %r goes back to the queue. %s", session_id, why)
            pointer = f"See the log of worker {self.name}."
            raise ApplicationError(pointer, category=ApplicationErrorCategory.BENIGN) from None

    def _report(self) -> WorkerReport:
        with self._ctx.lease() as gen:
            generation = gen.number
        runners = [stretch.runner for stretch in self._stretches.values() if stretch.runner]
        return WorkerReport(
            name=self.name,
            queue=self._temporal.queue,
            state="draining" if self._draining else "serving",
            composition=self.compositions.of(generation),
            generation=generation,
            ceiling=self._config.ceiling,
            turns={runner.id: turn.number if (turn := runner.state.turn) else None for runner in runners},
        )

    async def _keep_reporting(self) -> None:
        sent, sent_at = None, 0.0
        while True:
            await anyio.sleep(_BEAT)
            if (report := self._report()) != sent or anyio.current_time() - sent_at > _REPORT_EVERY:
                with suppress(SessionError):  # the store says that PostgreSQL is down
                    await self._tables.report(report)
                    sent, sent_at = report, anyio.current_time()

    async def _watch_temporal(self) -> None:
        """The SDK tries again in silence."""
        was_down = False
        while True:
            await anyio.sleep(_REPORT_EVERY)
            try:
                await self._temporal.check()
            except SessionError as error:
                if not was_down:
                    self._ctx.logger.warning("%s This worker is waiting for it.", error)
                was_down = True
            else:
                if was_down:
                    self._ctx.logger.warning("Temporal is back.")
                was_down = False


@contextmanager
def _sigterm() -> Iterator[Flag]:
    """Take SIGTERM from the launcher, which would give a step only a few seconds."""
    received, loop = Flag(), asyncio.get_running_loop()
    before = signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(received.set))
    try:
        yield received
    finally:
        if not received:  # else the same signal may yet come again, through the parent process
            signal.signal(signal.SIGTERM, before)


@plugin(provides=[MAIN], inject=[TEMPORAL, POSTGRES], uses=[RUNNERS, SESSIONS, optional(TRACER)], config=Config)
def worker(ctx: Context, config: Config) -> None:
    """Run the turns that a fleet's clients submit."""
    app = Worker(ctx, config)
    ctx.provide(MAIN, resumable(app.main))
    ctx.contribute(CEILINGS, ctx.id, config.ceiling)
    if config.roots:
        ctx.on(EXECUTE, app.roots.guard)
    ctx.contribute(STEP_FACTS, ctx.id, lambda gen: {"worker": app.name, "composition": app.compositions.of(gen.number)})
    ctx.on(REPORT, lambda report: app.compositions.of(report.generation))  # before the files can change again
