"""Run one script in Monty, which has no files, network or environment but the functions that it is given."""

from __future__ import annotations

import asyncio
import json
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import anyio
from anyio.abc import TaskGroup

from dsh_agent.seam import AGENT_STATE
from dsh_core import CompositionError, Problem
from dsh_sessions.seam import LogEvent, Session

AsyncFunction = Callable[..., Awaitable[Any]]

MOST_PRINTED = 1_000_000
MOST_HOST_CALLS = 100_000
PRELUDE = "import asyncio, json, re, tools\n"


def require_monty() -> None:
    if find_spec("pydantic_monty") is None:
        reason = "Scripts run in Monty, which is not installed. Run: pip install 'dsh-py[code]'"
        raise CompositionError([Problem(reason)])


@dataclass(frozen=True, kw_only=True)
class Script:
    code: str
    tools: Mapping[str, AsyncFunction]
    """The members of the script's `tools`."""
    seconds: float
    """In all, less any time that a person takes to answer."""
    memory: int
    computing_seconds: float | None = None
    """How long it may compute without calling out."""
    prelude: str = ""
    functions: Mapping[str, AsyncFunction] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Outcome:
    printed: str = ""
    value: Any = None
    """That of its last expression or its `return`, as JSON data."""
    error: str = ""

    @property
    def text(self) -> str:
        value = self.value if isinstance(self.value, str | None) else json.dumps(self.value, ensure_ascii=False)
        return "\n".join(filter(None, (self.printed.rstrip("\n"), value, self.error)))


async def run(script: Script, session: Session, show: Callable[[str], None]) -> Outcome:
    """*show* is given what the script prints, as it does. No call that the script began outlives this."""
    import pydantic_monty as monty

    outcome = Outcome()

    def printed(stream: str, text: str) -> None:
        if len(outcome.printed) + len(text) > MOST_PRINTED:
            outcome.error = f"The script was stopped: it may print at most {MOST_PRINTED:,} characters."
            limit.cancel()
        else:
            outcome.printed += text
            show(text)

    limits = monty.ResourceLimits(
        max_memory=script.memory, max_turn_duration_secs=script.computing_seconds, max_suspensions=MOST_HOST_CALLS
    )
    async with anyio.create_task_group() as calls:
        tools = monty.ExternalModule({name: _within(calls, tool) for name, tool in script.tools.items()})
        functions = {name: _within(calls, function) for name, function in script.functions.items()}
        try:
            with _time_limit(script.seconds, session) as limit:
                async with (
                    monty.AsyncMonty(max_processes=1) as pool,
                    pool.checkout(limits=limits, external_modules={"tools": tools}) as interpreter,
                ):
                    await interpreter.feed_run(PRELUDE + script.prelude, inputs=dict(script.values))
                    value = await interpreter.feed_run(script.code, external_lookup=functions, print_callback=printed)
                    outcome.value = _plain(value)
            if limit.cancelled_caught and not outcome.error:
                outcome.error = f"The script was stopped after {script.seconds:g} s."
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            outcome.error = error.display().replace("<python-input-1>", "<script>")
        except (monty.MontyError, ValueError) as error:
            outcome.error = str(error)
        calls.cancel_scope.cancel()
    return outcome


def _within(calls: TaskGroup, function: AsyncFunction) -> AsyncFunction:
    """*function*, run in our task group. Monty would start it in a task that nobody waits for."""

    async def start(*args: Any, **kwargs: Any) -> Any:
        result = asyncio.get_running_loop().create_future()

        async def work() -> None:
            try:
                value, failure = await function(*args, **kwargs), None
            except Exception as error:
                value, failure = None, error
            if not result.done():
                result.set_result((value, failure))

        calls.start_soon(work)
        value, failure = await result
        if failure:
            raise failure
        return value

    return start


@contextmanager
def _time_limit(seconds: float, session: Session) -> Iterator[anyio.CancelScope]:
    """A limit whose clock stands still while the session waits for a person."""
    scope = anyio.move_on_after(seconds)

    def follow(event: LogEvent) -> None:
        nonlocal seconds
        waiting, standing = bool(AGENT_STATE.of(session).questions), scope.deadline == math.inf
        if waiting and not standing:
            seconds, scope.deadline = scope.deadline - anyio.current_time(), math.inf
        elif standing and not waiting:
            scope.deadline = anyio.current_time() + seconds

    unsubscribe = session.subscribe(follow)
    try:
        with scope:
            yield scope
    finally:
        unsubscribe()


def _plain(value: Any) -> Any:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, fallback=repr, bytes_mode="base64", inf_nan_mode="strings")
