"""The `ask_user_question` tool."""

from typing import NotRequired

from typing_extensions import TypedDict

from dsh_approval.seam import Question
from dsh_core import Context, plugin

from .seam import Invocation, ToolError, add_tool


class Option(TypedDict):
    label: str
    description: NotRequired[str]


class Asked(TypedDict):
    id: str
    question: str
    header: NotRequired[str]
    options: NotRequired[list[Option]]
    multi_select: NotRequired[bool]


@plugin
def ask(ctx: Context) -> None:
    """The `ask_user_question` tool."""
    add_tool(ctx, ask_user_question, kind="think", resumable=True)


async def ask_user_question(call: Invocation, questions: list[Asked]) -> dict[str, str]:
    """Ask the user what only they can decide, and wait for the answers."""
    ids = [asked["id"] for asked in questions]
    if not ids or len(set(ids)) < len(ids):
        raise ToolError("Give at least one question, each with an id of its own.")
    answerer = call.caller.answerer
    answers = await answerer.ask([_question(asked) for asked in questions]) if answerer else None
    if answers is None:
        raise ToolError("Nobody can be asked here. Choose for yourself, and say what you assumed.")
    return dict(zip(ids, answers, strict=True))


def _question(asked: Asked) -> Question:
    options = asked.get("options", [])
    title = ": ".join(filter(None, (asked.get("header"), asked["question"])))
    notes = [f"- {option['label']}: {option['description']}" for option in options if option.get("description")]
    labels = tuple(option["label"] for option in options)
    return Question(asked["id"], "\n".join([title, *notes]), labels, asked.get("multi_select", False))
