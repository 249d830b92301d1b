"""One session of an editor: its prompts, modes and updates, over a conversation."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from dsh_agent.seam import Options, Progress, TurnResult, in_force, modes_up_to
from dsh_approval.seam import ApprovalRequest
from dsh_conversation.seam import AgentUpdate, Call, Conversations, Notice, Signal, Update, fenced
from dsh_core import Context
from dsh_llm.seam import Image, Json, ReasoningDelta, Text, TextDelta
from dsh_sandbox.seam import MODES
from dsh_sessions.seam import Events, LogEvent
from dsh_tools.seam import TOOLS
from dsh_wire.seam import RpcError

from ..stdio import Peer
from .questions import Questions
from .updates import Updates, chunk, notice, text_content

AUTH_REQUIRED = -32000
_NO_KEY = ("MISSING_CREDENTIAL", "NO_MODEL")
_MODES = {
    "plan": ("Plan", "Look and plan, and change nothing until you approve"),
    "read-only": ("Read only", "Ask before any change"),
    "workspace-write": ("Edit the project", "Ask before changing anything outside it"),
    "danger-full-access": ("Full access", "No sandbox"),
}
_STOPS = {"completed": "end_turn", "aborted": "cancelled", "max-tokens": "max_tokens", "blocked": "refusal"}


class EditorSession:
    def __init__(
        self, ctx: Context, peer: Peer, service: Conversations, id: str, options: Options, has_forms: bool
    ) -> None:
        self.id = id
        self._ctx, self._peer = ctx, peer
        questions = Questions(peer, id, has_forms, self._asking)
        self.conversation = service.open(replace(options, answerer=questions), session_id=id)
        self._updates = Updates(options.cwd, self._kind_of)
        self._unshown: deque[str] = deque(maxlen=20)
        self._told_mode = ""
        self._told_commands: list[Json] = []
        self.conversation.subscribe(lambda update: self._tell(self._translate(update)))

    def warn(self, text: str) -> None:
        """Editors show updates only in a turn, so between turns this waits for the next."""
        if self.conversation.busy:
            self._tell([notice(text)])
        else:
            self._unshown.append(text)

    async def replay(self, title: str) -> None:
        for item in self.conversation.transcript():
            self._tell(self._updates.stored(item))
            await self._peer.caught_up()
        if title:
            self._tell([{"sessionUpdate": "session_info_update", "title": title}])

    async def prompt(self, blocks: list[Text | Image]) -> Json:
        self._tell(map(notice, self._unshown))
        self._unshown.clear()
        submission = self.conversation.submit(blocks)
        await submission.done.wait()
        if submission.cancelled:
            return {"stopReason": "cancelled"}
        if submission.error and not submission.command:
            raise RpcError(RpcError.FAILED, submission.error)
        await self.offer_commands()  # a reload or the turn itself may have changed them
        return _response(submission.result) if submission.result else {"stopReason": "end_turn"}

    async def offer_commands(self) -> None:
        commands: list[Json] = [
            {"name": name, "description": command.summary, "input": {"hint": command.usage} if command.usage else None}
            for name, command in (await self.conversation.commands()).items()
            if name not in ("new", "resume")  # the editor picks the session
        ]
        if commands != self._told_commands:
            self._told_commands = commands
            self._tell([{"sessionUpdate": "available_commands_update", "availableCommands": commands}])

    def mode(self) -> str:
        options = self._in_force()
        return "plan" if options.plan else options.sandbox or "read-only"

    def modes(self) -> Json:
        self._told_mode = self.mode()
        modes = [{"id": id, "name": name, "description": about} for id, (name, about) in self._offered().items()]
        return {"currentModeId": self._told_mode, "availableModes": modes}

    def _offered(self) -> dict[str, tuple[str, str]]:
        """The modes, but for those that are looser than the session may be."""
        return {id: _MODES[id] for id in ("plan", *modes_up_to(self._in_force().ceiling))}

    def _in_force(self) -> Options:
        with self._ctx.lease() as gen:
            return in_force(gen, self.conversation.options)

    async def set_mode(self, mode: object) -> None:
        offered = self._offered()
        if not isinstance(mode, str) or mode not in offered:
            raise RpcError(RpcError.INVALID_PARAMS, f"There is no mode {mode!r}. The modes are: {', '.join(offered)}.")
        async with self.conversation.use():
            options, self._told_mode = self.conversation.options, mode
            sandbox = mode if mode in MODES else options.sandbox
            self.conversation.options = replace(options, sandbox=sandbox, plan=mode == "plan")

    def _tell(self, updates: Iterable[Json]) -> None:
        for update in updates:
            self._peer.notify("session/update", {"sessionId": self.id, "update": update})

    def _translate(self, update: Update) -> Iterator[Json]:
        state = self.conversation.state
        match update:
            case AgentUpdate(event=TextDelta(text=text), parent=None):
                yield chunk("agent_message", text)
            case AgentUpdate(event=ReasoningDelta(text=text), parent=None):
                yield chunk("agent_thought", text)
            case AgentUpdate(session_id, Progress(call_id)):
                if (call := self._running(session_id, call_id)) and (output := state.output.get(call.id)):
                    so_far = {"status": "in_progress", "content": [text_content(fenced(output))]}
                    yield {"sessionUpdate": "tool_call_update", "toolCallId": call.id, **so_far}
            case AgentUpdate(event=LogEvent(type=Events.STEP_END), parent=None) if state.context and state.window:
                yield {"sessionUpdate": "usage_update", "used": state.context, "size": state.window}
            case AgentUpdate(event=LogEvent(type=Events.TITLE, data=data), parent=None):
                yield {"sessionUpdate": "session_info_update", "title": data["title"]}
            case AgentUpdate(event=LogEvent(type=Events.PLAN_MODE), parent=None) | Signal("changed"):
                if self.conversation.busy and (mode := self.mode()) != self._told_mode:
                    self._told_mode = mode
                    yield {"sessionUpdate": "current_mode_update", "currentModeId": mode}
            case AgentUpdate() | Signal():
                pass
            case Notice(text) if not self.conversation.busy:
                self.warn(text)
            case _:
                yield from self._updates.live(update)

    def _running(self, session_id: str, call_id: str) -> Call | None:
        calls = self.conversation.state.calls.values()
        return next((call for call in calls if (call.session_id, call.call_id) == (session_id, call_id)), None)

    def _asking(self, request: ApprovalRequest) -> Json:
        """The arguments are the request's, since a hook may have changed those that the model wrote."""
        running = self._running(request.session_id, request.call_id)
        call = Call(
            id=running.id if running else request.call_id,
            call_id=request.call_id,
            session_id=request.session_id,
            name=request.tool,
            arguments=json.dumps(request.arguments),
        )
        return self._updates.asking(call, request)

    def _kind_of(self, name: str) -> str:
        with self._ctx.lease() as gen:
            return tool.kind if (tool := gen.contributions(TOOLS).get(name)) else "other"


def _response(result: TurnResult) -> Json:
    if (error := result.error) and result.reason == "error":
        raise RpcError(AUTH_REQUIRED if error.code in _NO_KEY else RpcError.FAILED, f"{error.code}: {error}")
    usage = result.usage
    return {
        "stopReason": "max_turn_requests"
        if error and result.reason == "blocked"
        else _STOPS.get(result.reason, "end_turn"),
        "usage": {
            "totalTokens": usage.prompt + usage.output,
            "inputTokens": usage.input,
            "outputTokens": usage.output,
            "thoughtTokens": usage.reasoning,
            "cachedReadTokens": usage.cache_read,
            "cachedWriteTokens": usage.cache_write,
        },
    }
