"""A script's calls to tools. Each takes the same way as a model's call: hooks, approval, sandbox and the log."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import anyio

from dsh_agent.seam import Turn
from dsh_core import Tree
from dsh_llm.seam import Image, ToolCall
from dsh_sessions.seam import flush
from dsh_tools.seam import INNER_CALL, INNER_RESULT, PIPELINE, Caller, Invocation, Tool, ToolResult

from ._interpreter import AsyncFunction
from ._stubs import identifier, parameters

MOST_LOGGED = 2000
MOST_IMAGES = 10


class InnerCalls:
    def __init__(self, tree: Tree, outer: Invocation, most_at_once: int) -> None:
        self.images: list[Image] = []
        """From the results. A script cannot look at them, so they are passed on to the model."""
        self._tree = tree
        self._outer = outer
        self._caller = _caller_now(outer.caller)
        self._numbers = count(1)
        self._order = anyio.Lock()
        self._slots = anyio.Semaphore(most_at_once)
        self._most_at_once = most_at_once

    def functions(self, without: Collection[str]) -> dict[str, AsyncFunction]:
        tools = self._outer.gen[PIPELINE].available(self._outer.gen, self._outer.caller)
        return {identifier(name): partial(self._call, tool) for name, tool in tools.items() if name not in without}

    async def _call(self, tool: Tool, /, *args: Any, **kwargs: Any) -> Any:
        arguments = json.dumps(_named(tool, args, kwargs), ensure_ascii=False)
        async with self._turn_of(tool):
            result = await self._execute(tool.spec.name, arguments)
        if result.is_error:
            raise RuntimeError(result.text.removeprefix("Error: "))
        self.images += [block for block in result.content if isinstance(block, Image)]
        del self.images[:-MOST_IMAGES]
        return result.text if result.value is None else result.value

    async def _execute(self, name: str, arguments: str) -> ToolResult:
        session, parent = self._outer.caller.session, self._outer.call_id
        id = f"{parent}:{next(self._numbers)}"
        INNER_CALL.append(session, {"callId": id, "parentCallId": parent, "name": name, "arguments": arguments})
        result = ToolResult.error("Cancelled. It may have partly run.")
        try:
            await flush(session)
            # The newest generation, so that a rule that has been tightened binds the rest of the script.
            with self._tree.lease() as gen:
                result = await gen[PIPELINE].execute(gen, ToolCall(id, name, arguments), self._caller())
            return result
        finally:
            text, meta = result.text[:MOST_LOGGED], result.meta or {}
            INNER_RESULT.append(
                session, {"callId": id, "parentCallId": parent, "isError": result.is_error, "text": text, "meta": meta}
            )

    @asynccontextmanager
    async def _turn_of(self, tool: Tool) -> AsyncIterator[None]:
        """Calls start in order. One that is not safe beside others takes every slot."""
        held = 0
        try:
            async with self._order:
                while held < (1 if tool.parallel else self._most_at_once):
                    await self._slots.acquire()
                    held += 1
            yield
        finally:
            for _ in range(held):
                self._slots.release()


def _caller_now(caller: Caller) -> Callable[[], Caller]:
    """What gives the caller with the rights that it has at that moment."""
    if "turn" not in caller.state:
        return lambda: caller
    turn = Turn.of(caller)
    return lambda: replace(turn.caller(), cancel=caller.cancel, answerer=caller.answerer)


def _named(tool: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Arguments may come by name, by position or as one dict."""
    names = parameters(tool.spec)
    if len(args) == 1 and isinstance(args[0], dict) and args[0].keys() <= set(names):
        return args[0] | kwargs
    if len(args) > len(names):
        raise TypeError(f"{tool.spec.name} takes {', '.join(names) or 'no arguments'}.")
    return dict(zip(names, args, strict=False)) | kwargs
