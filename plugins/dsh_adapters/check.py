"""`dsh models --check`: a short real conversation that tries each thing an agent needs of a model."""

from __future__ import annotations

import json
import platform
import re
import struct
import zlib
from base64 import b64encode
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from dsh_core import Generation
from dsh_llm.seam import (
    LLM,
    Image,
    LlmError,
    Message,
    ModelChoice,
    Reasoning,
    Reply,
    Request,
    Text,
    ToolSpec,
    Usage,
)

_MAX_TOKENS = 4096
_CODE = "4817"
_LOOK_UP = ToolSpec(
    "look_up_code",
    "Gives the code of a door.",
    {"type": "object", "properties": {"door": {"type": "string"}}, "required": ["door"]},
)
_PLACE = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "country": {"type": "string"}},
    "required": ["city", "country"],
}
_PRIVATE = (
    r"https?://[^\s'\"]+",
    r"[\w.+-]+@[\w-]+\.[\w.]+",
    r"arn:[^\s'\"]+",
    r"(?<![\w.])(/|~/|[A-Z]:\\)[^\s'\":]+",  # a path
    r"\b(\d{1,3}\.){3}\d{1,3}(:\d+)?|[\w.-]+:\d{2,5}\b|\b([a-z0-9-]+\.){2,}[a-z]{2,}\b",  # a host
    r"\b(org|proj|user|acct|team)[-_][\w-]{6,}|(?<=projects/)[\w:.-]+|\b\d{10,}\b",  # an account
    r"\b(sk|gsk|xai|hf|gh[a-z])[-_][\w*.-]+|\b(?=\w*\d)\w{24,}|\b[0-9a-f]{8}-[0-9a-f-]{27}",  # a key, whole or in part
)


class Outcome(NamedTuple):
    name: str
    result: Literal["passed", "failed", "skipped"]
    detail: str = ""


class _Failed(Exception):
    """The model did not do what was asked. The text says how."""


class _Skipped(Exception):
    """The model does not claim to do it."""


def redacted(text: str) -> str:
    """*text* without what could name a person, an account, a machine or a key, and on one printable line."""
    return re.sub("|".join(_PRIVATE), "[hidden]", "".join(c if c.isprintable() else " " for c in text))


class Check:
    def __init__(self, gen: Generation, choice: ModelChoice) -> None:
        self._gen = gen
        self._request = Request(
            choice.provider,
            choice.model,
            (),
            "You are being tested. Do as you are asked, and be brief.",
            temperature=choice.temperature,
            session_id="dsh-check",
        )
        self.model = gen[LLM].prepare(gen, self._request).model
        self.usage = Usage()

    def facts(self) -> dict[str, Any]:
        from importlib.metadata import version

        model = self.model
        return {
            "model": f"{model.provider}/{'[hidden]' if model.id.startswith(('arn:', '/')) else model.id}",
            "protocol": model.api,
            "contextWindow": model.context_window,
            "dsh": version("dsh-py"),
            "python": platform.python_version(),
            "system": platform.system(),
        }

    async def run(self) -> AsyncIterator[Outcome]:
        """Each outcome as it is known. If plain text cannot be had, the rest are not tried."""
        trials = {
            "text": self._text,
            "tool round trip": self._tool_round_trip,
            "reasoning replay": self._reasoning_replay,
            "image": self._image,
            "structured output": self._structured_output,
        }
        reachable = True
        for name, trial in trials.items():
            try:
                if not reachable:
                    raise _Skipped("the first request failed")
                yield Outcome(name, "passed", await trial())
            except LlmError as error:
                reachable = name != "text"
                yield Outcome(name, "failed", f"{error.code}: {redacted(str(error))}")
            except _Failed as failure:
                yield Outcome(name, "failed", redacted(str(failure)))
            except _Skipped as reason:
                yield Outcome(name, "skipped", str(reason))

    async def _ask(self, *messages: Message, **options: Any) -> Reply:
        limit = min(_MAX_TOKENS, self.model.max_tokens)
        request = replace(self._request, messages=messages, max_tokens=limit, **options)
        reply = await self._gen[LLM].prepare(self._gen, request).complete()
        self.usage += reply.usage
        if reply.error:
            raise reply.error
        return reply

    async def _text(self) -> str:
        # With no retry, a wrong address or key is reported at once.
        _expect("paris", await self._ask(Message.user("What is the capital of France?"), retry=False))
        return ""

    async def _tool_round_trip(self) -> str:
        await self._call_and_answer("Look up the code of the red door.")
        return ""

    async def _reasoning_replay(self) -> str:
        if not self.model.reasoning:
            raise _Skipped("the model is not known to reason")
        question = "The door to open is red if 17 times 23 is over 390, else blue. Work it out, and look up its code."
        called = await self._call_and_answer(question, reasoning_effort="medium")
        if not any(isinstance(block, Reasoning) or getattr(block, "replay", None) for block in called.content):
            raise _Skipped("the model gave no reasoning to send back")
        return ""

    async def _call_and_answer(self, question: str, **options: Any) -> Message:
        """Gives the message with the call, once the provider has taken it back and the model has used its result."""
        asked = Message.user(question)
        reply = await self._ask(asked, tools=(_LOOK_UP,), **options)
        if not reply.message.tool_calls:
            raise _Failed(f"the model called no tool. {_said(reply)}")
        called = Message.from_json(reply.message.to_json())  # as a session would have it
        result = (Text(f"The code is {_CODE}."),)
        results = [Message("tool", result, tool_call_id=call.id) for call in called.tool_calls]
        _expect(_CODE, await self._ask(asked, called, *results, tools=(_LOOK_UP,), **options))
        return called

    async def _image(self) -> str:
        if not self.model.vision:
            raise _Skipped("the model is not known to see images")
        _expect("green", await self._ask(Message("user", (Text("What colour is this?"), _green_square()))))
        return ""

    async def _structured_output(self) -> str:
        question = Message.user("In which city and country is the Eiffel Tower?")
        native = self.model.takes_schema(with_tools=False)
        if native:
            reply = await self._ask(question, response_schema=_PLACE)
            written = reply.message.text
        else:
            tool = ToolSpec("answer", "Gives the answer.", _PLACE)
            reply = await self._ask(question, tools=(tool,), tool_choice=tool)
            written = next((call.arguments for call in reply.message.tool_calls), "")
        try:
            place = json.loads(written)
        except ValueError:
            place = None
        if not isinstance(place, dict) or not all(isinstance(place.get(key), str) for key in ("city", "country")):
            raise _Failed(f"the answer does not fit the schema. {_said(reply)}")
        return "native" if native else "by a forced tool"


def _expect(word: str, reply: Reply) -> None:
    if word not in reply.message.text.lower():
        raise _Failed(f"the answer lacks {word!r}. {_said(reply)}")


def _said(reply: Reply) -> str:
    return f"It ended with {reply.finish}, having said {reply.message.text[:80]!r}."


def _green_square(side: int = 64) -> Image:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    pixels = zlib.compress((b"\0" + b"\x00\xa0\x00" * side) * side)
    png = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    return Image("image/png", b64encode(png).decode())
