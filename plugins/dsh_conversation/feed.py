"""What a conversation tells its front end: items as they happen, and the state to draw."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import TypeVar

from dsh_agent.seam import AGENT_STATE, Agent, AgentEvent, AgentState, Progress
from dsh_core import Context
from dsh_llm.seam import BlockStart, ReasoningDelta, TextDelta, Usage
from dsh_sessions.seam import Events, Fold, LogEvent, Session, unrewound

from .seam import RENDERERS, AddedContext, AgentUpdate, Call, Item, Signal, State, Update, UserMessage
from .transcript import Transcript

T = TypeVar("T")
OUTPUT_TAIL = 8000
"""How many characters of a running call's output are kept."""
_END_A_DRAFT = (Events.ASSISTANT_MESSAGE, Events.LLM_RETRY, Events.STEP_START, Events.STEP_END, Events.TURN_END)
_CHANGE_THE_TOTALS = (
    Events.TURN_END,
    Events.COMPACTION_END,
    Events.SUBAGENT_START,
    Events.SUBAGENT_END,
    Events.PLAN_MODE,
    Events.REWIND,
)


class Feed:
    def __init__(self, ctx: Context) -> None:
        self.state = State()
        self.session_id = ""
        self.events: Sequence[LogEvent] = ()
        self.seq = -1
        """Of the last event that was taken."""
        self.imagined = False
        """Whether `events` ends with some that the log lacks."""
        self.echoed: dict[str, str] = {}
        """By message id, the command line that the message came from, while that is in view to stand for it."""
        self._ctx = ctx
        self._session: Session | None = None
        self._transcript = Transcript("")
        self._subagents: dict[str, Transcript] = {}
        self._steering: list[str] = []
        """The ids of the messages that were in the log, waiting for a step, when it was loaded."""
        self._listeners: tuple[Callable[[Update], None], ...] = ()

    def subscribe(self, listener: Callable[[Update], None]) -> Callable[[], None]:
        def stop() -> None:
            self._listeners = tuple(other for other in self._listeners if other is not listener)

        self._listeners += (listener,)
        return stop

    def emit(self, update: Update) -> None:
        if isinstance(update, Call):
            update = self._rendered(update)
            self._track(update)
        for listener in self._listeners:
            try:
                listener(update)
            except Exception:
                logging.getLogger("dsh").exception("A front end could not show a %s.", type(update).__name__)

    def echo(self, message_id: str, line: str) -> None:
        """Show a command's line. A prompt that it sends is not shown as the user's, unless the view starts again."""
        self.echoed[message_id] = line
        self.emit(UserMessage(line))

    def changed(self) -> None:
        self.emit(Signal("changed"))

    @property
    def logged(self) -> AgentState:
        return self.folded(AGENT_STATE)

    def folded(self, fold: Fold[T]) -> T:
        return fold.of(self._session) if self._session else fold.over(self.events)

    def transcript(self) -> list[Item]:
        transcript = Transcript(self.session_id)
        items = (item for event in unrewound(self.events) for item in transcript.add(event))
        return [self._rendered(item) if isinstance(item, Call) else item for item in items]

    def load(self, session_id: str, events: Sequence[LogEvent], session: Session | None = None) -> None:
        """Start again from a whole log."""
        if events or self.session_id:  # else a new session has just been stored, and what is in view stays
            self.echoed.clear()
        self.session_id, self.events, self._session = session_id, events, session
        self.seq, self.imagined = events[-1].seq if events else -1, False
        self._transcript, state = Transcript(session_id), self.state
        state.draft, state.calls, state.output = {}, {}, {}
        state.model, state.context, state.window, state.generation = "", 0, 0, 0
        for type in (Events.REQUEST_CONTEXT, Events.STEP_END):
            if last := next((event for event in reversed(events) if event.type == type), None):
                self._note(last)
        self._note_totals()
        self._note_steering()
        since_last_turn = list(takewhile(lambda event: event.type != Events.TURN_END, reversed(events)))
        for event in reversed(since_last_turn):
            self._note(event)
            self._transcript.add(event)
        state.calls = {call.id: call for call in self._transcript.running.values()}
        self.emit(Signal("switched"))

    def detach(self) -> list[LogEvent]:
        """Go on from a copy of the events so far, which the caller adds to."""
        self._session, self.events = None, (copy := list(self.events))
        return copy

    def carry_on(self, session: Session) -> None:
        """Go on from an open log of the session that is shown."""
        if self.imagined:
            return self.load(self.session_id, session.events, session)
        self._session, self.events = session, session.events
        for event in reversed(list(takewhile(lambda event: event.seq > self.seq, reversed(session.events)))):
            self.take(event)

    def take(self, event: AgentEvent) -> None:
        state = self.state
        if isinstance(event, TextDelta):
            state.draft.setdefault("text", []).append(event.text)
        elif isinstance(event, ReasoningDelta):
            state.draft.setdefault("reasoning", []).append(event.text)
        elif isinstance(event, BlockStart):
            state.doing = {"text": "Writing", "reasoning": "Thinking"}.get(event.kind, f"Preparing {event.name}")
        elif isinstance(event, Progress):
            self._note_progress(self._transcript, event)
        elif isinstance(event, LogEvent):
            self.seq = max(self.seq, event.seq)
            self._note(event)
        self.emit(AgentUpdate(self.session_id, event))
        if isinstance(event, LogEvent):
            self._emit_items(event)

    def take_from_subagent(self, child: Agent, event: AgentEvent) -> None:
        parent = child.options.parent or self.session_id
        if child.id not in self._subagents and getattr(event, "type", "") == Events.TURN_START:
            above = self._subagents.get(parent, self._transcript)
            self._subagents[child.id] = Transcript(child.id, above.depth + 1)
        if not (transcript := self._subagents.get(child.id)):
            return
        if isinstance(event, Progress):
            self._note_progress(transcript, event)
        self.emit(AgentUpdate(child.id, event, parent))
        if isinstance(event, LogEvent):
            for item in transcript.add(event):
                if isinstance(item, Call):
                    self.emit(item)
            if event.type == Events.TURN_END:
                del self._subagents[child.id]

    def add_output(self, id: str, text: str) -> None:
        self.state.output[id] = (self.state.output.get(id, "") + text)[-OUTPUT_TAIL:]

    def _emit_items(self, event: LogEvent) -> None:
        line = self.echoed.pop(event.data.get("id", ""), None) if event.type == Events.USER_MESSAGE else None
        for item in self._transcript.add(event):
            if line is None or not isinstance(item, UserMessage):
                self.emit(item)
            elif item.text.split() != line.split():
                self.emit(AddedContext(line.split()[0], item.text))
        if event.type == Events.REWIND:
            self.echoed.clear()
            self.emit(Signal("rewound"))

    def _note(self, event: LogEvent) -> None:
        state, data = self.state, event.data
        if event.type in _END_A_DRAFT:
            state.draft, state.doing, state.generation = {}, "Working", 0
        if event.type in _CHANGE_THE_TOTALS:
            self._note_totals(usage=event.type == Events.TURN_END or not self.logged.turn)
        with suppress(LookupError, TypeError, AttributeError):  # the transcript reports a malformed event
            match event.type:
                case Events.STEP_START:
                    state.generation = data["generation"]
                case Events.STEP_END:
                    usage = Usage.from_json(data["usage"])
                    state.usage += usage
                    state.context = usage.prompt + usage.output or state.context
                case Events.REQUEST_CONTEXT:
                    state.model, state.window = f"{data['provider']}/{data['model']}", data["contextWindow"]
                case Events.USER_MESSAGE:
                    state.waiting.pop(data["id"], None)
                case Events.REWIND:
                    self._note_steering()
                case Events.COMPACTION_START:
                    state.doing = "Compacting"
                case Events.COMPACTION_END:
                    state.doing = "Working"
                case Events.TURN_END:
                    state.calls = {id: call for id, call in state.calls.items() if call.depth}

    def _note_totals(self, usage: bool = True) -> None:
        """The log's total leaves out the open turn, whose steps are added as they end."""
        logged = self.logged
        self.state.plan, self.state.subagents = logged.plan, set(logged.subagents)
        if usage:
            self.state.usage = logged.usage

    def _note_steering(self) -> None:
        """A turn that was cut off leaves its steering for the next, so the user must see that it still waits."""
        logged, waiting = self.logged, self.state.waiting
        for id in self._steering:
            waiting.pop(id, None)
        self._steering = [id for id in logged.inbox if id not in logged.notices]
        waiting |= {id: logged.inbox[id].text for id in self._steering}

    def _note_progress(self, transcript: Transcript, progress: Progress) -> None:
        call = transcript.running.get(progress.call_id)
        if call and not call.child:  # a subagent's steps are calls of their own
            self.add_output(call.id, progress.text)

    def _track(self, call: Call) -> None:
        if call.status == "running":
            self.state.calls[call.id] = call
        else:
            self.state.calls.pop(call.id, None)
            self.state.output.pop(call.id, None)

    def _rendered(self, call: Call) -> Call:
        if call.status != "done":
            return call
        with self._ctx.lease() as gen:
            if not (render := gen.contributions(RENDERERS).get(call.name)):
                return call
            try:
                return replace(call, summary=render(call))
            except Exception as error:
                logging.getLogger("dsh").warning("The renderer of %r failed: %r", call.name, error)
                return call
