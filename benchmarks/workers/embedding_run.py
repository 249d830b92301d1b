"""`embedding_run.py dsh|pydantic-ai URL RUNS` prints `first` after one typed run, then the CPU ms of a later one."""

import asyncio
import sys
from time import process_time

from pydantic import BaseModel

SUBJECT, URL, RUNS = sys.argv[1], sys.argv[2], int(sys.argv[3])
PROMPT, INSTRUCTIONS = "What is the total of invoice 21?", "Be exact."


class Invoice(BaseModel):
    customer: str
    total: int


async def look_up(number: int) -> dict[str, int]:
    """Find an invoice."""
    return {"total": number * 2}


async def measure(run) -> None:
    async def repeat(times: int) -> None:
        for _ in range(times):
            assert (await run()).output == Invoice(customer="Ada", total=42)

    await repeat(1)
    print("first", flush=True)
    if RUNS:
        await repeat(20)
        began = process_time()
        await repeat(RUNS)
        print((process_time() - began) / RUNS * 1e3)


async def dsh() -> None:
    from dsh_agent.harness import Harness

    rows = [
        {"id": "llm-providers", "config": {"providers": {"mock": {"api": "openai-completions", "baseURL": URL}}}},
        {"id": "agent-default-model", "config": {"provider": "mock", "model": "m"}},
    ]
    async with Harness.open("bare", rows) as harness:
        await measure(lambda: harness.run(PROMPT, output=Invoice, tools=[look_up], instructions=INSTRUCTIONS))


async def pydantic_ai() -> None:
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=URL, api_key="none"))
    agent = Agent(model, output_type=Invoice, tools=[look_up], instructions=INSTRUCTIONS)
    await measure(lambda: agent.run(PROMPT))


asyncio.run(dsh() if SUBJECT == "dsh" else pydantic_ai())
