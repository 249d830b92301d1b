"""Blocking work on behalf of a call."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

import anyio.to_thread

from dsh_core import Generation

T = TypeVar("T")


async def in_thread(gen: Generation, function: Callable[[], T]) -> T:
    """Run *function* in a worker thread, without queueing behind other calls for one.

    A cancel stops the wait but cannot stop the thread, so *gen* stays leased until the function returns.
    """
    lease = ExitStack()
    lease.enter_context(gen)
    owner = threading.Lock()  # whoever takes it ends the lease: the thread, or this task if the thread never began

    def work() -> T:
        if not owner.acquire(blocking=False):
            raise RuntimeError("The call was cancelled before its thread began.")
        with lease:
            return function()

    try:
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
    finally:
        if owner.acquire(blocking=False):
            lease.close()
