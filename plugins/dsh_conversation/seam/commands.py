"""Slash commands, and the chat that they act on."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from dsh_agent.seam import Agent, Options, Prompt
from dsh_core import Event, Generation, Point
from dsh_llm.seam import Image


class CommandError(Exception):
    """Raise it from a command to show the user this text as an error."""


class Chat(Protocol):
    """The conversation that the user sees. Control codes in any text given to it are shown, not obeyed."""

    @property
    def options(self) -> Options:
        """Assign a changed copy. It applies from the next step, and to later sessions of this chat."""

    @options.setter
    def options(self, options: Options) -> None: ...

    async def agent(self) -> Agent:
        """The agent. A new session is stored from the first call of this, so an unused chat leaves nothing."""

    async def switch(self, session_id: str | None) -> None:
        """Resume a session, or begin a new one. On `SessionError` the present one stays."""

    def show(self, text: str) -> None:
        """Print text for the user. It is not stored in the session."""

    def table(self, rows: Iterable[Sequence[str]]) -> None:
        """Show rows with their columns lined up."""

    async def choose(self, title: str, options: Sequence[str]) -> int | None:
        """The index of the option that the user picks, or `None` if they back out or cannot be asked."""

    def draft(self, text: str, *, images: Sequence[Image] = ()) -> None:
        """Put *text* and *images* in the input box, for the user to edit and send."""

    def exit(self) -> None:
        """Leave the terminal chat."""


@dataclass(frozen=True, slots=True)
class Command:
    """Contribute one to `COMMANDS` under its name, without the slash."""

    run: Callable[[Chat, Generation, str], Awaitable[Prompt | None]]
    """Takes the text after the name. A prompt that it returns goes to the model, once the lease has ended."""
    summary: str
    usage: str = ""
    """Its argument, for `/help`, as in `[ID]`."""
    anytime: bool = False
    """Whether it runs at once during a turn. Otherwise it waits for the turn to end."""


CommandSource = Callable[[Generation, Path], Awaitable[Mapping[str, Command]]]
"""The commands, by name, for a working folder. It is asked whenever one is typed or listed, so keep it cheap."""


def _check_command(command: object) -> None:
    if not (callable(getattr(command, "run", None)) and isinstance(getattr(command, "summary", None), str)):
        raise TypeError("write Command(run, summary), where run is an async function of (chat, gen, argument)")


COMMANDS = Point[Command]("apps/commands", check=_check_command)
"""The slash commands, by name without the slash."""
COMMAND_SOURCES = Point[CommandSource]("conversation/command-sources", check=callable)
"""For commands that are known only at run time. A name in `COMMANDS` wins, then the earlier source, then a skill."""
COMMAND_MISSING = Event[Generation, Path, str]("conversation/command-missing")
"""Serial, when a typed name is no command. A listener may make it one, as by starting a server, for a second look."""
