"""The front ends' seam: slash commands, and the chat that they act on."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from dsh_agent.seam import Agent, Options, Prompt
from dsh_core import Generation, Point

__all__ = ["COMMANDS", "Chat", "Command", "CommandError"]


class CommandError(Exception):
    """Raise it from a command to show the user this text as an error."""


class Chat(Protocol):
    """The conversation on the screen. Control codes in any text given to it are shown, not obeyed."""

    @property
    def options(self) -> Options:
        """Assign a changed copy. It applies from the next step, and to later sessions of this chat."""

    @options.setter
    def options(self, options: Options) -> None: ...

    async def agent(self) -> Agent:
        """The agent. A new session is stored from the first call of this, so an unused chat leaves nothing."""

    async def switch(self, session_id: str | None) -> None:
        """Resume a session, or begin a new one. On `SessionError` the present one stays."""

    def show(self, text: str) -> None: ...

    def table(self, rows: Iterable[Sequence[str]]) -> None:
        """Show rows with their columns lined up."""

    async def choose(self, title: str, options: Sequence[str]) -> int | None:
        """The index of the option that the user picks, or `None` if they back out."""

    def draft(self, text: str) -> None:
        """Put *text* in the input box, for the user to edit and send."""

    def exit(self) -> None: ...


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


COMMANDS = Point[Command]("apps/commands")
