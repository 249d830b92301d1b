"""`dsh sessions`: work with logs, through whichever store is mounted."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import anyio

from dsh_agent.seam import tell_if_files_stay
from dsh_checkpoints.seam import CHECKPOINTS, CheckpointError, Checkpoints
from dsh_core import MAIN, Context, command_name, optional, plugin, say

from . import importer
from .folder import private, write_all
from .lines import dump
from .seam import (
    SESSIONS,
    Session,
    SessionError,
    SessionInfo,
    Sessions,
    Store,
    as_markdown,
    as_text,
    can_be_folder,
    encode,
    flush,
    for_terminal,
    one_line,
)


@plugin(provides=[MAIN], uses=[SESSIONS, optional(CHECKPOINTS)])
def command(ctx: Context) -> None:
    """The `dsh sessions` command."""

    async def main(argv: Sequence[str]) -> int:
        args = _parser().parse_args(argv or ["list"])
        try:
            with ctx.lease() as gen:
                args.checkpoints = gen.get(CHECKPOINTS)
                return await args.run(gen[SESSIONS], args) or 0
        except BrokenPipeError:  # as in `dsh sessions show ID | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        except (SessionError, CheckpointError, OSError) as error:
            _warn(error)
            return 1

    ctx.provide(MAIN, main)


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog=f"{command_name()} sessions", description="Work with the logs of conversations.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    made = {}
    for run in (_list, _search, _show, _fork, _rewind, _rename, _delete, _export, _import):
        name = run.__name__.lstrip("_")
        made[name] = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        made[name].set_defaults(run=run)
        if run not in (_list, _search, _import):
            made[name].add_argument("id", metavar="ID")
    made["search"].add_argument("text", metavar="TEXT")
    for name in ("list", "search"):
        made[name].add_argument("--all", action="store_true", help="of every folder, subagents' too")
        made[name].add_argument("--json", action="store_true", help="one object a line")
    made["rename"].add_argument("title", metavar="TITLE")
    made["show"].add_argument("--json", action="store_true", help="the events, one a line")
    made["fork"].add_argument("new_id", metavar="NEW_ID", nargs="?", help="made up if left out")
    made["fork"].add_argument("--turn", type=int, help="copy only up to the end of this turn")
    where = made["rewind"].add_mutually_exclusive_group(required=True)
    where.add_argument("turn", metavar="TURN", nargs="?", type=int, help="the last turn to keep; 0 for none")
    where.add_argument("--undo", action="store_true", help="take back the last restore of files")
    what = made["rewind"].add_mutually_exclusive_group()
    what.add_argument("--files", action="store_true", help="also restore the files that later turns changed")
    what.add_argument("--files-only", action="store_true", help="restore those files, and keep the conversation")
    made["rewind"].add_argument("--force", action="store_true", help="restore files that you have edited since, too")
    made["export"].add_argument("--format", choices=("jsonl", "markdown"), default="jsonl")
    made["export"].add_argument("-o", "--output", type=Path, metavar="FILE", help="a new file, not standard output")
    made["import"].add_argument("path", metavar="PATH", type=Path, help="a log, or a folder such as ~/.dsh")
    made["import"].add_argument("--id", help="another id than the log's own")
    made["import"].add_argument("--cwd", type=Path, metavar="FOLDER", help="another working folder than the log's own")
    return parser


async def _list(store: Store, args: Namespace) -> None:
    """List this folder's sessions, newest first."""
    found = await store.list() if args.all else [info for info in await store.list(Path.cwd()) if not info.parent]
    none = "No sessions yet." if args.all else "No sessions in this folder. --all lists those of every folder."
    _print_sessions(found, args, none)


async def _search(store: Store, args: Namespace) -> None:
    """List this folder's sessions that have some text in a title, a prompt or an answer."""
    found = await Sessions(store).search(args.text, None if args.all else Path.cwd())
    none = "No session mentions that." + ("" if args.all else " --all searches those of every folder.")
    _print_sessions([info for info in found if args.all or not info.parent], args, none)


def _print_sessions(found: Sequence[SessionInfo], args: Namespace, none: str) -> None:
    if args.json:
        _print(encode(info) for info in found)
    elif found:
        width = min(48, max(len(one_line(info.id)) for info in found))
        _print(_row(info, width, args.all).encode() for info in found)
    else:
        _warn(none)


def _row(info: SessionInfo, width: int, with_folder: bool) -> str:
    when = f"{datetime.fromtimestamp(info.updated / 1000):%Y-%m-%d %H:%M}"
    cells = [one_line(info.id).ljust(width), when, *([one_line(str(info.cwd))] if with_folder else [])]
    return "  ".join([*cells, one_line(info.title)]).rstrip() + "\n"


