"""One version of one module, tied for life to the versions of the modules that it imports.

It runs as `_dsh<N>.<name>`, with an `__import__` of its own. So old and new versions stand side by side,
and a lazy import in old code gets the source that was read with it.
"""

from __future__ import annotations

import builtins
import linecache
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import decode_source, module_from_spec, spec_from_file_location
from itertools import count
from pathlib import Path
from threading import RLock
from types import ModuleType
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from .imports import absolute, lineage
from .roots import Root

if TYPE_CHECKING:
    from .library import Library, Load

_numbers = count(1)
_by_prefix: WeakValueDictionary[str, Unit] = WeakValueDictionary()
_running = RLock()  # a lazy import may happen in any thread


class Unit:
    def __init__(self, library: Library, root: Root, name: str, path: Path, source: bytes | None) -> None:
        self.root = root
        self.name = name
        self.path = path
        self.source = source
        """`None` for a package that is only a folder."""
        self.is_package = source is None or path.name == "__init__.py"
        self.package = name if self.is_package else name.rpartition(".")[0]
        self.links: dict[str, Unit | None] = {}
        """Each name that it imports from its root. `None` is absent, or left to the ordinary import."""
        self.claimed: dict[str, bool] = {}
        """For each top-level name that it imports, whether that is its root's."""
        self.users: set[Load] = set()
        self.module: ModuleType | None = None
        self._library = library
        self._prefix = f"_dsh{next(_numbers)}"
        self._registered: list[str] = []
        self._label = ""
        _by_prefix[self._prefix] = self

    def claims(self, name: str) -> bool:
        top = name.partition(".")[0]
        if top not in self.claimed:
            self.claimed[top] = self.root.claims(top)
        return self.claimed[top]

    def get(self, name: str) -> ModuleType:
        """Import *name*, and the packages above it, in the versions that this unit is tied to."""
        unit = None
        for step in lineage(name) or [""]:
            parent, unit = unit, self._library.link(self, step)
            if not unit:
                if not self.root.shares(step) and (self.root.by_path or self.root.locate(step)):
                    raise ModuleNotFoundError(f"No module named {step!r}", name=step)
                return import_module(name)  # a seam or an extension module
            module = unit.run()
            if parent is self:  # as in any `__init__.py`, importing a submodule binds its name
                vars(self.run()).setdefault(step.rpartition(".")[2], self._seen(unit))
        assert unit
        return self._seen(unit) if unit.is_package else module

    def run(self) -> ModuleType:
        with _running:
            if self.module is None:
                self.module = module = self._blank()
                self.register(module.__name__, module)
                try:
                    if self.source:
                        exec(compile(self.source, self._file_name(), "exec", dont_inherit=True), vars(module))
                except BaseException:
                    self.module = None
                    raise
            return self.module

    def register(self, name: str, module: ModuleType) -> None:
        """Dataclasses, pydantic and pickle look a class's module up in `sys.modules`."""
        sys.modules[name] = module
        self._registered.append(name)
        self._library.spare.add(self)

    def evict(self) -> None:
        """Leave every global table. Whatever still refers to this code can go on running it."""
        while self._registered:
            sys.modules.pop(self._registered.pop(), None)
        linecache.cache.pop(self._label, None)
        self._label = ""

    def _seen(self, unit: Unit) -> ModuleType:
        return _Package(self, unit) if unit.is_package else unit.run()

    def _blank(self) -> ModuleType:
        name = f"{self._prefix}.{self.name}".rstrip(".")
        spec = None if self.source is None else spec_from_file_location(name, self.path)
        if not spec:
            spec = ModuleSpec(name, None)
            spec.submodule_search_locations = [str(self.path)]
        module = module_from_spec(spec)
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._import}
        return module

    def _file_name(self) -> str:
        """A spelling of the path (`/a.py`, `/./a.py`) that is this version's alone, so tracebacks show its lines."""
        if not self._label:
            anchor, rest = self.path.anchor, str(self.path)[len(self.path.anchor) :]
            self._label = next(label for n in count() if (label := anchor + "./" * n + rest) not in linecache.cache)
            lines = [f"{line}\n" for line in decode_source(self.source or b"").split("\n")]
            linecache.cache[self._label] = (0, None, lines, self._label)
        return self._label

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if not level and not self.claims(name):
            return builtins.__import__(name, globals, locals, fromlist or (), 0)
        full = absolute(name, level, self.package) if level else name
        if full is None:
            raise ImportError("attempted relative import beyond top-level package")
        module = self.get(full)
        if not fromlist:
            return self.get(full.partition(".")[0])
        if full and not self.links.get(full):  # an ordinary package, whose submodules `from` must import
            builtins.__import__(full, fromlist=fromlist)
        return module


class _Package(ModuleType):
    """A package as one importer sees it. The package outlives its submodules, so it cannot hold them."""

    def __init__(self, importer: Unit, package: Unit) -> None:
        super().__setattr__("between", (importer, package))

    def __getattribute__(self, key: str) -> Any:
        importer, package = super().__getattribute__("between")
        module = package.run()
        if key not in vars(module) and not key.startswith("__"):
            name = f"{package.name}.{key}".lstrip(".")
            try:
                return importer.get(name)
            except ModuleNotFoundError as error:
                if error.name != name:
                    raise
        return getattr(module, key)

    def __setattr__(self, key: str, value: object) -> None:
        if not isinstance(value, ModuleType):  # importlib binds each submodule on its parent
            setattr(super().__getattribute__("between")[1].run(), key, value)


class _Finder:
    """Answers `import_module(".x", __package__)` and the like, which bypass a unit's `__import__`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if (match := re.match(r"_dsh\d+", name)) and (unit := _by_prefix.get(match[0])):
            return ModuleSpec(name, self, loader_state=unit)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        unit, name = module.__spec__.loader_state, module.__name__
        unit.register(name, unit.get(name.partition(".")[2]))

    def get_data(self, path: str) -> bytes:
        """For `pkgutil.get_data(__package__, ...)`."""
        return Path(path).read_bytes()

    def find_distributions(self, context: Any = None) -> Iterable[object]:
        """For `importlib.metadata.version(__name__)`."""
        from importlib.metadata import distributions

        match = re.fullmatch(r"_dsh\d+\.(.+)", getattr(context, "name", None) or "")
        return distributions(name=match[1]) if match else ()


sys.meta_path.insert(0, _Finder())
