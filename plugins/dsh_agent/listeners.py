"""Subscribers that cannot harm whoever tells them."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Generic, TypeVarTuple

Args = TypeVarTuple("Args")


class Listeners(Generic[*Args]):
    def __init__(self, session_id: str) -> None:
        self._session_id = session_id
        self._listeners: dict[object, Callable[[*Args], None]] = {}
        """Replaced and never edited, so that a listener may subscribe or stop while it is being told."""

    def add(self, listener: Callable[[*Args], None]) -> Callable[[], None]:
        def stop() -> None:
            self._remove(stop)

        self._listeners = {**self._listeners, stop: listener}
        return stop

    def tell(self, *args: *Args) -> None:
        for key, listener in self._listeners.items():
            try:
                listener(*args)
            except (Exception, SystemExit):
                id = self._session_id
                logging.getLogger("dsh").exception("A subscriber of session %r failed, and was dropped.", id)
                self._remove(key)

    def _remove(self, unwanted: object) -> None:
        self._listeners = {key: listener for key, listener in self._listeners.items() if key is not unwanted}
