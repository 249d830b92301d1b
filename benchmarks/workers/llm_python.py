"""Calls through one Python client. For each line `API STREAMS PROMPT`, prints CPU seconds and each answer's hash."""

import asyncio
import hashlib
import json
import os
import re
import sys
from functools import partial
from time import process_time

WHO, URL = sys.argv[1:]
os.environ["BENCH_KEY"] = "bench-key"


async def serve(ask):
    for line in sys.stdin:
        api, streams, prompt = line.strip().split(" ", 2)
        began = process_time()
        answers = await asyncio.gather(*(ask(api, prompt) for _ in range(int(streams))))
        seconds = process_time() - began
        print(seconds, *(hashlib.sha256(answer.encode()).hexdigest() for answer in answers), flush=True)


async def with_dsh():
    from dsh_core import Tree
    from dsh_llm.seam import LLM, Message, Request, TextDelta

    async def ask(tree, api, prompt):
        with tree.lease() as gen:
            call = gen[LLM].prepare(gen, Request(api, "bench", (Message.user(prompt),)))
            seen = [chunk.text async for chunk in call.stream() if type(chunk) is TextDelta]
            reply = call.reply
        if reply.error:
            raise reply.error
        return "".join(seen) or reply.message.tool_calls[0].arguments

    apis = ("openai-completions", "anthropic-messages")
    providers = {api: {"api": api, "baseURL": URL, "apiKeyEnv": "BENCH_KEY"} for api in apis}
    async with Tree.open([{"include": "llm"}, {"id": "llm-providers", "config": {"providers": providers}}]) as tree:
        await serve(partial(ask, tree))


async def with_litellm():
    for table in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS"):  # else it downloads them
        os.environ[f"LITELLM_LOCAL_{table}"] = "True"
    import litellm

    async def ask(api, prompt):
        stream = await litellm.acompletion(
            "openai/gpt-4o-mini" if api == "openai-completions" else "anthropic/claude-haiku-4-5",
            [{"role": "user", "content": prompt}],
            stream=True,
            api_base=URL,
            api_key="bench-key",
        )
        return "".join([chunk.choices[0].delta.content or "" async for chunk in stream if chunk.choices])

    await serve(ask)


async def with_aiohttp():
    """The floor: it only takes the bytes as they come, and picks out the text at the end."""
    import aiohttp

    async def ask(api, prompt):
        path = "/chat/completions" if api == "openai-completions" else "/v1/messages"
        async with session.post(URL + path, json={"messages": [{"content": prompt}]}) as response:
            body = b"".join([data async for data in response.content.iter_any()])
        return json.loads(b'"%s"' % b"".join(re.findall(rb'"(?:content|text)":"([^"]*)"', body)))

    async with aiohttp.ClientSession() as session:
        await serve(ask)


asyncio.run(globals()[f"with_{WHO}"]())
