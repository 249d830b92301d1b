"""One run of the chat: it takes what the user sends to a turn or a command, and keeps the status line true."""

from __future__ import annotations

import re
import shlex
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import count

import anyio
from prompt_toolkit.history import InMemoryHistory
from rich.table import Table

from dsh_agent.seam import AGENTS, Agent, AgentEvent, Options, Prompt
from dsh_core import Context, Generation, Report, ServiceError, home
from dsh_llm.seam import DEFAULT_MODEL, ROUTES, LlmError, Message, Text
from dsh_sandbox.seam import POLICY
from dsh_sessions.seam import LogEvent, SessionError

from ..seam import COMMANDS, CommandError
from ..skills import invocable, using
from .paint import plain
from .questions import Questions
from .screen import Screen
from .transcript import Transcript
from .typing_aids import Completions, PrivateHistory, mentioned

_COMMAND = re.compile(r"/([\w:-]+)(?:\s+(.*))?", re.DOTALL)


class Conversation:
    def __init__(self, ctx: Context, options: Options, history: bool, reasoning: bool, quiet: float) -> None:
        self._ctx = ctx
        kept = PrivateHistory(home() / "chat-history.v1") if history else InMemoryHistory()
        self._screen = screen = Screen(kept, Completions(options.cwd, self._summaries), quiet)
        self._transcript = Transcript(screen, reasoning)
        self._questions = Questions(screen)
        self._options = replace(options, answerer=self._questions)
        self._agent: Agent | None = None
        self._opening = anyio.Lock()
        self._session = AsyncExitStack()
        self._queue: deque[tuple[str, str | Message]] = deque()
        self._tickets = map(str, count())
        self._serving = self._refused = False
        self._work: list[anyio.CancelScope] = []
        self._stale = anyio.Event()
        self._status = ""
        self._cost = self._cost_before_turn = 0.0
        self.choose, self.draft, self.exit = self._questions.choose, screen.draft, screen.exit
        screen.submit, screen.interrupt = self._submit, self._interrupt
        screen.live, screen.status = self._transcript.live, lambda: self._status

    async def run(self, session_id: str | None, task: str) -> None:
        """Chat until the user leaves. Raises `SessionError` if *session_id* cannot be opened."""

        def started() -> None:
            self._tasks.start_soon(self._keep_status)
            if task.strip():
                self._submit(task)
            else:
                self._tasks.start_soon(self._check_model)

        self._screen.print(plain(f"dsh in {self._options.cwd}", "bold"), plain("/help lists commands and keys.", "dim"))
        if session_id is not None:
            await self._open(session_id, create=True)
        try:
            async with anyio.create_task_group() as self._tasks:
                await self._screen.run(started)
                self._tasks.cancel_scope.cancel()
        finally:
            self._transcript.end_stream()
            if self._agent and self._agent.session.history:
                self._screen.print_rows(["", f"To resume: dsh --session-id {shlex.quote(self._agent.id)}"])
            self._screen.flush()
            with anyio.CancelScope(shield=True):
                await self._session.aclose()

    # What commands see: `Chat`

    @property
    def options(self) -> Options:
        return self._agent.options if self._agent else self._options

    @options.setter
    def options(self, options: Options) -> None:
        self._options = options
        if self._agent:
            self._agent.options = options

    async def agent(self) -> Agent:
        async with self._opening:
            return self._agent or await self._open(None, create=True)

    async def switch(self, session_id: str | None) -> None:
        self._options = replace(self.options, plan=False)
        if session_id is None:
            await self._session.aclose()
            self._agent, self._cost = None, 0.0
        else:
            await self._open(session_id, create=False)

    def show(self, text: str) -> None:
        self._screen.print(plain(text))

    def table(self, rows: Iterable[Sequence[str]]) -> None:
        grid = Table.grid(padding=(0, 2))
        for row in rows:
            grid.add_row(*(plain(cell, "" if index else "cyan") for index, cell in enumerate(row)))
        for column in grid.columns:
            column.overflow = "fold"
        self._screen.print(grid)

    # Sessions

    async def _open(self, session_id: str | None, create: bool) -> Agent:
        with self._ctx.lease() as gen:
            agents = gen[AGENTS]
        stack = AsyncExitStack()
        agent = await stack.enter_async_context(agents.open(session_id, self._options, create=create))
        stack.push_async_callback(agents.release, agent.id)
        stack.callback(agent.subscribe(self._event))
        before, self._session, self._agent = self._session, stack, agent
        with anyio.CancelScope(shield=True):
            await before.aclose()
        self._cost = sum(_cost(event) for event in agent.session.events if event.type == "turn/end")
        self._transcript.replay(agent.session)
        self._screen.print(*(plain(warning, "yellow") for warning in agent.session.warnings))
        return agent

    def _event(self, event: AgentEvent) -> None:
        if isinstance(event, LogEvent):
            if event.type == "turn/start":
                self._cost_before_turn = self._cost
            elif event.type == "turn/end":  # its sum has the subagents' and compactions' share too
                self._cost = self._cost_before_turn + _cost(event)
            elif event.type == "step/end":
                self._cost += _cost(event)
            if event.type in ("step/end", "plan/mode"):
                self._stale.set()
        self._transcript.event(event)

    # What the user sends

    def _submit(self, text: str) -> None:
        text = text.encode(errors="replace").decode()
        match = _COMMAND.fullmatch(text)
        with self._ctx.lease() as gen:
            command = gen.contributions(COMMANDS).get(match[1]) if match else None
        if match and command and command.anytime and self._serving:
            self._tasks.start_soon(self._beside, text)
        else:
            self._send(text, text if match else self._message(text))

    def _message(self, prompt: Prompt) -> Message:
        if isinstance(prompt, str):
            prompt = (Text(prompt), *mentioned(prompt, self._options.cwd))
        return prompt if isinstance(prompt, Message) else Message("user", tuple(prompt), kind="user")

    def _send(self, typed: str, item: str | Message) -> None:
        """Steer the running turn with a message; or else queue it, or a command line."""
        if self._transcript.turning and self._agent and isinstance(item, Message):
            self._transcript.waiting[item.id] = typed
            self._agent.steer(item)
            return
        self._transcript.waiting[ticket := next(self._tickets)] = typed
        self._queue.append((ticket, item))
        if not self._serving:
            self._serving = True
            self._tasks.start_soon(self._serve)

    async def _serve(self) -> None:
        while self._queue:
            ticket, item = self._queue.popleft()
            self._transcript.echo(self._transcript.waiting.pop(ticket))
            with self._working():
                if message := await self._command(item) if isinstance(item, str) else item:
                    await self._turn(message)
        self._serving = False

    async def _beside(self, line: str) -> None:
        self._transcript.echo(line)
        with self._working():
            if message := await self._command(line):
                self._send(line, message)

    async def _check_model(self) -> None:
        """With no model, say at once how to set one."""
        with self._working(), self._ctx.lease() as gen:
            await gen[DEFAULT_MODEL].choose(gen, self.options.model)

    async def _turn(self, message: Message) -> None:
        with self._ctx.lease() as gen:
            await gen[DEFAULT_MODEL].choose(gen, self.options.model)  # with no model, no session is begun
        try:
            result = await (await self.agent()).run(message)
        finally:
            self._transcript.turning = False
        if result.error:
            raise result.error

    async def _command(self, line: str) -> Message | None:
        name, *rest = line[1:].split(maxsplit=1)
        with self._ctx.lease() as gen:
            if command := gen.contributions(COMMANDS).get(name):
                prompt = await command.run(self, gen, "".join(rest))
            elif skill := (await invocable(gen, self._options.cwd)).get(name):
                prompt = using(skill, "".join(rest))
            else:
                raise CommandError(f"There is no command /{name}. /help lists them.")
        return self._message(prompt) if prompt else None

    async def _summaries(self) -> Mapping[str, str]:
        with self._ctx.lease() as gen:
            commands = {name: command.summary for name, command in gen.contributions(COMMANDS).items()}
            skills = await invocable(gen, self._options.cwd)
        return commands | {name: skill.description for name, skill in skills.items() if name not in commands}

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Ctrl-C ends the block, and so does a failure, which is shown. The chat goes on either way."""
        with anyio.CancelScope() as scope:
            self._work.append(scope)
            if self._transcript.since is None:
                self._transcript.since = time.monotonic()
            self._stale.set()
            try:
                yield
            except Exception as error:
                self._screen.print("", plain(_explain(error), "red"))
            finally:
                self._work.remove(scope)
                if not self._work:
                    self._transcript.since = None
                self._stale.set()

    def _interrupt(self) -> bool:
        if not self._work:
            return False
        self._work[-1].cancel()
        while self._queue:
            self._transcript.waiting.pop(self._queue.pop()[0])
        return True

    # The status line

    def reported(self, report: Report) -> None:
        if report.kind in ("reload", "refused"):
            self._refused = report.kind == "refused"
        self._stale.set()

    async def _keep_status(self) -> None:
        self._stale.set()
        while True:
            if self._stale.is_set():
                self._stale = anyio.Event()
                with self._ctx.lease() as gen:
                    self._status = " · ".join(await self._measure(gen))
            self._screen.redraw()
            with anyio.move_on_after(0.125 if self._work else None):  # the spinner turns
                await self._stale.wait()

    async def _measure(self, gen: Generation) -> list[str]:
        options, parts = self.options, ["no model"]
        with suppress(Exception):  # whatever is wrong, the next turn reports it
            choice = await gen[DEFAULT_MODEL].choose(gen, options.model)
            parts = [f"{choice.provider}/{choice.model}"]
            sizes = dict(await self._agent.context()) if self._agent else {}
            window = (
                sizes.pop("window", 0) or gen.contributions(ROUTES)[choice.provider].model(choice.model).context_window
            )
            parts.append(f"{sum(sizes.values()) / window:.0%} of {window / 1000:.0f}k")
        parts.append(f"${self._cost:.{4 if 0 < self._cost < 0.1 else 2}f}")
        if options.plan:
            parts.append("plan mode")
        elif policies := gen.get(POLICY):
            with suppress(Exception):
                parts.append(policies.resolve(gen, options.cwd, options.sandbox).mode)
        return [*parts, f"gen {gen.number}" + " · last change not applied: /reload" * self._refused]


def _cost(event: LogEvent) -> float:
    return float(event.data.get("usage", {}).get("cost", 0))


def _explain(error: Exception) -> str:
    if isinstance(error, LlmError):
        return f"{error}\nIn this chat, /model chooses one." if error.code == "NO_MODEL" else f"{error.code}: {error}"
    if isinstance(error, CommandError | SessionError | ServiceError):
        return str(error)
    return f"A plugin failed with {type(error).__name__}: {error}"
