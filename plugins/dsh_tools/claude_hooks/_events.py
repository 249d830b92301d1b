"""When each of Claude Code's events happens here, and what a hook's answer to it does."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dsh_agent.seam import Turn
from dsh_approval.seam import APPROVAL, ApprovalRequest
from dsh_core import Generation
from dsh_llm.seam import LlmError, Message, Text
from dsh_sessions.seam import Events

from .._hook_command import CLAUDE_NAMES, about_call, matching_name, parse_answer, run_hook
from ..seam import Caller, Invocation, ToolError, ToolResult
from ._file import Hook

_KIND = "hook"
_MAX_CONTEXT = 10_000
_TELLS_THE_MODEL = ("SessionStart", "SubagentStart", "UserPromptSubmit")
"""The events whose hooks' plain output is context."""


@dataclass
class _Verdict:
    """What the hooks of one event said, together."""

    blocked: str = ""
    asks: str = ""
    context: list[str] = field(default_factory=list)
    arguments: dict[str, Any] | None = None
    halted: bool = False


@dataclass
class Hooks:
    """The hooks in force for one agent at one moment."""

    hooks: Sequence[Hook]
    gen: Generation
    caller: Caller
    env: Mapping[str, str]
    max_complaint: int
    warn: Callable[[str], None]

    async def session_start(self, source: str) -> None:
        event = "SubagentStart" if self._is_subagent else "SessionStart"
        self._tell_model(await self._fire(event, None if self._is_subagent else source, source=source))

    async def prompt_submit(self, key: str) -> None:
        """Show the hooks each prompt that the model has not answered. One that they block never reaches it."""
        if self._is_subagent:
            return
        session, fresh = self.caller.session, list[tuple[int, Message]]()
        for seq, message in reversed(session.history):
            if message.role == "assistant" or seq <= self.caller.state.get(key, -1):
                break
            if message.kind == "user":
                fresh.insert(0, (seq, message))
        for seq, message in fresh:
            verdict = await self._fire("UserPromptSubmit", None, prompt=message.text)
            self.caller.state[key] = seq
            if verdict.blocked:
                stand_in = Message.user("[A hook withheld a message of the user's.]", _KIND)
                session.append(Events.USER_MESSAGE, stand_in.to_json(), (seq, seq))
                raise LlmError("BLOCKED_BY_HOOK", f"A hook blocked this prompt: {verdict.blocked}")
            self._tell_model(verdict)

    async def before_call(self, call: Invocation) -> Invocation:
        verdict = await self._fire("PreToolUse", call.name, call.cwd, **_about(call))
        if verdict.blocked:
            raise ToolError(f"A hook blocked this call: {verdict.blocked}")
        if verdict.arguments is not None:
            call = replace(call, arguments=verdict.arguments)
        if verdict.asks:
            await self._confirm(call, verdict.asks)
        if verdict.context:  # it goes with the result, since no message may stand between a call and that
            self.caller.state.setdefault(f"{_KIND}/{call.call_id}", []).extend(verdict.context)
        return call

    async def after_call(self, call: Invocation, result: ToolResult) -> ToolResult:
        notes = self.caller.state.pop(f"{_KIND}/{call.call_id}", [])
        if not result.is_error and not self.caller.cancel:
            response = {"success": True, "stdout": result.text, "text": result.text}
            verdict = await self._fire("PostToolUse", call.name, call.cwd, **_about(call), tool_response=response)
            notes += filter(None, (verdict.blocked, *verdict.context))
        return replace(result, content=(*result.content, *(Text(f"\n[hook] {note}") for note in notes)))

    async def stop(self) -> str | None:
        """What to tell the model, if a hook wants it to go on."""
        turn = Turn.of(self.caller)
        event = "SubagentStop" if self._is_subagent else "Stop"
        verdict = await self._fire(
            event, None, stop_hook_active=bool(turn.continuations), last_assistant_message=turn.text
        )
        return f"A hook asks you to go on: {verdict.blocked}" if verdict.blocked and not verdict.halted else None

    @property
    def _is_subagent(self) -> bool:
        turn = self.caller.state.get("turn")
        return bool(turn and turn.agent.options.parent)

    def _tell_model(self, verdict: _Verdict) -> None:
        if verdict.context:
            message = Message.user("A hook adds:\n" + "\n\n".join(verdict.context), _KIND)
            Events.USER_MESSAGE.append(self.caller.session, message.to_json())

    async def _confirm(self, call: Invocation, reason: str) -> None:
        caller, subject = self.caller, str(call.arguments.get("command") or call.arguments.get("file_path") or "")
        request = ApprovalRequest(caller.session.info.id, call.call_id, call.name, call.arguments, subject, reason)
        decision = await call.gen[APPROVAL].decide(request, caller.session, caller.answerer)
        if not decision.allowed:
            raise ToolError(decision.reason or "The call was not approved.")

    async def _fire(self, event: str, subject: str | None, cwd: Path | None = None, /, **fields: object) -> _Verdict:
        """Run, in order, the hooks of *event* whose matcher takes *subject*, until one blocks."""
        verdict, given = _Verdict(), {"hook_event_name": event, "transcript_path": "", **fields}
        for hook in self.hooks:
            if hook.event != event or (subject is not None and not matching_name(hook.matcher, subject)):
                continue
            folder = cwd or self.caller.cwd
            status, answer, complaint = await run_hook(
                hook.command, given, self.gen, self.caller, folder, self.env, hook.seconds
            )
            named = f"The {event} hook `{hook.command}`"
            if status is None:
                self.warn(f"{named} did not finish within {hook.seconds:g} s, and was passed over.")
            elif status == 2 and not event.endswith("Start"):
                verdict.blocked = complaint[:_MAX_CONTEXT] or "it gave no reason."
            elif status:
                self.warn(f"{named} exited with {status}, and was passed over. {complaint[: self.max_complaint]}")
            else:
                try:
                    self._heed(event, answer, verdict)
                except ValueError as error:
                    self.warn(f"{named} was passed over: {error}")
            if verdict.blocked:
                break
            if verdict.arguments is not None:
                given["tool_input"] = verdict.arguments
        return verdict

    def _heed(self, event: str, answer: str, verdict: _Verdict) -> None:
        said = parse_answer(answer)
        reason = said.get("permissionDecisionReason") or said.get("reason") or said.get("stopReason")
        verdict.halted = said.get("continue") is False
        if verdict.halted or said.get("decision") == "block" or said.get("permissionDecision") == "deny":
            verdict.blocked = str(reason or "it gave no reason.")
        elif said.get("permissionDecision") == "ask":
            verdict.asks = str(reason or "A hook asks for it.")
        if verdict.halted:
            self.warn(f"A {event} hook ended the turn: {verdict.blocked}")
            if event != "UserPromptSubmit" and not event.endswith("Stop"):
                self.caller.cancel.set()
        if isinstance(said.get("updatedInput"), dict):
            verdict.arguments = said["updatedInput"]
        if said.get("systemMessage"):
            self.warn(f"A {event} hook says: {said['systemMessage']}")
        plain = answer if event in _TELLS_THE_MODEL and not answer.startswith("{") else ""
        if context := said.get("additionalContext") or plain:
            verdict.context.append(str(context)[:_MAX_CONTEXT])


def _about(call: Invocation) -> dict[str, object]:
    """*call* as Claude Code would describe it: by its name for the tool, and with an absolute path."""
    if isinstance(path := call.arguments.get("file_path"), str):
        call = replace(call, arguments={**call.arguments, "file_path": str(call.path(path))})
    return about_call(call, CLAUDE_NAMES.get(call.name, (call.name,))[0])
