"""A plugin kernel: YAML becomes a running tree of plugins, which changes whole or not at all.

Names are imported on first use, so that `dsh --help` pays for none of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._child import Child
    from ._context import Context
    from ._edit import Edit
    from ._errors import CompositionError, ContextError, Problem, ServiceError
    from ._flag import Flag
    from ._generation import Generation
    from ._home import home
    from ._inspect import RowInfo
    from ._keys import MAIN, Event, Point, Service, Waterfall, optional
    from ._plugin import Plugin, plugin
    from ._report import BEFORE_RELOAD, REPORT, STATE, Report
    from ._tree import Tree

__all__ = [
    "BEFORE_RELOAD",
    "MAIN",
    "REPORT",
    "STATE",
    "Child",
    "CompositionError",
    "Context",
    "ContextError",
    "Edit",
    "Event",
    "Flag",
    "Generation",
    "Plugin",
    "Point",
    "Problem",
    "Report",
    "RowInfo",
    "Service",
    "ServiceError",
    "Tree",
    "Waterfall",
    "home",
    "optional",
    "plugin",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in __all__:
            for module in ("_home", "_keys", "_errors", "_plugin", "_report", "_context", "_tree"):  # lightest first
                if value := getattr(import_module(f".{module}", __name__), name, None):
                    return globals().setdefault(name, value)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
