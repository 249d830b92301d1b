"""How a front end starts: the flags that they share, and the way to the conversation service."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from dsh_agent.seam import Options, Role
from dsh_conversation.seam import CONVERSATIONS, Conversation, Conversations
from dsh_core import CompositionError, Context, Generation, Problem
from dsh_llm.seam import Json, LlmError
from dsh_sandbox.seam import MODES
from dsh_sessions.seam import SESSIONS, SessionError, Sessions
from dsh_tools.seam import JOBS


async def conversations(ctx: Context) -> Conversations:
    """The service. A composition that lists its own rows, and not this one, is given it."""
    with ctx.lease() as gen:
        if service := gen.get(CONVERSATIONS):
            return service
    if row := next((row for row in ctx.tree.rows() if row.name == "conversation"), None):
        raise CompositionError([Problem(f"The row {row.id!r} is {row.state}, and {ctx.id!r} needs it. Enable it.")])
    async with ctx.tree.edit() as edit:
        edit.add(f"{ctx.id}-conversation", "conversation")
        edit.add(f"{ctx.id}-commands", "conversation-commands")
    with ctx.lease() as gen:
        return gen[CONVERSATIONS]


def add_agent_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="PROVIDER/MODEL")
    parser.add_argument("--sandbox", choices=MODES)
    parser.add_argument("--add-dir", metavar="PATH", type=_folder, action="append", help="one more folder to write in")
    parser.add_argument("--role", metavar="NAME", help="a kind of agent that the composition or the project defines")


def add_session_flags(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--session-id", metavar="ID", help="resume this session, or create it")
    which.add_argument("-c", "--continue", dest="latest", action="store_true", help="resume this folder's newest")
    which.add_argument("--resume", metavar="ID", nargs="?", const="", help="resume this session, or pick one")


def _folder(text: str) -> Path:
    if not os.path.isdir(path := Path(os.path.expanduser(text))):  # `Path` raises for ~nobody, or too long a name
        raise argparse.ArgumentTypeError(f"{text!r} is not a folder")
    return path.resolve()


def options_from(args: argparse.Namespace) -> Options:
    return Options(Path.cwd(), args.model, sandbox=args.sandbox, folders=args.add_dir or (), role=args.role)


def role_fault(ctx: Context, role: str | None) -> str:
    """Why no turn could run in *role*, if that is so. Another pool, such as a fleet's, may have roles of its own."""
    if role is not None and any(row.name == "agent-pool" and row.state == "active" for row in ctx.tree.rows()):
        with ctx.lease() as gen:
            try:
                Role.of(gen, Options(role=role))
            except LlmError as error:
                return str(error)
    return ""


async def session_from(ctx: Context, args: argparse.Namespace) -> str | None:
    """The id that the flags name, if any. Raises `SessionError` if they ask for a session that is not there."""
    if not (args.latest or args.resume):
        session_id: str | None = args.session_id
        return session_id
    with ctx.lease() as gen:
        store = gen[SESSIONS]
    if args.resume:
        return (await Sessions(store).require(args.resume, Path.cwd())).id
    for info in await store.list(Path.cwd()):
        if info.title and not info.parent:  # one with no title has had no message
            return info.id
    raise SessionError(f"There is no session to continue in {Path.cwd()}. Leave out --continue to begin one.")


def options_to_json(options: Options) -> Json:
    """For a successor process."""
    return {"cwd": str(options.cwd), "plan": options.plan, "chosen": options.to_json()}


def options_from_json(data: Json) -> Options:
    return Options(Path(data["cwd"]), plan=data["plan"]).with_json(data["chosen"])


def running_jobs(gen: Generation, conversation: Conversation) -> list[str]:
    """The ids of the background jobs that would end with *conversation*."""
    jobs = service.of(conversation.id) if (service := gen.get(JOBS)) and conversation.id else {}
    return [id for id, job in jobs.items() if not job.done]
