"""Where reloadable code lives: an installed package, or the folder around a plugin named by path."""

from __future__ import annotations

import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path

from .fixed import VERSION, namespace
from .imports import joined, top_of


@dataclass(frozen=True, slots=True)
class Root:
    """Module names, as the plugin's own imports spell them, to files. The name `""` is the root itself."""

    package: str
    """The package or module that is all the plugin's own. Empty for loose files."""
    home: Path
    """That package's folder, or that module's file without `.py`. For loose files, their folder."""
    by_path: bool

    @classmethod
    def around(cls, file: Path) -> tuple[Root, str]:
        """The root of a plugin named by path, and its module's name there."""
        parts = [] if file.name == "__init__.py" else [_part(file.stem)]
        folder, home = file.parent, None
        while (folder / "__init__.py").is_file() and folder != folder.parent:
            parts.insert(0, _part(folder.name))
            home, folder = folder, folder.parent
        return cls(parts[0] if home else "", home or folder, True), ".".join(parts)

    @classmethod
    def installed(cls, module: str) -> Root | None:
        """The outermost regular package that holds *module*, if it is Python source on disk."""
        name, path = "", None
        for part in module.split("."):
            name = joined(name, part)
            if not (spec := _find(name, path)):
                break
            if spec.origin:
                return cls(name, home, False) if (home := _home(spec)) else None
            path = import_module(name).__path__  # a namespace package, which runs no code
        return None

    @property
    def folder(self) -> Path:
        """The folder that holds the package, or the loose files."""
        return self.home.parent if self.package else self.home

    @property
    def alias(self) -> str:
        """A package name for that folder, which lets loose files use relative imports."""
        return f"_dsh{zlib.crc32(os.fsencode(self.folder))}"

    def module_name(self, name: str) -> str:
        """The `__name__` for *name*: that itself, unless the standard library or an installed module has it."""
        if not self.by_path:
            return name
        return joined(self.alias, name) if not name or self._is_taken(top_of(name)) else name

    def place(self, name: str) -> Path:
        """Where *name* would be, which is the same for every root that reaches it."""
        return self._stem(name) or self.folder

    def locate(self, name: str) -> Path | None:
        """The module's file; a folder for a package without one; `None` if it is not this root's."""
        if not name or self.package.startswith(f"{name}."):
            return self.folder
        if not (stem := self._stem(name)):
            return None
        for file in self.candidates(name):
            if os.path.isfile(file):
                return file
        return stem if os.path.isdir(stem) else None

    def candidates(self, name: str) -> tuple[Path, ...]:
        stem = self._stem(name)
        return _files_for(stem) if stem else ()

    def covers(self, name: str) -> bool:
        """Whether *name*, if it exists, is this root's."""
        return self._stem(name) is not None

    def claims(self, top: str) -> bool:
        """Whether an absolute `import top` is this root's. A neighbour never hides an installed module."""
        if self.package and top == top_of(self.package):
            return True
        if not self.by_path or top in sys.stdlib_module_names or top == "dsh_core":
            return False
        if not (file := self.locate(top)):
            return False
        spec = _find(top)
        beats_a_bare_folder = spec is not None and not spec.origin and file.is_file()
        return spec is None or self._same(top, spec) or beats_a_bare_folder

    def lacks(self, top: str) -> bool:
        """Whether nothing answers `import top`, so that a new neighbour would."""
        return self.by_path and top not in sys.modules and top not in sys.stdlib_module_names and not _find(top)

    def is_importable(self, name: str) -> bool:
        """Whether the ordinary import reaches the same file."""
        if not self.by_path:
            return True
        spec = _find(top_of(name)) if name else None
        return spec is not None and self._same(top_of(name), spec)

    def below(self, package: str) -> Iterator[str]:
        """The modules in *package* and its subpackages."""
        if folder := self.folder_of(package):
            for path in sorted(folder.iterdir()):
                name = joined(package, path.stem)
                if path.stem.isidentifier() and not path.stem.startswith("__"):
                    if path.suffix == ".py":
                        yield name
                    elif (path / "__init__.py").is_file():
                        yield from (name, *self.below(name))

    def folder_of(self, package: str) -> Path | None:
        place = self.locate(package)
        if place and place.name == "__init__.py":
            return place.parent
        return place if place and place.is_dir() else None

    def _is_taken(self, top: str) -> bool:
        if top in sys.stdlib_module_names or top in ("dsh_core", "__main__"):
            return True
        spec = _find(top)
        if (module := sys.modules.get(top)) and VERSION not in namespace(module):
            spec = namespace(module).get("__spec__")
            return spec is None or not self._same(top, spec)
        return spec is not None and spec.origin is not None and not self._same(top, spec)

    def _same(self, top: str, spec: ModuleSpec) -> bool:
        theirs = _home(spec) or next(map(Path, spec.submodule_search_locations or ()), None)
        ours = self._stem(top)
        return theirs is not None and ours is not None and theirs.resolve() == ours.resolve()

    def _stem(self, name: str) -> Path | None:
        if not self.package:
            base, rest = self.home, name
        elif f"{name}.".startswith(f"{self.package}."):
            base, rest = self.home, name[len(self.package) + 1 :]
        elif self.by_path:
            base, rest = self.home.parent, name
        else:
            return None
        return _below(base, rest)


@lru_cache(maxsize=4096)  # every reload asks about every name, and making a `Path` costs more than asking the disk
def _below(folder: Path, name: str) -> Path:
    return folder.joinpath(*(part.replace("/", ".") for part in name.split(".")))


@lru_cache(maxsize=4096)
def _files_for(stem: Path) -> tuple[Path, Path]:
    return stem / "__init__.py", stem.with_name(f"{stem.name}.py")


def _part(stem: str) -> str:
    """A file's name as one part of a module's name. `_below` undoes it."""
    return stem.replace(".", "/")


def _home(spec: ModuleSpec) -> Path | None:
    file = Path(spec.origin or "").absolute()
    if file.suffix != ".py" or not file.is_file():
        return None
    return file.parent if file.name == "__init__.py" else file.with_suffix("")


def _find(name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
    """Where *name* is installed now, whatever `sys.modules` holds and whichever versions are loaded."""
    for finder in sys.meta_path:
        if not hasattr(finder, "serves_versions") and (spec := finder.find_spec(name, path)):
            return spec
    return None
