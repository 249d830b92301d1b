"""One version of one module, tied for life to the versions of the modules that it imports.

Its source is read when it is made, and run when it is first imported. So old and new versions stand side by side,
and a lazy import in old code gets the source that was read with it.
"""

from __future__ import annotations

import linecache
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import _bootstrap, import_module
from importlib.machinery import ModuleSpec
from importlib.util import decode_source, module_from_spec, spec_from_file_location
from itertools import count
from pathlib import Path
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any, Protocol

from . import versions
from .fixed import VERSION, namespace
from .imports import joined, lineage, top_of
from .outline import Outline
from .registries import Registrations, Use
from .roots import Root

_importlib: Any = _bootstrap


class Linker(Protocol):
    """What a unit needs from the table that holds it."""

    def link(self, importer: Unit, name: str) -> Unit | None:
        """Tie *importer* to a version of *name*, of which its source gave no sign."""

    def revive(self, unit: Unit) -> None:
        """Code that has been let go is importing again, from inside a kept resource."""

    @staticmethod
    def load_in_worker(root: Root, name: str) -> ModuleType:
        """The module, in a process to which a pool has sent one of its functions or classes."""

    def pin(self, unit: Unit) -> None:
        """Go on watching *unit*, even once no plugin imports it."""

    def note_libraries(self) -> None:
        """Running code has imported a library, which must be looked at before anyone edits it."""

    def uses(self, unit: Unit) -> list[Use]:
        """What *unit* does, as it is imported, to things that outlive it."""


