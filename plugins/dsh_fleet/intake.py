"""Carrying out clients' requests on a worker. Each gets a receipt in the log, so none is carried out twice."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio

from dsh_agent.seam import LATER, Options, Runner, Runners, answer_from_json
from dsh_core import mask
from dsh_llm.seam import Json, LlmError, Message
from dsh_sessions.seam import SessionError

from . import schedules
from .callbacks import StandIns
from .encoding import options_from_json
from .events import RECEIPT, RECEIVED
from .roots import Roots
from .tables import Request
from .temporal import Temporal

_WIND_DOWN_SECONDS = 5
SLOW = ("compact", "context")
"""These wait for a model or a running turn, so later requests do not wait for them."""


class Intake:
    def __init__(self, runners: Runners, runner: Runner, stand_ins: StandIns, roots: Roots, temporal: Temporal) -> None:
        self._runners = runners
        self._runner = runner
        self._session = runner.session
        self._stand_ins = stand_ins
        self._roots = roots
        self._temporal = temporal
        self._handlers: dict[str, Callable[[Any], Awaitable[Json]]] = {
            "submit": self._submit,
            "steer": self._steer,
            "withdraw": self._withdraw,
            "cancel": self._cancel,
            "answer": self._answer,
            "reply": self._reply,
            "options": self._options,
            "append": self._append,
            "rewind": self._rewind,
            "compact": self._compact,
            "context": self._context,
            "schedule": self._schedule,
        }

    async def restore(self) -> None:
        """Give a newly attached agent the options that its own events do not hold."""
        client, runner = RECEIVED.of(self._session).client, self._runner
        if client.get("attended"):
            async with self._runners.attach(runner.id, answerer=LATER):
                pass
        if (cwd := Path(client.get("cwd", runner.options.cwd))) != runner.options.cwd:
            moved, turn = replace(runner.options, cwd=cwd), runner.state.turn
            runner.options = moved.with_json(turn.options) if turn and turn.options is not None else moved

    async def carry_out(self, request: Request) -> None:
        if request.id in RECEIVED.of(self._session).receipts:
            return
        try:
            if request.kind not in self._handlers:
                raise SessionError(f"This worker does not know the request {request.kind!r}. Upgrade the workers.")
            outcome = await self._handlers[request.kind](request.data)
        except LlmError as error:
            outcome = {"error": mask(str(error)), "code": error.code}
        except SessionError as error:  # if it is the log that failed, so does the receipt, and the request stays
            outcome = {"error": str(error)}
        except Exception as error:
            outcome = {"error": mask(f"The request {request.kind!r} failed with {type(error).__name__}: {error}")}
        self._session.append(RECEIPT, {"request": request.id, **outcome})

    def _checked(self, data: Json) -> Options:
        options = options_from_json(data)
        if not options.cwd.is_dir():
            raise SessionError(f"The worker has no folder {options.cwd}. Share it, or use that host's task queue.")
        if why := self._roots.refusal(options.cwd, *options.folders):
            raise SessionError(why)
        return options

    async def _submit(self, data: Json) -> Json:
        runner, message = self._runner, Message.from_json(data["message"])
        of_session = self._checked(data["session"])
        of_turn = self._checked(data["options"]) if "options" in data else None
        prompt = {"id": message.id, **data["prompt"]}
        spec = self._stand_ins.spec(prompt).with_json(data["spec"]) if "spec" in data else None
        receipt = {"client": _client(data["session"]), "prompt": prompt}
        # Logged first: the turn may start, and this worker die, as soon as the prompt is queued.
        self._session.append(RECEIPT, {"request": f"{message.id}/with", **receipt})
        if of_session.cwd != runner.options.cwd:
            runner.options = of_session
        async with self._runners.open(runner.id, of_session):
            await runner.submit(message, options=of_turn, spec=spec, steer=data["steer"])
        return {"value": message.id in runner.state.queue or self._is_the_turn_of(message.id)}

    def _is_the_turn_of(self, message_id: str) -> bool:
        turn = self._runner.state.turn
        return bool(turn and turn.message_id == message_id)

    async def _steer(self, data: Json) -> Json:
        self._runner.steer(Message.from_json(data["message"]))
        return {}

    async def _withdraw(self, data: Json) -> Json:
        self._runner.withdraw(data["ids"])
        return {}

    async def _cancel(self, data: Json) -> Json:
        """It names a `turn` or a `messageId`, so one that comes late cannot end a later turn."""
        turn, message_id = self._runner.state.turn, data.get("messageId")
        if turn and (turn.number == data.get("turn") or (message_id and turn.message_id == message_id)):
            self._runner.cancel()
            return {"cancelled": turn.number}
        self._runner.withdraw([message_id] if message_id else [])
        return {}

    async def _answer(self, data: Json) -> Json:
        await self._runner.answer(data["id"], answer_from_json(data["answer"]))
        return {}

    async def _reply(self, data: Json) -> Json:
        self._stand_ins.reply(data["id"], data["reply"])
        return {}

    async def _options(self, data: Json) -> Json:
        self._runner.options = self._checked(data)
        return {"client": _client(data)}

    async def _append(self, data: Json) -> Json:
        self._session.append(data["type"], data["data"], tuple(data["replaces"]) if data["replaces"] else None)
        return {}

    async def _rewind(self, data: Json) -> Json:
        with anyio.move_on_after(_WIND_DOWN_SECONDS):  # the client may have seen `turn/end` before `drive` returned
            while self._runner.busy and not self._runner.state.turn:
                await anyio.sleep(0.01)
        if self._runner.state.turn or self._runner.busy:
            raise SessionError(f"Session {self._runner.id!r} is in a turn. Cancel that, and then rewind.")
        self._session.rewind(data["turn"])
        return {}

    async def _compact(self, data: Json) -> Json:
        return {"value": await self._runner.compact(data["instructions"])}

    async def _context(self, data: Json) -> Json:
        return {"value": dict(await self._runner.context())}

    async def _schedule(self, data: Json) -> Json:
        await schedules.deliver(self._temporal, self._runner, data["id"], data["run"])
        return {}


def _client(options: Json) -> Json:
    return {"cwd": options["cwd"], "attended": options["attended"]}
