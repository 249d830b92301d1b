"""From a row's name to its plugin, in versions that stand side by side."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from runpy import run_path

from .._errors import CompositionError, Problem, describe, suggest
from .._plugin import Plugin, as_plugin
from .._row import Row
from .entry_points import PLUGINS, installed


class Code:
    def __init__(self, watch: bool) -> None:
        self.files: set[Path] = set()
        self._paths: dict[Path, dict[str, object]] = {}

    def refresh(self) -> list[str]:
        """Begin a load: see what changed on disk. Returns warnings, such as that a restart is needed."""
        return []

    def resolve(self, row: Row) -> Plugin:
        """The same object for as long as its code is unchanged. Raises `CompositionError`."""
        name = row.name
        try:
            if entries := installed(PLUGINS).get(name):
                name = entries[0].value
            elif ":" not in name and "/" not in name and not name.endswith(".py"):
                raise LookupError(f"no such plugin is installed.{suggest(name, installed(PLUGINS))}")
            module, _, attribute = name.partition(":")
            if "/" in module or module.endswith(".py"):
                path = ((row.base or Path()) / module).absolute()
                if path not in self._paths:
                    self._paths[path] = run_path(str(path))
                return as_plugin(self._paths[path][attribute or path.stem])
            return as_plugin(getattr(import_module(module), attribute))
        except Exception as error:
            message = f"{row.id!r} cannot load {row.name!r}: {describe(error)}"
            raise CompositionError([Problem(message, row.where("name"), row.id, "import", error)]) from error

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
