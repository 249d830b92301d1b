"""`dsh llm`: one call through the seam, with no agent."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, get_args

import anyio

from dsh_core import MAIN, Context, parse_options, plugin, say

from ._valid import encodable, json_fault
from .assembler import MadeUpId
from .seam import (
    DEFAULT_MODEL,
    LLM,
    RETRY,
    Block,
    BlockEnd,
    Effort,
    LlmError,
    Message,
    PreparedCall,
    Reasoning,
    ReasoningDelta,
    Reply,
    Request,
    Text,
    TextDelta,
    ToolCall,
    Usage,
)

_OPAQUE = ("signature", "data", "encrypted", "redacted", "opaque")
"""Parts of the names under which providers keep what they must be given back."""
_SPELT_OUT = {code: f"\\x{code:02x}" for code in (*range(9), 11, 12, *range(14, 32), *range(127, 160))}
"""The control characters with which a model's text could drive a terminal."""


@plugin(provides=[MAIN], uses=[LLM, DEFAULT_MODEL])
def command(ctx: Context) -> None:
    """The `dsh llm` command."""
    ctx.on(RETRY, lambda retry: say(str(retry)))
    ctx.provide(MAIN, partial(_main, ctx))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("dsh llm", description="Ask a model once, with no agent and no tools.")
    parser.add_argument("prompt", nargs="*", metavar="PROMPT", help="with none, or -, it is read from standard input")
    parser.add_argument("--model", metavar="PROVIDER/MODEL")
    parser.add_argument("--system", default="", metavar="TEXT", help="a system prompt")
    parser.add_argument("--effort", choices=get_args(Effort), help="how hard to reason")
    parser.add_argument("--max-tokens", type=int, metavar="N")
    parser.add_argument("--temperature", type=float, metavar="T")
    parser.add_argument("--no-retry", action="store_true", help="make one attempt")
    parser.add_argument("--json", action="store_true", help="print the whole result as one object")
    return parser


async def _main(ctx: Context, argv: Sequence[str]) -> int:
    parser = _parser()
    args = parse_options(ctx, parser, argv)
    prompt = " ".join(args.prompt)
    if prompt == "-" or (not args.prompt and sys.stdin and not sys.stdin.isatty()):
        with suppress(OSError):  # a file cannot be waited for
            await anyio.wait_readable(sys.stdin)
        prompt = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    if not prompt.strip():
        parser.error("give a prompt, as arguments or on standard input")
    if args.max_tokens is not None and args.max_tokens < 1:
        parser.error("--max-tokens must be at least 1")
    if not 0 <= (args.temperature or 0) < float("inf"):
        parser.error("--temperature must be a number, at least 0")
    with ctx.lease() as gen:
        try:
            choice = await gen[DEFAULT_MODEL].choose(gen, args.model)
            request = Request(
                choice.provider,
                choice.model,
                (Message.user(prompt),),
                args.system,
                reasoning_effort=args.effort or choice.reasoning_effort,
                temperature=choice.temperature if args.temperature is None else args.temperature,
                max_tokens=args.max_tokens or choice.max_tokens,
                retry=not args.no_retry,
            )
            call = gen[LLM].prepare(gen, request)
        except LlmError as error:
            return _conclude(Reply(Message("assistant", ()), "error", Usage(), error), args.json)
        try:
            await (call.complete() if args.json else _show(call))
        finally:  # a signal, too, leaves the partial result
            code = _conclude(call.reply, args.json)
        return code


async def _show(call: PreparedCall) -> None:
    line_open = None
    try:
        async with aclosing(call.stream()) as chunks:
            async for chunk in chunks:
                if isinstance(chunk, TextDelta | ReasoningDelta) and chunk.text:
                    out = sys.stdout if isinstance(chunk, TextDelta) else sys.stderr
                    if line_open is sys.stderr and out is sys.stdout:
                        print(file=sys.stderr)
                    out.buffer.write(encodable(chunk.text.translate(_SPELT_OUT if out.isatty() else {})).encode())
                    out.buffer.flush()
                    line_open = None if chunk.text.endswith("\n") else out
                elif isinstance(chunk, BlockEnd) and line_open:
                    print(file=line_open, flush=True)
                    line_open = None
    finally:
        if line_open:
            print(file=line_open, flush=True)


def _conclude(reply: Reply, as_json: bool) -> int:
    message, usage = reply.message, reply.usage
    if as_json:
        tokens = {"input": usage.input, "output": usage.output}
        replays = [getattr(part, "replay", None) for part in (*message.content, message) if not message.is_error]
        result = {
            "blocks": [shown for block in message.content if (shown := _block(block))],
            "finish": reply.finish,
            "usage": {**tokens, "cacheRead": usage.cache_read, "cacheWrite": usage.cache_write},
            "error": reply.error and reply.error.code,
            "replay": list(dict.fromkeys(_opaque(replays))),
        }
        print(json.dumps(result))
    if reply.error:
        say(f"{reply.error.code}: {reply.error}")
    else:
        price = f", ${usage.cost:.6f}" if usage.cost else ""
        say(f"{message.provider}/{message.model}: {reply.finish}, {usage.prompt} tokens in, {usage.output} out{price}")
    return int(message.is_error or reply.finish == "error")


def _block(block: Block) -> dict[str, Any] | None:
    if isinstance(block, ToolCall):
        call = {"type": "tool-call", "id": None if isinstance(block.id, MadeUpId) else block.id, "name": block.name}
        if json_fault(block.arguments):
            return {**call, "arguments": None, "rawArguments": block.arguments}
        return {**call, "arguments": json.loads(block.arguments)}
    if isinstance(block, Text | Reasoning) and block.text:
        return {"type": "text" if isinstance(block, Text) else "reasoning", "text": block.text}
    return None


def _opaque(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _opaque(item, key.lower())
    elif isinstance(value, list):
        for item in value:
            yield from _opaque(item, name)
    elif isinstance(value, str) and value and any(part in name for part in _OPAQUE):
        yield value
