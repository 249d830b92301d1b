"""Row `approval`: applies the rules, asks the user where it must, and logs each decision."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel

from dsh_agent.seam import AGENT_STATE, PROMPT
from dsh_core import CHECKS, Context, Finding, Generation, Restriction, optional, plugin
from dsh_llm.seam import Json, ToolSpec
from dsh_sandbox.seam import POLICY
from dsh_sessions.seam import Events, EventType, Fold, Session
from dsh_tools.seam import OFFER, Caller, unknown_tool

from . import _grants
from ._rules import Rules, checked, parse
from .seam import APPROVAL, PRESET, Answerer, ApprovalRequest, Decision, Denial, Preset

_Rules = tuple[Annotated[str, AfterValidator(checked)], ...]
_ASKED = EventType[Json]("approval/asked")
_GRANTS = Fold(list[Json], rewinds=False)
"""What the user has allowed for the session. It is their choice, so a rewind leaves it."""


@_GRANTS.on(Events.APPROVAL_DECIDED)
def _remember(grants: list[Json], decision: Json) -> None:
    if decision.get("outcome") == "allowed-session":
        grants.append(decision)


class Config(BaseModel):
    policy: Literal["ask", "never"] | None = None
    """Whether a call that needs approval goes to the user, or is rejected unasked; by default as the preset says."""
    allow: _Rules = ()
    """Calls that run unasked, each as `TOOL` or `TOOL(PATTERN)`."""
    ask: Annotated[_Rules, Restriction()] = ()
    """Calls that need approval."""
    deny: Annotated[_Rules, Restriction()] = ()
    """Calls that never run."""


class Approvals:
    def __init__(self, row: str, never: bool, rules: Rules) -> None:
        self._row = row
        self.asks = not never
        self._rules = rules

    def notice(self, gen: Generation, caller: Caller) -> str:
        if gen.get(POLICY) is None:
            return ""
        if not self.asks or caller.answerer is None or caller.ceiling == "read-only":
            return "Approval is not available: a call that sets sandbox_permissions is rejected."
        return (
            "If the sandbox refuses a needed step, ask the user: retry with a justification, and sandbox_permissions "
            "set to one more folder's path or, failing that, danger-full-access."
        )

    def offer(
        self, gen: Generation, caller: Caller, specs: Sequence[ToolSpec], next: Callable[..., Sequence[ToolSpec]]
    ) -> Sequence[ToolSpec]:
        return next(gen, caller, [spec for spec in specs if not self._rules.always_denies(spec.name)])

    async def decide(self, request: ApprovalRequest, session: Session, answerer: Answerer | None) -> Decision:
        cwd, grants = session.info.cwd, _granted(session)
        verdict, why = self._rules.judge(request, cwd)
        rule = why if verdict == "ask" else ""
        call = {"callId": request.call_id, "tool": request.tool}

        def decided(outcome: str, by: str, refusal: str = "", **more: str) -> Decision:
            details = {} if by == "default" else {"why": why, **_grants.identity(request), **more}
            Events.APPROVAL_DECIDED.append(session, {**call, "outcome": outcome, "by": by, **details})
            folders = _grants.opened(_granted(session)) if self.asks else ()
            return Decision(not refusal, refusal, folders=folders, instead="folder" in more)

        if verdict == "deny":
            return decided("rejected", "rule", f"This call is not allowed: {why}. Do not try to get around that.")
        if request.opens:
            why = f"it asks to write in {request.opens}"
        elif request.escalation:
            why = f"it asks for the {request.escalation} sandbox"
        elif request.reason:
            why = request.reason.rstrip(".")
        elif verdict == "allow":
            return decided("allowed", "rule" if why else "default")

        needs = f"This {request.tool} call needs approval ({why})"
        is_wider = request.escalation or request.opens
        retry = " If it may not need that, leave sandbox_permissions out." if is_wider else ""
        if not self.asks:
            refusal = f"{needs}, and the approval policy is `never`, so it was rejected."
            return decided("rejected", "policy", refusal + retry)
        if _grants.covers(grants, request, rule, cwd):
            return decided("allowed", "session")
        if not rule and _grants.needs_no_more(grants, request, cwd):
            return replace(decided("allowed", "session"), instead=True)
        if answerer is None:
            refusal = f"{needs}, but approval is unavailable: there is nobody to ask. {self._remedy(request)}"
            _tell_user(refusal)
            return decided("unavailable", "policy", refusal + retry)

        request = _grants.with_offers(request, cwd)
        offers = {name: offer for name, offer in (("prefix", request.prefix), ("folder", request.folder)) if offer}
        _ASKED.append(session, {**call, "why": why, **_grants.identity(request), **offers})
        try:
            answer = await answerer.approve(request)
        except Exception as error:
            return decided("unavailable", "policy", f"{needs}, but approval is unavailable: asking failed ({error}).")
        except BaseException:
            still_open = any(q.call_id == request.call_id for q in AGENT_STATE.of(session).questions.values())
            if not still_open:  # else the turn is only set aside until the answer comes
                decided("cancelled", "user")
            raise
        if isinstance(answer, Denial) and (reason := answer.reason.strip()):
            return decided("rejected", "user", f"The user rejected this call, and said: {reason}", reason=reason)
        if answer in ("once", "session"):
            return decided(f"allowed-{answer}", "user")
        if isinstance(answer, str) and answer in offers:
            return decided("allowed-session", "user", **{answer: offers[answer], "rule": rule})
        return decided("rejected", "user", "The user rejected this call. Do not repeat it.")

    def _remedy(self, request: ApprovalRequest) -> str:
        if request.opens:
            return "The user can allow it by listing the folder in `writableRoots` on row `sandbox-policy`."
        if mode := request.escalation:
            return f"The user can allow it with --sandbox {mode}, or DSH_PERMISSION_MODE={mode}."
        if request.reason:
            return "The user can allow it from a front end that asks, such as the terminal chat."
        return f"The user can allow it by changing `allow` or `ask` in the config of row `{self._row}`."


def _granted(session: Session) -> list[Json]:
    return [grant for grant in _GRANTS.of(session) if grant.get("sessionId") == session.info.id]


def _tell_user(text: str) -> None:
    import logging

    logging.getLogger("dsh").warning("%s", text)


def _unknown_tools(config: Config, gen: Generation) -> Iterator[Finding]:
    for key, rules in (("allow", config.allow), ("ask", config.ask), ("deny", config.deny)):
        for index, text in enumerate(rules):
            if problem := unknown_tool(gen, parse(text).tool):
                yield Finding(problem, path=(key, index))


@plugin(provides=[APPROVAL], inject=[optional(PRESET)], config=Config)
def approval(ctx: Context, config: Config) -> None:
    """Decide whether each tool call may run."""
    never = (config.policy or (ctx.get(PRESET) or Preset()).approval) == "never"
    approvals = Approvals(ctx.id, never, Rules(config.allow, config.ask, config.deny))
    ctx.provide(APPROVAL, approvals)
    ctx.contribute(PROMPT, "approval", approvals.notice)
    ctx.contribute(CHECKS, ctx.id, partial(_unknown_tools, config))
    if config.deny:
        ctx.on(OFFER, approvals.offer)
