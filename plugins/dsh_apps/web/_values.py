"""The values that rows run with: where each came from, which a flag overrides, and which a commit changed."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dsh_core import MAIN, RowInfo, Setting, Tree
from dsh_llm.seam import DEFAULT_MODEL
from dsh_sandbox.seam import POLICY

from ._hub import HUB, Frame
from ._paths import near

_PLUGINS_OPTIONS = "app/options"


class Values(NamedTuple):
    """Those of one row."""

    row: RowInfo
    settings: Mapping[str, Setting]
    """By dotted key."""


def read(tree: Tree, before: Mapping[str, Values]) -> dict[str, Values]:
    """By row id. A row that is as it was *before* is not read again."""
    values = {}
    for row in tree.rows():
        if (old := before.get(row.id)) and _version(old.row) == _version(row):
            values[row.id] = old
        else:
            values[row.id] = Values(row, {".".join(map(str, each.path)): each for each in tree.settings(row.id)})
    return values


def _version(row: RowInfo) -> object:
    return row.name, row.generation, row.origins, row.options, row.config


def difference(before: Mapping[str, Values], after: Mapping[str, Values]) -> list[Frame]:
    return [
        edit for id, new in after.items() if (old := before.get(id)) and old is not new for edit in _edits(old, new)
    ]


def _edits(old: Values, new: Values) -> Iterator[Frame]:
    """A changed secret has the same text on both sides."""
    id = new.row.id
    if old.row.name != new.row.name:
        yield {"row": id, "key": "name", "old": old.row.name, "new": new.row.name}
    # A row that is off shows its config as written, which does not compare with one that runs.
    comparable = bool(old.row.generation) == bool(new.row.generation)
    for key in {**old.settings, **new.settings}:
        was, now = old.settings.get(key), new.settings.get(key)
        is_set = any(each and each.source != "default" for each in (was, now))
        differs = not (was and now and was.fingerprint == now.fingerprint)
        if is_set and differs and (comparable or not key.startswith("config")):
            yield {"row": id, "key": key, "old": was and _text(was.value), "new": now and _text(now.value)}


def shown(row: RowInfo, settings: Mapping[str, Setting], flags: Mapping[str, Any]) -> Frame:
    """A row's `values`, which someone has set, and its `defaults`. *flags* are those that the app was given."""
    entries = {key: _entry(key, setting) for key, setting in settings.items()}
    for key, value, flag in _set_by_flags(row, flags):
        entry = {"key": key, "text": _text(value), "where": "", "source": f"the flag {flag}"}
        entries[key] = entry | ({"overrides": entries[key]} if key in entries else {})
    values = [entry for entry in entries.values() if entry.get("source") != "default"]
    return {"values": values, "defaults": [entry for entry in entries.values() if entry.get("source") == "default"]}


def _entry(key: str, setting: Setting) -> Frame:
    variables = ", ".join(f"${name}" for name in setting.variables)
    sources = {
        "file": variables and f"{variables} is not set",
        "env": f"from {variables}",
        "code": "set in code",
        "default": "default",
    }
    notes = {"source": sources[setting.source], "about": setting.about}
    entry = {"key": key, "text": _text(setting.value), "where": near(setting.where)}
    return entry | {name: note for name, note in notes.items() if note}


def _set_by_flags(row: RowInfo, flags: Mapping[str, Any]) -> Iterator[tuple[str, Any, str]]:
    """Each key that a flag sets or overrides in *row*, with its value and that flag."""
    own: Sequence[str] = row.contributions.get(_PLUGINS_OPTIONS, ())
    for flag, value in flags.items():
        if MAIN in row.provides or flag in own:
            yield flag, value, flag
        elif flag == "--model" and DEFAULT_MODEL in row.provides:
            provider, slash, model = value.partition("/")
            if slash:
                yield "config.provider", provider, flag
            yield "config.model", model if slash else value, flag
        elif flag == "--sandbox" and POLICY in row.provides:
            yield "config.mode", value, flag
        elif flag == "--add-dir" and POLICY in row.provides:
            yield "more writable folders", value, flag
        elif flag in ("--host", "--port") and HUB in row.provides and (row.config or {}).get("listen") is False:
            yield f"config.{flag.removeprefix('--')}", value, flag


def _text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
