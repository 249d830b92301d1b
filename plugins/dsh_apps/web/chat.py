"""Row `web-chat`: sessions and turns for the page. A turn belongs to the server, and needs no page to go on."""

import asyncio
import logging
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

from dsh_agent.seam import AGENTS, Options
from dsh_core import Context, optional, plugin
from dsh_credentials.seam import CredentialError
from dsh_llm.seam import DEFAULT_MODEL, ROUTES, LlmError, Message
from dsh_sessions.seam import SESSIONS, LogEvent, SessionError
from dsh_skills.seam import SKILLS

from ..skills import invocable, using
from ._hub import CHAT, HUB, Command, Frame, Hub, Page, Refused
from ._run import Run
from ._transcript import items

MAX_LISTED = 200
MAX_WAITING = 20
RENDER_SECONDS = 0.02
"""A long history is sent in frames that each take this long to make."""


@dataclass(eq=False)
class Room:
    """A session that a page shows or a turn works on. Showing one takes no lock."""

    id: str
    events: Sequence[LogEvent] = ()
    latest: Run | None = None

    @property
    def run(self) -> Run | None:
        return self.latest if self.latest and not self.latest.over else None


@dataclass(slots=True)
class Desk:
    """What outlives a reload of this row."""

    options: Options = field(default_factory=Options)
    rooms: WeakValueDictionary[str, Room] = field(default_factory=WeakValueDictionary)


