"""A plugin kernel: YAML becomes a running tree of plugins, which changes whole or not at all.

Names are imported on first use, so that `dsh --help` pays for none of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._cli import main
    from ._cli._options import add_option, given_options, parse_options
    from ._live.child import Child
    from ._live.generation import Generation
    from ._live.inspection import RowInfo
    from ._live.settings import Setting
    from ._model.brand import command_name, say
    from ._model.checks import CHECKS, Finding, Restriction
    from ._model.errors import Cause, CompositionError, ContextError, Problem, ServiceError
    from ._model.flag import Flag
    from ._model.handover import Handover, resumable
    from ._model.home import home
    from ._model.keys import MAIN, Event, Point, Service, Waterfall, optional
    from ._model.masking import conceal, mask
    from ._model.plugin import Plugin, plugin
    from ._model.report import BEFORE_BUILD, BEFORE_RELOAD, REPORT, STATE, Report
    from ._plan.edit import Edit
    from ._tree import Context, Tree

__all__ = [
    "BEFORE_BUILD",
    "BEFORE_RELOAD",
    "CHECKS",
    "MAIN",
    "REPORT",
    "STATE",
    "Cause",
    "Child",
    "CompositionError",
    "Context",
    "ContextError",
    "Edit",
    "Event",
    "Finding",
    "Flag",
    "Generation",
    "Handover",
    "Plugin",
    "Point",
    "Problem",
    "Report",
    "Restriction",
    "RowInfo",
    "Service",
    "ServiceError",
    "Setting",
    "Tree",
    "Waterfall",
    "add_option",
    "command_name",
    "conceal",
    "given_options",
    "home",
    "main",
    "mask",
    "optional",
    "parse_options",
    "plugin",
    "resumable",
    "say",
]

_MODULES = {
    "_cli": "main",
    "_cli._options": "add_option given_options parse_options",
    "_model.brand": "command_name say",
    "_model.checks": "CHECKS Finding Restriction",
    "_model.handover": "Handover resumable",
    "_live.child": "Child",
    "_plan.edit": "Edit",
    "_model.errors": "Cause CompositionError ContextError Problem ServiceError",
    "_model.flag": "Flag",
    "_live.generation": "Generation",
    "_model.home": "home",
    "_live.inspection": "RowInfo",
    "_live.settings": "Setting",
    "_model.keys": "MAIN Event Point Service Waterfall optional",
    "_model.masking": "conceal mask",
    "_model.plugin": "Plugin plugin",
    "_model.report": "BEFORE_BUILD BEFORE_RELOAD REPORT STATE Report",
    "_tree": "Context Tree",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names.split():
                globals()[name] = value = getattr(import_module(f".{module}", __name__), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
