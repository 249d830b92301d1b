"""Commands that move between sessions, and name, find, save and delete them."""

from __future__ import annotations

import os
import time
from functools import partial
from typing import cast

from dsh_core import Generation
from dsh_sessions.seam import SESSIONS, Events, SessionInfo, Sessions, as_markdown, flush, unrewound

from ..seam import Chat, Command, CommandError, Conversation


async def _new(chat: Chat, gen: Generation, argument: str) -> None:
    await chat.switch(None)
    chat.show("This is a new session. /resume goes back to an earlier one.")


async def _clear(chat: Chat, gen: Generation, argument: str) -> None:
    try:
        await _new(chat, gen, argument)
    except CommandError:  # the client picks the session
        await cast(Conversation, chat).rewind(0)
        chat.show("The model has forgotten this conversation. Files stay as they are.")


async def _found(chat: Chat, gen: Generation, text: str) -> list[SessionInfo]:
    store, cwd = gen[SESSIONS], chat.options.cwd
    stored = await (Sessions(store).search(text, cwd) if text else store.list(cwd))
    if not (found := [info for info in stored if info.title and not info.parent]):
        raise CommandError(
            f"No session of this folder has the id or the words {text!r}." if text else "This folder has no session."
        )
    return found


def _when(info: SessionInfo) -> str:
    return time.strftime("%b %d %H:%M", time.localtime(info.updated / 1000))


async def _pick(chat: Chat, gen: Generation, text: str, title: str) -> SessionInfo | None:
    """The session whose id is *text*, or else the one that the user picks among those that mention it."""
    if text and (info := await gen[SESSIONS].find(text, chat.options.cwd)):
        return info
    found = await _found(chat, gen, text)
    index = await chat.choose(title, [f"{_when(info)}  {info.title}" for info in found])
    return None if index is None else found[index]


async def _sessions(chat: Chat, gen: Generation, text: str) -> None:
    chat.table((info.id, _when(info), info.title) for info in await _found(chat, gen, text))


async def _resume(chat: Chat, gen: Generation, text: str) -> None:
    if info := await _pick(chat, gen, text, "Resume which session?"):
        await chat.switch(info.id)
        chat.show(f"\nResumed {info.id}.")


async def _rename(chat: Chat, gen: Generation, typed: str) -> None:
    if not (title := " ".join(typed.split())):
        raise CommandError("Give a title, as in /rename Port the parser.")
    session = (await chat.agent()).session
    Events.TITLE.append(session, {"title": title, "source": {"kind": "user"}})
    await flush(session)
    chat.show(f"This session is now called: {title}")


async def _delete(chat: Chat, gen: Generation, text: str) -> None:
    if not (info := await _pick(chat, gen, text, "Delete which session?")):
        return
    if text != info.id and await chat.choose(f"Delete {info.title!r} for good?", ["No", "Yes"]) != 1:
        return
    if info.id == cast(Conversation, chat).id:
        await chat.switch(None)
    await Sessions(gen[SESSIONS]).delete(info.id, info.cwd)
    chat.show(f"Deleted {info.id}.")


async def _export(chat: Chat, gen: Generation, name: str) -> None:
    conversation = cast(Conversation, chat)
    if not conversation.id:
        raise CommandError("There is nothing to export yet.")
    session = (await chat.agent()).session
    path = chat.options.cwd / os.path.expanduser(name or f"{conversation.id.replace('/', '-')}.md")
    try:
        with open(path, "x", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
            file.writelines(as_markdown(session.info.title or conversation.id, unrewound(session.events)))
    except (OSError, ValueError) as error:
        raise CommandError(f"Cannot write {path}: {getattr(error, 'strerror', error)}. Name a new file.") from None
    chat.show(f"Saved the conversation as {path}.")


COMMANDS = {
    "new": Command(_new, "Begin a new session"),
    "clear": Command(_clear, "Start again with an empty context"),
    "resume": Command(_resume, "Go back to an earlier session", "[ID | WORDS]"),
    "sessions": Command(_sessions, "List this folder's sessions, or search them", "[WORDS]", anytime=True),
    "rename": Command(_rename, "Give this session a title", "TITLE", anytime=True),
    "delete": Command(_delete, "Erase a session", "[ID | WORDS]"),
    "export": Command(_export, "Save the conversation as Markdown", "[FILE]", anytime=True),
}
