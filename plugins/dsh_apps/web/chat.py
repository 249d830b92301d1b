"""Row `web-chat`: what the page can ask of its conversation. A turn belongs to the server, and needs no page."""

from collections.abc import Mapping
from contextlib import aclosing, suppress

import anyio.to_thread

from dsh_agent.seam import AGENTS, Options
from dsh_approval.seam import Denial
from dsh_conversation.seam import CONVERSATIONS
from dsh_core import Context, mask, optional, plugin
from dsh_credentials.seam import CredentialError
from dsh_llm.seam import DEFAULT_MODEL, ROUTES, LlmError
from dsh_sessions.seam import SESSIONS
from dsh_skills.seam import SKILLS

from .. import file_names
from ..seam import PANELS
from ._built_in_panels import BUILT_IN
from ._hub import CHAT, HUB, Command, Frame, Hub, Page, Refused
from ._panels import Panels
from ._secrets import hider
from ._sending import Sending
from ._session_list import SessionList
from ._view import View
from ._views import Kept, Views, explained


class WebChat:
    def __init__(self, ctx: Context, hub: Hub, kept: Kept) -> None:
        self.views = Views(ctx, hub, kept)
        self.aclose = kept.aclose
        self._ctx = ctx
        self._kept = kept
        self._panels = Panels(ctx)
        sending, sessions = Sending(ctx, kept, self.views), SessionList(ctx, kept, self.views)
        self.commands: Mapping[str, Command] = {
            "sessions": sessions.newest,
            "rename": sessions.rename,
            "delete": sessions.delete,
            "open": self.views.open,
            "choices": self._choices,
            "files": self._files,
            "choose": sending.choose,
            "upload": sending.upload,
            "send": sending.send,
            "outcome": sending.outcome,
            "stop": self._stop,
            "answer": self._answer,
            "panel": self._panels.open,
        }

    def prefer(self, options: Options) -> None:
        self._kept.options = options

    async def keep_with(self, ctx: Context) -> None:
        """Keep the conversations and the flags' options as long as *ctx*, even while this row is disabled."""
        await ctx.keep(_key(self._ctx), lambda: self._kept)

    async def idle(self) -> None:
        while busy := [view.conversation for view in self._kept.views if view.conversation.busy]:
            await busy[0].idle()

    def frame(self, page: Page) -> Frame:
        running = [
            {"id": one.id, "title": view.title, "asking": bool(one.state.questions), "generation": one.state.generation}
            for view in self._kept.views
            if (one := view.conversation).busy and one.id
        ]
        frame = page.news(run=self._kept.run, running=running)
        shown: View | None = page.state.get("view")
        if not shown:
            return frame  # a page that has connected again keeps what it shows until it has opened its session
        with self._ctx.lease() as gen:
            return frame | shown.frame(page, gen, hider(gen)) | self._panels.frame(page, shown, gen)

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
                problem = mask(str(error))
            found = await skills.list(gen, options.cwd) if (skills := gen.get(SKILLS)) else {}
        commands = await (await self.views.shown_on(page)).conversation.commands()
        return {
            "models": models,
            "model": model,
            "problem": problem,
            "skills": {name: skill.description for name, skill in found.items() if skill.user_invocable},
            "commands": {name: command.summary for name, command in commands.items() if name not in found},
            "folder": options.cwd.name,
        }

    async def _files(self, page: Page, typed: str) -> list[str]:
        return await anyio.to_thread.run_sync(file_names.matching, self._kept.options.cwd, typed)

    async def _stop(self, page: Page) -> None:
        if not (await self.views.shown_on(page)).conversation.cancel():
            raise Refused("No turn is running in this session.")

    async def _answer(self, page: Page, ask: str, answer: str | int | list[str] | None, reason: str = "") -> None:
        with explained():
            denial = Denial(reason) if answer == "deny" and reason.strip() else None
            (await self.views.shown_on(page)).conversation.answer(ask, denial or answer)


def _key(ctx: Context) -> tuple[str, str]:
    return "web-views", ctx.id


@plugin(
    provides=[CHAT], inject=[HUB], uses=[AGENTS, SESSIONS, DEFAULT_MODEL, optional(CONVERSATIONS), optional(SKILLS)]
)
async def chat(ctx: Context) -> None:
    """The chat of `dsh web`."""
    service = WebChat(ctx, ctx[HUB], await ctx.keep(_key(ctx), lambda: aclosing(Kept())))
    ctx.provide(CHAT, service)
    for name, panel in BUILT_IN.items():
        ctx.contribute(PANELS, name, panel)
    ctx.spawn(service.views.tidy)
