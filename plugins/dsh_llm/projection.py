"""Turning any history into one that the target model accepts. The history itself is never changed.

What a message becomes depends only on the messages before it and on its own results, so the start
of a request stays the same from step to step. A message that needs no change is passed on as it is.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import get_args

from pydantic_core import PydanticSerializationError, to_json

from ._valid import encodable, json_fault
from .seam import (
    Block,
    Effort,
    File,
    Image,
    Message,
    ModelInfo,
    Reasoning,
    Request,
    Text,
    ToolAddition,
    ToolCall,
    ToolRemoval,
    ToolSpec,
)

_UNANSWERED = (Text("Error: this call was interrupted and has no result. It may have run in part."),)
_NO_OUTPUT = (Text("(no output)"),)
_TAKEN_EVERYWHERE = r"[A-Za-z0-9]{9}"
"""Mistral's rule for call ids, the strictest. A gateway or a chat template may apply it without our knowing."""
_NO_VISION = Text("[An image is left out here, because this model cannot see images.]")


_Turn = tuple[Message, list[Message | None]]


@dataclass(slots=True)
class _Progress:
    """The start of a history, projected. The next step carries on from it, so a step costs only what it adds."""

    target: tuple[object, ...]
    source: tuple[Message, ...] = ()
    projected: list[Message] = field(default_factory=list)
    taken: dict[str, int] = field(default_factory=dict)


def project(request: Request, model: ModelInfo) -> Request:
    tools, changes = _tools(request, model)
    history = tuple(request.messages)
    # The class is part of the target, so that nothing is carried over a reload of this module.
    progress, turns = _resume(
        history, (_Progress, request.provider, request.model, model.vision, model.call_id, changes)
    )
    messages, taken = progress.projected, progress.taken
    for turn in turns:
        message, results = turn
        if turn is turns[-1]:  # more of its results may come, so it is not yet settled
            start = len(history) - 1 - sum(result is not None for result in results)
            if history[start] is message:  # else a late result follows it, on which the earlier turns may depend
                earlier = _Progress(progress.target, history[:start], [*messages], {**taken})
                object.__setattr__(message, "_earlier", earlier)
        if message.role == "assistant":
            own = (message.provider, message.model) == (request.provider, request.model) and not message.is_error
            messages += _answer(message, results, own, model, taken)
        elif content := tuple(_input(message.content, model, changes)):
            messages.append(_with(message, content))
    return replace(
        request,
        system=encodable(request.system),
        messages=tuple(messages),
        tools=tuple(map(_spec, tools)),
        tool_history=(),
        reasoning_effort=_nearest(request.reasoning_effort, model.efforts),
    )


def _resume(history: tuple[Message, ...], target: tuple[object, ...]) -> tuple[_Progress, list[_Turn]]:
    """Take over the latest progress if it still holds, and give the turns that remain."""
    if marked := next((message for message in reversed(history) if message._earlier), None):
        progress: _Progress = marked._earlier
        object.__setattr__(marked, "_earlier", None)
        if progress.target == target and history[: len(progress.source)] == progress.source:
            turns, strays = _turns(history[len(progress.source) :])
            if not strays:  # one might answer an earlier call
                return progress, turns
    return _Progress(target), _turns(history)[0]


def _turns(messages: Iterable[Message]) -> tuple[list[_Turn], bool]:
    """Each message that is not a result, with the results of its calls; and whether any result was of no call."""
    turns: list[_Turn] = []
    waiting: dict[str, tuple[list[Message | None], list[int]]] = {}
    strays = False
    for message in messages:
        if message.role == "tool":
            answered, places = waiting.get(message.tool_call_id, ([], []))
            if places:
                answered[places.pop(0)] = message
            else:
                strays = True
            continue
        results: list[Message | None] = []
        turns.append((message, results))
        for block in message.content:
            if isinstance(block, ToolCall):
                if block.id not in waiting or waiting[block.id][0] is not results:  # some servers reuse ids
                    waiting[block.id] = (results, [])
                waiting[block.id][1].append(len(results))
                results.append(None)
    return turns, strays


