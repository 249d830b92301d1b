"""Row `app-headless`: the flags, the task, and the exit code."""

from __future__ import annotations

import argparse
import json
import os
import stat
import sys
from collections.abc import Sequence
from contextlib import aclosing, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio

from dsh_agent.seam import AGENTS, TurnSpec
from dsh_conversation.seam import CONVERSATIONS, GO_ON, Conversation
from dsh_core import MAIN, Context, command_name, optional, parse_options, plugin
from dsh_llm.seam import Text
from dsh_sessions.seam import SessionError

from ..launch import add_agent_flags, add_session_flags, conversations, options_from, role_fault, session_from
from .output import JsonOutput, Output

FAREWELL = 1
"""After a signal, the seconds that a reader has to take the last output."""
INPUT_BYTES = 10_000_000
PIPE_SECONDS = 0.25
"""Given a task, how long to wait for a pipe's first byte. Many callers leave one open and never write to it."""


class BadInput(Exception):
    pass


def _no_task() -> BadInput:
    return BadInput(f'there is no task. Give one, as in: {command_name()} --profile headless "Fix the failing test"')


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("dsh --profile headless", description="Run one task and print the answer.")
    parser.add_argument("task", nargs="*", help="piped input is added to it; a lone - waits for that input")
    parser.add_argument("--json", action="store_true", help="print events, one JSON object a line")
    parser.add_argument("--output-schema", metavar="FILE", help="answer with JSON that fits this JSON Schema")
    parser.add_argument("--plan", action=argparse.BooleanOptionalAction, help="only look and plan, or stop doing so")
    parser.add_argument("--tools", metavar="A,B", help="offer only these tools; '' for none, '*' for all again")
    add_session_flags(parser)
    add_agent_flags(parser)
    return parser


async def _main(ctx: Context, argv: Sequence[str]) -> int:
    args = parse_options(ctx, _parser(), argv)
    after_dashes = argv[argv.index("--") + 1 :] if "--" in argv else None
    args.commands = after_dashes is None or len(args.task) > len(after_dashes)
    output = (JsonOutput if args.json else Output)(sys.stdout, sys.stderr, structured=bool(args.output_schema))
    try:
        with redirect_stdout(sys.stderr):  # a plugin's print is not the answer
            async with aclosing((await conversations(ctx)).open(options_from(args), resident=True)) as conversation:
                code = await _run(ctx, conversation, args, output)
    except (BadInput, SessionError) as error:
        output.refuse(str(error))
        code = 2 if isinstance(error, BadInput) else 1
    except anyio.get_cancelled_exc_class():
        output.end()
        with anyio.move_on_after(FAREWELL, shield=True):
            await output.streams.drain()
        raise
    output.end()
    await output.streams.drain()
    return code


async def _run(ctx: Context, conversation: Conversation, args: argparse.Namespace, output: Output) -> int:
    if args.resume == "":
        raise BadInput(
            f"--resume needs an id here. `{command_name()} sessions list` shows them, and --continue takes the newest."
        )
    if fault := role_fault(ctx, args.role):
        raise BadInput(fault)
    spec = _spec(Path(args.output_schema)) if args.output_schema else None
    given, piped = await _task(args.task, output)
    session_id = await session_from(ctx, args)
    if not (given or piped or args.latest or args.resume):
        raise _no_task()
    async with conversation.use(session_id) as agent:
        if not (given or piped or conversation.unfinished):
            raise _no_task()
        if args.plan is not None:
            conversation.options = replace(conversation.options, plan=args.plan)
        if args.tools is not None:
            tools = None if args.tools == "*" else args.tools.replace(",", " ").split()
            conversation.options = replace(conversation.options, tools=tools)
        output.begin(agent.id, str(agent.options.cwd))
        for warning in agent.session.warnings:
            output.note(warning)
    output.streams.gone = conversation.cancel
    conversation.subscribe(output.update)
    prompt = _blocks(given, piped) or GO_ON
    submission = conversation.submit(prompt, commands=args.commands, mentions=bool(given), spec=spec)
    await _finished(conversation)
    if spec and submission.result:
        output.value = submission.result.value
    return int(bool(submission.error or submission.cancelled or output.failed))


async def _finished(conversation: Conversation) -> None:
    """Subagents in the background are waited for, and so is the turn in which the model reads their reports."""
    news = anyio.Event()
    conversation.subscribe(lambda update: news.set())
    await conversation.idle()
    while conversation.busy or conversation.state.subagents:
        news = anyio.Event()
        await news.wait()


def _blocks(given: str, piped: str) -> list[Text]:
    """Piped text is kept apart from a command or an `@file`, so that it is never read as one."""
    parts = [part for part in (given, piped) if part]
    if given.startswith("/") or "@" in given:
        return [Text(part) for part in parts]
    return [Text("\n\n".join(parts))] if parts else []


def _spec(path: Path) -> TurnSpec:
    try:
        schema = json.loads(path.read_bytes())
    except OSError as error:
        raise BadInput(f"--output-schema: cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise BadInput(f"--output-schema: {path} is not JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise BadInput(f'--output-schema: {path} must hold one JSON Schema, such as {{"type": "object"}}.')
    try:
        return TurnSpec(output_schema=schema)
    except ValueError as error:
        raise BadInput(f"--output-schema: {path}: {error}") from None


async def _task(words: Sequence[str], output: Output) -> tuple[str, str]:
    """The words of the command line, and the piped text. Either is empty if it is blank."""
    given = os.fsencode(" ".join(word for word in words if word != "-")).decode(errors="replace")
    piped = await _read_input(wait="-" in words or not words, asked="-" in words)
    if piped is None:
        output.note("standard input is open but silent, so it was not read. Add - to the task to wait for it.")
    text = (piped or b"").decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip("\n")
    return given if given.strip() else "", text if text.strip() else ""


async def _read_input(wait: bool, asked: bool) -> bytes | None:
    """All of standard input, or `None` if it is silent and not worth waiting for."""
    if sys.stdin is None or (sys.stdin.isatty() and not asked):
        return b""
    descriptor = sys.stdin.fileno()
    mode = os.fstat(descriptor).st_mode
    blocks = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or sys.stdin.isatty()
    data = bytearray()
    while len(data) <= INPUT_BYTES:
        if blocks:
            with anyio.move_on_after(None if wait or data else PIPE_SECONDS) as silence:
                await anyio.wait_readable(descriptor)
            if silence.cancelled_caught:
                return None
        if not (piece := os.read(descriptor, 1 << 16)):
            return bytes(data)
        data += piece
    raise BadInput(f"standard input is over {INPUT_BYTES // 10**6} MB. Save it as a file, and name that in the task.")


@plugin(provides=[MAIN], uses=[AGENTS, optional(CONVERSATIONS)])
def headless(ctx: Context) -> None:
    """Run one task from the command line."""
    ctx.provide(MAIN, partial(_main, ctx))
