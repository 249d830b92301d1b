"""From what a program passes for one run to the turn's spec. A wrong argument is a `TypeError` at once."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

from pydantic_core import ValidationError, to_json

from dsh_llm.seam import Json
from dsh_tools.seam import Tool, make_tool

from .seam import Limits, TurnResult, TurnSpec

if TYPE_CHECKING:
    from pydantic import TypeAdapter

T = TypeVar("T")


class CodeArguments(TypedDict, total=False):
    """What a log cannot hold, and so is passed again to resume a turn in another process."""

    tools: Sequence[Callable[..., object] | Tool]
    deps: object
    check: Callable[[Any], object | Awaitable[object]]


class RunArguments(CodeArguments, total=False):
    instructions: str
    limits: Limits
    retries: int
    model: str
    role: str


_KINDS: dict[str, tuple[type, str]] = {
    "instructions": (str, "text"),
    "limits": (Limits, "Limits(steps=..., tokens=..., cost=...)"),
    "retries": (int, "a number"),
    "model": (str, "'PROVIDER/MODEL'"),
    "role": (str, "a role's name"),
}


class Run:
    """One run's spec, and the way back from its logged output to the program's type."""

    def __init__(self, output: object, given: Mapping[str, Any], allowed: Iterable[str]) -> None:
        for name, value in given.items():
            if name not in allowed:
                raise TypeError(f"There is no argument {name!r}. The others are: output, {', '.join(allowed)}.")
            if name in _KINDS and value is not None and not isinstance(value, _KINDS[name][0]):
                raise TypeError(f"{name}= takes {_KINDS[name][1]}, and got {value!r}.")
        self.chosen = {name: given[name] for name in ("model", "role") if given.get(name)}
        """The options that hold for this turn alone."""
        self._adapter, schema = _output(output)
        self._check = given.get("check")
        self._checked: tuple[object, object] | None = None
        if self._check and not (callable(self._check) and self._adapter):
            raise TypeError("check= takes a function of the typed output, and needs output= to name that type.")
        retries = given.get("retries")
        self.spec = TurnSpec(
            instructions=given.get("instructions") or "",
            output_schema=schema,
            output_retries=2 if retries is None else retries,
            limits=given.get("limits") or Limits(),
            tools=_tools(given.get("tools") or ()),
            deps=given.get("deps"),
            validate=self._validate if self._adapter else None,
        )

    async def _validate(self, value: object) -> None:
        typed = self._typed(value)
        if self._check and inspect.isawaitable(checking := self._check(typed)):
            await checking
        self._checked = value, typed

    def _typed(self, value: object) -> object:
        assert self._adapter
        try:
            return self._adapter.validate_json(to_json(value))
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc'])) or 'the value'}: {e['msg']}" for e in error.errors()[:10])
            raise ValueError("; ".join(faults)) from None

    def finish(self, result: TurnResult) -> TurnResult:
        if not self._adapter or result.reason != "completed":
            return result
        if self._checked and self._checked[0] == result.value:
            return replace(result, value=self._checked[1])
        return replace(result, value=self._typed(result.value))


def _cached(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """Building a validator costs more than a whole turn, and a server passes the same ones for each request."""
    remembering = lru_cache(256)(function)

    def call(key: Any) -> T:
        try:
            hash(key)
        except TypeError:
            return function(key)
        return remembering(key)

    return call


def _output(output: object) -> tuple[TypeAdapter[Any] | None, Json | None]:
    if output is None or output is str:
        return None, None
    if isinstance(output, Mapping):
        try:
            return None, TurnSpec(output_schema=dict(output)).output_schema
        except ValueError as error:
            raise TypeError(f"output= takes a type or a JSON Schema. {error}") from None
    if isinstance(output, list | tuple | str) or inspect.isroutine(output):
        raise TypeError(f"output= takes one type, such as Invoice, list[Invoice] or A | B, and got {output!r}.")
    return _adapter(output)


@_cached
def _adapter(output: Any) -> tuple[TypeAdapter[Any], Json]:
    from pydantic import TypeAdapter

    try:
        adapter: TypeAdapter[Any] = TypeAdapter(output)
        return adapter, adapter.json_schema()
    except Exception as error:
        raise TypeError(
            f"output={output!r} has no JSON Schema, so a model cannot be asked for it. Use a pydantic model, a "
            f"dataclass, a TypedDict, or a type such as list[int], for it and for each of its fields."
        ) from error


def _tools(given: object) -> list[Tool]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError(f"tools= takes a list of functions, such as [look_up], and got {given!r}.")
    tools: dict[str, Tool] = {}
    for one in given:
        if not (isinstance(one, Tool) or callable(one)):
            raise TypeError(
                f"tools= takes functions, and got {one!r}. "
                f"To choose among the composition's tools by name, write options=Options(tools=[{one!r}])."
            )
        tool = one if isinstance(one, Tool) else _tool(one)
        if tools.setdefault(tool.spec.name, tool) is not tool:
            raise TypeError(f"Two tools are named {tool.spec.name!r}. Rename one with make_tool(function, name=...).")
    return list(tools.values())


@_cached
def _tool(function: Any) -> Tool:
    try:
        return make_tool(function)
    except TypeError:
        raise
    except Exception as error:
        raise TypeError(
            f"{function!r} cannot be a tool: a parameter's type has no JSON Schema, or cannot be found ({error}). "
            "Give it a type such as str or a pydantic model; for the run's deps, write Deps[TheirType]."
        ) from error
