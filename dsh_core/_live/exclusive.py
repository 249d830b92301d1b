"""Context managers that an instance and its successor cannot both be inside."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from inspect import iscoroutine

import anyio

from .._model.errors import describe
from .instance import Effect, Instance
from .resource import Resource


class Section:
    """One call of `ctx.exclusive`. It is entered again, with a fresh context manager, if a successor fails."""

    def __init__(self, instance: Instance, key: Hashable, factory: Callable[[], object], label: str) -> None:
        self.instance = instance
        self.key = key
        self.label = label
        self._factory = factory
        self._inside: AbstractContextManager[object] | Resource | None = None

    async def enter(self) -> None:
        """Raises `CompositionError`. A sync manager is entered without yielding, so no call sees a gap."""
        try:
            await self._enter()
        except (Exception, SystemExit, BaseExceptionGroup) as error:
            raise self.instance.refusal(f"failed to enter {self.label}: {describe(error)}", error) from error

    async def enter_again(self) -> None:
        """It never raises."""
        try:
            await self._enter()
        except (Exception, SystemExit, BaseExceptionGroup) as error:
            await self.leave()
            self.instance.fail(f"failed to enter {self.label} again", error)

    async def leave(self) -> None:
        """It never raises, and does nothing unless the section has been entered."""
        inside, self._inside = self._inside, None
        try:
            if isinstance(inside, Resource):
                with anyio.CancelScope(shield=True):
                    await inside.close()
            elif inside is not None:
                inside.__exit__(None, None, None)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.instance.fault(f"failed to leave {self.label}", error)

    async def _enter(self) -> None:
        if self._inside is not None:
            return
        manager = self._factory()
        if isinstance(manager, AbstractAsyncContextManager):
            await self._enter_async(manager)
        elif isinstance(manager, AbstractContextManager):
            manager.__enter__()
            self._inside = manager
        else:
            if iscoroutine(manager):
                manager.close()
            raise TypeError(f"its factory gave a {type(manager).__name__}. Decorate it with @contextmanager.")

    async def _enter_async(self, manager: AbstractAsyncContextManager[object]) -> None:
        supervisor = self.instance.supervisor
        resource = self._inside = Resource(supervisor, lambda: manager, self._crashed)
        try:
            with anyio.move_on_after(supervisor.start_timeout) as limit:
                await resource.opened()
        except BaseException as error:
            if resource.closed:  # it failed to open, so there is nothing to leave
                self._inside = None
                if isinstance(error, anyio.get_cancelled_exc_class()):
                    raise RuntimeError("it awaited something that was cancelled") from error
            raise
        if limit.cancelled_caught:
            raise TimeoutError(f"it took over {supervisor.start_timeout:g} s")

    def _crashed(self) -> None:
        self.instance.fail(f"a task inside {self.label} crashed; its error follows when it is left")


class Sections:
    """The sections of one tree. Only those of the instances that now serve are entered."""

    def __init__(self) -> None:
        self._of: dict[Instance, list[Section]] = {}
        self._lent = False
        """True while they are all left, so that a successor process can enter its own."""

    def add(
        self, instance: Instance, key: Hashable, factory: Callable[[], object], label: str, *, listed: bool = True
    ) -> None:
        section = Section(instance, key, factory, label)
        self._of.setdefault(instance, []).append(section)

        async def dispose() -> None:
            self._of.pop(instance, None)
            await section.leave()

        Effect(instance, dispose, label if listed else "", timed=False)

    def exchange(self, stopped: Container[Instance], started: Iterable[Instance]) -> Exchange:
        """What a commit has to leave and enter. Raises `CompositionError` if two rows would share a key."""
        old = [section for section in self._serving() if section.instance in stopped]
        new = self._among(started)
        taken = {section.key: section for section in self._serving() if section not in old}
        for section in new:
            if (first := taken.setdefault(section.key, section)) is not section:
                other = first.instance.row
                cause = f"asks for {section.label}, and so does {other.cited}. Disable one, or make them differ."
                raise section.instance.refusal(cause)
        return Exchange([], []) if self._lent else Exchange(old, new)

    async def leave_all(self) -> None:
        self._lent = True
        for section in reversed(self._serving()):
            await section.leave()

    async def enter_all(self) -> None:
        self._lent = False
        for section in self._serving():
            await section.enter_again()

    def _serving(self) -> list[Section]:
        return self._among(instance for instance in self._of if instance.born and not instance.retired)

    def _among(self, instances: Iterable[Instance]) -> list[Section]:
        return [section for instance in instances for section in self._of.get(instance, ())]


class Exchange:
    def __init__(self, old: list[Section], new: list[Section]) -> None:
        self._old = old
        self._new = new

    def __bool__(self) -> bool:
        return bool(self._old or self._new)

    async def run(self) -> None:
        """All the old are left before any new is entered: two patches of one thing may have different keys."""
        for section in reversed(self._old):
            await section.leave()
        for section in self._new:
            await section.enter()

    async def undo(self) -> None:
        for section in reversed(self._new):
            await section.leave()
        for section in self._old:
            await section.enter_again()
