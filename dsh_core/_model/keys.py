"""Typed names. Each is a `str`, so a plain name works wherever a key does."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar, TypeVarTuple

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Service(str, Generic[T]):
    """The name of a value of type `T` that one plugin provides and others need."""


class Point(str, Generic[T]):
    """The name of a registry of `T`, to which any plugin may contribute."""


class Event(str, Generic[*Args]):
    """The name of an event whose listeners take `Args`."""


class Waterfall(str, Generic[T, *Args]):
    """The name of a middleware chain: each listener takes `Args`, then `next`, and returns `T`."""


def optional(key: str) -> str:
    """Mark a need in `inject` or `uses` as one that may be absent. In YAML, write `name?`."""
    return f"{key}?"


MAIN = Service[Callable[[Sequence[str]], Awaitable[int]]]("main")
"""What the `dsh` command runs: it gets the arguments after the launcher's own, and gives the exit code."""
