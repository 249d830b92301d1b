"""What `stress-kill.py --continued` kills: `stress_kill_worker.py ROWS NUMBER|finish`.

It drives session `s` from its log, and prints each thing once that has been acknowledged.
"""

import json
import sys
from dataclasses import replace
from itertools import count

import anyio

from dsh_agent.harness import LATER, Harness, Options
from dsh_agent.seam import RUNNERS
from dsh_core import plugin
from dsh_sessions.seam import SESSIONS, flush
from dsh_tools.seam import add_tool

ROWS, NUMBER = json.loads(sys.argv[1]), sys.argv[2]


async def work(id: str) -> None:
    with open("ran", "a") as file:
        print(id, file=file)
    await anyio.sleep(0.01)


@plugin
def tools(ctx):
    add_tool(ctx, work)
    add_tool(ctx, work, name="pay", confirm="It spends money")


def acknowledge(kind: str, value: object) -> None:
    print(kind, value, flush=True)


async def send_prompt(runner, name: str) -> None:
    await runner.submit(name, options=Options(model=f"mock/{name}", answerer=LATER))
    acknowledge("prompt", name)


async def choose_an_option(runner) -> None:
    runner.options = replace(runner.options, max_tokens=(runner.options.max_tokens or 0) + 1)
    await flush(runner.session)
    acknowledge("option", runner.options.max_tokens)


async def drive(runner) -> None:
    while (result := await runner.drive()) and result.questions:
        for question in result.questions:
            acknowledge("question", question.id)
            await anyio.sleep(0.02)
            await runner.answer(question.id, "once")
            acknowledge("answer", question.id)


async def main() -> None:
    own = [{"id": "session-persistence-memory", "name": "session-persistence-jsonl"}, {"id": "own", "name": tools}]
    async with Harness.open("bare", ROWS, own) as harness:
        with harness.tree.lease() as gen:
            runners, is_new = gen[RUNNERS], not await gen[SESSIONS].find("s")
        async with runners.open("s") if is_new else runners.attach("s", answerer=LATER) as runner:
            if NUMBER == "finish":
                return await drive(runner)
            for turn in count():
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(drive, runner)
                    await send_prompt(runner, f"prompt-{NUMBER}-{turn}")
                await drive(runner)
                await choose_an_option(runner)


anyio.run(main)
