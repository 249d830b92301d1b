"""Applying a composition's items, top to bottom."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from .._code.entry_points import COMPOSITIONS, PLUGINS, installed
from .._model.errors import CompositionError, Problem, suggest
from .._model.home import home
from .._model.row import Row
from . import _files
from ._compat import Compat
from ._draft import FIELDS, DraftRow
from ._value import Value, wrap


@dataclass(frozen=True, slots=True)
class Command:
    """A layer that is an installed composition on top of a build. It runs its own app, with the build's rows."""

    build: str
    name: str


Layer = str | Path | Sequence[Mapping[str, Any]] | Command

remembered: dict[Path, str] = {}
"""Files as they were read before this tree's first load, by a predecessor process or by `dsh check`."""

MAX_NESTING = 32
MAX_FILES = 1000
MAX_SUGGESTIONS = 50
"""Each one compares a word with every id, so thousands of unknown ids would take minutes."""
_ROW_KEYS = ("id", *FIELDS, "group", "insert")
_DIRECTIVES = ("include", "home", "compat", "requires", "version")
GROUP_NAME = "cordis:group"
"""As a row's `name`, it means `group: true`. That is part of the format, with or without a `compat` item."""


@dataclass(slots=True)
class Composition:
    rows: list[Row] = field(default_factory=list)
    """Empty if a problem, such as a file that does not parse, makes the rest not worth checking."""
    files: set[Path] = field(default_factory=set)
    """Every file that was read or looked for, also when there are problems."""
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    texts: dict[Path, str] = field(default_factory=dict)
    """Each file that had something in it, by which a reload knows one that is half written."""
    folder: Path = field(default_factory=Path.cwd)
    """The working folder at the first load, against which layers resolve."""
    installed: set[str] = field(default_factory=set)
    """The installed compositions that were applied."""
    requires: list[str] = field(default_factory=list)


