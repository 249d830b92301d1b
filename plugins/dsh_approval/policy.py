"""Row `approval`: applies the rules, asks the user where it must, and logs each decision."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel

from dsh_agent.seam import PROMPT
from dsh_core import Context, optional, plugin
from dsh_sessions.seam import Session

from ._rules import Rules, checked
from .seam import APPROVAL, PRESET, Answerer, ApprovalRequest, Decision, Preset

_Rules = tuple[Annotated[str, AfterValidator(checked)], ...]


class Config(BaseModel):
    policy: Literal["ask", "never"] | None = None
    allow: _Rules = ()
    ask: _Rules = ()
    deny: _Rules = ()


class Approvals:
    def __init__(self, row: str, never: bool, rules: Rules) -> None:
        self._row = row
        self._never = never
        self._rules = rules

    def notice(self, answerer: Answerer | None) -> str:
        if self._never or answerer is None:
            return "Approval is not available: do not set sandbox_permissions, since such a call is rejected."
        return (
            "If the sandbox blocks a needed step, retry with sandbox_permissions and a justification to ask the user."
        )

    async def decide(self, request: ApprovalRequest, session: Session, answerer: Answerer | None) -> Decision:
        verdict, why = self._rules.judge(request, session.info.cwd)
        call = {"callId": request.call_id, "tool": request.tool}
        grant = {"sessionId": session.info.id, "subject": request.subject, "escalation": request.escalation}

        def decided(outcome: str, by: str, refusal: str = "") -> Decision:
            details = {} if by == "default" else {"why": why, **grant}
            session.append("approval/decided", {**call, "outcome": outcome, "by": by, **details})
            return Decision(not refusal, refusal)

        if verdict == "deny":
            return decided("rejected", "rule", f"This call is not allowed: {why}. Do not try to get around that.")
        if request.escalation:
            why = f"it asks for the {request.escalation} sandbox"
        elif request.reason:
            why = request.reason.rstrip(".")
        elif verdict == "allow":
            return decided("allowed", "rule" if why else "default")

        needs = f"This {request.tool} call needs approval ({why})"
        if self._never:
            return decided("rejected", "policy", f"{needs}, and the approval policy is `never`, so it was rejected.")
        # Grants are read from the log, so they outlast reloads. A fork copies them, but under another id.
        granted = {"tool": request.tool, "outcome": "allowed-session", **grant}.items()
        if any(event.type == "approval/decided" and granted <= event.data.items() for event in session.events):
            return decided("allowed", "session")
        if answerer is None:
            refusal = f"{needs}, but approval is unavailable: there is nobody to ask. {self._remedy(request)}"
            _tell_user(refusal)
            return decided("unavailable", "policy", refusal)

        session.append("approval/asked", {**call, "why": why, **grant})
        try:
            answer = await answerer.approve(request)
        except Exception as error:
            return decided("unavailable", "policy", f"{needs}, but approval is unavailable: asking failed ({error}).")
        except BaseException:
            decided("cancelled", "user")
            raise
        if answer in ("once", "session"):
            return decided(f"allowed-{answer}", "user")
        return decided("rejected", "user", "The user rejected this call. Do not repeat it.")

    def _remedy(self, request: ApprovalRequest) -> str:
        if mode := request.escalation:
            return f"The user can allow it with --sandbox {mode}, or DSH_PERMISSION_MODE={mode}."
        if request.reason:
            return "The user can allow it from a front end that asks, such as the terminal chat."
        return f"The user can allow it by changing `allow` or `ask` in the config of row `{self._row}`."


def _tell_user(text: str) -> None:
    import logging

    logging.getLogger("dsh").warning("%s", text)


@plugin(provides=[APPROVAL], inject=[optional(PRESET)], config=Config)
def approval(ctx: Context, config: Config) -> None:
    """Decide whether each tool call may run."""
    never = (config.policy or (ctx.get(PRESET) or Preset()).approval) == "never"
    approvals = Approvals(ctx.id, never, Rules(config.allow, config.ask, config.deny))
    ctx.provide(APPROVAL, approvals)
    ctx.contribute(PROMPT, "approval", lambda gen, caller: approvals.notice(caller.answerer))