def _answer(
    message: Message, results: list[Message | None], own: bool, model: ModelInfo, taken: dict[str, int]
) -> list[Message]:
    """An assistant's message, then a result for each of its calls."""
    blocks: list[Block] = []
    answers: list[Message] = []
    for block in message.content:
        if isinstance(block, ToolCall):
            if not message.is_error:
                legal = model.call_id if own or not message.provider else _TAKEN_EVERYWHERE
                id = _unique(block.id, taken, bool(block.id.isascii() and re.fullmatch(legal, block.id)))
                blocks.append(_call(block, id, own))
                answers.append(_result(results[len(answers)], id, model))
        elif isinstance(block, Text):
            if (own and block.replay) or not _blank(block.text):
                blocks.append(_text(block if own or not block.replay else Text(block.text)))
        elif isinstance(block, Reasoning) and own and (block.text or block.replay):
            blocks.append(_text(block))
    if not answers and all(_blank(block.text) for block in blocks if isinstance(block, Text)):
        return []
    if message.is_error or (message.replay and not own):
        message = replace(message, replay=None, is_error=False)
    return [_with(message, tuple(blocks)), *answers]


def _unique(id: str, taken: dict[str, int], legal: bool) -> str:
    new = id
    while new in taken or not legal:
        taken[id] = count = taken.get(id, 0) + 1
        new, legal = blake2b(f"{count} {id}".encode(errors="replace")).hexdigest()[:9], True
    taken[new] = 0
    return new


def _call(call: ToolCall, id: str, own: bool) -> ToolCall:
    arguments = encodable(call.arguments)
    if not arguments.lstrip().startswith("{") or json_fault(arguments):
        arguments = "{}"
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "_"  # a provider may refuse what its own model invented
    if (id, name, arguments) == (call.id, call.name, call.arguments) and (own or not call.replay):
        return call
    return ToolCall(id, name, arguments, call.replay if own else None)


def _result(result: Message | None, id: str, model: ModelInfo) -> Message:
    if result is None:
        return Message("tool", _UNANSWERED, id, tool_call_id=id, is_error=True)
    result = _with(result, tuple(_input(result.content, model, set())) or _NO_OUTPUT)
    return result if result.tool_call_id == id else replace(result, tool_call_id=id)


def _input(content: Iterable[Block], model: ModelInfo, changes: set[int]) -> Iterator[Block]:
    for block in content:
        if isinstance(block, Text):
            if not _blank(block.text):
                yield _text(block)
        elif isinstance(block, Image):
            yield block if model.vision else _NO_VISION
        elif isinstance(block, File):
            yield Text(encodable(f"[Attached file: {block.path} ({block.size} bytes). Read it if you need it.]"))
        elif id(block) in changes:
            yield block


def _tools(request: Request, model: ModelInfo) -> tuple[Iterable[ToolSpec], set[int]]:
    """The tools to declare up front, and the identities of the change blocks that stay in the history.

    Changes stay only if they lead to exactly `request.tools`; otherwise the full list is sent.
    """
    if model.tool_changes == "full-list":
        return request.tools, set()
    blocks = [block for message in request.messages if message.role == "developer" for block in message.content]
    added = {block.name for block in blocks if isinstance(block, ToolAddition)}
    first = request.tool_history or tuple(tool for tool in request.tools if tool.name not in added)
    live: dict[str, ToolSpec | ToolAddition] = {tool.name: tool for tool in first}
    changes = set()
    for block in blocks:
        if isinstance(block, ToolAddition):
            live[block.name] = block
            changes.add(id(block))
        elif isinstance(block, ToolRemoval) and block.name in live:
            del live[block.name]
            changes.add(id(block))
    if {name: (tool.description, tool.parameters) for name, tool in live.items()} != {
        tool.name: (tool.description, tool.parameters) for tool in request.tools
    }:
        return request.tools, set()
    if model.tool_changes == "in-history":
        return first, changes
    return [tool for tool in first if live.get(tool.name) is tool], changes & set(map(id, live.values()))


def _nearest(effort: Effort | None, offered: tuple[Effort, ...]) -> Effort | None:
    """A tie goes to the higher level, and a request to think is never answered with `off`."""
    if effort is None or not offered or effort in offered:
        return effort
    rank = get_args(Effort).index
    return min(offered, key=lambda level: (level == "off", abs(rank(level) - rank(effort)), -rank(level)))


def _blank(text: str) -> bool:
    return not text or text.isspace()


def _text(block: Text | Reasoning) -> Block:
    text = encodable(block.text)
    return block if text is block.text else replace(block, text=text)


def _spec(tool: ToolSpec) -> ToolSpec:
    try:
        to_json((tool.description, tool.parameters), fallback=dict)
    except PydanticSerializationError:
        written = json.dumps((tool.description, tool.parameters), ensure_ascii=False, default=dict)
        return ToolSpec(tool.name, *json.loads(encodable(written)))
    return tool


def _with(message: Message, content: tuple[Block, ...]) -> Message:
    return message if content == message.content else replace(message, content=content)
