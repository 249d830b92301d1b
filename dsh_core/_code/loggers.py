"""Taking back what a module did to the process's loggers as it was imported."""

from __future__ import annotations

import logging
import sys
from functools import partial
from typing import Any

from .fixed import VERSION, namespace
from .imports import top_of

_FIELDS = ("level", "propagate", "disabled", "formatter", "handlers", "filters")
_Configurable = logging.Logger | logging.Handler


class Loggers:
    """How every logger and handler is set now."""

    def __init__(self) -> None:
        loggers = _loggers()
        everything: list[_Configurable] = [*loggers, *(handler for logger in loggers for handler in logger.handlers)]
        self._before = {each: _settings(each) for each in everything}
        self._modules = set(sys.modules)

    def undoing(self) -> list[partial[None]]:
        """A step for each setting that has changed since."""
        untouched = _settings(logging.Logger(""))
        new = {logger: untouched for logger in _loggers() if not self._is_a_new_librarys(logger)}
        return [
            partial(_restore, each, field, value, before[field])
            for each, before in (new | self._before).items()
            for field, value in _settings(each).items()
            if value != before[field]
        ]

    def _is_a_new_librarys(self, logger: logging.Logger) -> bool:
        """That library stays imported, and would not set its logger up again."""
        top = top_of(logger.name)
        return top not in self._modules and top in sys.modules and VERSION not in namespace(sys.modules[top])


def _loggers() -> list[logging.Logger]:
    named = logging.root.manager.loggerDict.copy().values()
    return [logging.root, *(logger for logger in named if isinstance(logger, logging.Logger))]


def _settings(each: _Configurable) -> dict[str, Any]:
    values = {field: getattr(each, field, None) for field in _FIELDS}
    return {field: value.copy() if isinstance(value, list) else value for field, value in values.items()}


def _restore(each: _Configurable, field: str, value: Any, before: Any) -> None:
    if getattr(each, field) != value:  # something else has set it since
        return
    if field == "level":
        each.setLevel(before)  # which also clears the loggers' caches
    else:
        setattr(each, field, before)
    if field == "handlers":
        for handler in set(value) - set(before):
            if not any(handler in logger.handlers for logger in _loggers()):
                handler.close()