class Unit(versions.Version):
    def __init__(
        self, linker: Linker, root: Root, name: str, path: Path, source: bytes | None, outline: Outline | None
    ) -> None:
        """*source* is `None` for a package that is only a folder. Pass *outline* if that source has one already."""
        super().__init__(name, root.module_name(name))
        self.root = root
        self.path = path
        self.key = name, root.place(name)
        self.source = source
        self.is_package = source is None or path.name == "__init__.py"
        self.package = name if self.is_package else name.rpartition(".")[0]
        self.outline = outline or Outline(source or b"", path, self.package)
        self.claimed: dict[str, bool] = {}
        """For each top-level name that it imports, whether that is its root's."""
        self.borrowed: set[str] = set()
        """The top-level names that it imports from other installed plugins."""
        self.data: dict[Path, bytes | None] = {}
        """The other files of its root that it read as it was imported, or as a plugin's body ran."""
        self.templates: dict[Path, Any] = {}
        """Those of them that are Jinja's, each with its environment."""
        self.bodies: set[CodeType] = set()
        """The code of its plugins."""
        self.registrations = Registrations([])
        self.ready = False
        """It has run to its end."""
        self.adopted = False
        """The ordinary import had run it before any row named it."""
        self.kept_by = ""
        """A library that has imported it by name, as Django does its settings and URLs, and may never ask again."""
        self.linker = linker
        self._label = ""

    def claims(self, name: str) -> bool:
        """Whether an absolute import of *name* goes by this unit's links."""
        top = top_of(name)
        return self.claims_top(top) or top in self.borrowed

    def claims_top(self, top: str) -> bool:
        if top not in self.claimed:
            self.claimed[top] = self.root.claims(top)
        return self.claimed[top]

    def get(self, name: str, *, wait: bool = True) -> ModuleType:
        """Import *name*, and the packages above it, in the versions that this unit is tied to."""
        parent: Unit | None = None
        for step in lineage(name) or [""]:
            if not (unit := self._link(step)):
                return self._import_ordinary(name, step, parent)
            module = unit.run(wait=wait and step == name)
            if parent and parent.module:  # a seam outlives the version of the package that first imported it
                namespace(parent.module).setdefault(step.rpartition(".")[2], module)
            parent = unit
        return module

    def get_from(self, name: str, wanted: Sequence[str]) -> object:
        """What `from name import wanted` takes its names from."""
        if not name:
            return SimpleNamespace(**{item: self.get(item) for item in wanted if item != "*"})
        only_submodules = all(self.links.get(joined(name, item)) for item in wanted)
        module = self.get(name, wait=not only_submodules)
        names = namespace(module)
        if "__path__" in names:
            for item in names.get("__all__", ()) if "*" in wanted else wanted:
                if item not in names or _is_version_of(names[item], joined(name, item)):
                    self._get_submodule(name, item)
        return module

    def run(self, *, wait: bool = True) -> ModuleType:
        """Its module. If another thread is running it, that is waited for unless *wait* is false."""
        if self.retired and not versions.is_listed(self):
            self.linker.revive(self)
        if (module := self.module) and (self.ready or not wait):
            return module
        with _import_lock(self.module_name):
            return self.module or self._execute()

    def adopt(self, module: ModuleType) -> None:
        self.module, self.ready, self.adopted = module, True, True
        namespace(module).setdefault(VERSION, self)

    def spec(self) -> ModuleSpec:
        spec = None if self.source is None else spec_from_file_location(self.module_name, self.path)
        if not spec:
            spec = ModuleSpec(self.module_name, None, is_package=True)
            spec.submodule_search_locations = [str(self.path)]
        return spec

    def evict(self, *, leave_module: bool = False) -> None:
        """Leave every global table. Whatever still refers to this code can go on running it."""
        self.retired = True
        versions.withdraw(self, leave_module=leave_module)
        linecache.cache.pop(self._label, None)
        self._label = ""

    def _link(self, name: str) -> Unit | None:
        return self.links[name] if name in self.links else self.linker.link(self, name)

    def _import_ordinary(self, name: str, step: str, parent: Unit | None) -> ModuleType:
        """For an extension module, or another distribution's part of a namespace package."""
        is_of_another_time = self.root.covers(step) and (step in versions.listed or self.root.locate(step))
        if not parent or is_of_another_time:
            raise ModuleNotFoundError(f"No module named {step!r}", name=step)
        return import_module(parent.module_name + name.removeprefix(parent.name))

    def _get_submodule(self, package: str, item: str) -> None:
        name = joined(package, item)
        try:
            self.get(name)
        except ModuleNotFoundError as error:
            if not (error.name or "").endswith(name):
                raise
            if name in versions.listed:  # Python would find the version that older code still uses
                raise ImportError(f"cannot import name {item!r} from {package!r}", name=package) from None

    def _execute(self) -> ModuleType:
        spec: Any = self.spec()
        module = module_from_spec(spec)
        names = namespace(module)
        names[VERSION] = self
        if not self.package:
            names["__package__"] = self.root.alias
        self.registrations = Registrations(self.linker.uses(self))
        self.module = module
        spec._initializing = True  # the ordinary import, in another thread, then waits for the lock
        versions.enlist(self)
        try:
            if self.source:
                exec(compile(self.source, self._file_name(), "exec", dont_inherit=True), names)
            self.ready = True
        except BaseException:
            self.module = None
            versions.enlist(self)
            raise
        finally:
            spec._initializing = False
            self.registrations.compare(names)
        return module

    def _file_name(self) -> str:
        """A spelling of the path (`/a.py`, `/./a.py`) that is this version's alone, so tracebacks show its lines."""
        if not self._label:
            anchor = self.path.anchor
            spellings = (anchor + "./" * n + str(self.path).removeprefix(anchor) for n in count())
            self._label = next(spelling for spelling in spellings if spelling not in linecache.cache)
            lines = [f"{line}\n" for line in decode_source(self.source or b"").split("\n")]
            linecache.cache[self._label] = (0, None, lines, self._label)
        return self._label


def _is_version_of(value: object, name: str) -> bool:
    version = versions.owner(value)
    return version is not None and version.name == name


@contextmanager
def _import_lock(name: str) -> Iterator[None]:
    """Python's own lock for *name*. Threads that import in a circle get a partial module, as they always do."""
    lock = _importlib._get_module_lock(name)
    try:
        lock.acquire()
    except _importlib._DeadlockError:
        yield
        return
    try:
        yield
    finally:
        lock.release()
