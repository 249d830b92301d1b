"""A plugin for the browser tests: panels, a status item, a renderer, a tool, and commands that store sessions."""

import json
from contextlib import closing

from dsh_apps.seam import COMMANDS, PANELS, Action, Command, Panel
from dsh_conversation.seam import RENDERERS, STATUS, Table
from dsh_core import plugin
from dsh_sessions.seam import SESSIONS, Events
from dsh_tools.seam import add_tool


async def tickets(chat, gen):
    return ["**Open** <u>tickets</u>", Table((("T-1", f"plan: {chat.options.plan}"),)), Action("Plan T-1", "/plan")]


async def broken(chat, gen):
    raise ValueError("no tracker")


async def seed(chat, gen, count):
    for number in range(int(count)):
        with closing(await gen[SESSIONS].open(f"seed-{number}", chat.options.cwd)) as session:
            Events.TITLE.append(session, {"title": f"Fix the failing test in the parser, try {number:03}"})
    chat.show("Seeded.")


async def store(chat, gen, argument):
    name, options = argument.split(" ", 1)
    with closing(await gen[SESSIONS].open(name, chat.options.cwd)) as session:
        Events.TITLE.append(session, {"title": name})
        Events.OPTIONS.append(session, {"options": json.loads(options)})
    chat.show(f"Stored {name}.")


async def delete_message(message: int, note: str) -> str:
    """Delete a message."""
    return "Deleted."


@plugin(uses=[SESSIONS])
def extras(ctx):
    ctx.contribute(PANELS, "tickets", Panel("Tickets", tickets))
    ctx.contribute(PANELS, "broken", Panel("Broken", broken))
    ctx.contribute(STATUS, "ticket", lambda chat, gen: "on T-1")
    ctx.contribute(RENDERERS, "glob", lambda call: "some files")
    add_tool(ctx, delete_message)
    ctx.contribute(COMMANDS, "store", Command(store, "Store a session with options"))
    ctx.contribute(COMMANDS, "seed", Command(seed, "Store sessions"))
