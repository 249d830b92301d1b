"""What a row's `name` stands for: an entry point, `package.module:attr`, or a path."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from types import ModuleType

from .._model.brand import command_name
from .._model.errors import suggest
from .._model.forms import as_plugin, is_container
from .._model.plugin import Plugin
from .._model.row import Row
from .entry_points import PLUGINS, Entry, declared, installed, search_path


class BadName(Exception):
    """The name is at fault, not any code, so there is no traceback to show."""

    @classmethod
    def no_file(cls, file: Path) -> BadName:
        if file.is_file():
            return cls(f"{file} is not a .py file or a package.")
        return cls(f"there is no file {file}.{suggest(file.name, (near.name for near in file.parent.glob('*.py')))}")


class Target:
    def __init__(self, module: str, attribute: str, path: Path | None = None, entry: Entry | None = None) -> None:
        self.module = module
        self.attribute = attribute
        self.path = path
        self.entry = entry


def target(row: Row) -> Target:
    head, colon, attribute = row.name.rpartition(":")
    if not colon or os.sep in attribute:
        head, attribute = row.name, ""
    if _is_path(head):
        path = Path(os.path.abspath((row.base or Path()) / Path(head).expanduser()))
        return Target("", attribute, path)
    entries = declared(PLUGINS, row.name)
    if len(entries) > 1:
        owners = " and ".join(sorted(entry.owner for entry in entries))
        choices = " or ".join(sorted(f"`name: {entry.value}`" for entry in entries))
        raise BadName(f"{owners} each declare that name. Choose one with {choices}, or uninstall the other.")
    if entries:
        module, _, attribute = entries[0].value.partition(":")
        return Target(module, attribute, entry=entries[0])
    if (colon or "." in head) and all(map(str.isidentifier, head.split("."))):
        return Target(head, attribute)
    hint = suggest(row.name, installed(PLUGINS)) or (
        f" Install the package that offers it (if it has the same name: pip install {row.name}), and list that under"
        f" `requires:`. `{command_name()} plugins` lists those that are installed."
    )
    if ((row.base or Path()) / f"{head}.py").is_file():
        hint = f" For the file beside it, write ./{head}.py."
    raise BadName(f"no plugin of that name is installed.{hint}")


def _is_path(name: str) -> bool:
    is_scoped = name.startswith("@")  # an npm package's name, which has a slash too
    return name.startswith((".", "~")) or name.endswith(".py") or (os.sep in name and not is_scoped)


def load_entry(entry: Entry, found: Target) -> Plugin:
    """The plugin behind another distribution's entry point."""
    from .stevedore_driver import load

    try:
        value = load(PLUGINS, entry.name, search_path())
    except AttributeError:
        if found.module not in sys.modules:
            raise
        value = sys.modules[found.module]  # it lacks the attribute, and `pick` says what it has
    return pick(value, found) if isinstance(value, ModuleType) else _as_plugin(value)


def pick(module: ModuleType, found: Target) -> Plugin:
    """The plugin that the name spells out; else the module's only one, or the one named after it."""
    if found.attribute:
        value: object = module
        for part in found.attribute.split("."):
            if not hasattr(value, part):
                names = _plugins(module)
                hint = suggest(part, names) or f" It defines {', '.join(names) or 'no plugin'}."
                raise BadName(f"the module has no {found.attribute!r}.{hint}")
            value = getattr(value, part)
        return _as_plugin(value)
    names = _plugins(module)
    stem = found.module.rpartition(".")[2].replace("-", "_")
    if not names:
        raise BadName("the module defines no plugin. Decorate a function with @plugin.")
    if len(names) > 1 and stem not in names:
        raise BadName(f"the module defines the plugins {', '.join(names)}. Choose one by adding `:{names[0]}`.")
    return as_plugin(getattr(module, stem if stem in names else names[0]))


def _as_plugin(value: object) -> Plugin:
    try:
        return as_plugin(value)
    except TypeError as error:
        raise BadName(error) from None


def _plugins(module: ModuleType) -> list[str]:
    """Those that it defines itself or, failing that, those that it imports."""
    homes = {
        name: getattr(value.body if isinstance(value, Plugin) else value, "__module__", None)
        for name, value in vars(module).items()
        if isinstance(value, Plugin) or is_container(value)
    }
    return [name for name, home in homes.items() if home == module.__name__] or list(homes)
