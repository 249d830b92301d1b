"""Work that is run again: on a timer, or after a crash."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from inspect import isawaitable

import anyio

from .._model.flag import Flag
from .drain import Drain
from .instance import Effect, Instance, Task
from .loops import is_own_cancellation

FIRST_PAUSE = 0.1
LONGEST_PAUSE = 30.0


@dataclass(slots=True)
class _Clock:
    """A successor takes its predecessor's, or frequent reloads would keep a slow timer from ever firing."""

    last_fired: float | None = None


@dataclass(slots=True, eq=False)
class _Timer:
    instance: Instance
    label: str
    clock: _Clock
    call_ended: Flag | None = None
    """There is one while a call is under way."""


class Timers:
    def __init__(self, drain: Drain) -> None:
        self._drain = drain
        self._by_row: dict[str, list[_Timer]] = {}
        self._resumed: Flag | None = None
        """There is one while the timers are paused."""

    def every(self, instance: Instance, seconds: float, function: Callable[[], object], label: str) -> Task:
        timer = _Timer(instance, label, self._inherited_clock(instance, label))
        self._by_row.setdefault(instance.row.id, []).append(timer)
        forget = Effect(instance, lambda: self._forget(timer), label)

        async def repeat() -> None:
            try:
                await self._repeat(timer, seconds, function)
            finally:
                forget()

        return Task(instance, repeat, label)

    async def pause(self) -> None:
        """Let the calls under way end, and start no more until `resume`."""
        if self._resumed is None:
            self._resumed = Flag()
        await self.calls_ended()

    async def calls_ended(self) -> None:
        """Wait for the calls that are under way now."""
        for ended in [timer.call_ended for timers in self._by_row.values() for timer in timers]:
            if ended is not None:
                await ended.wait()

    def resume(self) -> None:
        resumed, self._resumed = self._resumed, None
        if resumed is not None:
            resumed.set()

    def _inherited_clock(self, instance: Instance, label: str) -> _Clock:
        namesakes = [timer for timer in self._by_row.get(instance.row.id, ()) if timer.label == label]
        taken = [timer.clock for timer in namesakes if timer.instance is instance]
        for timer in namesakes:
            if not timer.instance.retired and not any(timer.clock is clock for clock in taken):
                return timer.clock
        return _Clock()

    async def _repeat(self, timer: _Timer, seconds: float, function: Callable[[], object]) -> None:
        clock = timer.clock
        if clock.last_fired is None:
            clock.last_fired = anyio.current_time()
        while True:
            await anyio.sleep(max(0, clock.last_fired + seconds - anyio.current_time()))
            while (obstacle := self._obstacle(timer)) is not None:
                await obstacle.wait()
            if timer.instance.retired:
                return
            clock.last_fired = anyio.current_time()
            await self._fire(timer, function)

    def _obstacle(self, timer: _Timer) -> Flag | None:
        """What the next call has to wait for. Any call of an older instance counts, since code can be renamed."""
        for other in self._by_row[timer.instance.row.id]:
            if other.call_ended is not None and other.instance is not timer.instance:
                return other.call_ended
        return self._resumed

    async def _fire(self, timer: _Timer, function: Callable[[], object]) -> None:
        ended = timer.call_ended = Flag()
        try:
            with self._drain.hold(timer.instance, timer.label):
                if error := await _failure_of(function):
                    timer.instance.fault(f"{timer.label} failed, and will be called again", error)
        finally:
            timer.call_ended = None
            ended.set()

    def _forget(self, timer: _Timer) -> None:
        timers = self._by_row[timer.instance.row.id]
        timers.remove(timer)
        if not timers:
            del self._by_row[timer.instance.row.id]


async def restarting(instance: Instance, function: Callable[[], Awaitable[object]], label: str) -> None:
    """Run *function* until it returns. The pause after each crash doubles, until a run outlasts the longest."""
    pause = FIRST_PAUSE
    while True:
        began = anyio.current_time()
        if not (error := await _failure_of(function)):
            return
        if instance.retired:
            return instance.fault(f"the task {label} crashed", error)
        if anyio.current_time() - began > LONGEST_PAUSE:
            pause = FIRST_PAUSE
        instance.fault(f"the task {label} crashed, and starts again in {pause:g} s", error)
        await anyio.sleep(pause)
        if instance.retired:
            return
        pause = min(2 * pause, LONGEST_PAUSE)


async def _failure_of(function: Callable[[], object]) -> BaseException | None:
    try:
        if isawaitable(result := function()):
            await result
    except BaseException as error:
        if is_own_cancellation(error):
            raise
        return error
    return None
