"""The end of a tree."""

from __future__ import annotations

import anyio

from .drain import Drain
from .instance import Instance
from .publisher import Publisher
from .supervisor import Supervisor


async def shut_down(
    current: list[Instance], publisher: Publisher, drain: Drain, supervisor: Supervisor, grace: float
) -> None:
    """Let work in flight end, cancel every task, and only then run the disposers."""
    everyone = [*current, *drain.retired]
    drain.paused = True
    try:
        for instance in current:
            instance.retired.set()
        with anyio.move_on_after(grace):
            while publisher.busy or any(instance.holds for instance in everyone):
                await anyio.sleep(0.01)
        async with anyio.create_task_group() as stopping:
            for instance in everyone:
                if instance.tasks:
                    stopping.start_soon(instance.stop_tasks)
    finally:
        supervisor.closed = True
        publisher.close()
        await drain.force(current)
