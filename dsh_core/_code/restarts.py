"""Why some of a plugin's own modules cannot be loaded a second time in one process."""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from importlib.util import decode_source
from types import FunctionType

from .._model.plugin import Plugin
from .actions import Action
from .fixed import VERSION, namespace
from .importlib_bootstrap import exported
from .imports import top_of
from .neighbours import is_plain_value, settings_made
from .registries import Use, is_a, is_registering
from .unit import Unit
from .versions import owner

_FOR_LIFE = ("atexit.register", "signal.signal", "os.register_at_fork", "codecs.register", "sys.addaudithook")
"""The standard library's registries that are out of sight, in C."""
_LISTENS = ("listen", "listens_for")
"""They add a listener to their argument, as in `event.listens_for(Engine, ...)`."""
_SAYS_TWICE = re.compile(r"(?i)already|duplicate|twice|once|in use|exists|conflict|is taken|redefin")


def lasting_effect(unit: Unit, uses: list[Use]) -> str | None:
    """What importing it does that a second import would do again, and that nothing undoes."""
    if unit.registrations.registry:
        return f"registers with {unit.registrations.registry}"
    for action, target in uses:
        if action.kind == "start":
            return f"calls {action.text}"
        if action.kind == "call" and target in _FOR_LIFE:
            return f"calls {target}"
        if action.receiver in _LISTENS:
            return f"listens to {target}"
    return None


def changed_setting(old: Unit, new: Unit, permanent: Collection[Unit]) -> str | None:
    """What only one of two versions sets in a library, or sets to another value. The same can be set again.

    What a refusal takes back may also be done for the first time: setting up a logger, or a registration.
    """
    before, after = settings_made(old, permanent), settings_made(new, permanent)
    added = {(action, behind) for action, behind in after - before if not _is_taken_back(action)}
    return min((action.text for action, _ in (before - after) | added), default=None)


def _is_taken_back(action: Action) -> bool:
    if action.kind == "call":
        return top_of(action.name) == "logging" or is_registering(action.name)
    return action.kind == "logging"


def orphaned_setting(gone: Unit, remaining: Collection[Unit], permanent: Collection[Unit]) -> str | None:
    """What a module that is no longer imported has set in a library, and no remaining one sets."""
    settings = settings_made(gone, permanent)
    for unit in remaining if settings else ():
        settings -= settings_made(unit, permanent)
    return min((action.text for action, _ in settings), default=None)


def outside_holders(units: Collection[Unit]) -> Iterator[tuple[Unit, str]]:
    """Each of *units* of which a module that will not be reloaded holds a part, with that module's name."""
    parts = {
        id(part): unit
        for unit in units
        if unit.module and (unit.adopted or top_of(unit.module_name) in exported)
        for part in _parts(unit)
    }
    if not parts:
        return
    for name, module in sys.modules.copy().items():
        if top_of(name) in sys.stdlib_module_names:
            continue
        holder = owner(module)
        for key, value in list(namespace(module).items()):
            if (unit := parts.get(id(value))) and unit.module_name != f"{name}.{key}":
                is_tied = holder is not None and holder.version_of(unit.name) is not None
                if not is_tied and module is not unit.module:
                    yield unit, name


def _parts(unit: Unit) -> Iterator[object]:
    if unit.source:
        yield unit.module
    for name, value in list(namespace(unit.module).items()):
        if is_a(value, type | FunctionType):
            if value.__module__ == unit.module_name:
                yield value
        elif name in unit.outline.defined and (not is_plain_value(value) or is_a(value, Plugin)):
            yield value


def failed_for_a_second_import(error: BaseException, previous: Callable[[Unit], Unit | None]) -> Unit | None:
    """The module that raised *error*, if that speaks of a repetition and comes from lines that ran well before."""
    if isinstance(error, ImportError | SyntaxError) or not _SAYS_TWICE.search(str(error)):
        return None
    culprit = None
    for frame, number in traceback.walk_tb(error.__traceback__):
        unit = frame.f_globals.get(VERSION)
        if unit and (old := previous(unit)) and old.ready:
            if not set(_lines(unit)[number - 1 : number]) <= set(_lines(old)):
                return None
            if frame.f_code.co_name == "<module>":
                culprit = unit
    return culprit


def _lines(unit: Unit) -> list[str]:
    return [line.strip() for line in decode_source(unit.source or b"").split("\n")]
