"""The one door through which rows change: transactions, one at a time."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from time import monotonic
from typing import Literal

import anyio

from .._model.errors import CompositionError, ContextError, describe
from .reporter import Reporter
from .transaction import Transaction


class Abandoned(Exception):
    """Raise it inside a transaction to roll that back without a report, as before trying again."""


class Transactor:
    def __init__(self, begin: Callable[[bool], Transaction], reporter: Reporter) -> None:
        """*begin* makes a transaction. Its argument says whether failed instances get another try."""
        self._begin = begin
        self._reporter = reporter
        self._lock = anyio.Lock(fast_acquire=True)
        self._scope: anyio.CancelScope | None = None
        self._closing = False

    @asynccontextmanager
    async def transaction(self, kind: Literal["start", "reload", "change"]) -> AsyncIterator[Transaction]:
        """Commit what the block builds, or roll it back, and report which."""
        if self._lock.locked() and self._lock.statistics().owner == anyio.get_current_task():
            raise ContextError("A change cannot wait for another. Make this one in a task from ctx.spawn().")
        async with self._lock:
            began = monotonic()
            transaction = self._begin(kind == "reload")
            try:
                with anyio.CancelScope() as self._scope:
                    self._check_open()
                    yield transaction
                self._check_open()
                transaction.commit()
            except BaseException as error:
                await transaction.rollback()
                self._report_failure(kind, error)
                raise
            self._reporter.report(
                kind,
                started=tuple(instance.row.id for instance in transaction.started),
                stopped=tuple(instance.row.id for instance in transaction.stopped),
                seconds=monotonic() - began,
            )

    async def close(self) -> None:
        """Cancel the transaction under way, wait for its rollback, and refuse all later ones."""
        self._closing = True
        if self._scope:
            self._scope.cancel()
        async with self._lock:
            pass

    def _check_open(self) -> None:
        if self._closing:
            raise ContextError("The tree is closing, and takes no more changes.")

    def _report_failure(self, kind: str, error: BaseException) -> None:
        if kind == "start" or isinstance(error, Abandoned):
            return
        if isinstance(error, CompositionError):
            self._reporter.report("refused", str(error), problems=error.problems)
        elif isinstance(error, Exception) and kind == "reload" and not self._closing:
            self._reporter.report("fault", f"the reload failed: {describe(error)}")
