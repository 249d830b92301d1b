"""The one door through which rows change: transactions, one at a time."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from time import monotonic
from typing import Literal

import anyio

from .._model.errors import CompositionError, ContextError, Problem, describe
from .host import Host
from .loops import is_own_cancellation
from .reporter import Reporter
from .transaction import Transaction


class Abandoned(Exception):
    """Raise it inside a transaction to roll that back without a report, as before trying again."""


class Transactor:
    def __init__(
        self, begin: Callable[[bool], Transaction], in_body: Callable[[], bool], reporter: Reporter, host: Host
    ) -> None:
        """*begin* makes a transaction. Its argument says whether failed instances get another try."""
        self.retired = False
        """True once a successor process serves. The files are its concern from then on."""
        self._begin = begin
        self._in_body = in_body
        self._host = host
        self._reporter = reporter
        self._lock = anyio.Lock(fast_acquire=True)
        self._scope: anyio.CancelScope | None = None
        self._closing = False

    @asynccontextmanager
    async def transaction(self, kind: Literal["start", "reload", "change"]) -> AsyncIterator[Transaction]:
        """Commit what the block builds, or roll it back, and report which."""
        if self._lock.locked() and (self._in_body() or self._lock.statistics().owner == anyio.get_current_task()):
            raise ContextError("A change cannot wait for another. Make this one in a task from ctx.spawn().")
        async with self._lock:
            began = monotonic()
            transaction = self._begin(kind == "reload")
            try:
                with anyio.CancelScope() as self._scope:
                    self._check_open(kind)
                    yield transaction
                    self._check_open(kind)
                    await transaction.exchange_sections(self._host.before_first_commit if kind == "start" else None)
                self._check_open(kind)
                transaction.commit()
            except BaseException as error:
                if isinstance(error, CompositionError):
                    self._reporter.mask_problems(error)
                is_stray = kind == "reload" and _is_stray(error)
                await transaction.rollback()
                if is_stray:
                    refusal = CompositionError([Problem(f"a plugin raised {describe(error)}", cause=error)])
                    self._reporter.mask_problems(refusal)
                    self._report_failure(kind, refusal)
                    raise refusal from error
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

    def _check_open(self, kind: str) -> None:
        if self._closing or (self.retired and kind == "reload"):
            raise ContextError("The tree is closing, and takes no more changes.")

    def _report_failure(self, kind: str, error: BaseException) -> None:
        if kind == "start" or isinstance(error, Abandoned):
            return
        if isinstance(error, CompositionError):
            needs_process = kind == "reload" and any(problem.restart_for for problem in error.problems)
            if not (needs_process and self._host.take_over(error.problems)):
                self._reporter.report("refused", str(error), problems=error.problems)
        elif isinstance(error, Exception) and kind == "reload" and not (self._closing or self.retired):
            self._reporter.report("fault", f"the reload failed: {describe(error)}")


def _is_stray(error: BaseException) -> bool:
    """Whether a plugin has raised what is no `Exception`, and would end whoever reloads, such as the watcher."""
    return not isinstance(error, Exception | KeyboardInterrupt) and not is_own_cancellation(error)
