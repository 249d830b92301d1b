"""Importing one third-party entry point, and no other, through stevedore."""

from __future__ import annotations

from importlib.metadata import EntryPoint
from types import ModuleType

from stevedore import DriverManager

from .entry_points import PLUGINS


def load(name: str, module: str) -> ModuleType:
    """The module behind the entry point *name*. A driver's import error is raised, not logged."""

    class Driver(DriverManager[ModuleType]):
        def list_entry_points(self) -> list[EntryPoint]:
            return [EntryPoint(name, module, PLUGINS)]  # stevedore's own list is cached past an install

    driver: object = Driver(PLUGINS, name).driver
    assert isinstance(driver, ModuleType)
    return driver
