"""One run of the chat: it joins the screen to a conversation."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

import anyio
from prompt_toolkit.history import InMemoryHistory

from dsh_agent.seam import Role
from dsh_conversation.seam import GO_ON, AgentUpdate, Conversation, Signal, Update
from dsh_core import Context, Handover, Report, command_name, home
from dsh_llm.seam import DEFAULT_MODEL, LlmError, Text
from dsh_sessions.seam import Events, LogEvent

from ..launch import conversations, options_from, options_from_json, options_to_json, running_jobs, session_from
from .images import ImageMarks
from .paint import one_line, plain
from .questions import Questions
from .screen import Screen
from .status import status_items
from .transcript import TranscriptView
from .typing_aids import Completions, PrivateHistory

_CHANGE_THE_STATUS = (Events.STEP_END, Events.PLAN_MODE, Events.NOTICE)


class TerminalChat:
    _conversation: Conversation
    _transcript: TranscriptView

    def __init__(self, ctx: Context, history: bool, reasoning: bool, quiet: float) -> None:
        self._ctx = ctx
        self._reasoning = reasoning
        kept = PrivateHistory(home() / "chat-history.v1") if history else InMemoryHistory()
        self._screen = Screen(kept, Completions(Path.cwd(), self._summaries), quiet)
        self._marks = ImageMarks()
        self._stale = anyio.Event()
        self._status = ""
        self._refused = self._handing_over = False

    async def run(self, args: argparse.Namespace, handover: Handover) -> None:
        """Chat until the user leaves, or a successor takes over. Raises `SessionError` if the session cannot open."""
        screen, given = self._screen, handover.state
        options = options_from_json(given["options"]) if given else replace(options_from(args), plan=args.plan)
        session_id = given["session"] if given else await session_from(self._ctx, args)
        service = await conversations(self._ctx)
        conversation = self._conversation = service.open(replace(options, answerer=Questions(screen)), resident=True)
        self._transcript = TranscriptView(screen, conversation.state, self._reasoning)
        screen.submit, screen.interrupt, screen.expand = self._enter, conversation.cancel, self._transcript.expand
        screen.live, screen.status = self._transcript.live, lambda: self._status
        try:
            async with aclosing(conversation):
                warnings = await self._open(session_id)
                if given:
                    screen.draft(given["draft"])
                else:
                    screen.print(plain(f"dsh in {options.cwd}", "bold"), plain("/help lists commands and keys.", "dim"))
                    self._transcript.replay(conversation.transcript())
                screen.print(*(plain(warning, "yellow") for warning in warnings))
                conversation.subscribe(self._update)
                await self._take_keys(args, handover)
        finally:
            self._transcript.end_stream()
            if conversation.id and conversation.transcript() and not self._handing_over:
                screen.print_rows(["", f"To resume: {command_name()} --session-id {shlex.quote(conversation.id)}"])
            screen.flush()
        if self._handing_over:
            options = conversation.options
            handover.give({"session": conversation.id, "options": options_to_json(options), "draft": screen.typed})

    async def _open(self, session_id: str | None) -> Sequence[str]:
        """Gives the session's warnings."""
        if session_id is None:
            return ()
        async with self._conversation.use(session_id) as agent:
            return agent.session.warnings

    async def _take_keys(self, args: argparse.Namespace, handover: Handover) -> None:
        def started() -> None:
            tasks.start_soon(self._keep_status)
            tasks.start_soon(self._leave_for_successor, handover)
            if self._conversation.unfinished:
                self._conversation.submit(GO_ON)
            if handover.state:
                return
            if args.resume == "":
                self._conversation.enter("/resume")
            if task := " ".join(args.task).strip():
                self._conversation.enter(task)
            else:
                tasks.start_soon(self._check_model)

        async with anyio.create_task_group() as tasks:
            await self._screen.run(started)
            tasks.cancel_scope.cancel()

    def _enter(self, typed: str) -> None:
        text, images = self._marks.split(typed)
        if images:
            self._conversation.submit([Text(text), *images] if text else images, steer=True, mentions=True)
        else:
            self._conversation.enter(typed)

    def _update(self, update: Update) -> None:
        match update:
            case Signal("draft", text, images=images):
                self._screen.draft(self._marks.before(text, images))
            case Signal("exit"):
                self._screen.exit()
            case Signal("switched"):
                self._transcript.replay(self._conversation.transcript())
            case Signal("changed"):
                self._stale.set()
            case AgentUpdate(event=LogEvent(type=type)) if type in _CHANGE_THE_STATUS:
                self._stale.set()
        self._transcript.update(update)
        self._screen.redraw()

    async def _leave_for_successor(self, handover: Handover) -> None:
        await handover.wanted.wait()
        while self._conversation.busy:
            await self._conversation.idle()
        with self._ctx.lease() as gen:
            if jobs := [*running_jobs(gen, self._conversation), *self._conversation.state.subagents]:
                self._screen.print(plain(f"dsh restarts to take a change, which ends {', '.join(jobs)}.", "yellow"))
        self._handing_over = True
        self._screen.exit()

    async def _check_model(self) -> None:
        """With no model, say at once how to set one."""
        options = self._conversation.options
        with self._ctx.lease() as gen:
            try:
                await gen[DEFAULT_MODEL].choose(gen, options.model or Role.of(gen, options).model)
            except LlmError as error:
                self._transcript.failure(error.code, str(error))

    async def _summaries(self) -> Mapping[str, str]:
        return {name: command.summary for name, command in (await self._conversation.commands()).items()}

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
                    items = await status_items(self._conversation, gen)
                refused = ["last change not applied: /reload"] if self._refused else []
                self._status = one_line(" · ".join(items + refused), 400)
            self._screen.redraw()
            with anyio.move_on_after(0.125 if self._conversation.busy else None):  # the spinner turns
                await self._stale.wait()
