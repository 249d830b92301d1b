"""One conversation: it takes what the user sends to a turn or a command, in order."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio
import anyio.lowlevel
import anyio.to_thread

from dsh_agent.seam import Agent, Options, Prompt, TurnResult, TurnSpec, as_message, notify
from dsh_checkpoints.seam import CheckpointError
from dsh_core import Context, Flag, ServiceError, mask
from dsh_llm.seam import Image, LlmError, Message, Text
from dsh_sandbox.seam import SandboxError
from dsh_sessions.seam import SESSIONS, Events, LogEvent, SessionError, Sessions, flush

from . import catalog
from .binding import Binding, Tasks
from .feed import Feed
from .held import HELD, HOLD, Held
from .questions import HeldQuestions
from .seam import (
    COMMAND_MISSING,
    GO_ON,
    Chooser,
    Command,
    CommandError,
    Item,
    Notice,
    Signal,
    State,
    Submission,
    Table,
    Update,
    UserMessage,
)
from .transcript import SHELL

MAX_WAITING = 100


class _How(NamedTuple):
    """How a submission is to be read."""

    steer: bool
    commands: bool
    mentions: bool
    known_only: bool = False
    """Whether a `/name` that is no command is refused."""
    spec: TurnSpec | None = None


class LiveConversation:
    def __init__(
        self,
        ctx: Context,
        options: Options,
        *,
        session_id: str | None,
        origin: Path | None,
        resident: bool,
        remote: bool,
    ) -> None:
        self._ctx, self._tasks = ctx, Tasks()
        self._feed = Feed(ctx)
        self._questions = HeldQuestions(self._feed)
        self._answerer = self._questions if remote else options.answerer
        self._binding = Binding(
            ctx,
            self._tasks,
            self._feed,
            replace(options, answerer=self._answerer),
            origin=origin or options.cwd,
            resident=resident,
            follows=remote,
            wake=self._wake if resident or remote else None,
        )
        self._binding.id = self._tied_to = session_id
        self._pending: dict[Submission, anyio.CancelScope] = {}
        self._intake = anyio.Lock(fast_acquire=True)
        """Held while a submission is read and stored, so that they keep their order."""
        self._line = anyio.Lock(fast_acquire=True)
        """Held for a turn, and for a command that cannot run during one."""
        self._held_back: set[str] = set()
        """The ids of the commands in line, and of the messages behind them, which the agent's queue must not have."""
        self._stored: set[str] = set()
        """The ids of the pending messages that were put in the log, to wait in the agent's queue or in `HELD`."""
        self._idle = Flag()
        self._idle.set()
        self._closed = False

    # What a front end reads

    @property
    def id(self) -> str | None:
        return self._binding.id

    @property
    def busy(self) -> bool:
        return bool(self._pending)

    @property
    def unfinished(self) -> bool:
        logged = self._feed.logged
        return bool(logged.turn or logged.queue or self._left_behind())

    @property
    def state(self) -> State:
        return self._feed.state

    def subscribe(self, listener: Callable[[Update], None]) -> Callable[[], None]:
        return self._feed.subscribe(listener)

    def transcript(self) -> Sequence[Item]:
        return self._feed.transcript()

    async def commands(self) -> Mapping[str, Command]:
        with self._ctx.lease() as gen:
            return await catalog.commands_in(gen, self.options.cwd)

    async def context(self) -> Mapping[str, int]:
        return await agent.context() if (agent := self._binding.agent) else {}

    async def idle(self) -> None:
        await self._idle.wait()

    # `Chat`

    @property
    def options(self) -> Options:
        return self._binding.options

    @options.setter
    def options(self, options: Options) -> None:
        self._binding.options = options
        self._feed.changed()

    async def agent(self) -> Agent:
        return await self._binding.get()

    async def switch(self, session_id: str | None) -> None:
        if self._tied_to:
            raise CommandError("Here the client picks the session. /clear forgets the conversation in this one.")
        self._withdraw(submission.id for submission in self._pending)  # they go to the next session
        if session_id is None:
            await self._binding.begin_afresh()
        else:
            for warning in (await self._binding.get(session_id, create=False)).session.warnings:
                self.notify(Notice(warning, "warning"))

    def show(self, text: str) -> None:
        self.notify(Notice(text))

    def table(self, rows: Iterable[Sequence[str]]) -> None:
        self.notify(Table(tuple(map(tuple, rows))))

    async def choose(self, title: str, options: Sequence[str]) -> int | None:
        if isinstance(self._answerer, Chooser):
            return await self._answerer.choose(title, options)
        self.show(f"{title} No menu can be shown here, so give the command an argument.")
        self.table((str(number), option) for number, option in enumerate(options, 1))
        return None

    def draft(self, text: str, *, images: Sequence[Image] = ()) -> None:
        self._feed.emit(Signal("draft", text, images=tuple(images)))

    def exit(self) -> None:
        self._feed.emit(Signal("exit"))

    # What a front end does

    def notify(self, item: Item) -> None:
        self._feed.emit(item)

    def submit(
        self,
        prompt: Prompt,
        *,
        steer: bool = False,
        commands: bool = True,
        mentions: bool = False,
        spec: TurnSpec | None = None,
    ) -> Submission:
        message = as_message(prompt)
        return self._start(message, partial(self._take, message, _How(steer, commands, mentions, spec=spec)))

    def enter(self, text: str) -> Submission:
        message = Message.user(text.encode(errors="replace").decode())
        if text.startswith("!"):
            return self._start(message, partial(self._run_shell, message.text))
        how = _How(steer=True, commands=True, mentions=True, known_only=True)
        return self._start(message, partial(self._take, message, how))

    def cancel(self) -> bool:
        for scope in self._pending.values():
            scope.cancel()
        if (agent := self._binding.agent) and agent.busy:
            agent.cancel()
            return True
        return self.busy

    def answer(self, id: str, answer: object) -> None:
        self._questions.answer(id, answer)

    async def rewind(self, turn: int) -> None:
        async with self._binding.using():
            agent = await self._binding.get()
            if agent.state.turn and not agent.busy:  # it was set aside for a question
                agent.cancel()
                await agent.drive()
            agent.session.rewind(turn)
            await flush(agent.session)

    @asynccontextmanager
    async def use(self, session_id: str | None = None, *, create: bool = True) -> AsyncIterator[Agent]:
        async with self._binding.using():
            yield await self._binding.get(session_id, create)

    async def view(self, session_id: str) -> None:
        await self._binding.view(session_id)
        logged = self._feed.logged
        with self._ctx.lease() as gen:
            sessions = Sessions(gen[SESSIONS])
        if logged.turn and not logged.due and not await sessions.in_use(session_id, self.options.cwd):
            self.submit(GO_ON)

    async def aclose(self) -> None:
        self._closed = True
        for scope in self._pending.values():
            scope.cancel()
        with anyio.CancelScope(shield=True):
            await self.idle()
            await self._binding.release()
            await self._tasks.wait()

    # A submission's way, in a task of its own

    def _start(self, message: Message, work: Callable[[Submission], Awaitable[None]]) -> Submission:
        submission, state = Submission(id=message.id), self.state
        if self._closed or len(self._pending) > MAX_WAITING:
            full = f"This session has {MAX_WAITING} prompts waiting. Let it catch up."
            self._fail(submission, CommandError("This conversation has been closed." if self._closed else full))
            submission.accepted.set()
            submission.done.set()
            return submission
        if not self._pending:
            state.since, self._idle = time.time(), Flag()
        elif message is not GO_ON:
            state.waiting[submission.id] = _first_text(message)
        self._pending[submission] = anyio.CancelScope()
        self._tasks.start(self._attend(submission, work))
        self._feed.changed()
        return submission

    async def _attend(self, submission: Submission, work: Callable[[Submission], Awaitable[None]]) -> None:
        scope, state = self._pending[submission], self.state
        try:
            with scope:
                try:
                    async with self._binding.using():
                        try:
                            await work(submission)
                        finally:
                            if not self._closed:  # else it stays in the log, for whoever opens that next
                                self._withdraw([submission.id])
                except (Exception, SystemExit) as error:  # as from a command that uses argparse
                    self._fail(submission, error)
                except anyio.get_cancelled_exc_class() as error:
                    await anyio.lowlevel.checkpoint_if_cancelled()
                    self._fail(submission, error)  # a plugin let out the cancellation of some task of its own
        finally:
            del self._pending[submission]
            submission.cancelled = scope.cancel_called
            self._held_back.discard(submission.id)
            self._stored.discard(submission.id)
            if submission.id not in self._feed.logged.inbox:
                state.waiting.pop(submission.id, None)
                self._feed.echoed.pop(submission.id, None)
            submission.accepted.set()
            submission.done.set()
            if not self._pending:
                state.since = None
                self._idle.set()
            self._feed.changed()

    async def _take(self, message: Message, how: _How, submission: Submission) -> None:
        if how.steer and self._turning and not catalog.split(_first_text(message)):
            with anyio.CancelScope(shield=True):  # a stop that comes right after it must not lose it
                message = await self._with_attachments(message, _first_text(message) if how.mentions else "")
                if await self._store(message, how):
                    return
            how = how._replace(mentions=False)
        async with self._intake:
            command = await self._command_in(message, submission, how.known_only) if how.commands else None
            if not command:
                message = await self._with_attachments(message, _first_text(message) if how.mentions else "")
                if await self._store(message, how):
                    return
            elif not command.anytime:
                await self._hold(message, how, command=True)
            submission.accepted.set()
        prompt: Message | None = message
        if command and command.anytime:
            prompt = await self._run_command(message, submission)
            if not prompt or await self._store(prompt, how):
                return
        async with self._line:
            if self._binding.agent and (left := self._left_behind()):
                submission.result = await self._take_up(left)
                if message is GO_ON:
                    return
            if self._was_seen_to(submission.id):
                return
            if command and not command.anytime:
                prompt = await self._run_command(message, submission)
            if prompt:
                submission.result = await self._turn(prompt, how.spec, submission)

    def _left_behind(self) -> list[Held]:
        """What an earlier process had acknowledged, and held back for a command."""
        return [held for id, held in self._feed.folded(HELD).items() if id not in self._held_back]

    async def _take_up(self, left: Sequence[Held]) -> TurnResult | None:
        result = await (await self._binding.get()).drive()
        for held in left:
            message, spec = Message.from_json(held["message"]), TurnSpec().with_json(held["spec"])
            submission = Submission(id=message.id)
            try:
                if prompt := await self._run_command(message, submission) if held["command"] else message:
                    result = await self._turn(prompt, spec if held["spec"] else None, submission)
            except (Exception, SystemExit) as error:
                self._fail(submission, error)
            self._withdraw([message.id])
        return result

    def _was_seen_to(self, id: str) -> bool:
        """Whether something that was ahead of it in line, such as `GO_ON`, has run it from the log."""
        state = agent.state if (agent := self._binding.agent) else self._feed.logged
        return id in self._stored and id not in state.queue and id not in self._feed.folded(HELD)

    @property
    def _turning(self) -> bool:
        agent = self._binding.agent
        return bool(agent and agent.busy and agent.state.turn)

    async def _command_in(self, message: Message, submission: Submission, known_only: bool) -> Command | None:
        if not (named := catalog.split(_first_text(message))):
            return None
        if not (command := (await self.commands()).get(named[0])):
            with self._ctx.lease() as gen:
                await gen.serial(COMMAND_MISSING, gen, self.options.cwd, named[0])
            command = (await self.commands()).get(named[0])
        if command:
            submission.command = named[0]
        elif known_only:
            self.notify(UserMessage(message.text))
            raise CommandError(f"There is no command /{named[0]}. /help lists them.")
        return command

    async def _store(self, message: Message, how: _How) -> bool:
        """Put *message* in the log, and say whether it has joined a running turn."""
        agent = await self._binding.get()
        joins = how.steer and self._turning
        if message is GO_ON:
            return False
        if (self._held_back or self._left_behind()) and not joins:
            await self._hold(message, how, command=False)
            return False
        await agent.submit(message, steer=joins, spec=how.spec)
        if message.id in agent.state.queue:
            self._stored.add(message.id)
        return joins and message.id not in self._stored

    async def _hold(self, message: Message, how: _How, *, command: bool) -> None:
        self._held_back.add(message.id)
        must_wait = len(self._pending) > 1 or self._left_behind()
        if must_wait and (agent := self._binding.agent):
            spec = how.spec.to_json() if how.spec else {}
            HOLD.append(agent.session, {"message": message.to_json(), "command": command, "spec": spec})
            self._stored.add(message.id)
            await flush(agent.session)

    async def _turn(self, message: Message, spec: TurnSpec | None, submission: Submission) -> TurnResult | None:
        await _let_sender_go_first()
        agent = await self._binding.get()
        self._held_back.discard(submission.id)
        ended = agent.session.last(Events.TURN_END)
        if message is not GO_ON:
            result = await agent.run(message, spec=spec)
        elif agent.state.turn or agent.state.due:
            return await agent.drive()
        else:
            result = await agent.run(None, spec=spec)
        if result.error and agent.session.last(Events.TURN_END) is ended:  # the log is full, but the user must hear
            reason = {"kind": "error", "error": {"message": str(result.error), "code": result.error.code}}
            self._feed.take(LogEvent(Events.TURN_END, -1, int(time.time() * 1000), {"reason": reason}))
        return result

    async def _run_command(self, message: Message, submission: Submission) -> Message | None:
        """Run it as it is now, which may be a reload later than when it was typed."""
        await _let_sender_go_first()
        line = _first_text(message)
        name, argument = catalog.split(line) or ("", "")
        self.state.waiting.pop(submission.id, None)
        self._feed.echo(submission.id, line)
        if self._withdraw([submission.id]):  # so that a crash never repeats it
            await flush((await self.agent()).session)
        with self._ctx.lease() as gen:
            if not (command := (await catalog.commands_in(gen, self.options.cwd)).get(name)):
                raise CommandError(f"The command /{name} has gone.")
            returned = await command.run(self, gen, argument)
        if not returned or returned is GO_ON:
            return GO_ON if returned else None
        prompt = as_message(returned)
        prompt = replace(prompt, id=submission.id, content=(*prompt.content, *message.content[1:]))
        return await self._with_attachments(prompt, returned if isinstance(returned, str) else "", typed=line)

    async def _run_shell(self, line: str, submission: Submission) -> None:
        from . import shell

        submission.command = "!"
        submission.accepted.set()
        self.state.waiting.pop(submission.id, None)
        self.notify(UserMessage(line))
        with self._ctx.lease() as gen:
            report = await shell.run(gen, self._feed, line[1:].strip(), self.options.cwd)
        notify((await self.agent()).session, report, source=SHELL)

    async def _with_attachments(self, message: Message, text: str, typed: str | None = None) -> Message:
        """Attach the files that *text* names. If a command wrote that, only those that the user *typed* are read."""
        if "@" not in text and not any(isinstance(block, Image) for block in message.content):
            return message
        from .attachments import Attacher

        with self._ctx.lease() as gen:
            attacher = Attacher(gen, self.options.cwd)
            message = await anyio.to_thread.run_sync(attacher.complete, message, text, typed or text)
        for warning in attacher.warnings:
            self.notify(Notice(warning, "warning"))
        return message

    def _withdraw(self, ids: Iterable[str]) -> bool:
        """Take these messages out of the log's waiting ones, and say whether any was there."""
        if not (agent := self._binding.agent):
            return False
        wanted = set(ids)
        queued = [id for id in agent.state.queue if id in wanted]
        held = [id for id in HELD.of(agent.session) if id in wanted]
        self._stored.difference_update(queued, held)
        with suppress(SessionError):  # a full disk, which the turn reports
            agent.withdraw(queued)
            if held:
                Events.WITHDRAWN.append(agent.session, {"ids": held})
        return bool(queued or held)

    def _fail(self, submission: Submission, error: BaseException) -> None:
        submission.error = _explain(error)
        self.notify(Notice(submission.error, "error"))

    def _wake(self) -> None:
        """Once those in line are done, give the model whatever turn background work has asked for."""

        async def drive(submission: Submission) -> None:
            async with self._line:
                submission.result = await (await self._binding.get()).drive()

        if not self._closed:
            self._start(GO_ON, drive)


async def _let_sender_go_first() -> None:
    """Whoever awaits `accepted` acknowledges it before anything comes of it."""
    await anyio.lowlevel.checkpoint()


def _first_text(message: Message) -> str:
    first = message.content[0] if message.content else None
    return first.text if isinstance(first, Text) else ""


def _explain(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, LlmError):
        return str(error) if error.code == "NO_MODEL" else f"{error.code}: {error}"
    if isinstance(error, CommandError | SessionError | ServiceError | CheckpointError | SandboxError):
        return str(error)
    return mask(f"A plugin failed with {type(error).__name__}: {error}")
