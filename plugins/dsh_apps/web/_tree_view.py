"""The tree as the inspector shows it, from the kernel's public and already masked data."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from dsh_core import Report, RowInfo, Tree

from ._hub import Frame

KeyPath = tuple[str | int, ...]
Values = Mapping[str, Mapping[str, str]]
"""Each row's values as text, by row id and then by dotted key."""


def describe(tree: Tree, changes: Mapping[float, list[Frame]]) -> Frame:
    """*changes* has the edited values of each report, under the report's time."""
    with tree.lease() as gen:
        number = gen.number
    return {
        "generation": number,
        "rows": [_row(row) for row in tree.rows()],
        "draining": [_row(row) for row in tree.draining()],
        "history": [_report(report, changes.get(report.time, [])) for report in tree.history],
    }


def values(tree: Tree) -> Values:
    return {row.id: {"name": row.name} | {value["key"]: value["text"] for value in _values(row)} for row in tree.rows()}


def difference(before: Values, after: Values) -> list[Frame]:
    return [
        {"row": id, "key": key, "old": old.get(key), "new": new.get(key)}
        for id, new in after.items()
        if (old := before.get(id))
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    ]


def _row(row: RowInfo) -> Frame:
    plain = "id name parent state group provides inject uses providers generation effects holders"
    return {name: getattr(row, name) for name in plain.split()} | {"where": _near(row.where), "values": _values(row)}


def _values(row: RowInfo) -> list[Frame]:
    origins = row.origins
    written = {**({"config": row.config} if row.config and not row.group else {}), **row.options}
    return [
        {
            "key": ".".join(map(str, path)),
            "text": json.dumps(value, ensure_ascii=False),
            "where": _near(next((origins[path[:n]] for n in range(len(path), 0, -1) if path[:n] in origins), "")),
        }
        for name, field in written.items()
        for path, value in _leaves(field, (name,))
    ]


def _leaves(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, object]]:
    if value and isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, (*path, key))
    else:
        yield path, value


def _report(report: Report, changes: list[Frame]) -> Frame:
    plain = "kind generation started stopped seconds time"
    problems = [{"where": _near(p.where), "stage": p.stage, "message": _near(p.message)} for p in report.problems]
    details = {"message": _near(report.message), "problems": problems, "changes": changes}
    return {name: getattr(report, name) for name in plain.split()} | details


def _near(text: str) -> str:
    """*text*, with its paths given from the working folder or from `~`."""
    for folder, short in (os.getcwd(), ""), (os.path.expanduser("~"), "~/"):
        spellings = re.escape(f"{folder}/").replace("/", r"/(?:\./)*")  # each version of a module has its own
        text = text if folder == "/" else re.sub(rf"""(?<![^\s"'(]){spellings}""", short, text)
    return text