async def _show(store: Store, args: Namespace) -> None:
    """Print a session, turn by turn."""
    events = await store.read(args.id, Path.cwd(), warn=_warn)
    _print((encode(event.to_json()) for event in events) if args.json else map(str.encode, as_text(events)))


async def _fork(store: Store, args: Namespace) -> None:
    """Copy a session under a new id, and print that id."""
    new_id = f"session-{os.urandom(8).hex()}" if args.new_id is None else args.new_id
    await store.fork(args.id, new_id, Path.cwd(), args.turn)
    print(for_terminal(new_id))


async def _rewind(store: Store, args: Namespace) -> None:
    """Make the model forget what followed a turn. Nothing is erased from the log."""
    restores = args.files or args.files_only or args.undo
    if restores and not args.checkpoints:
        raise SessionError("No row keeps checkpoints, so no file can be restored. Enable the row 'checkpoints'.")
    info = await Sessions(store).require(args.id, Path.cwd())
    with closing(await store.open(args.id, info.cwd, create=False)) as session:
        for warning in session.warnings:
            _warn(warning)
        if not (args.files_only or args.undo):
            session.rewind(args.turn)
            await flush(session)
            _warn(f"Session {args.id!r} goes on from the end of turn {args.turn}.")
        try:
            if restores:
                await _restore(args.checkpoints, session, args)
            elif tell_if_files_stay(session, args.checkpoints):
                _warn("Files stay as they are, and the model is told so.")
        except CheckpointError:
            if args.files and not args.undo:
                tell_if_files_stay(session, args.checkpoints)
            raise
        finally:
            await flush(session)


async def _restore(checkpoints: Checkpoints, session: Session, args: Namespace) -> None:
    async def overwrite(paths: Sequence[str]) -> bool:
        if args.force or not sys.stdin.isatty():
            return bool(args.force)
        _warn(f"These have been edited since the agent changed them: {', '.join(paths)}")
        print("Overwrite those edits? [y/N] ", end="", file=sys.stderr, flush=True)
        typed = await anyio.to_thread.run_sync(sys.stdin.readline, abandon_on_cancel=True)
        return typed.strip().lower() in ("y", "yes")

    if args.undo:
        restored = await checkpoints.undo(session, overwrite=overwrite)
    else:
        restored = await checkpoints.restore(session, args.turn, overwrite=overwrite)
    _warn(f"{restored} --force overwrites such edits." if restored.kept and not args.force else restored)


async def _rename(store: Store, args: Namespace) -> None:
    """Give a session a title."""
    await Sessions(store).rename(args.id, args.title, Path.cwd())


async def _delete(store: Store, args: Namespace) -> None:
    """Erase a session and those of its subagents, for good."""
    await Sessions(store).delete(args.id, Path.cwd())


async def _export(store: Store, args: Namespace) -> None:
    """Write a session as JSONL, which `import` reads, or as Markdown."""
    info, events = await Sessions(store).require(args.id, Path.cwd()), await store.read(args.id, Path.cwd(), warn=_warn)
    data = (
        dump(info, events) if args.format == "jsonl" else "".join(as_markdown(info.title or info.id, events)).encode()
    )
    if not args.output:
        return _print([data])
    try:
        with private(args.output, "x") as file:
            write_all(file, data)
    except FileExistsError:
        raise SessionError(f"{args.output} exists. Remove it, or name another file.") from None


async def _import(store: Store, args: Namespace) -> int:
    """Copy in DSH's logs, or an exported one, and print each id."""
    paths, failed = importer.logs_under(args.path), False
    if args.id and len(paths) > 1:
        raise SessionError(f"--id names one session, and there are {len(paths)} under {args.path}.")
    for path in paths:
        try:
            info, events = importer.read(path, _warn)
            updated = events[-1].time if events else info.created
            info = replace(info, id=args.id or info.id, cwd=args.cwd or info.cwd, updated=updated)
            if not can_be_folder(info.cwd):
                raise SessionError(f"{path}: {str(info.cwd)!r} cannot be a working folder. Name another with --cwd.")
            if args.path.is_dir() and await store.find(info.id, info.cwd):
                _warn(f"Skipped {path}: session {info.id!r} is already here.")
                continue
            await store.add(info, events)
            print(for_terminal(info.id))
        except (SessionError, OSError) as error:
            _warn(error)
            failed = True
    return int(failed)


def _print(pieces: Iterable[bytes]) -> None:
    sys.stdout.buffer.writelines(pieces)
    sys.stdout.buffer.flush()


def _warn(what: object) -> None:
    text = f"{what.filename or 'output'}: {what.strerror}." if isinstance(what, OSError) else str(what)
    say(for_terminal(text))
