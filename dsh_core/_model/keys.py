"""Typed names. Each is a `str`, so a plain name works wherever a key does."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Final, Generic, Protocol, Self, TypeVar, TypeVarTuple

T = TypeVar("T")
Args = TypeVarTuple("Args")

# mypy infers nothing from a value typed `T | Unsolved`. So `T` is the key's alone, and the value must fit it.
# Other checkers need no such help, and would let any value be the `Unsolved`. mypy alone takes `MYPY` to be true.
MYPY: Final = False
if MYPY:
    Unsolved = TypeVar("Unsolved")
else:
    from typing import Never as Unsolved  # noqa: F401


class Name(Protocol):
    """To a type checker, a `str` that is not a typed key.

    Were a parameter `Service[T] | str`, a key with a value of the wrong type would pass as the `str`.
    """

    def swapcase(self) -> str: ...


class _Key(str):
    if TYPE_CHECKING:
        swapcase: None  # type: ignore[assignment]  # so that no key is a `Name`


class Service(_Key, Generic[T]):
    """The name of a value of type `T` that one plugin provides and others need."""


class Point(_Key, Generic[T]):
    """The name of a registry of `T`, to which any plugin may contribute.

    *check* is called with each contribution. If it raises or returns `False`, the change is refused.
    """

    check: Callable[[Any], object] | None

    def __new__(cls, name: str, /, *, check: Callable[[Any], object] | None = None) -> Self:
        point = super().__new__(cls, name)
        point.check = check
        return point


class Event(_Key, Generic[*Args]):
    """The name of an event whose listeners take `Args`."""


class Waterfall(_Key, Generic[T, *Args]):
    """The name of a middleware chain: each listener takes `Args`, then `next`, and returns `T`."""


def optional(key: str) -> str:
    """Mark a need in `inject` or `uses` as one that may be absent. In YAML, write `name?`."""
    return f"{key}?"


MAIN = Service[Callable[[Sequence[str]], Awaitable[int]]]("main")
"""What the `dsh` command runs: it gets the arguments after the launcher's own, and gives the exit code."""
