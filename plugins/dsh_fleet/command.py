"""Row `app-fleet`: the commands `dsh fleet dev` and `dsh fleet status`."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from dsh_core import MAIN, CompositionError, Context, Tree, command_name, home, parse_options, plugin, say
from dsh_postgres.seam import POSTGRES
from dsh_sessions.seam import SessionError

from .tables import Tables, WorkerReport
from .temporal import TEMPORAL


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("dsh fleet", description="Try a fleet on this machine, or look at one.")
    commands = parser.add_subparsers(dest="command", required=True)
    dev = commands.add_parser("dev", help="run PostgreSQL, Temporal and workers on loopback, until Ctrl-C")
    dev.add_argument("--workers", type=int, default=2, metavar="N", help="how many (default: %(default)s)")
    dev.add_argument(
        "--data", type=Path, metavar="FOLDER", help="where the engines' files go (default: $DSH_HOME/fleet)"
    )
    dev.add_argument(
        "--worker-patch", action="append", default=[], metavar="FILE", help="a patch for the workers; repeatable"
    )
    status = commands.add_parser("status", help="list the workers, their compositions and their turns")
    status.add_argument("--json", action="store_true", help="print JSON")
    return parser


async def _main(ctx: Context, argv: Sequence[str]) -> int:
    args = parse_options(ctx, _parser(), argv)
    try:
        if args.command == "status":
            return await _status(ctx, args.json)
        from .dev import run

        return await run(args.data or home() / "fleet", args.workers, args.worker_patch, command_name())
    except SessionError as error:
        say(str(error))
        return 1


async def _status(ctx: Context, as_json: bool) -> int:
    """The engines' rows ship disabled, since `dev` runs before there is anything to connect to."""
    await _enable(ctx.tree, "fleet-engines")
    with ctx.tree.lease() as gen:
        tables, temporal = Tables(gen[POSTGRES]), gen[TEMPORAL]
        workers, backlog, fault = await tables.workers(), await tables.backlog(), None
        try:
            await temporal.check()
        except SessionError as error:
            fault = str(error)
    if as_json:
        print(json.dumps({"workers": list(map(asdict, workers)), "backlog": backlog, "fault": fault}, indent=2))
    else:
        print(_table(workers) if workers else f"No worker is running. Start one with `{command_name()} worker`.")
        if backlog:
            print(f"{backlog} session(s) have requests that no worker has taken yet.")
    if fault:
        raise SessionError(fault)
    return 0


async def _enable(tree: Tree, id: str) -> None:
    try:
        async with tree.edit() as edit:
            edit.update(id, disabled=False)
    except CompositionError as error:
        raise SessionError(str(error)) from None


def _table(workers: Sequence[WorkerReport]) -> str:
    rows = [("WORKER", "QUEUE", "STATE", "COMPOSITION", "CEILING", "TURNS")]
    for worker in workers:
        turns = ", ".join(f"{id} (turn {turn})" if turn else id for id, turn in worker.turns.items()) or "-"
        composition = f"{worker.composition} (gen {worker.generation})"
        rows.append((worker.name, worker.queue, worker.state, composition, worker.ceiling, turns))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


@plugin(provides=[MAIN])
def command(ctx: Context) -> None:
    """Run a fleet for development, or list a fleet's workers."""
    ctx.provide(MAIN, partial(_main, ctx))
