"""Finding and loading plugins through stevedore."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.metadata import EntryPoint

from stevedore import DriverManager, ExtensionManager, NamedExtensionManager

from .metadata import entry_points


class _Uncached(ExtensionManager[object]):
    """stevedore's own list is cached past an install, and does not say which distribution declares an entry."""

    path: Sequence[str] = ()

    def list_entry_points(self) -> list[EntryPoint]:
        return entry_points(self.namespace, self.path)


def discover(group: str, search_path: Sequence[str]) -> list[EntryPoint]:
    """Every entry point of *group*. None is loaded."""

    class Catalog(_Uncached, NamedExtensionManager[object]):
        path = search_path

    return Catalog(group, names=[]).list_entry_points()


def load(group: str, name: str, search_path: Sequence[str]) -> object:
    """What the entry point *name* refers to. No other is imported, and its import error is raised."""

    class Driver(_Uncached, DriverManager[object]):
        path = search_path

    return Driver(group, name).driver
