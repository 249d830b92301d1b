"""The end of a tree's work."""

from __future__ import annotations

import anyio

from .drain import Drain
from .instance import Instance
from .publisher import Publisher
from .supervisor import Supervisor

_POLL = 0.01


async def retire(current: list[Instance], publisher: Publisher, drain: Drain) -> None:
    """Tell every instance to take no new work, and wait for the leases and holds that are open now."""
    for instance in current:
        instance.retired.set()
    publisher.publish(publisher.snapshot)  # which sets the open leases apart from later ones
    leases = list(publisher.past)
    holds = [(instance, number) for instance in (*current, *drain.retired) for number in instance.holds]
    while any(view in publisher.past for view in leases) or any(number in owner.holds for owner, number in holds):
        await anyio.sleep(_POLL)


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
                await anyio.sleep(_POLL)
        async with anyio.create_task_group() as stopping:
            for instance in everyone:
                if instance.tasks:
                    stopping.start_soon(instance.stop_tasks)
    finally:
        supervisor.closed = True
        publisher.close()
        await drain.force(current)
