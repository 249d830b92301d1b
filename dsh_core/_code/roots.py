"""Where reloadable code lives: an installed package, or the folder around a plugin named by path."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path


def is_fixed(name: str) -> bool:
    """Whether the module *name* is the kernel's or a seam's, whose types must keep their identity."""
    parts = name.split(".")
    return parts[0] in ("dsh_core", "__main__") or "seam" in parts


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
        parts, folder = [] if file.name == "__init__.py" else [_part(file.stem)], file.parent
        home = None
        while (folder / "__init__.py").is_file() and folder != folder.parent:
            parts.insert(0, _part(folder.name))
            home, folder = folder, folder.parent
        return cls(parts[0] if home else "", home or folder, True), ".".join(parts)

    @classmethod
    def installed(cls, module: str) -> Root | None:
        """The outermost regular package that holds *module*, if it is Python source on disk."""
        name, path = "", None
        for part in module.split("."):
            name = f"{name}.{part}".lstrip(".")
            if not (spec := _find(name, path)):
                break
            if spec.origin:
                return cls(name, home, False) if (home := _home(spec)) else None
            path = import_module(name).__path__  # a namespace package, which runs no code
        return None

    def locate(self, name: str) -> Path | None:
        """The module's file; a folder for a package without one; `None` if it is not this root's."""
        if not name or self.package.startswith(f"{name}."):
            return self.home.parent if self.package else self.home
        if not (stem := self._stem(name)):
            return None
        return next((file for file in self.candidates(name) if file.is_file()), stem if stem.is_dir() else None)

    def candidates(self, name: str) -> list[Path]:
        stem = self._stem(name)
        return [stem / "__init__.py", stem.with_name(f"{stem.name}.py")] if stem else []

    def claims(self, name: str) -> bool:
        """Whether an absolute `import name` is this root's. A neighbour never hides an installed module."""
        top = name.partition(".")[0]
        if self.package and top == self.package.partition(".")[0]:
            return True
        if not self.by_path or top in sys.stdlib_module_names or top == "dsh_core" or not (file := self.locate(top)):
            return False
        spec = _find(top)
        return not spec or self._same(top, spec) or (not spec.origin and file.is_file())

    def lacks(self, top: str) -> bool:
        """Whether nothing answers `import top`, so that a new neighbour would."""
        return self.by_path and top not in sys.modules and top not in sys.stdlib_module_names and not _find(top)

    def shares(self, name: str) -> bool:
        """Whether *name* is a seam that the ordinary import reaches, and so is the whole process's."""
        top = name.partition(".")[0]
        return is_fixed(name) and (not self.by_path or bool((spec := _find(top)) and self._same(top, spec)))

    def below(self, package: str) -> Iterator[str]:
        """The modules in *package* and its subpackages."""
        place = self.locate(package)
        if place and (place.is_dir() or place.name == "__init__.py"):
            for path in sorted((place if place.is_dir() else place.parent).iterdir()):
                name = f"{package}.{path.stem}".lstrip(".")
                if path.stem.isidentifier() and not path.stem.startswith("__"):
                    if path.suffix == ".py":
                        yield name
                    elif (path / "__init__.py").is_file():
                        yield from (name, *self.below(name))

    def _same(self, top: str, spec: ModuleSpec) -> bool:
        theirs = _home(spec) or next(map(Path, spec.submodule_search_locations or ()), None)
        return bool(theirs and (ours := self._stem(top)) and theirs.resolve() == ours.resolve())

    def _stem(self, name: str) -> Path | None:
        if not self.package:
            base, rest = self.home, name
        elif f"{name}.".startswith(f"{self.package}."):
            base, rest = self.home, name[len(self.package) + 1 :]
        elif self.by_path:
            base, rest = self.home.parent, name
        else:
            return None
        return base.joinpath(*(part.replace("/", ".") for part in rest.split(".")))


def _part(stem: str) -> str:
    """A file's name as one part of a module's name. `_stem` undoes it."""
    return stem.replace(".", "/")


def _home(spec: ModuleSpec) -> Path | None:
    file = Path(spec.origin or "").absolute()
    if file.suffix != ".py" or not file.is_file():
        return None
    return file.parent if file.name == "__init__.py" else file.with_suffix("")


def _find(name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
    """Where *name* is now, whatever `sys.modules` holds."""
    return next(filter(None, (finder.find_spec(name, path) for finder in sys.meta_path)), None)
