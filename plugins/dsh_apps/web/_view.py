"""A conversation as pages see it. Any number of them can, and each is sent what it lacks."""

from __future__ import annotations

from contextlib import suppress
from time import monotonic

from dsh_agent.seam import in_force
from dsh_conversation.seam import STATUS, AgentUpdate, Conversation, Item, Signal, Update, UserMessage
from dsh_core import Generation
from dsh_sandbox.seam import SandboxError
from dsh_sessions.seam import Events, LogEvent, SessionInfo

from ..launch import running_jobs
from . import _frames, _options
from ._hub import Frame, Hub, Page
from ._markdown import Hide, pieces

RENDER_SECONDS = 0.02
"""A long history is sent in frames that each take this long to make."""


class View:
    def __init__(self, hub: Hub, conversation: Conversation, stored: SessionInfo | None = None) -> None:
        self.conversation = conversation
        self.title = stored.title if stored else ""
        self.parent = stored.parent if stored else None
        """The session whose subagent this is."""
        self._hub = hub
        self._defaults = self._settled = conversation.options
        """The options of a new session, and those that this one would have again if it were opened afresh."""
        self._steps = 0
        self._items: list[Item | Frame] = []
        self._shown_id = stored.id if stored else None
        self._version = 0
        """Raised whenever `_items` starts again."""
        self._plan = False
        self._draft: tuple[object, list[Frame]] = None, []
        conversation.subscribe(self._update)

    @property
    def pages(self) -> list[Page]:
        return [page for page in self._hub.pages if page.state.get("view") is self]

    @property
    def progress(self) -> object:
        """A value that changes whenever the conversation moves on."""
        return self, self._version, len(self._items), self.conversation.busy, self.conversation.options

    def has_work(self, gen: Generation) -> bool:
        conversation = self.conversation
        return bool(conversation.busy or conversation.state.subagents or running_jobs(gen, conversation))

    def show_on(self, page: Page) -> None:
        page.state.update(view=self, visit=page.state.get("visit", 0) + 1)

    def frame(self, page: Page, gen: Generation, hide: Hide) -> Frame:
        conversation, state = self.conversation, self.conversation.state
        frame = page.news(session=(conversation.id or "", page.state["visit"], self._version))
        if frame:
            page.state["sent"] = 0
        frame |= page.news(options=self._options(gen), about={"title": self.title, "parent": self.parent})
        choices = _options.chosen(self._settled, conversation.options)
        frame |= page.news(chosen={"session": conversation.id or "", "steps": self._steps, "choices": choices})
        if signals := page.state.pop("signals", None):
            frame["signals"] = signals
        deadline, fresh = monotonic() + RENDER_SECONDS, list[Frame]()
        for item in self._items[page.state["sent"] :]:
            fresh += [item] if isinstance(item, dict) else _frames.of_item(item, hide)
            page.state["sent"] += 1
            if monotonic() > deadline:
                page.wake.set()
                return frame | page.news(behind=True) | {"items": fresh}  # so the topics below are out of date
        turn = {"doing": state.doing, "since": state.since, "waiting": list(state.waiting.values())}
        frame |= page.news(
            behind=False,
            draft=self._rendered_draft(hide),
            asks=[_frames.of_ask(id, ask) for id, ask in state.questions.items()],
            turn=turn if conversation.busy else None,
            output=[{"id": id, "text": hide(text)} for id, text in state.output.items()],
            spent={"usage": state.usage.to_json(), "context": state.context, "window": state.window},
            background={"jobs": len(running_jobs(gen, conversation)), "subagents": len(state.subagents)},
            status=[hide(text) for text in self._status(gen) if text],
        )
        return frame | {"items": fresh} if fresh else frame

    def _options(self, gen: Generation) -> Frame:
        options = self.conversation.options
        with suppress(SandboxError, OSError, ValueError, TypeError):  # the next turn reports it
            options = in_force(gen, options)
        model = options.model or self.conversation.state.model
        return {"model": model, "plan": options.plan, "sandbox": options.sandbox, "ceiling": options.ceiling}

    def _status(self, gen: Generation) -> list[str]:
        texts = []
        for key, item in gen.contributions(STATUS).items():
            try:
                texts.append(str(item(self.conversation, gen) or ""))
            except Exception as error:
                texts.append(f"{key} failed: {error!r}")
        return texts

    def _rendered_draft(self, hide: Hide) -> list[Frame]:
        draft = self.conversation.state.draft
        key = len(self._items), [len(parts) for parts in draft.values()]
        if key != self._draft[0]:
            self._draft = key, [{"kind": kind, "pieces": pieces("".join(parts), hide)} for kind, parts in draft.items()]
        return self._draft[1]

    def _update(self, update: Update) -> None:
        match update:
            case Signal("switched" | "rewound"):
                self._start_again()
            case Signal("draft", text, images=images):
                self._signal({"draft": text, "images": _frames.image_urls(images)})
            case AgentUpdate(event=LogEvent(type=Events.TITLE, data=data), parent=None):
                self.title = data["title"]
            case AgentUpdate(event=LogEvent(type=Events.STEP_START), parent=None):
                self._settled = self.conversation.options
                self._steps += 1  # so that pages hear of it, even if they never saw the choices that it settles
            case AgentUpdate() | Signal():
                pass
            case _:
                self._items.append(update)
                if isinstance(update, UserMessage) and update.content:  # a command's line has none
                    self.title = self.title or update.text[:60]
        if not isinstance(update, AgentUpdate) or isinstance(update.event, LogEvent):
            self._note_plan()
        self._hub.wake()

    def _start_again(self) -> None:
        id, stored = self.conversation.id, self.conversation.transcript()
        if id != self._shown_id:
            self._signal({"session": id or "", "first": not (stored or self._shown_id)})
            self.title = next((item.text[:60] for item in stored if isinstance(item, UserMessage)), "")
            self.parent = None
        if stored or self._shown_id:  # else a new session has just been stored, and what commands showed can stay
            self._items, self._plan = list(stored), False
            self._version += 1
        if stored or not id:
            self._settled = self.conversation.options if stored else self._defaults
        self._shown_id = id

    def _note_plan(self) -> None:
        if self.conversation.options.plan != self._plan:
            self._plan = not self._plan
            self._items.append({"kind": "plan", "active": self._plan})

    def _signal(self, signal: Frame) -> None:
        for page in self.pages:
            page.state.setdefault("signals", []).append(signal)
