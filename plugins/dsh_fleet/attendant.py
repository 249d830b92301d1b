"""What a client does for a turn that runs elsewhere: put its questions to a person, and run the program's own code."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from functools import partial

import anyio
from anyio.abc import TaskGroup

from dsh_agent.seam import AGENT_STATE, LATER, OpenQuestion, Options, TurnSpec, answer_to_json, put_question
from dsh_approval.seam import Answerer, Denial
from dsh_core import Context
from dsh_llm.seam import Json
from dsh_sessions.seam import Events, LogEvent, SessionError
from dsh_tools.seam import Caller, Invocation

from . import callbacks
from .events import CALLBACK, Callback
from .remote_session import RemoteSession
from .tables import Request


class Attendant:
    def __init__(self, ctx: Context, tasks: TaskGroup, session: RemoteSession, options: Callable[[], Options]) -> None:
        self.specs: dict[str | None, TurnSpec] = {}
        """By message id, the code that came with a prompt."""
        self._ctx, self._tasks, self._session, self._options = ctx, tasks, session, options
        self._asking: dict[str, anyio.CancelScope] = {}
        self._calling: dict[str, anyio.CancelScope] = {}
        self._unserved: list[Callback] = []
        """Only callbacks made since this client came. An earlier one may have run in another."""
        session.subscribe(self._heard)

    @property
    def person(self) -> Answerer | None:
        answerer = self._options().answerer
        return None if answerer is LATER else answerer

    def attend(self) -> None:
        """Take up the open questions, and the callbacks whose code is here."""
        for id, question in AGENT_STATE.of(self._session).questions.items():
            if id not in self._asking and (person := self.person):
                self._asking[id] = self._start("answer", id, partial(_ask, person, question))
        for callback in list(self._unserved):
            if spec := self.specs.get(callback["messageId"]):
                self._unserved.remove(callback)
                self._calling[callback["id"]] = self._start("reply", callback["id"], partial(self._run, spec, callback))

    def _heard(self, event: LogEvent) -> None:
        if callback := CALLBACK.of(event):
            self._unserved.append(callback)
        if callback or event.type == Events.QUESTION_ASKED:
            self.attend()
        for id in self._asking.keys() - AGENT_STATE.of(self._session).questions.keys():
            self._asking.pop(id).cancel()
        if event.type in (Events.STEP_END, Events.TURN_END):
            self._unserved.clear()
            while self._calling:
                self._calling.popitem()[1].cancel()

    def _start(self, kind: str, id: str, find: Callable[[], Awaitable[object]]) -> anyio.CancelScope:
        async def respond() -> None:
            with scope:
                request = Request(kind, {"id": id, kind: await find()})
                while not await self._is_sent(request):  # the turn waits for this, so it outlasts an outage
                    await anyio.sleep(1)

        scope = anyio.CancelScope()
        self._tasks.start_soon(respond)
        return scope

    async def _is_sent(self, request: Request) -> bool:
        try:
            await self._session.send(request)
        except SessionError:
            return False
        return True

    async def _run(self, spec: TurnSpec, callback: Callback) -> Json:
        if "tool" not in callback:
            return await callbacks.check_output(spec, callback["value"])
        name, options = callback["tool"], self._options()
        tool = next(tool for tool in spec.tools if tool.spec.name == name)
        caller = Caller(
            self._session, options.cwd, options.sandbox, options.ceiling, answerer=self.person, deps=spec.deps
        )
        with self._ctx.lease() as gen:
            return await callbacks.run_tool(tool, Invocation(callback["callId"], name, callback["value"], caller, gen))


async def _ask(person: Answerer, question: OpenQuestion) -> object:
    try:
        answer = await put_question(question, person)
    except Exception:
        logging.getLogger("dsh").exception("A question could not be put to the user.")
        return answer_to_json(Denial("The user could not be asked.")) if question.approval else None
    return answer_to_json(answer)
