"""The transcript as items, and what else a conversation tells its front end."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from pydantic_core import from_json

from dsh_agent.seam import AgentEvent
from dsh_core import Point
from dsh_llm.seam import Block, Image, Json, Text, Usage

_SUBJECTS = ("command", "pattern", "file_path", "path", "url", "description", "name")


@dataclass(frozen=True, slots=True)
class UserMessage:
    """What the user sent. `text` is what they typed, and `content` has the attachments too."""

    text: str
    content: tuple[Block, ...] = ()


@dataclass(frozen=True, slots=True)
class ModelText:
    """A whole block of an answer. In a live turn its deltas came first, as `AgentUpdate`s."""

    text: str
    reasoning: bool = False


@dataclass(frozen=True, slots=True)
class AddedContext:
    """Text that the model was given and the user did not type, such as a skill or an instruction file."""

    label: str
    text: str


CallStatus = Literal["running", "done", "failed", "denied", "not-run", "interrupted"]
"""Only a call that was `interrupted` may have partly run."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """A tool call. It comes when it starts, if it does, and again under the same `id` when it ends."""

    id: str
    """Unique in the conversation, which the model's own `call_id` need not be."""
    call_id: str
    session_id: str
    name: str
    arguments: str
    depth: int = 0
    """1 for a subagent's call, 2 for a call of its subagent, and so on."""
    status: CallStatus = "running"
    child: str = ""
    """The session of the subagent that it started."""
    content: tuple[Block, ...] = ()
    is_error: bool = False
    """Whether the model was given an error. A command that exits with 1 has `failed`, but is no error."""
    meta: Json = field(default_factory=dict)
    summary: str | None = None
    """What the tool's renderer shows in place of the result."""

    @property
    def input(self) -> object:
        """The arguments, or their text if it is not JSON."""
        try:
            return from_json(self.arguments or "{}", allow_inf_nan=False)
        except ValueError:
            return self.arguments

    @property
    def subject(self) -> str:
        """The argument that says most about the call, if there is one."""
        given = self.input
        values = (given.get(name) for name in _SUBJECTS) if isinstance(given, dict) else ()
        return next((value for value in values if isinstance(value, str)), "")

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.content if isinstance(block, Text))


@dataclass(frozen=True, slots=True)
class Notice:
    """Words of dsh's own."""

    text: str
    kind: Literal["output", "info", "warning", "abandoned", "error"] = "output"
    """`output` and `error` answer a command. `abandoned` says that the text just streamed is no part of the answer."""


@dataclass(frozen=True, slots=True)
class Table:
    """Rows of text, which a command shows."""

    rows: tuple[tuple[str, ...], ...]

    @property
    def text(self) -> str:
        """The rows as lines, with their columns lined up."""
        widths: dict[int, int] = {}
        for row in self.rows:
            for column, cell in enumerate(row):
                widths[column] = max(widths.get(column, 0), len(cell))
        lines = ("  ".join(cell.ljust(widths[column]) for column, cell in enumerate(row)) for row in self.rows)
        return "\n".join(line.rstrip() for line in lines)


@dataclass(frozen=True, slots=True)
class Diff:
    """Changes to files, which a command shows."""

    text: str
    """A unified diff."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnEnd:
    """How a turn ended, and what it took."""

    reason: str
    """An `Ending`, or `interrupted` if the process died."""
    text: str = ""
    """Why it ended, for the user. Empty if it completed."""
    code: str = ""
    """The error's code, if there was one."""
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0


Item = UserMessage | ModelText | AddedContext | Call | Notice | Table | Diff | TurnEnd
"""One entry of the transcript."""


@dataclass(slots=True)
class AgentUpdate:
    """An event or a chunk just as an agent gave it, before the items that it makes."""

    session_id: str
    event: AgentEvent
    parent: str | None = None
    """For a subagent, the session that it works for."""


@dataclass(frozen=True, slots=True)
class Signal:
    """Something for the front end to do."""

    kind: Literal["changed", "switched", "rewound", "draft", "exit"]
    """After `changed`, read `state` again, and after `switched` or `rewound`, the transcript."""
    text: str = ""
    """What a `draft` puts in the input box, with `images`."""
    images: tuple[Image, ...] = field(default=(), kw_only=True)


Update = Item | AgentUpdate | Signal
"""What a subscriber is sent."""


def fenced(text: str, language: str = "") -> str:
    """*text* as a Markdown code block. The fence is longer than any in it, so it stays text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


RENDERERS = Point[Callable[[Call], str | None]]("conversation/renderers", check=callable)
"""By tool name: the lines to show for a finished call, or `None` to show its result."""
