"""The `todo_write` tool."""

from typing import Literal

from typing_extensions import TypedDict

from dsh_core import Context, plugin
from dsh_sessions.seam import EventType

from .seam import Invocation, ToolError, ToolResult, add_tool


class Todo(TypedDict):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class Todos(TypedDict):
    todos: list[Todo]


WRITTEN = EventType[Todos]("todo/write")


@plugin
def todo(ctx: Context) -> None:
    """The `todo_write` tool. Each list is logged as a `todo/write` event."""
    add_tool(ctx, todo_write, kind="think")


async def todo_write(call: Invocation, todos: list[Todo]) -> ToolResult:
    """Replace your task list, which the user sees. For work of several steps."""
    if not all(item["content"].strip() for item in todos):
        raise ToolError("Every todo needs some content.")
    WRITTEN.append(call.caller.session, {"todos": todos})
    done = sum(item["status"] == "completed" for item in todos)
    return ToolResult.of(f"{done} of {len(todos)} completed.", {"todos": todos})
