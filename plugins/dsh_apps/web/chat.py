"""Row `web-chat`: what the page can ask of its conversation. A turn belongs to the server, and needs no page."""

from collections.abc import Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass, field, replace

import anyio

from dsh_agent.seam import AGENTS, Options
from dsh_approval.seam import Denial
from dsh_conversation.seam import CONVERSATIONS, CommandError
from dsh_core import Context, optional, plugin
from dsh_credentials.seam import CredentialError
from dsh_llm.seam import DEFAULT_MODEL, ROUTES, LlmError
from dsh_sessions.seam import SESSIONS, SessionError, SessionInfo
from dsh_skills.seam import SKILLS

from ..launch import conversations, running_jobs
from ._hub import CHAT, HUB, Command, Frame, Hub, Page, Refused
from ._view import View

MAX_LISTED = 200
COMMAND_SECONDS = 0.25
"""A command that fails within this time is refused, so that its text stays in the input box."""
TIDY_SECONDS = 2


@dataclass(slots=True)
class Kept:
    """What outlives a reload of this row."""

    options: Options = field(default_factory=Options)
    views: list[View] = field(default_factory=list)

    async def aclose(self) -> None:
        views, self.views = self.views, []
        for view in views:
            await view.conversation.aclose()


class WebChat:
    def __init__(self, ctx: Context, hub: Hub, kept: Kept) -> None:
        self._ctx = ctx
        self._hub = hub
        self._kept = kept
        self.aclose = kept.aclose
        self.commands: Mapping[str, Command] = {
            "sessions": self._sessions,
            "choices": self._choices,
            "open": self._open,
            "send": self._send,
            "stop": self._stop,
            "answer": self._answer,
        }

    def prefer(self, options: Options) -> None:
        self._kept.options = options

    async def idle(self) -> None:
        while busy := [view.conversation for view in self._kept.views if view.conversation.busy]:
            await busy[0].idle()

    def frame(self, page: Page) -> Frame:
        running = [
            {"id": one.id, "title": view.title, "asking": bool(one.state.questions), "generation": one.state.generation}
            for view in self._kept.views
            if (one := view.conversation).busy and one.id
        ]
        shown: View | None = page.state.get("view")
        nothing: Frame = {"session": ("", 0, 0), "draft": [], "asks": [], "turn": None}
        return page.news(running=running) | (shown.frame(page) if shown else page.news(**nothing))

    async def tidy(self) -> None:
        """Close each conversation that no page shows and that has no work, which frees its session."""
        while True:
            await anyio.sleep(TIDY_SECONDS)
            while view := next(filter(self._is_unwanted, self._kept.views), None):
                self._kept.views.remove(view)
                await view.conversation.aclose()

    def _is_unwanted(self, view: View) -> bool:
        conversation = view.conversation
        with self._ctx.lease() as gen:
            return not (
                view.pages or conversation.busy or conversation.state.subagents or running_jobs(gen, conversation)
            )

    async def _sessions(self, page: Page) -> list[Frame]:
        with _explained(), self._ctx.lease() as gen:
            found = await gen[SESSIONS].list(self._kept.options.cwd)
        return [{"id": s.id, "title": s.title, "updated": s.updated} for s in found if not s.parent][:MAX_LISTED]

    async def _choices(self, page: Page) -> Frame:
        options, models, model, problem = self._kept.options, [], "", ""
        with self._ctx.lease() as gen:
            for name, route in gen.contributions(ROUTES).items():
                with suppress(CredentialError, LlmError):  # it is explained if this provider is the default
                    if await route.configured(gen):
                        models += [f"{name}/{info.id}" for info in route.models()]
            try:
                choice = await gen[DEFAULT_MODEL].choose(gen, options.model)
                model = f"{choice.provider}/{choice.model}"
            except LlmError as error:
                problem = str(error)
            found = await skills.list(gen, options.cwd) if (skills := gen.get(SKILLS)) else {}
        commands = await (await self._view_of(page)).conversation.commands()
        return {
            "models": models,
            "model": model,
            "problem": problem,
            "skills": {name: skill.description for name, skill in found.items() if skill.user_invocable},
            "commands": {name: command.summary for name, command in commands.items() if name not in found},
            "folder": options.cwd.name,
        }

    async def _open(self, page: Page, session: str) -> None:
        """Show *session* from its start, or with an empty id, a new one."""
        if view := next((view for view in self._kept.views if view.conversation.id == session), None):
            view.show_on(page)
            return
        with _explained(), self._ctx.lease() as gen:
            view = await self._new_view(await gen[SESSIONS].find(session, self._kept.options.cwd) if session else None)
            if session:
                await view.conversation.view(session)
        self._kept.views.append(view)
        view.show_on(page)

    async def _send(self, page: Page, text: str, model: str = "", plan: bool = False) -> str:
        """Start a turn, steer the running one, or run a command. Gives the session's id, if there is one yet."""
        if not text.strip():
            raise Refused("The message is empty.")
        view = await self._view_of(page)
        if view.is_subagent:
            raise Refused("This is a subagent's session. Write to the session that started it.")
        conversation = view.conversation
        options = replace(conversation.options, model=model or conversation.options.model)
        with _explained():
            conversation.options = options if conversation.busy else replace(options, plan=plan)
        submission = conversation.enter(text)
        await submission.accepted.wait()
        if submission.command:
            with anyio.move_on_after(COMMAND_SECONDS):
                await submission.done.wait()
        if submission.error:
            raise Refused(submission.error)
        return conversation.id or ""

    async def _stop(self, page: Page) -> None:
        if not (await self._view_of(page)).conversation.cancel():
            raise Refused("No turn is running in this session.")

    async def _answer(self, page: Page, ask: str, answer: str | int | list[str] | None, reason: str = "") -> None:
        with _explained():
            denial = Denial(reason) if answer == "deny" and reason.strip() else None
            (await self._view_of(page)).conversation.answer(ask, denial or answer)

    async def _view_of(self, page: Page) -> View:
        if page.state.get("view") not in self._kept.views:
            await self._open(page, "")
        view: View = page.state["view"]
        return view

    async def _new_view(self, stored: SessionInfo | None) -> View:
        service = await conversations(self._ctx)
        return View(self._hub, service.open(self._kept.options, remote=True), stored)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (SessionError, CommandError) as error:
        raise Refused(str(error)) from error


@plugin(
    provides=[CHAT], inject=[HUB], uses=[AGENTS, SESSIONS, DEFAULT_MODEL, optional(CONVERSATIONS), optional(SKILLS)]
)
async def chat(ctx: Context) -> None:
    """The chat of `dsh web`."""
    service = WebChat(ctx, ctx[HUB], await ctx.keep(("web-views", ctx.id), lambda: aclosing(Kept())))
    ctx.provide(CHAT, service)
    ctx.spawn(service.tidy)
