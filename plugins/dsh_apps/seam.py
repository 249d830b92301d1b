"""The front ends' seam: panels for the web page. Commands belong to the conversation, and can be imported here too."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from dsh_conversation.seam import COMMANDS, Chat, Command, CommandError, Conversation, Diff, Table
from dsh_core import Generation, Point

__all__ = ["COMMANDS", "PANELS", "Action", "Chat", "Command", "CommandError", "Panel"]


@dataclass(frozen=True, slots=True)
class Action:
    """A button in a panel. Pressing it enters `line`, as if the user had typed that."""

    label: str
    line: str


@dataclass(frozen=True, slots=True)
class Panel:
    """A pane beside the web page's chat. Contribute one to `PANELS`."""

    title: str
    content: Callable[[Conversation, Generation], Awaitable[Sequence[str | Table | Diff | Action]]]
    """A string is Markdown. It is asked when the panel is opened, and again whenever the conversation moves on."""


def _check_panel(panel: object) -> None:
    if not (isinstance(panel, Panel) and isinstance(panel.title, str) and callable(panel.content)):
        raise TypeError("write Panel(title, content), where content is an async function of (chat, gen)")


PANELS = Point[Panel]("apps/panels", check=_check_panel)
"""The panels that plugins add to the web page."""
