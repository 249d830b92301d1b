"""Telling the host program and the plugins what the tree has done."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._model.errors import CompositionError, describe
from .._model.masking import mask
from .._model.report import REPORT, Kind, Report
from .events import refuse_coroutine
from .publisher import Publisher


class Reporter:
    def __init__(self, publisher: Publisher, sink: Callable[[Report], None], advise: Callable[[], list[str]]) -> None:
        """*advise* gives the warnings that follow a start or a reload."""
        self._advise = advise
        self.history: deque[Report] = deque(maxlen=200)
        self._publisher = publisher
        self._sink = sink

    def report(self, kind: Kind, message: str = "", **details: Any) -> None:
        self.announce(REPORT, self._record(kind, message, **details))
        if kind in ("start", "reload"):
            for warning in self._advise():
                self.report("warning", warning)

    def announce(self, event: str, *args: object) -> None:
        """Emit one of the tree's own events, which no listener can make fail."""
        events = self._publisher.snapshot.events
        if event in events:
            for listener in events[event].values:
                try:
                    refuse_coroutine(event, listener(*args))
                except KeyboardInterrupt:
                    raise
                except BaseException as error:  # announcing this could recur for ever
                    self._record("fault", f"a listener of {event!r} failed: {describe(error)}")

    def mask_problems(self, error: CompositionError) -> None:
        """Take the rows' secrets out of a refusal. Call it before the rollback, which forgets the draft's rows."""
        error.problems = tuple(replace(each, message=mask(each.message)) for each in error.problems)
        error.args = ("\n".join(map(str, error.problems)),)

    def _record(self, kind: Kind, message: str, **details: Any) -> Report:
        report = Report(kind, self._publisher.snapshot.number, mask(message), **details)
        # An exception's traceback would keep refused code alive.
        self.history.append(replace(report, problems=tuple(replace(p, cause=None) for p in report.problems)))
        try:
            self._sink(report)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.history.append(Report("fault", report.generation, f"the report function failed: {describe(error)}"))
        return report
