"""The subagents of one workflow, and the functions with which its script directs them."""

from __future__ import annotations

from typing import Any

import anyio

from dsh_agent.seam import TurnSpec, run_subagent, subagent_options
from dsh_llm.seam import Json
from dsh_tools.seam import Invocation

MOST_FAILURES_SHOWN = 5

# This part runs inside the interpreter, ahead of the model's script.
PRELUDE = """
def log(text):
    print(text)

def phase(title):
    print(f"== {title}")

def _counted(items):
    items = list(items)
    if len(items) > _most_items:
        raise ValueError(f"{len(items)} items are too many for one call. The most is {_most_items}.")
    return items

async def parallel(work):
    return await asyncio.gather(*[one() if type(one).__name__ == "function" else one for one in _counted(work)])

async def pipeline(items, *stages):
    async def through(index, item):
        value = item
        for stage in stages:
            value = await stage(value, item, index)
            if value is None:
                break
        return value

    return await asyncio.gather(*[through(index, item) for index, item in enumerate(_counted(items))])
"""


class Team:
    def __init__(self, call: Invocation, *, at_once: int, total: int, background: bool) -> None:
        self.started = 0
        self._call = call
        self._slots = anyio.Semaphore(at_once)
        self._total = total
        self._background = background
        self._asked = 0
        self._failures: list[str] = []

    async def agent(
        self,
        prompt: str,
        schema: Json | None = None,
        *,
        label: str | None = None,
        phase: str | None = None,
        provider: str | None = None,
        model: str | None = None,
    ) -> Any:
        if not isinstance(prompt, str) or not prompt.strip():
            raise TypeError("agent() takes the task as text.")
        if self._asked == self._total:
            raise RuntimeError(f"A workflow may start at most {self._total} agents.")
        self._asked += 1
        description = ": ".join(filter(None, (phase, label or " ".join(prompt.split())[:60])))
        spec = TurnSpec(output_schema=schema)
        if provider and model:
            model = f"{provider}/{model}"
        async with self._slots:
            self.started += 1
            options = subagent_options(self._call, model=model, background=self._background)
            result = await run_subagent(self._call, prompt, description=description, options=options, spec=spec)
        if result.reason == "completed":
            return result.output
        self._failures.append(f"{description}: {result.error or result.reason}")
        return None

    def summary(self) -> str:
        count = f"Agents: {self.started}" + (f", of which {len(self._failures)} failed" if self._failures else "")
        return "\n".join([f"{count}.", *(f"- {failure}" for failure in self._failures[:MOST_FAILURES_SHOWN])])
