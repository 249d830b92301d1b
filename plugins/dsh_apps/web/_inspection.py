"""What the inspector knows of the tree, and the one thing that it can do to it: reload."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, time

from dsh_core import CompositionError, Context, Report, RowInfo, given_options
from dsh_sandbox.seam import ACCEPT_CHANGES, HELD_CHANGES

from . import _layout, _tree_view, _values
from ._hub import POLL_SECONDS, Command, Frame, Hub, Page

_COMMITS = ("start", "reload", "change")
_MAX_AMENDMENTS = 50
_COMMAND_SOURCES = "conversation/command-sources"
"""Named here, since a tree that has no agent should not have to import its seams."""

Offer = tuple[str, str, str]
"""A row's id, a point, and a key."""


@dataclass(slots=True)
class Memory:
    """What the kernel's history does not hold. It outlives a reload of this row."""

    values: dict[str, _values.Values] = field(default_factory=dict)
    changes: dict[float, list[Frame]] = field(default_factory=dict)
    """The values that each commit edited, under its report's time."""
    generation: int = 0
    offers: set[Offer] = field(default_factory=set)
    """As they were in that generation."""
    amendments: deque[Frame] = field(default_factory=lambda: deque(maxlen=_MAX_AMENDMENTS))
    """The generations that running rows began by changing their contributions. No report tells of those."""
    review: list[Frame] = field(default_factory=list)
    """What commands had done to the harness's own files when the latest reload was refused."""


class Inspection:
    def __init__(self, ctx: Context, hub: Hub) -> None:
        self._ctx = ctx
        self._hub = hub
        self._memory: Memory = hub.state.setdefault("inspection", Memory())
        self._topics: Frame = {}
        self._history: list[Frame] | None = None
        self._expires = 0.0
        self._slash_commands: dict[str, list[str]] = {}
        """By row, those that it offers through a source. Its contributions name only the source."""
        self._slash_commands_of = 0
        """The generation that they were last asked for in."""
        self.commands: Mapping[str, Command] = {"reload": self._reload}

    def topics(self) -> Frame:
        if monotonic() >= self._expires:
            self._topics = self._look()
            self._expires = monotonic() + POLL_SECONDS / 2
        return self._topics

    def reported(self, report: Report) -> None:
        memory, tree = self._memory, self._ctx.tree
        if report.kind in _COMMITS:
            before, memory.values = memory.values, _values.read(tree, memory.values)
            remembered = {past.time for past in tree.history}
            memory.changes = {when: edits for when, edits in memory.changes.items() if when in remembered}
            memory.changes[report.time] = _values.difference(before, memory.values)
            memory.generation, memory.offers = report.generation, set(_offers(tree.rows()))
        if report.kind == "reload":
            memory.review = []
        elif report.kind == "refused":
            self._ctx.spawn(self._review)
        self._history = None
        self.changed()

    def changed(self, *_: object) -> None:
        self._expires = 0
        self._hub.wake()

    async def _reload(self, page: Page, approve: bool = False, shown: list[str] | None = None) -> bool:
        """Whether the change was taken. If not, the timeline says why. *shown* are the versions to *approve*."""
        if approve:
            self._ctx.emit(ACCEPT_CHANGES, shown or [])
        try:
            await self._ctx.tree.reload()
        except CompositionError:
            return False
        return True

    async def _review(self) -> None:
        with self._ctx.lease() as gen:
            self._memory.review = list(map(_tree_view.held_change, await gen.serial(HELD_CHANGES) or ()))
        self.changed()

    async def _ask_for_slash_commands(self) -> None:
        found: dict[str, list[str]] = {}
        with self._ctx.lease() as gen:
            for row in self._ctx.tree.rows():
                for key in row.contributions.get(_COMMAND_SOURCES, ()):
                    with suppress(Exception):  # the conversation reports a source that fails
                        offered = await gen.contributions(_COMMAND_SOURCES)[key](gen, Path.cwd())
                        found.setdefault(row.id, []).extend(offered)
        self._slash_commands = found
        self.changed()

    def _look(self) -> Frame:
        memory, tree = self._memory, self._ctx.tree
        rows, flags = tree.rows(), given_options(tree)
        with tree.lease() as gen:
            self._note_amendment(gen.number, rows)
            if self._slash_commands_of != gen.number:
                self._slash_commands_of = gen.number
                self._ctx.spawn(self._ask_for_slash_commands)
        if self._history is None:
            self._history = [_tree_view.report(past, memory.changes.get(past.time, [])) for past in tree.history]
        settings = {id: values.settings for id, values in memory.values.items()}
        return {
            "generation": memory.generation,
            "rows": [
                _tree_view.row(row, self._slash_commands.get(row.id, ()))
                | _values.shown(row, settings.get(row.id, {}), flags)
                for row in rows
            ],
            "figures": _layout.figures(rows),
            "draining": list(map(_tree_view.row, tree.draining())),
            "history": self._history,
            "amendments": list(memory.amendments),
            "review": memory.review,
        }

    def _note_amendment(self, generation: int, rows: Sequence[RowInfo]) -> None:
        memory = self._memory
        if generation > memory.generation:
            offers = set(_offers(rows))
            changes = {"added": sorted(offers - memory.offers), "removed": sorted(memory.offers - offers)}
            memory.amendments.append({"kind": "amendment", "generation": generation, "time": time(), **changes})
            memory.generation, memory.offers = generation, offers


def _offers(rows: Sequence[RowInfo]) -> Iterator[Offer]:
    return ((row.id, point, key) for row in rows for point, keys in row.contributions.items() for key in keys)
