"""Running a plugin's body."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from inspect import isawaitable
from time import monotonic

from .._model.errors import CompositionError, describe, own_frames
from .._plan.graph import Node
from .guarded_task import GuardedTask
from .instance import Instance
from .reporter import Reporter
from .snapshot import BadContribution
from .supervisor import Supervisor


class Starter:
    def __init__(self, new_context: Callable[[Instance], object], supervisor: Supervisor, reporter: Reporter) -> None:
        self.supervisor = supervisor
        self._new_context = new_context
        self._reporter = reporter
        self._body: GuardedTask | None = None

    def in_body(self) -> bool:
        """Whether the caller is an async body, which the transaction under way is waiting for."""
        return self._body is not None and self._body.is_current

    def instance(self, node: Node[Instance], injects: dict[str, Instance]) -> Instance:
        return Instance(node, injects, self.supervisor, self._reporter)

    async def start(self, instance: Instance, config: object) -> None:
        """Run the body to its end. Raises `CompositionError` if it fails, is late, or leaves a service out."""
        context, plugin, seconds = self._new_context(instance), instance.plugin, self.supervisor.start_timeout
        instance.config = config
        instance.become("loading")
        began = monotonic()
        try:
            result = plugin.body(context, config) if plugin.config else plugin.body(context)
        except BaseException as error:
            raise _failure(instance, error) from error
        in_time = True
        if result is not None and isawaitable(result):
            in_time = await self._finish(instance, result)
        if not in_time or monotonic() - began > seconds:  # no deadline can interrupt a body that blocks
            raise instance.refusal(f"did not start within {seconds:g} s. Move slow work into ctx.spawn().")
        for name in plugin.provides:
            if name not in instance.services:
                raise instance.refusal(f"declares that it provides {name!r}. Call ctx.provide() for it.")
        instance.set_up = True

    async def _finish(self, instance: Instance, rest: Awaitable[object]) -> bool:
        task = self._body = GuardedTask(self.supervisor.loop, lambda: rest)
        try:
            in_time = await task.wait(self.supervisor.start_timeout, unwind=self.supervisor.stop_timeout)
        finally:
            self._body = None
        if task.error:
            raise _failure(instance, task.error) from task.error
        return in_time


def _failure(instance: Instance, error: BaseException) -> CompositionError:
    if isinstance(error, KeyboardInterrupt):
        raise error
    if isinstance(error, BadContribution):
        return instance.refusal(f"{error.reason}\n{own_frames(error)}".rstrip(), error)
    if isinstance(error, CompositionError) and not any(problem.where or problem.cause for problem in error.problems):
        return instance.refusal(f"failed to start: {error}")  # the body's own refusal, whose words say it all
    return instance.refusal(f"failed to start: {describe(error)}", error)
