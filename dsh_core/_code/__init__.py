"""From a row's name to its plugin, in versions that stand side by side."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path

from .._plugin import Plugin, as_plugin
from .._row import Row


class Code:
    def __init__(self, watch: bool) -> None:
        self.files: set[Path] = set()

    def refresh(self) -> list[str]:
        """Begin a load: see what changed on disk. Returns warnings, such as that a restart is needed."""
        return []

    def resolve(self, row: Row) -> Plugin:
        """The same object for as long as its code is unchanged. Raises `CompositionError`."""
        module, _, attribute = row.name.partition(":")
        return as_plugin(getattr(import_module(module), attribute))

    def commit(self) -> None:
        """End a transaction, with or without a `refresh`, keeping what it loaded."""

    def rollback(self) -> None:
        """End a transaction, forgetting what it loaded."""

    def acquire(self, plugin: Plugin) -> None:
        """An instance of *plugin*, which may be one made in code, is starting."""

    def release(self, plugin: Plugin) -> None:
        """An instance of *plugin* has been disposed of."""

    def close(self) -> None:
        """The tree has shut down."""
