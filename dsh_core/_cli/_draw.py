"""Rows as text, JSON, Mermaid and annotated YAML."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from .._live.inspection import RowInfo
from .._model.row import KeyPath

_Members = dict[str | None, list[RowInfo]]


def _members(rows: Sequence[RowInfo]) -> _Members:
    members: _Members = {None: []}
    for row in rows:
        members.setdefault(row.parent, []).append(row)
    return members


def _layers(row: RowInfo) -> list[str]:
    """Where the row was added, then a line of each other file that set something in it."""
    first: dict[str, str] = {}
    for where in row.origins.values():
        first.setdefault(where.rpartition(":")[0], where)
    return list(first.values())


def text(rows: Sequence[RowInfo]) -> str:
    members = _members(rows)

    def lines(parent: str | None, indent: str) -> Iterator[str]:
        for row in members.get(parent, ()):
            last = row is members[parent][-1]
            facts = [row.id + (f" ({row.name})" if row.name not in ("", row.id) else "")]
            if row.state == "disabled":
                facts.append("disabled")
            needs = {"provides": row.provides, "injects": row.inject, "uses": row.uses}
            facts += [f"{verb} {', '.join(names)}" for verb, names in needs.items() if names]
            facts += [_contributed(point, keys, row) for point, keys in row.contributions.items()]
            facts.append(f"[{', '.join(map(_short, _layers(row)))}]")
            yield indent + ("`- " if last else "|- ") + "  ".join(facts)
            yield from lines(row.id, indent + ("   " if last else "|  "))

    return "\n".join(lines(None, "")) or "(no rows)"


def _contributed(point: str, keys: Sequence[str], row: RowInfo) -> str:
    """A key that only repeats the row's id says nothing."""
    return f"adds to {point}" + ("" if list(keys) == [row.id] else f": {', '.join(keys)}")


def _short(where: str) -> str:
    """Relative to the working folder if the user's own and inside it, and otherwise the last two parts of the path."""
    here = os.path.join(os.getcwd(), "")
    own = where.startswith(here) and "site-packages" not in where
    return where.removeprefix(here) if own else os.sep.join(["...", *where.split(os.sep)[-2:]])


def as_json(rows: Sequence[RowInfo]) -> str:
    keys = ("id", "name", "parent", "group", "state", "where", "provides", "inject", "uses", "providers", "config")
    listed = [
        {key: getattr(row, key) for key in keys} | {"layers": _layers(row), "contributions": row.contributions}
        for row in rows
    ]
    return json.dumps({"version": 1, "rows": listed}, indent=2)


def mermaid(rows: Sequence[RowInfo]) -> str:
    members = _members(rows)
    nodes = {row.id: f"n{index}" for index, row in enumerate(rows)}
    by_id = {row.id: row for row in rows}

    def label(text: str) -> str:
        return '"' + re.sub(r"[^\w ./:?,-]", lambda found: f"#{ord(found[0])};", text) + '"'

    def boxes(parent: str | None, indent: str) -> Iterator[str]:
        for row in members.get(parent, ()):
            box = f"{nodes[row.id]}[{label(row.id)}]"
            if row.group:
                yield from (f"{indent}subgraph {box}", *boxes(row.id, indent + "  "), f"{indent}end")
            else:
                yield indent + box + (":::disabled" if row.state == "disabled" else "")

    edges = [
        f"  {nodes[row.id]} {arrow}|{label(need)}| {nodes[provider]}"
        for row in rows
        for arrow, needs in (("-->", row.inject), ("-.->", row.uses))
        for need in needs
        for provider in row.providers
        if need.removesuffix("?") in by_id[provider].provides
    ]
    return "\n".join(["flowchart LR", *boxes(None, "  "), *edges, "  classDef disabled stroke-dasharray:4,opacity:0.5"])


def dump(rows: Sequence[RowInfo]) -> str:
    """A composition that gives the same rows, with each value's place in a comment."""
    members = _members(rows)

    def lines(parent: str | None, indent: str) -> Iterator[str]:
        for row in members.get(parent, ()):
            yield f"{indent}- id: {_scalar(row.id)}{_comment(row.where)}"
            fields = {"group": True} if row.group else {"name": row.name}
            for key, value in {**fields, **row.options, "config": row.config}.items():
                if value is not None:
                    yield from _value(f"{key}:", value, (key,), indent + "  ", row)
            if row.id in members:
                yield from (f"{indent}  config:", *lines(row.id, indent + "    "))

    return "\n".join(lines(None, "")) or "[]"


def _value(label: str, value: Any, path: KeyPath, indent: str, row: RowInfo) -> Iterator[str]:
    if value and isinstance(value, dict | list):
        yield indent + label
        if isinstance(value, dict):
            for key, inner in value.items():
                yield from _value(f"{_scalar(key)}:", inner, (*path, key), indent + "  ", row)
        else:
            for index, inner in enumerate(value):
                yield from _value("-", inner, (*path, index), indent + "  ", row)
    else:
        origins = row.origins
        where = next((origins[path[:n]] for n in range(len(path), -1, -1) if path[:n] in origins), "")
        yield f"{indent}{label} {_scalar(value)}{_comment(where)}"


def _comment(where: str) -> str:
    return f"  # {where if where.isprintable() else json.dumps(where)}"


def _scalar(value: object) -> str:
    import yaml

    bare = isinstance(value, str) and re.fullmatch(r"[A-Za-z_/][\w./-]*(:[\w./-]+)*", value)
    style = '"' if isinstance(value, str) and not bare else None
    return yaml.safe_dump(value, default_style=style, allow_unicode=True, width=2**30).removesuffix("...\n").strip()
