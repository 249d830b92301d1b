"""Running a plugin's body."""

from __future__ import annotations

from collections.abc import Callable
from inspect import isawaitable
from time import monotonic

import anyio

from .._model.errors import CompositionError, Problem, describe
from .._plan.graph import Node
from .instance import Instance
from .reporter import Reporter
from .supervisor import Supervisor


class Starter:
    """Makes instances and runs their bodies."""

    def __init__(
        self, new_context: Callable[[Instance], object], supervisor: Supervisor, reporter: Reporter, seconds: float
    ) -> None:
        self._new_context = new_context
        self.supervisor = supervisor
        self._reporter = reporter
        self._seconds = seconds

    def instance(self, node: Node[Instance], injects: dict[str, Instance]) -> Instance:
        return Instance(node, injects, self.supervisor, self._reporter)

    async def start(self, instance: Instance, config: object) -> None:
        """Run the body to its end. Raises `CompositionError` if it fails, is late, or leaves a service out."""
        context, plugin, seconds = self._new_context(instance), instance.plugin, self._seconds
        instance.become("loading")
        began = monotonic()
        late = False
        try:
            result = plugin.body(context, config) if plugin.config else plugin.body(context)
            if result is not None and isawaitable(result):
                with anyio.move_on_after(seconds) as limit:
                    await result
                late = limit.cancelled_caught
        except BaseException as error:
            if not isinstance(error, Exception | SystemExit) and not _stray_cancellation(error):
                raise
            raise failure(instance, f"failed to start: {describe(error)}", error) from error
        if late or monotonic() - began > seconds:  # no deadline can interrupt a body that blocks
            raise failure(instance, f"did not start within {seconds:g} s. Move slow work into ctx.spawn().")
        for name in plugin.provides:
            if name not in instance.services:
                raise failure(instance, f"declares that it provides {name!r}. Call ctx.provide() for it.")
        instance.set_up = True


def _stray_cancellation(error: BaseException) -> bool:
    """On asyncio, awaiting a cancelled future raises `CancelledError` in a task that nobody cancelled."""
    if type(error).__name__ != "CancelledError":
        return False
    import asyncio

    task = asyncio.current_task()
    return task is not None and not task.cancelling()


def failure(instance: Instance, cause: str, error: BaseException | None = None) -> CompositionError:
    instance.become("failed")
    row = instance.row
    return CompositionError([Problem(f"{row.id!r} {cause}", row.where(), row.id, "start", error)])
