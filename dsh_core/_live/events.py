"""The five ways to send an event. A dispatch works on the listeners as they were when it began."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from inspect import isawaitable
from types import CoroutineType
from typing import Any, TypeVar, TypeVarTuple, overload

import anyio

from .._model.errors import exit_as_error
from .._model.keys import Event, Name, Waterfall
from .loops import in_plugin, is_own_cancellation

T = TypeVar("T")
Args = TypeVarTuple("Args")
Listener = Callable[..., Any]


class Dispatcher:
    __slots__ = ()

    def _listeners(self, event: Any) -> Sequence[Listener]:
        raise NotImplementedError

    def emit(self, event: Event[*Args] | Name, *args: *Args) -> None:
        """Call each listener in turn. The first exception reaches the caller."""
        try:
            for listener in self._listeners(event):
                if (result := listener(*args)) is not None:
                    refuse_coroutine(event, result)
        except SystemExit as exit:
            raise _exited(event, exit) from exit

    def bail(self, event: Event[*Args] | Name, *args: *Args) -> Any:
        """The first answer: any result but `None` or `False`."""
        try:
            for listener in self._listeners(event):
                if (result := listener(*args)) is not None and result is not False:
                    refuse_coroutine(event, result)
                    return result
        except SystemExit as exit:
            raise _exited(event, exit) from exit
        return None

    async def serial(self, event: Event[*Args] | Name, *args: *Args) -> Any:
        """Like `bail`, but each listener is awaited."""
        for listener in self._listeners(event):
            result = await _answer(event, listener, args)
            if result is not None and result is not False:
                return result
        return None

    async def parallel(self, event: Event[*Args] | Name, *args: *Args) -> None:
        """Run all listeners at once and to their end, then raise their errors as one `ExceptionGroup`."""
        if not (listeners := self._listeners(event)):
            return
        errors: list[Exception] = []

        async def run(listener: Listener) -> None:
            try:
                await _answer(event, listener, args)
            except Exception as error:
                errors.append(error)

        async with anyio.create_task_group() as tasks:
            for listener in listeners:
                tasks.start_soon(run, listener)
        if errors:
            raise ExceptionGroup(f"Listeners of {str(event)!r} failed", errors)

    @overload
    def waterfall(self, event: Waterfall[T, *Args], *args: *Args, inner: Callable[[*Args], T]) -> T: ...
    @overload
    def waterfall(self, event: Name, *args: Any, inner: Callable[..., T]) -> T: ...
    def waterfall(self, event: Any, *args: Any, inner: Listener) -> Any:  # type: ignore[misc]
        """Run *inner* inside the listeners, the first outermost. Each gets the arguments, then `next`.

        `next()` runs the rest, again if it is called again; `next(other)` changes their arguments.
        Results pass from one to the next untouched, so a chain of async functions or generators works alike.
        """
        if not (listeners := self._listeners(event)):
            return inner(*args)
        try:
            result = Next(listeners, inner, 0, args)()
        except SystemExit as exit:
            raise _exited(event, exit) from exit
        return _without_exit(event, result) if type(result) is CoroutineType else result


class Next:
    """The rest of a waterfall."""

    __slots__ = ("_args", "_index", "_inner", "_listeners")

    def __init__(self, listeners: Sequence[Listener], inner: Listener, index: int, args: tuple[Any, ...]) -> None:
        self._listeners = listeners
        self._inner = inner
        self._index = index
        self._args = args

    def __call__(self, *changed: Any) -> Any:
        listeners, index, args = self._listeners, self._index, changed or self._args
        if index == len(listeners):
            return self._inner(*args)
        return listeners[index](*args, Next(listeners, self._inner, index + 1, args))


async def _answer(event: object, listener: Listener, args: tuple[Any, ...]) -> Any:
    before = in_plugin.get()
    in_plugin.set(True)
    try:
        result = listener(*args)
        return await result if isawaitable(result) else result
    except SystemExit as exit:
        raise _exited(event, exit) from exit
    except anyio.get_cancelled_exc_class() as error:
        if is_own_cancellation(error):
            raise
        raise RuntimeError(f"a listener of {str(event)!r} awaited something that was cancelled") from error
    finally:
        in_plugin.set(before)


async def _without_exit(event: object, chain: Awaitable[T]) -> T:
    before = in_plugin.get()
    in_plugin.set(True)
    try:
        return await chain
    except SystemExit as exit:
        raise _exited(event, exit) from exit
    finally:
        in_plugin.set(before)


def _exited(event: object, exit: SystemExit) -> RuntimeError:
    return exit_as_error(f"a listener of {str(event)!r}", exit)


def refuse_coroutine(event: object, result: object) -> None:
    if isinstance(result, CoroutineType):
        result.close()
        raise TypeError(
            f"{result.__qualname__} is async, but {str(event)!r} was sent with emit or bail, which do not wait. "
            "Make the listener a plain function, or send the event with serial or parallel."
        )
