"""One session of an SDK client: DSH's acknowledgements, status and working folder, over a conversation."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TypedDict

from dsh_agent.seam import in_force
from dsh_conversation.seam import GO_ON, Conversation, Signal, Update
from dsh_core import Context
from dsh_llm.seam import Json, Message
from dsh_sandbox.seam import Mode
from dsh_sessions.seam import EventType
from dsh_wire.seam import RpcError

from .client import Client
from .params import Settings


class Moved(TypedDict):
    cwd: str


MOVED = EventType[Moved]("working-directory/change")
ACKNOWLEDGED = EventType[Json]("agent/inbox/spliced")
"""The official client waits for this event."""


class ClientSession:
    def __init__(self, ctx: Context, client: Client, id: str, conversation: Conversation) -> None:
        self.id = id
        self.conversation = conversation
        self.workspace = conversation.options.cwd
        """The folder that the client gave for writing in. Tools work in `cwd`."""
        self._ctx, self._client = ctx, client
        self._sandbox_inside: tuple[Mode | None] | None = None
        """While the session is confined for being outside its workspace, the mode to go back to."""
        self._running = False
        conversation.subscribe(self._update)

    @property
    def cwd(self) -> Path:
        return self.conversation.options.cwd

    @property
    def settings(self) -> Json:
        """The params of a `session/open` that gives another process this session as it is."""
        sandbox = self._sandbox_inside[0] if self._sandbox_inside else self.conversation.options.sandbox
        return {"sessionId": self.id, "cwd": str(self.workspace), "sandbox": sandbox}

    def configure(self, settings: Settings) -> None:
        self.workspace = settings.cwd or self.workspace
        self.move(settings.cwd or self.cwd, settings)

    def move(self, cwd: Path, settings: Settings | None = None) -> None:
        """The sandbox's workspace follows the working folder, and a move must not widen what can be written."""
        options = self.conversation.options
        if self._sandbox_inside:
            options, self._sandbox_inside = replace(options, sandbox=self._sandbox_inside[0]), None
        options = replace(settings.over(options) if settings else options, cwd=cwd if cwd.is_dir() else self.workspace)
        if not options.cwd.is_relative_to(self.workspace):
            with self._ctx.lease() as gen:
                if in_force(gen, options).sandbox == "workspace-write":
                    options, self._sandbox_inside = replace(options, sandbox="read-only"), (options.sandbox,)
        self.conversation.options = options

    async def prompt(self, message: Message, steer: bool) -> None:
        conversation = self.conversation
        async with conversation.use() as agent:
            self.move(self.cwd)  # the folder may have gone, or the configured mode changed
            target, start = "next-step" if steer and agent.busy else "next-turn", len(conversation.state.waiting)
            submission = conversation.submit(message, steer=steer, commands="commands" in self._client.wants)
            await submission.accepted.wait()
            if submission.error and not submission.command:
                raise RpcError(RpcError.FAILED, submission.error)
            inserted = [{"id": message.id, "role": "user"}]
            ACKNOWLEDGED.append(agent.session, {"target": target, "start": start, "inserted": inserted})
            self._report_running()

    def go_on(self) -> None:
        """Run what an earlier process had acknowledged."""
        self.conversation.submit(GO_ON)
        self._report_running()

    def _report_running(self) -> None:
        if not self._running:
            self._running = True
            self._client.status(self.id, "running")
        self._update(Signal("changed"))

    def _update(self, update: Update) -> None:
        self._client.tell(self.id, update)
        if self._running and not self.conversation.busy:
            self._running = False
            self._client.status(self.id, "idle")
