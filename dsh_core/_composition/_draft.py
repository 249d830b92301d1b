"""A row while layers are still patching it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from .._model.errors import Problem
from .._model.forms import as_plugin
from .._model.row import KeyPath, Mark, Row
from ._value import Value, merge

FIELDS = ("name", "config", "disabled", "inject", "isolate", "intercept")
_SWITCHES = {"true": True, "1": True, "false": False, "0": False}


@dataclass(slots=True, eq=False)
class DraftRow:
    id: str
    mark: Mark | None
    """The item that added the row, or last swapped its plugin."""
    group: bool
    parent: DraftRow | None = None
    members: dict[str, DraftRow] = field(default_factory=dict)
    values: dict[str, Value] = field(default_factory=dict)
    spare: bool = False
    standby: bool = False

    @property
    def disabled(self) -> bool:
        return "disabled" in self.values and bool(self.values["disabled"].data)

    @property
    def name(self) -> object:
        return self.values["name"].data if "name" in self.values else ""

    def set(self, key: str, value: Value) -> None:
        """Check the shape of one of `FIELDS`, and merge it in."""
        what = f"`{key}` of {self.id!r}"
        if key == "name":
            self._swap(value, what)
        elif key == "disabled":
            if isinstance(value.data, str):  # as `!env` gives it
                value = value._replace(data=_SWITCHES.get(value.data.lower(), value.data))
            value.expect(bool, what, "true or false")
        elif value.data is None:
            if value.replace:
                self.values.pop(key, None)
            return
        elif key == "inject":
            for need in value.expect(list, what, "a list of service names"):
                need.expect(str, f"each entry in {what}", "a service name")
        elif key == "isolate":
            for name, label in value.expect(dict, what, "a mapping such as {clock: true}").items():
                if not isinstance(label.data, bool):
                    label.expect(str, f"{name!r} in {what}", "true, false or a realm's name")
        elif key == "intercept":
            for name, options in value.expect(dict, what, "a mapping from service to options").items():
                options.expect(dict, f"{name!r} in {what}", "a mapping")
        self.values[key] = merge(self.values.get(key), value)

    def _swap(self, name: Value, what: str) -> None:
        if name.mark or isinstance(name.data, str):
            if not name.expect(str, what, "a plugin's name").strip():
                raise name.error(f"{what} is empty. Name a plugin.")
        else:
            try:
                as_plugin(name.data)
            except TypeError as error:
                raise name.error(f"{what}: {error}") from None
        if "name" in self.values and _identity(self.values["name"]) != _identity(name):
            self.values.pop("config", None)
            self.mark = name.mark

    def row(self, position: int, problems: list[Problem]) -> Row:
        marks: dict[KeyPath, Mark] = {(): self.mark} if self.mark else {}
        values = {key: value.plain((key,), marks, problems) for key, value in self.values.items()}
        if not isinstance(values.get("name", ""), str):
            values["plugin"] = as_plugin(values["name"])
            values["name"] = values["plugin"].name
        values["inject"] = tuple(values.get("inject", ()))
        named = marks.get(("name",))
        return Row(
            self.id,
            parent=self.parent.id if self.parent and self.parent.id else None,  # the root has no id
            position=(position,),
            group=self.group,
            spare=self.spare,
            standby=self.standby,
            marks=marks,
            base=Path(named.file).parent if named else None,
            **values,
        )


def _identity(name: Value) -> object:
    """Two spellings of one path are one plugin, and one spelling in two folders is two."""
    if name.mark and (name.data.startswith((".", "/")) or name.data.partition(":")[0].endswith(".py")):
        return os.path.realpath(Path(name.mark.file).parent / name.data)
    return name.data
