"""Profile `headless`: run one task, print its answer, and exit."""

from __future__ import annotations

import argparse
import os
import stat
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio

from dsh_agent.seam import AGENTS, Options
from dsh_core import MAIN, Context, plugin
from dsh_sandbox.seam import MODES
from dsh_sessions.seam import SessionError

from .headless_output import JsonOutput, Output
from .words import ENDINGS

INPUT_BYTES = 10_000_000
PIPE_SECONDS = 0.25
"""Given a task, how long to wait for a pipe's first byte. Many callers leave one open and never write to it."""


class BadInput(Exception):
    pass


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("dsh --profile headless", description="Run one task and print the answer.")
    parser.add_argument("task", nargs="*", help="piped input is added to it; a lone - waits for that input")
    parser.add_argument("--session-id", metavar="ID", help="resume this session, or create it")
    parser.add_argument("--json", action="store_true", help="print events, one JSON object a line")
    parser.add_argument("--model", metavar="PROVIDER/MODEL")
    parser.add_argument("--sandbox", choices=MODES)
    parser.add_argument("--plan", action=argparse.BooleanOptionalAction, help="only look and plan, or stop doing so")
    return parser


async def _main(ctx: Context, argv: Sequence[str]) -> int:
    args = _parser().parse_intermixed_args(argv)
    output = (JsonOutput if args.json else Output)(sys.stdout, sys.stderr)
    options = Options(Path.cwd(), args.model, sandbox=args.sandbox)
    async with AsyncExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # a plugin's print is not the answer
        try:
            task = await _task(args.task, output)
            with ctx.lease() as gen:
                agents = gen[AGENTS]
            agent = await stack.enter_async_context(agents.open(args.session_id, options))
            if args.plan is not None:
                agent.options = replace(options, plan=args.plan)
        except (BadInput, SessionError) as error:
            output.refuse(str(error))
            return 2 if isinstance(error, BadInput) else 1
        output.gone = agent.cancel
        output.begin(agent.id, str(options.cwd))
        for warning in agent.session.warnings:
            output.note(warning)
        try:
            result = await agent.run(task, output.event)
        finally:
            output.end()
    if result.reason != "completed":
        output.note(f"{result.error.code}: {result.error}" if result.error else ENDINGS[result.reason])
    return int(result.reason != "completed")


async def _task(words: Sequence[str], output: Output) -> str:
    given = os.fsencode(" ".join(word for word in words if word != "-")).decode(errors="replace")
    piped = await _read_input(wait="-" in words or not words, asked="-" in words)
    if piped is None:
        output.note("standard input is open but silent, so it was not read. Add - to the task to wait for it.")
    text = (piped or b"").decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip("\n")
    task = "\n\n".join(part for part in (given, text) if part.strip())
    if not task:
        raise BadInput('there is no task. Give one, as in: dsh --profile headless "Fix the failing test"')
    return task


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


@plugin(provides=[MAIN], uses=[AGENTS])
def headless(ctx: Context) -> None:
    """Run one task from the command line."""
    ctx.provide(MAIN, partial(_main, ctx))