class Composer:
    def __init__(self, previous: Composition | None, only: Path | None = None) -> None:
        self._only = only
        self.result = Composition(folder=previous.folder) if previous else Composition()
        self._before = previous.texts if previous else remembered
        self._root = DraftRow("", None, group=True)
        self._drafts: dict[str, DraftRow] = {}
        self._repeats: dict[str, int] = {}
        self._compat = Compat()
        self._open: list[tuple[Path, Value]] = []
        """The files being applied, outermost first, each with the item that asked for it."""
        self._applied = 0
        self._profile = ""
        """The outermost installed composition, while it is being applied."""
        self._home: list[Value] | None = []
        """The home layers still to come; `None` once they have had their turn."""
        self._home_fixed = False
        """Whether the user's own file chose them, which an installed composition does not undo."""
        self._shared = False
        """Whether the file being applied also serves other profiles."""
        self._in_home = False
        """Whether it is one of the home layers."""
        self._strays: dict[str, list[Problem]] = {}
        """The ids that a home layer patches and no row has. Each is an error, unless a later layer disables it."""
        self._partial = False
        """Whether the profile has disabled a group, so that it may lack what a file for every profile needs."""
        self._incomplete = False
        """Whether a file could not be read, so that any id may be one of its rows."""

    def layer(self, layer: Layer, first: bool) -> None:
        rows_before, installed_before = set(self._drafts), set(self.result.installed)
        with self._noting():
            if isinstance(layer, Command):
                self._command(layer)
            elif isinstance(layer, str | os.PathLike):
                self._include(layer, Value(None), self._root)
                if first and not self.result.texts and not self.result.problems:
                    (path,) = self.result.files
                    raise _files.refusal(path, 1, "the file is empty. Add rows, or write [] for none.")
            else:
                self._items(wrap(list(layer)), self._root)
        if installed_before and self.result.installed != installed_before:  # a whole build, given as a patch
            self._lend(self._drafts.keys() - rows_before, self._partial)
        self._home_layers("")

    def _command(self, command: Command) -> None:
        """The two are one profile, which has the build's name, so the user's home layers come after both."""
        self._profile = profile = command.build if _files.is_name(command.build) else ""
        try:
            self._include(command.build, Value(None), self._root)
            rows_of_build, groups_off = set(self._drafts), self._disabled_groups()
            self._include(command.name, Value(None), self._root)
        finally:
            self._profile = ""
        rows_of_command = self._drafts.keys() - rows_of_build
        partial = self._disabled_groups() > groups_off
        self._home_layers(profile)
        self._lend(self._drafts.keys() - rows_of_command, partial)

    def _lend(self, ids: set[str], partial: bool) -> None:
        """A build's rows serve a command: its app gives way, as do rows that need a part which the command lacks."""
        for id in ids:
            self._drafts[id].standby = True
            self._drafts[id].spare |= partial

    def _disabled_groups(self) -> set[str]:
        return {id for id, draft in self._drafts.items() if draft.group and draft.disabled}

    def finish(self) -> Composition:
        if not self._incomplete:
            groups = [(self._root, True)]
            for group, group_enabled in groups:
                for position, draft in enumerate(group.members.values()):
                    enabled = group_enabled and not draft.disabled
                    self._finish_row(draft, position, enabled)
                    if draft.members:
                        groups.append((draft, enabled))
        self.result.problems = list(dict.fromkeys(chain(self.result.problems, *self._strays.values())))
        return self.result

    def _finish_row(self, draft: DraftRow, position: int, enabled: bool) -> None:
        """Nothing is said of a row that is disabled."""
        name = draft.name
        if enabled and isinstance(name, str) and self._compat.is_script(name) and name not in installed(PLUGINS):
            self._say(self._compat.refuse_script(draft.id, draft.values["name"]), True)
            draft.values["disabled"], enabled = Value(True), False  # or it would also be reported as not installed
        if isinstance(name, str) and "config" in draft.values:
            say = self._say if enabled else lambda problem, error: None
            draft.values["config"] = self._compat.pruned(draft.id, name, draft.values["config"], say)
        self.result.rows.append(draft.row(position, self.result.problems if enabled else []))

    @contextmanager
    def _noting(self) -> Iterator[None]:
        """Record a problem and go on with what follows the block, so that one pass finds them all."""
        try:
            yield
        except CompositionError as error:
            self.result.problems += error.problems

    def _say(self, problem: Problem, error: bool) -> None:
        if error:
            self.result.problems.append(problem)
        else:
            self.result.warnings.append(str(problem))

    # Files

    def _include(self, target: str | os.PathLike[str], at: Value, parent: DraftRow) -> None:
        try:
            if not (isinstance(target, str) and _files.is_name(target)):
                folder = Path(at.mark.file).parent if at.mark else self.result.folder
                self._file(folder / os.path.expanduser(target), at, parent)
                return
            path = _files.locate(target, at)
            self._check_cycle(path, at)
            if target in self.result.installed:
                return
            self.result.installed.add(target)
            outer, self._profile = self._profile, self._profile or target
            try:
                self._file(path, at, parent)
            finally:
                self._profile = outer
            if not outer:
                self._home_layers(target)
        except CompositionError:
            self._incomplete = True
            raise

    def _file(self, path: Path, at: Value, parent: DraftRow, *, settings: bool = False) -> None:
        from ._yaml import parse

        if os.path.realpath(tidy := os.path.abspath(path)) == os.path.realpath(path):
            path = Path(tidy)
        self.result.files.add(path)
        self._check_cycle(path, at)
        self._applied += 1
        if len(self._open) >= MAX_NESTING or self._applied > MAX_FILES:
            raise at.error(f"includes go more than {MAX_NESTING} deep or number over {MAX_FILES}, the limits.")
        before = self._before.get(path, "")
        as_before = self._only not in (None, path) or (before and path.is_fifo())  # a pipe can be read only once
        text = before if as_before else _files.read(path, at)
        document = parse(text, str(path))
        if document is None:
            if before:
                raise _files.refusal(path, 1, "the file is now empty, as if half saved. To clear it, write [].")
            return
        if len(text) < len(before):
            _files.check_whole(path, text, before)
        self.result.texts[path] = text
        self._open.append((path, at))
        try:
            (self._settings if settings else self._items)(document, parent)
        finally:
            self._open.pop()

    def _check_cycle(self, path: Path, at: Value) -> None:
        for index, (outer, _) in enumerate(self._open):
            if os.path.realpath(outer) == os.path.realpath(path):
                ring = [*(str(asker.mark) for _, asker in self._open[index + 1 :]), str(at.mark), str(path)]
                raise at.error(f"these includes form a cycle: {' -> '.join(ring)}. Remove one.")

    def _home_layers(self, profile: str) -> None:
        if not (layers := self._home):
            return
        self._home = None
        self._partial = bool(self._disabled_groups())
        self._in_home = True
        for layer in layers:
            ((kind, relative),) = layer.data.items()
            if not profile and "{profile}" in relative.data:
                continue
            path = Path(os.path.abspath(home() / relative.data.replace("{profile}", profile)))
            self.result.files.add(path)
            self._shared = "{profile}" not in relative.data
            try:
                if os.path.lexists(path):
                    self._file(path, Value(None), self._root, settings=kind == "settings")
            except CompositionError as error:
                self._incomplete = True
                self.result.problems += error.problems
        self._shared = self._in_home = False

    def _settings(self, sections: Value, parent: DraftRow) -> None:
        if sections.data == []:
            return
        for id, config in sections.expect(dict, "a settings file", "a mapping from row id to config").items():
            if self._is_known(id):
                with self._noting():
                    self._row(Value({"id": Value(id, config.mark), "config": config}, config.mark), parent)
            elif not self._incomplete:  # other programs keep their settings in this file too
                self._say(config.problem(f"no row is named {id!r}, so this is ignored.{self._nearest(id)}"), False)

    def _is_known(self, id: str) -> bool:
        return id in self._drafts or id in self._compat.ids or self._compat.lacks(id) or id in self._ids_elsewhere

    def _nearest(self, id: str) -> str:
        if len(self.result.problems) + len(self.result.warnings) + len(self._strays) >= MAX_SUGGESTIONS:
            return ""
        aliases = (theirs for theirs, ours in self._compat.ids.items() if ours in self._drafts)
        return suggest(id, chain(self._drafts, aliases))

    # Items

    def _items(self, items: Value, parent: DraftRow, *, listed: bool = False) -> None:
        """*listed* items are those of a group or an `insert`."""
        entries = items.expect(list, "a composition", "a list of items that each start with `- `")
        for item in entries:
            if isinstance(item.data, dict) and "requires" in item.data:
                self._require(item.data["requires"])
        for item in entries:
            with self._noting():
                keys = item.expect(dict, "an item", "a mapping such as `id: NAME`")
                if directive := next((key for key in _DIRECTIVES if key in keys), None):
                    self._directive(directive, item, parent)
                else:
                    self._row(item, parent, listed)

    def _require(self, requirements: Value) -> None:
        """One that is unmet ends the file: whatever else is wrong with it may follow from that."""
        from ._requires import unmet

        entries = requirements.expect(list, "`requires`", "a list such as [acme-tools>=1.2]")
        if problems := [problem for entry in entries for problem in unmet(entry)]:
            self._incomplete = True
            raise CompositionError(problems)
        self.result.requires += (entry.data for entry in entries)

    def _directive(self, key: str, item: Value, parent: DraftRow) -> None:
        for other, value in item.data.items():
            if other != key:
                self._say(value.problem(f"`{key}` takes no {other!r}. Start a new item with `- `."), True)
        value = item.data[key]
        if key == "include":
            self._include(value.expect(str, "`include`", "a path or a composition's name"), value, parent)
        elif key == "compat":
            self._compat.extend(value)
        elif key == "version":
            if value.expect(int, "`version`", "a whole number") != 1:
                raise value.error(f"this file has format version {value.data}, and this dsh reads 1. Upgrade dsh.")
        elif key == "home":
            form = "`patch: PATH` or `settings: PATH`"
            for layer in value.expect(list, "`home`", "a list"):
                if list(layer.expect(dict, "a home layer", form)) not in (["patch"], ["settings"]):
                    raise layer.error(f"a home layer must be {form}.")
                next(iter(layer.data.values())).expect(str, "a home layer's path", "text")
            if self._home is None:
                raise value.error("the home layers have already been applied. Put `home` above the `include`.")
            if not (self._profile and self._home_fixed):
                self._home_fixed = not self._profile
                self._home = value.data

    def _row(self, item: Value, parent: DraftRow, listed: bool = False) -> None:
        keys: dict[str, Value] = dict(item.data)
        for key in item.data:
            if key not in _ROW_KEYS:
                fix = suggest(str(key), (*_ROW_KEYS, *_DIRECTIVES)) or " A plugin's own keys go under `config`."
                self._say(keys.pop(key).problem(f"a row has no key {key!r}.{fix}"), True)
        if keys.keys() == {"insert"}:
            self._members(keys["insert"], parent, "`insert`")
            return
        if not keys and item.data:
            return
        name = keys["name"].data if "name" in keys else None
        group = keys["group"].expect(bool, "`group`", "true or false") if "group" in keys else None
        if name == GROUP_NAME:
            group, name = True, None
            del keys["name"]
        id = self._id(item, name, group, parent)
        draft = self._drafts.get(id)
        if foreign := self._compat.foreign(name):
            if draft or (self._compat.lacks(id) and not listed):
                del keys["name"]  # there, a name beside a known id is only a check
            elif foreign in self._compat.names:
                keys["name"] = keys["name"]._replace(data=self._compat.names[foreign])
            elif self._compat.lacks(foreign) or self._compat.lacks(id):
                self._skip(foreign, f"plugin {name!r}", item)
                self._compat.absent.append(id)
                return
        if not draft:
            if "name" not in keys and not group:
                self._unknown(id, item)
                return
            draft = DraftRow(id, item.mark, bool(group), spare=self._shared and self._partial)
            if "name" in keys and not group:
                draft.set("name", keys.pop("name"))
            self._drafts[id] = draft
        if (group is not None and group != draft.group) or (draft.group and "name" in keys):
            cause = "is a group, which has no plugin" if draft.group else "is not a group, and cannot become one"
            raise item.error(f"{id!r} {cause}. Use another id.")
        if not draft.parent or parent not in (self._root, draft.parent):
            self._move(draft, parent, item)
        if "config" in keys and keys["config"].mark and not keys["config"].replace:
            keys["config"] = self._compat.completed(str(draft.name), keys["config"], self._say)
        self._set(draft, keys)

    def _set(self, draft: DraftRow, keys: Mapping[str, Value]) -> None:
        for key in (*FIELDS, "insert"):
            if key not in keys:
                continue
            value = keys[key]
            with self._noting():
                if key == "insert" and not draft.group:
                    raise value.error(f"{draft.id!r} is not a group, so nothing can be inserted. Remove the `id`.")
                if key == "insert" or (key == "config" and draft.group):
                    replace = key == "config" and not value.append
                    self._members(value, draft, f"`{key}` of the group {draft.id!r}", replace=replace)
                else:
                    draft.set(key, value)

    def _members(self, rows: Value, group: DraftRow, what: str, *, replace: bool = False) -> None:
        if rows.data is None:
            return
        rows.expect(list, what, "a list of rows")
        if replace:
            gone = list(group.members.values())
            for draft in gone:
                gone += self._drafts.pop(draft.id).members.values()
            group.members.clear()
        self._items(rows, group, listed=True)

    def _id(self, item: Value, name: object, group: bool | None, parent: DraftRow) -> str:
        if "id" in item.data:
            id: str = item.data["id"].expect(str, "`id`", "text (quote a number)")
            if not id.strip():
                raise item.error("`id` is empty. Give the row one, or remove the key.")
            return id if id in self._drafts else self._compat.ids.get(id, id)
        if name is None and not group:
            raise item.error("this item has no `id` of a row to patch, and no `name` of a plugin to add. Give one.")
        if group:
            label = "group"
        elif isinstance(name, str):
            label = name
        else:  # a plugin given in code
            label = getattr(name, "name", "") or "plugin"
        stem = id = f"{parent.id}/{label}" if parent.id else label
        number = self._repeats.get(stem, 1)
        while id in self._drafts:
            number += 1
            id = f"{stem}#{number}"
        self._repeats[stem] = number
        return id

    def _move(self, draft: DraftRow, parent: DraftRow, item: Value) -> None:
        outer: DraftRow | None = parent
        while outer:
            if outer is draft:
                raise item.error(f"the group {draft.id!r} would be inside itself. Use another id.")
            outer = outer.parent
        if draft.parent:
            del draft.parent.members[draft.id]
        draft.parent, parent.members[draft.id] = parent, draft

    def _skip(self, name: str, what: str, item: Value) -> None:
        """Pass over a row that only the other product has. It is an error where that could loosen a restriction."""
        compat = self._compat
        switch, config = item.data.get("disabled", Value(False)), item.data.get("config")
        off = switch.data is True
        if switch.data is not False and (ours := self._drafts.get(compat.switches.get(name, ""))):
            ours.set("disabled", switch)
            self._say(item.problem(f"{compat.product}'s {what} is part of {ours.id!r} here, which is disabled."), False)
            return
        self._say(*compat.skip(name, what, item, not off))
        if off or not config or not isinstance(config.data, dict):
            return
        for key, value in config.data.items():
            if compat.binds(f"{name}.{key}", value):
                self._say(*compat.skip(f"{name}.{key}", f"key config.{key} of the {what}", value, True))

    def _unknown(self, id: str, item: Value) -> None:
        if self._incomplete:
            return
        if self._compat.lacks(id):
            self._skip(id, f"row {id!r}", item)
        elif id in self._strays and not self._in_home and item.data.get("disabled", Value(False)).data is True:
            self._strays[id] = []
        elif not (self._shared and id in self._ids_elsewhere):
            fix = self._nearest(id) or " To add a row, give it a `name`."
            message = f"there is no row {id!r} to patch.{fix}"
            if not (self._in_home and self._compat.language):
                raise item.data["id"].error(message)
            problem = item.data["id"].problem(f"{message} {self._compat.advise_on_stray(id)}")
            self._strays.setdefault(id, []).append(problem)

    @cached_property
    def _ids_elsewhere(self) -> set[str]:
        """The rows of the other installed compositions, which a file for every profile may name."""
        other = Composer(None)
        other._home_fixed, other.result.installed = True, set(self.result.installed)
        other._drafts = {id: DraftRow(id, None, draft.group) for id, draft in self._drafts.items()}
        ids: set[str] = set()
        for name in installed(COMPOSITIONS):
            with suppress(CompositionError):
                other._include(name, Value(None), other._root)
            ids |= other._drafts.keys()
        return ids
