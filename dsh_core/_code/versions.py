"""Which version of a module each part of the process sees.

A module has its real name, and `sys.modules` holds its newest version. Older code finds its own imports through
its links. What goes through `sys.modules` on its behalf, as pickle and `typing.get_type_hints` do, or through a
package's attribute, is answered by caller for as long as the module has more than one version.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import count
from threading import RLock
from types import FrameType, ModuleType
from typing import Any, Self

from .fixed import VERSION, namespace
from .imports import joined

_numbers = count(1)
_lock = RLock()
listed: dict[str, list[Version]] = {}
"""The versions in use under each module name, oldest first. A list is replaced, never changed."""


class Version:
    def __init__(self, name: str, module_name: str) -> None:
        self.name = name
        """As imports spell it."""
        self.module_name = module_name
        """Its `__name__`, which differs only if an installed module has the name already."""
        self.number = next(_numbers)
        self.links: dict[str, Self | None] = {}
        """The version of each module that it imports. `None` is absent, or left to the ordinary import."""
        self.module: ModuleType | None = None
        self.retired = False
        """It has been refused or let go, so it yields to every other version, whatever its age."""

    @property
    def parent(self) -> Self | None:
        return self.links.get(self.name.rpartition(".")[0]) if "." in self.name else None

    def reachable(self) -> Iterator[Self]:
        """Itself and all that it imports, directly or not."""
        found, seen = [self], {self}
        for version in found:  # grows as it goes
            yield version
            for other in list(version.links.values()):
                if other and other not in seen:
                    seen.add(other)
                    found.append(other)

    def version_of(self, name: str) -> Self | None:
        return self.links.get(name) or next((other for other in self.reachable() if other.name == name), None)

    def run(self) -> ModuleType:
        raise NotImplementedError


def enlist(version: Version) -> None:
    """Add it to the versions in use. Call it again when its `module` or `retired` changes."""
    with _lock:
        versions = {*listed.get(version.module_name, ()), version}
        listed[version.module_name] = sorted(versions, key=lambda each: (not each.retired, each.number))
        _publish(version)


def withdraw(version: Version, *, leave_module: bool = False) -> None:
    """Take it off the list. With *leave_module*, its module stays in `sys.modules` as an ordinary one."""
    with _lock:
        others = [other for other in listed.get(version.module_name, ()) if other is not version]
        if others:
            listed[version.module_name] = others
        else:
            listed.pop(version.module_name, None)
        if leave_module and version.module and namespace(version.module).get(VERSION) is version:
            del namespace(version.module)[VERSION]
        _publish(version)


def is_listed(version: Version) -> bool:
    return version in listed.get(version.module_name, ())


def owner(module: object) -> Version | None:
    version: Version | None = namespace(module).get(VERSION) if issubclass(type(module), ModuleType) else None
    return version


def callers(frame: FrameType | None) -> Iterator[Version]:
    """The versions whose code is on the stack, innermost first. What the kernel calls is not its caller's doing."""
    while frame and not in_kernel(frame):
        if version := frame.f_globals.get(VERSION):
            yield version
        frame = frame.f_back


def in_kernel(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("dsh_core.")


def seen_from(frame: FrameType, name: str) -> Version | None:
    """The version of *name* to which the code on the stack is tied."""
    return next((version for caller in callers(frame) if (version := caller.version_of(name))), None)


def _publish(changed: Version) -> None:
    """Bring `sys.modules`, and the attribute of the package above, in line with the list."""
    name = changed.module_name
    versions = listed.get(name, [])
    modules = [version.module for version in versions if version.module]
    if modules:
        sys.modules[name] = modules[-1]
    elif owner(sys.modules.get(name)) is changed:
        del sys.modules[name]
    for version in {changed, *versions}:
        _choose_class(version)
    if (parent := changed.parent) and parent.module:
        attributes, attribute = namespace(parent.module), name.rpartition(".")[2]
        siblings = [version.module for version in versions if version.module and version.parent is parent]
        holds_a_version = owner(attributes.get(attribute)) is not None
        if siblings and (holds_a_version or attribute not in attributes):
            attributes[attribute] = siblings[-1]
        elif holds_a_version and owner(attributes[attribute]) is changed:
            del attributes[attribute]
        _choose_class(parent)


def _choose_class(version: Version) -> None:
    """A module answers by caller only while it must, since that takes a microsecond for each attribute."""
    module, name = version.module, version.module_name
    if module is None or type(module) not in (ModuleType, _ByCaller):
        return
    contested = sys.modules.get(name) is module and len(listed.get(name, ())) > 1
    if not contested and "__path__" in namespace(module):
        contested = any(len(others) > 1 and other.rpartition(".")[0] == name for other, others in listed.items())
    module.__class__ = _ByCaller if contested and owner(module) else ModuleType


class _ByCaller(ModuleType):
    def __getattribute__(self, key: str) -> Any:
        module: ModuleType = self
        version, frame = owner(self), sys._getframe().f_back
        if version and frame:
            if sys.modules.get(version.module_name) is self and (theirs := seen_from(frame, version.name)):
                module = theirs.module or module
            submodule = owner(namespace(module).get(key))
            is_submodule = submodule is not None and submodule.name == joined(version.name, key)
            if is_submodule and (theirs := seen_from(frame, joined(version.name, key))):
                return theirs.module or theirs.run()
        return ModuleType.__getattribute__(module, key)
