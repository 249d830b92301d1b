"""What a plugin's body is given. Whatever it registers here is undone with its instance."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from functools import partial
from inspect import iscoroutine
from itertools import count
from math import inf
from pathlib import Path
from socket import socket
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, TypeVarTuple, overload

from .._model.errors import Cause, ContextError, ServiceError, suggest
from .._model.flag import Flag
from .._model.keys import Event, Name, Point, Service, Unsolved, Waterfall
from .._model.masking import masking_logger
from .._model.row import Row
from .child import Child, child_row
from .drain import Drain
from .events import Next
from .exclusive import Sections
from .generation import Generation
from .instance import Effect, Instance, Task, label_of
from .keep import Keeper
from .publisher import Publisher
from .snapshot import Draft, Offer, check_contribution
from .sockets import Sockets
from .timers import Timers, restarting

if TYPE_CHECKING:
    from logging import Logger

T = TypeVar("T")
Args = TypeVarTuple("Args")
_serial = count()


class Facilities(NamedTuple):
    """The parts of a tree that its contexts hand work to."""

    publisher: Publisher
    drain: Drain
    keeper: Keeper
    sections: Sections
    sockets: Sockets
    timers: Timers
    mount: Callable[[Instance, Row], Child]


class BaseContext:
    """All of `Context` but `tree`, whose type belongs to the layer above."""

    __slots__ = ("__weakref__", "_amending", "_facilities", "_instance", "_mounts")

    def __init__(self, instance: Instance, facilities: Facilities) -> None:
        self._instance = instance
        self._facilities = facilities
        self._mounts = 0
        self._amending: dict[Offer, bool] | None = None

    def __repr__(self) -> str:
        return f"<Context of {self.id!r}, {self._instance.state}>"

    @property
    def id(self) -> str:
        """The id of this instance's row."""
        return self._instance.row.id

    @property
    def retired(self) -> Flag:
        """Set once this instance has been replaced or the tree is closing: take no new work."""
        return self._instance.retired

    @property
    def logger(self) -> Logger:
        """The standard logger `dsh.<row id>`. Its records are masked."""
        return masking_logger(f"dsh.{self.id}")

    def degraded(self, reason: str, key: str = "") -> Callable[[], object]:
        """Say that this row runs and cannot do its work, with the config's *key* to blame. Returns what unsays it."""
        troubles, row, token = self._instance.troubles, self._instance.row, object()
        troubles[token] = Cause(reason, row.where("config", key) if key else row.where())
        return lambda: troubles.pop(token, None)

    def path(self, written: str | Path, key: str = "") -> Path:
        """A path from the config, with `~` expanded, relative to the file that set the config's *key*."""
        row = self._instance.row
        mark = row.marks.get(("config", key))
        entries = row.config.get(key) if isinstance(row.config, dict) else None
        for index, entry in enumerate(entries if isinstance(entries, list) else ()):
            if isinstance(entry, str) and Path(entry) == Path(written):  # with `!append`, each has its own file
                mark = row.marks.get(("config", key, index), mark)
                break
        base = Path(mark.file).parent if mark and Path(mark.file).is_file() else row.base
        return ((base or Path()) / Path(written).expanduser()).absolute()

    def intercept(self, service: str) -> dict[str, Any]:
        """The options that this row and its groups attach to *service*, to be passed to it."""
        return dict(self._instance.place.intercept.get(service, {}))

    # Services

    @overload
    def __getitem__(self, key: Service[T]) -> T: ...
    @overload
    def __getitem__(self, key: str) -> Any: ...
    def __getitem__(self, key: str) -> Any:
        if provider := self._provider(key):
            return provider.services[key]
        raise ServiceError(f"{self.id!r} has no service {str(key)!r} now. Read an optional one with ctx.get().")

    @overload
    def get(self, key: Service[T]) -> T | None: ...
    @overload
    def get(self, key: str) -> Any: ...
    def get(self, key: str) -> Any:
        """An optional inject, or `None` if nothing provides it."""
        provider = self._provider(key)
        return provider.services[key] if provider else None

    @overload
    def provide(self, key: Service[T], value: T | Unsolved) -> None: ...
    @overload
    def provide(self, key: Name, value: object) -> None: ...
    def provide(self, key: object, value: object) -> None:
        """Provide a service. Call it once for each declared name, during set-up."""
        instance, key = self._instance, str(key)
        if key not in instance.plugin.provides:
            hint = suggest(key, instance.plugin.provides)
            raise ServiceError(f"{self.id!r} must list {key!r} in @plugin(provides=...).{hint}")
        if instance.set_up or key in instance.services or instance.retired:
            raise ContextError(f"{self.id!r} can provide {key!r} only once, during set-up.")
        instance.services[key] = value

    def lease(self) -> Generation:
        """The current generation, to be used in a `with`. Not during set-up."""
        instance = self._instance
        if not instance.born:
            raise ContextError(
                f"{self.id!r} cannot take a lease during set-up. Inject the service, or use ctx.spawn()."
            )
        return self._facilities.publisher.lease(instance, instance.place.slots, self.id)

    def hold(self, label: str = "") -> AbstractContextManager[None]:
        """Keep this instance, and what it injects, for work that outlives a lease."""
        return self._facilities.drain.hold(self._instance, label or self.id)

    # Contributions and events

    @overload
    def contribute(self, point: Point[T], key: str, value: T | Unsolved) -> Callable[[], None]: ...
    @overload
    def contribute(self, point: Name, key: str, value: object) -> Callable[[], None]: ...
    def contribute(self, point: object, key: str, value: object) -> Callable[[], None]:
        """Add *value* to a registry, under a key that no other row uses. Returns what removes it."""
        check = point.check if isinstance(point, Point) else None
        offer = Offer(self._instance, self, str(point), key, value, next(_serial), check=check)
        if check:
            check_contribution(offer, check)
        return self._offer(offer)

    @overload
    def on(
        self,
        event: Event[*Args],
        listener: Callable[[*Args], object],
        *,
        prepend: bool = ...,
        once: bool = ...,
        everywhere: bool = ...,
    ) -> Callable[[], None]: ...
    @overload
    def on(
        self,
        event: Waterfall[T, *Args],
        listener: Callable[[*Args, Callable[..., T]], T],
        *,
        prepend: bool = ...,
        once: bool = ...,
        everywhere: bool = ...,
    ) -> Callable[[], None]: ...
    @overload
    def on(
        self,
        event: Name,
        listener: Callable[..., object],
        *,
        prepend: bool = ...,
        once: bool = ...,
        everywhere: bool = ...,
    ) -> Callable[[], None]: ...
    def on(
        self,
        event: object,
        listener: Callable[..., object],
        *,
        prepend: bool = False,
        once: bool = False,
        everywhere: bool = False,
    ) -> Callable[[], None]:
        """Listen to an event; with `everywhere`, whatever the sender's filter. Returns what stops it."""
        _check_function(listener, "ctx.on()")
        offer = Offer(self._instance, self, str(event), None, listener, next(_serial), prepend, everywhere)
        if once:
            unspent = [listener]

            def first(*args: Any) -> object:
                if unspent:
                    self._change(offer, False)
                    return unspent.pop()(*args)
                return args[-1]() if args and isinstance(args[-1], Next) else None  # an older generation

            offer.value = first
        return self._offer(offer)

    def emit(self, event: Event[*Args] | Name, *args: *Args) -> None:
        """Emit on the current generation. For the other modes, take a lease."""
        with self.lease() as gen:
            gen.emit(event, *args)

    @contextmanager
    def amend(self) -> Iterator[None]:
        """Publish the block's contributions and removals together, or not at all. Do not await in it."""
        if self._amending is not None:
            yield
            return
        changes: dict[Offer, bool] = {}
        self._amending = changes
        try:
            yield
        finally:
            self._amending = None
        self._apply_from_any_thread(changes)

    # Effects

    def effect(self, disposer: Callable[[], object], label: str = "") -> Effect:
        """Run *disposer*, sync or async, at disposal: the last registered runs first."""
        self._instance.check_open()
        _check_function(disposer, "ctx.effect()")
        return Effect(self._instance, disposer, label or label_of(disposer))

    @overload
    def enter(self, manager: AbstractAsyncContextManager[T]) -> Awaitable[T]: ...
    @overload
    def enter(self, manager: AbstractContextManager[T]) -> T: ...
    def enter(self, manager: Any) -> Any:
        """Stay inside a context manager until disposal. Await this for an async one."""
        self._instance.check_open()
        if isinstance(manager, AbstractAsyncContextManager):
            return self._facilities.keeper.keep(self._instance, object(), lambda: manager, label_of(manager))
        value = manager.__enter__()
        self.effect(lambda: manager.__exit__(None, None, None), label_of(manager))
        return value

    @overload
    async def keep(self, key: Hashable, factory: Callable[[], AbstractAsyncContextManager[T]]) -> T: ...
    @overload
    async def keep(self, key: Hashable, factory: Callable[[], AbstractContextManager[T]]) -> T: ...
    @overload
    async def keep(self, key: Hashable, factory: Callable[[], Awaitable[T]]) -> T: ...
    @overload
    async def keep(self, key: Hashable, factory: Callable[[], T]) -> T: ...
    async def keep(self, key: Hashable, factory: Callable[[], object]) -> Any:
        """The resource shared under *key*, which *factory* makes if there is none.

        A context manager is entered, and left with its last holder, so it outlives reloads.
        """
        return await self._facilities.keeper.keep(self._instance, key, factory, f"keep({_shown(key)})")

    async def listen(self, host: str, port: int) -> socket:
        """A non-blocking TCP socket that listens through every reload, and is handed to a successor process.

        Each call gives a descriptor of its own, which the caller may close. Port 0 is a free port, kept for this row.
        """
        if not isinstance(host, str) or type(port) is not int or not 0 <= port <= 65535:
            raise ValueError(f"ctx.listen() takes a host as text and a port from 0 to 65535, not {host!r}, {port!r}.")
        return await self._facilities.sockets.listen(self._instance, host, port)

    def exclusive(
        self, key: Hashable, factory: Callable[[], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]
    ) -> None:
        """Be inside `factory()` from the commit until the commit that replaces this instance.

        The predecessor's is left first. If entering fails, that is entered again and the change is refused.
        """
        self._instance.check_open()
        if self._instance.set_up:
            raise ContextError(f"{self.id!r} can call ctx.exclusive() only during set-up. Nest a plugin that does.")
        if isinstance(factory, AbstractContextManager | AbstractAsyncContextManager) or not callable(factory):
            raise TypeError(
                "ctx.exclusive() takes a function that makes a context manager, since it may be entered again. "
                "Write ctx.exclusive(key, lambda: ...)."
            )
        hash(key)  # so that a list is refused here, in the body, and not at the commit
        self._facilities.sections.add(self._instance, key, factory, f"exclusive({_shown(key)})")

    # Tasks

    def spawn(
        self, function: Callable[[*Args], Awaitable[object]], *args: *Args, restart: bool = False
    ) -> Callable[[], None]:
        """Run a task from the commit until disposal; with *restart*, again after a crash. Returns what cancels it."""
        self._instance.check_open()
        _check_function(function, "ctx.spawn()")
        work: Callable[[], Awaitable[object]] = partial(function, *args)
        label = label_of(function)
        if restart:
            work = partial(restarting, self._instance, work, label)
        return Task(self._instance, work, label).cancel

    def every(self, seconds: float, function: Callable[[*Args], object], *args: *Args) -> Callable[[], None]:
        """Call *function*, sync or async, at this interval until the instance retires. Returns what stops it.

        A call never overlaps the one before, even if a predecessor made that.
        """
        self._instance.check_open()
        if not isinstance(seconds, int | float) or not 0 < seconds < inf:
            raise ValueError(f"ctx.every() first takes a number of seconds above 0, and got {seconds!r}.")
        _check_function(function, "ctx.every()")
        label = f"every({label_of(function)})"
        return self._facilities.timers.every(self._instance, seconds, partial(function, *args), label).cancel

    # Nesting

    def plugin(
        self,
        plugin: object,
        config: object = None,
        *,
        isolate: Mapping[str, bool | str] | None = None,
        intercept: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> Child:
        """Mount a nested plugin, which runs while its needs are met and goes with this instance."""
        self._instance.check_open()
        self._mounts += 1
        row = child_row(self._instance, self._mounts, plugin, config, isolate or {}, intercept or {})
        return self._facilities.mount(self._instance, row)

    def _provider(self, key: str) -> Instance | None:
        instance: Instance | None = self._instance
        if self._instance.state == "disposed":
            raise ContextError(f"{self.id!r} has been disposed of, and cannot read {str(key)!r}.")
        slot = self._instance.place.slot(key)
        while instance and instance.place.slot(key) == slot:
            if key in instance.injects:
                return instance.injects[key]
            if key in instance.plugin.provides:
                return instance if key in instance.services else None
            if f"{key}?" in instance.plugin.inject + instance.row.inject:
                return None
            instance = instance.owner
        raise ServiceError(
            f"{self.id!r} did not inject {str(key)!r}. List it in @plugin(inject=...), or read it through "
            f"ctx.lease().{suggest(key, self._instance.injects)}"
        )

    def _offer(self, offer: Offer) -> Callable[[], None]:
        if self._amending is None:
            self._instance.check_open()
        self._change(offer, True)
        return lambda: self._change(offer, False)

    def _change(self, offer: Offer, wanted: bool) -> None:
        if self._amending is not None:
            self._amending[offer] = wanted
        elif wanted and not self._instance.born:  # the usual case, in a body: the commit will publish it
            self._instance.offers[offer] = None
        else:
            self._apply_from_any_thread({offer: wanted})

    def _apply_from_any_thread(self, changes: Mapping[Offer, bool]) -> None:
        if self._instance.born:
            self._instance.supervisor.call(self._apply, changes)
        else:  # nothing is published yet, and the loop may be blocked in the body that started this thread
            self._apply(changes)

    def _apply(self, changes: Mapping[Offer, bool]) -> None:
        """Add (true) and remove (false) this instance's offers, at once and without waiting for a transaction."""
        instance, publisher = self._instance, self._facilities.publisher
        added = [offer for offer, wanted in changes.items() if wanted]
        removed = [offer for offer, wanted in changes.items() if not wanted and offer in instance.offers]
        if instance.retired or not (added or removed):
            return
        if instance.born:
            draft = Draft(publisher.snapshot)
            draft.withdraw(instance.place, (), removed)
            draft.publish(instance.place, {}, added)
            publisher.publish(draft.snapshot)
        for offer in removed:
            del instance.offers[offer]
        instance.offers.update(dict.fromkeys(added))


def _check_function(candidate: object, method: str) -> None:
    if not callable(candidate):
        if iscoroutine(candidate):
            candidate.close()
        raise TypeError(f"{method} takes a function to call later, and got {type(candidate).__name__}.")


def _shown(key: Hashable) -> str:
    """A key may hold the options that shape a resource, secrets included, so only its head is shown."""
    return repr(key[0] if isinstance(key, tuple) and key else key)
