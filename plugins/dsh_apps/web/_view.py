"""A conversation as pages see it. Any number of them can, and each is sent what it lacks."""

from __future__ import annotations

from time import monotonic

from dsh_conversation.seam import AgentUpdate, Conversation, Item, Signal, Update, UserMessage
from dsh_sessions.seam import Events, LogEvent, SessionInfo

from . import _frames
from ._hub import Frame, Hub, Page
from ._markdown import pieces

RENDER_SECONDS = 0.02
"""A long history is sent in frames that each take this long to make."""


class View:
    def __init__(self, hub: Hub, conversation: Conversation, stored: SessionInfo | None = None) -> None:
        self.conversation = conversation
        self.title = stored.title if stored else ""
        self.is_subagent = bool(stored and stored.parent)
        self._hub = hub
        self._items: list[Item | Frame] = []
        self._shown_id = conversation.id
        self._version = 0
        """Raised whenever `_items` starts again."""
        self._plan = False
        self._draft: tuple[object, list[Frame]] = None, []
        conversation.subscribe(self._update)

    @property
    def pages(self) -> list[Page]:
        return [page for page in self._hub.pages if page.state.get("view") is self]

    def show_on(self, page: Page) -> None:
        page.state.update(view=self, visit=page.state.get("visit", 0) + 1)

    def frame(self, page: Page) -> Frame:
        conversation, state = self.conversation, self.conversation.state
        frame = page.news(session=(conversation.id or "", page.state["visit"], self._version))
        if frame:
            page.state["sent"] = 0
        frame |= page.news(model=conversation.options.model or state.model)
        deadline, fresh = monotonic() + RENDER_SECONDS, list[Frame]()
        for item in self._items[page.state["sent"] :]:
            fresh += [item] if isinstance(item, dict) else _frames.of_item(item)
            page.state["sent"] += 1
            if monotonic() > deadline:
                page.wake.set()
                return frame | {"items": fresh}
        turn = {"doing": state.doing, "since": state.since, "waiting": list(state.waiting.values())}
        frame |= page.news(
            draft=self._rendered_draft(),
            asks=[_frames.of_ask(id, ask) for id, ask in state.questions.items()],
            turn=turn if conversation.busy else None,
            output=[{"id": id, "text": text} for id, text in state.output.items()],
            spent={"usage": state.usage.to_json(), "context": state.context, "window": state.window},
        )
        more = {"items": fresh, "signals": page.state.pop("signals", [])}
        return frame | {name: value for name, value in more.items() if value}

    def _rendered_draft(self) -> list[Frame]:
        draft = self.conversation.state.draft
        key = len(self._items), [len(parts) for parts in draft.values()]
        if key != self._draft[0]:
            self._draft = key, [{"kind": kind, "pieces": pieces("".join(parts))} for kind, parts in draft.items()]
        return self._draft[1]

    def _update(self, update: Update) -> None:
        match update:
            case Signal("switched" | "rewound"):
                self._start_again()
            case Signal("draft", text):
                self._signal({"draft": text})
            case AgentUpdate(event=LogEvent(type=Events.TITLE, data=data), parent=None):
                self.title = data["title"]
            case AgentUpdate() | Signal():
                pass
            case _:
                self._items.append(update)
                if isinstance(update, UserMessage):
                    self.title = self.title or update.text[:60]
        if not isinstance(update, AgentUpdate) or isinstance(update.event, LogEvent):
            self._note_plan()
        self._hub.wake()

    def _start_again(self) -> None:
        id, stored = self.conversation.id, self.conversation.transcript()
        if id != self._shown_id:
            self._signal({"session": id or ""})
        if stored or self._shown_id:  # else a new session has just been stored, and what commands showed can stay
            self._items, self._plan = list(stored), False
            self._version += 1
        self._shown_id = id

    def _note_plan(self) -> None:
        if self.conversation.options.plan != self._plan:
            self._plan = not self._plan
            self._items.append({"kind": "plan", "active": self._plan})

    def _signal(self, signal: Frame) -> None:
        for page in self.pages:
            page.state.setdefault("signals", []).append(signal)