class WebChat:
    def __init__(self, ctx: Context, hub: Hub, desk: Desk) -> None:
        self._ctx = ctx
        self._hub = hub
        self._desk = desk
        self.commands: Mapping[str, Command] = {
            "sessions": self._sessions,
            "choices": self._choices,
            "open": self._open,
            "send": self._send,
            "stop": self._stop,
            "answer": self._answer,
        }

    def prefer(self, **options: Any) -> None:
        self._desk.options = replace(self._desk.options, **options)

    def stop_all(self) -> None:
        for run in self._runs().values():
            if run.agent:
                run.agent.cancel()

    def frame(self, page: Page) -> Frame:
        running = [
            {"id": id, "title": run.agent.session.info.title, "asking": bool(run.asks), "generation": run.generation}
            for id, run in self._runs().items()
            if run.agent
        ]
        room: Room = page.state.get("room") or Room("")
        frame = page.news(running=running, session=(room.id, page.state.get("visit")))
        deadline, fresh = monotonic() + RENDER_SECONDS, []
        for event in room.events[bisect_right(room.events, page.state.get("seq", -1), key=lambda e: e.seq) :]:
            fresh += items(event)
            page.state["seq"] = event.seq
            if monotonic() > deadline:
                page.wake.set()
                return frame | {"items": fresh}
        run = room.run
        frame |= page.news(
            draft=run.draft() if run else [],
            asks=[shown for shown, _ in run.asks.values()] if run else [],
            turn=run and {"doing": run.doing, "waiting": [text for _, text in run.waiting]},
        )
        return frame | ({"items": fresh} if fresh else {})

    async def _sessions(self, page: Page) -> list[Frame]:
        with _explained(), self._ctx.lease() as gen:
            found = await gen[SESSIONS].list(self._desk.options.cwd)
        return [{"id": s.id, "title": s.title, "updated": s.updated} for s in found if not s.parent][:MAX_LISTED]

    async def _choices(self, page: Page) -> Frame:
        options, models, model, problem = self._desk.options, [], "", ""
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
            skills = {name: skill.description for name, skill in (await invocable(gen, options.cwd)).items()}
        folder = options.cwd.name
        return {"models": models, "model": model, "problem": problem, "skills": skills, "folder": folder}

    async def _open(self, page: Page, session: str) -> None:
        """Show *session* from its start, or with an empty id, none."""
        room = self._desk.rooms.setdefault(session, Room(session))
        if session and not room.run:
            before = room.latest
            with _explained(), self._ctx.lease() as gen:
                events = await gen[SESSIONS].read(session, self._desk.options.cwd, warn=_warn)
            if room.latest is before:
                room.events = events
        _show(page, room)

    async def _send(self, page: Page, text: str, model: str = "", plan: bool = False) -> str:
        """Start a turn, or steer the running one. Gives the session's id."""
        if not text.strip():
            raise Refused("The message is empty.")
        with self._ctx.hold("a message from the page"):
            prompt = await self._prompt(text)
            shown = page.state.get("room")
            room: Room = shown if shown and shown.id else Room(f"session-{uuid4()}")
            options = replace(self._desk.options, model=model or self._desk.options.model, plan=plan)
            if prompt is None and (room.run or not room.events):
                raise Refused("There is nothing to compact yet, or a turn is still running.")
            if prompt and (run := room.run):
                if not run.agent or run.doing == "Compacting" or len(run.waiting) >= MAX_WAITING:
                    raise Refused("This session cannot take another message yet. Send it again in a moment.")
                run.agent.options = replace(run.agent.options, model=options.model)
                run.agent.steer(prompt)
                run.waiting.append((prompt.id, text))
                return room.id
            self._desk.rooms[room.id] = room
            room.latest, opened = Run(self._hub.wake), asyncio.get_running_loop().create_future()
            self._ctx.spawn(self._work, room, room.latest, prompt, options, opened)
            with _explained():
                await asyncio.shield(opened)
        if room is not shown:
            _show(page, room)
        return room.id

    async def _stop(self, page: Page) -> None:
        if agent := _running(page).agent:
            agent.cancel()

    async def _answer(self, page: Page, ask: str, answer: str | list[str]) -> None:
        _running(page).answer(ask, answer)

    async def _work(
        self, room: Room, run: Run, prompt: Message | None, options: Options, opened: asyncio.Future[None]
    ) -> None:
        """Run a turn, or with no *prompt*, a compaction."""
        options = replace(options, answerer=run)
        try:
            with self._ctx.hold(f"a turn of {room.id}"):
                with self._ctx.lease() as gen:
                    agents, stored = gen[AGENTS], await gen[SESSIONS].find(room.id, options.cwd)
                if stored and stored.parent:  # opening it would lift the limits that its parent set
                    raise Refused("This is a subagent's session. Write to the session that started it.")
                async with agents.open(room.id, options) as agent:
                    agent.options = options
                    run.agent, room.events = agent, agent.session.events
                    opened.set_result(None)
                    if prompt:
                        result = await agent.run(prompt, run.hear)
                        if result.error and not run.over:  # the log could not take the turn's end
                            _warn(str(result.error))
                    else:
                        run.doing = "Compacting"
                        if not await agent.compact():
                            _warn("There was nothing old enough to compact.")
        except Exception as error:
            if opened.done():
                _warn(str(error))
            else:
                opened.set_exception(error)
        finally:
            run.over, run.agent = True, None
            opened.cancel()
            self._hub.wake()

    async def _prompt(self, text: str) -> Message | None:
        """What the model is sent for *text*, which may name a skill. `None` for `/compact`."""
        first, *rest = text.split(maxsplit=1)
        if first == "/compact" and not rest:
            return None
        with self._ctx.lease() as gen:
            skill = (await invocable(gen, self._desk.options.cwd)).get(first[1:]) if first.startswith("/") else None
        return Message("user", using(skill, "".join(rest)), kind="user") if skill else Message.user(text)

    def _runs(self) -> dict[str, Run]:
        return {id: room.run for id, room in self._desk.rooms.items() if room.run}


def _show(page: Page, room: Room) -> None:
    page.state.update(room=room, seq=-1, visit=page.state.get("visit", 0) + 1)


def _running(page: Page) -> Run:
    room: Room = page.state.get("room") or Room("")
    if not room.run:
        raise Refused("No turn is running in this session.")
    return room.run


def _warn(text: str) -> None:
    logging.getLogger("dsh").warning("%s", text)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except SessionError as error:
        raise Refused(str(error)) from error


@plugin(provides=[CHAT], inject=[HUB], uses=[AGENTS, SESSIONS, DEFAULT_MODEL, optional(SKILLS)])
async def chat(ctx: Context) -> None:
    """The chat of `dsh web`."""
    ctx.provide(CHAT, WebChat(ctx, ctx[HUB], await ctx.keep(("web-rooms", ctx.id), Desk)))
