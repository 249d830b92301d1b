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

_MODULES = {
    "_child": "Child",
    "_context": "Context",
    "_edit": "Edit",
    "_errors": "CompositionError ContextError Problem ServiceError",
    "_flag": "Flag",
    "_generation": "Generation",
    "_home": "home",
    "_inspect": "RowInfo",
    "_keys": "MAIN Event Point Service Waterfall optional",
    "_plugin": "Plugin plugin",
    "_report": "BEFORE_RELOAD REPORT STATE Report",
    "_tree": "Tree",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names.split():
                globals()[name] = value = getattr(import_module(f".{module}", __name__), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
