"""What a run of events means. It is part of the format, so every store and viewer shares it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from dsh_llm.seam import Json, Message, Reasoning, Text, ToolCall

from .events import Events
from .log import LogEvent

Entry = tuple[int, Message]

_ROLES: dict[str, str] = {
    Events.USER_MESSAGE: "user",
    Events.ASSISTANT_MESSAGE: "assistant",
    Events.DEVELOPER_MESSAGE: "developer",
    Events.TOOL_RESULT: "tool",
}
_END_A_DRAFT = {Events.ASSISTANT_MESSAGE, Events.LLM_RETRY, Events.STEP_START, Events.STEP_END, Events.TURN_END}
_UNANSWERED = {
    "TOOL_OUTCOME_UNKNOWN": "This call was interrupted and may have partly run. Check its effects before repeating it.",
    "TOOL_NOT_STARTED": "The turn was interrupted before this call started. It did not run.",
}


class History:
    """The messages that the model sees, kept up to date one event at a time.

    Whichever events are missing, a result follows its call, and a call of a finished step has a result.
    """

    entries: list[Entry]
    """Each message, with the `seq` of the event that holds it."""
    title: str
    """The session's title so far."""
    settled: int
    """The `seq` of the last event that made earlier streamed text obsolete."""

    def __init__(self, events: Iterable[LogEvent] = ()) -> None:
        self.entries = []
        self.title = ""
        self.settled = -1
        # `entries` is replaced, never edited, below its length at the end of a turn, so these stay good.
        self._turn_ends: dict[int, tuple[list[Entry], int]] = {0: ([], 0)}
        self._turn: int | None = None
        self._step: int | None = None
        self._started: dict[str, tuple[int, ToolCall]] = {}
        self._unanswered: list[str] = []
        self._held_back: set[str] = set()
        """The started calls that stopped to ask a person before they did anything."""
        self._asker = -1
        self._results_end = 0
        for event in events:
            self.add(event)

    def has_turn(self, turn: int) -> bool:
        """Whether *turn* has ended, so that a rewind or a fork can go to it."""
        return turn in self._turn_ends

    @staticmethod
    def message(event: LogEvent) -> Message | None:
        """The message that *event* adds to the history, if it is of such a type."""
        if event.type not in _ROLES:
            return None
        message = Message.from_json(event.data if event.type == Events.USER_MESSAGE else event.data["message"])
        texts = (block.text for block in message.content if isinstance(block, Text | Reasoning))
        calls = (part for call in message.tool_calls for part in (call.id, call.name, call.arguments))
        if message.role not in _ROLES.values() or not all(isinstance(part, str) for part in (*texts, *calls)):
            raise ValueError("not a message")
        return message

    @staticmethod
    def mentions(events: Iterable[LogEvent], text: str) -> bool:
        """Whether a title, a prompt or an answer holds *text*, whatever its case. A search means this."""
        wanted = text.casefold()
        return any(wanted in phrase.casefold() for phrase in History.phrases(events))

    @staticmethod
    def phrases(events: Iterable[LogEvent]) -> Iterator[str]:
        """Each title, prompt and answer: what a store indexes for a search."""
        for event in events:
            if named := Events.TITLE.of(event):
                yield str(named["title"])
            message = History.message(event) if event.type != Events.TOOL_RESULT else None
            if message and message.kind in ("", "user", "model"):
                yield message.text

    def add(self, event: LogEvent) -> None:
        """Take in the next event. A malformed one raises `ValueError`, and changes nothing."""
        try:
            self._add(event)
        except (KeyError, TypeError, AttributeError, OverflowError) as error:
            raise ValueError(f"malformed {event.type} event: {error!r}") from error
        if event.type in _END_A_DRAFT:
            self.settled = event.seq

    def closing(self, draft: Sequence[Text | Reasoning] = ()) -> list[tuple[str, Json]]:
        """The types and data of the events that close a turn that was cut off, given what it had streamed."""
        events: list[tuple[str, Json]] = []
        where = {"turn": self._turn, "step": self._step}
        for id in self._unanswered:
            code, result = self._stand_in(id)
            error = {"name": "Interrupted", "code": code}
            events.append((Events.TOOL_RESULT, {**where, "message": result.to_json(), "error": error}))
        if draft:
            partial = Message("assistant", tuple(draft), kind="model", is_error=True)
            events.append((Events.ASSISTANT_MESSAGE, {**where, "message": partial.to_json(), "interrupted": True}))
        if self._step is not None:
            events.append((Events.STEP_END, where))
        if self._turn is not None:
            events.append((Events.TURN_END, {"turn": self._turn, "reason": {"kind": "interrupted"}}))
        return events

    def _add(self, event: LogEvent) -> None:
        data = event.data
        if message := self.message(event):
            if event.replaces:
                self._replace(*event.replaces, (event.seq, message))
            elif message.role == "tool":
                self._answer(event.seq, message)
            elif message.content:
                self._append(event.seq, message)
            return
        match event.type:
            case Events.TOOL_CALL:
                call = ToolCall(str(data["callId"]), str(data.get("name")), str(data.get("arguments", "{}")))
                self._started[call.id] = event.seq, call
            case Events.QUESTION_ASKED if data.get("resumable") and not data.get("relayed"):
                self._held_back.add(str(data["callId"]))
            case Events.TOOL_RESUMED:
                self._held_back.discard(str(data["callId"]))
            case Events.STEP_START:
                self._step = int(data["step"])
                self._give_up()
            case Events.STEP_END:
                self._step = None
            case Events.TURN_START:
                turn = int(data["turn"])
                self._end_turn(self._turn)
                self._turn = turn
            case Events.TURN_END:
                self._end_turn(int(data["turn"]))
            case Events.REWIND:
                wanted = int(data["turn"])
                self._end_turn(self._turn)
                entries, length = self._turn_ends[max(turn for turn in self._turn_ends if turn <= max(wanted, 0))]
                self.entries = entries[:length]
            case Events.TITLE:
                self.title = str(data["title"])

    def _append(self, seq: int, message: Message) -> None:
        if message.role == "assistant":
            self._give_up()
            self._unanswered = [call.id for call in message.tool_calls]
            self._asker, self._results_end = seq, len(self.entries) + 1
        elif not self.title and message.kind == "user":
            self.title = " ".join(message.text[:400].split())[:60]
        self.entries.append((seq, message))

    def _answer(self, seq: int, result: Message) -> None:
        started = self._started.pop(result.tool_call_id, None)
        if result.tool_call_id in self._unanswered:
            self._unanswered.remove(result.tool_call_id)
            self.entries.insert(self._results_end, (seq, result))
            self._results_end += 1
        elif started:  # the line that asked for it is lost
            self.entries += [(started[0], Message("assistant", (started[1],), kind="model")), (seq, result)]

    def _stand_in(self, id: str) -> tuple[str, Message]:
        code = "TOOL_OUTCOME_UNKNOWN" if id in self._started and id not in self._held_back else "TOOL_NOT_STARTED"
        return code, Message("tool", (Text(_UNANSWERED[code]),), kind="tool", tool_call_id=id, is_error=True)

    def _give_up(self) -> None:
        """Answer the calls whose results are lost. The stand-ins share the `seq` of the message that asked."""
        for id in list(self._unanswered):
            self._answer(self._asker, self._stand_in(id)[1])
        self._started.clear()
        self._held_back.clear()

    def _end_turn(self, turn: int | None) -> None:
        self._give_up()
        if turn:
            self._turn_ends[turn] = self.entries, len(self.entries)
        self._turn = self._step = None

    def _replace(self, first: int, last: int, entry: Entry) -> None:
        entries, message = self.entries, entry[1]
        seqs = [seq for seq, _ in entries]
        if message.role == "tool" and first not in seqs:
            return
        # A range goes by position. Where one of its ends is lost, the nearest entry inside it serves.
        start = seqs.index(first) if first in seqs else next((i for i, s in enumerate(seqs) if first < s <= last), 0)
        ends = [i for i, s in enumerate(seqs) if s == last] or [i for i, s in enumerate(seqs) if s < last]
        stop = max(start, ends[-1] + 1 if ends else 0)
        if message.role != "tool":
            while stop < len(entries) and entries[stop][1].role == "tool":
                stop += 1
            while start < stop and entries[start][1].role == "tool":
                start -= 1
        self.entries = [*entries[:start], *([entry] if message.content else []), *entries[stop:]]
        if self._asker in seqs[start:stop]:
            self._unanswered = []
        elif stop <= self._results_end:
            self._results_end += len(self.entries) - len(entries)
