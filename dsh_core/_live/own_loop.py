"""The event loop of a host that dsh itself runs. asyncio's own stops when any task or callback calls `sys.exit`."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable
from inspect import CO_COROUTINE
from traceback import walk_tb
from typing import Any, TypeVarTuple

from .._model.errors import exit_as_error

Args = TypeVarTuple("Args")

if sys.platform == "win32":
    _Standard = asyncio.ProactorEventLoop
else:
    _Standard = asyncio.SelectorEventLoop


class OwnLoop(_Standard):
    """A task's `SystemExit` goes to whoever awaits it, and a callback's is logged. A signal handler's still exits."""

    def __init__(self) -> None:
        super().__init__()
        self._signal_handlers_exit: SystemExit | None = None

    def run_until_complete(self, future: Any) -> Any:
        main = asyncio.ensure_future(future, loop=self)
        while True:
            try:
                return super().run_until_complete(main)
            except SystemExit as exit:
                codes = [frame.f_code for frame, _ in walk_tb(exit.__traceback__)]
                was_scheduled = any(code.co_qualname == "Handle._run" for code in codes)
                if main.done() or exit is self._signal_handlers_exit or not was_scheduled:
                    raise
                if not any(code.co_flags & CO_COROUTINE for code in codes):
                    error = exit_as_error("a callback", exit)
                    self.call_exception_handler({"message": str(error), "exception": exit})

    def add_signal_handler(self, sig: int, callback: Callable[[*Args], object], *args: *Args) -> None:
        def handle() -> None:
            try:
                callback(*args)
            except SystemExit as exit:
                self._signal_handlers_exit = exit
                raise

        super().add_signal_handler(sig, handle)
