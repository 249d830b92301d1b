"""The installed plugins, as a list for people and as a JSON Schema for editors."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, redirect_stdout
from typing import Any

from .._code import Code
from .._code.entry_points import COMPOSITIONS, PLUGINS, installed
from .._composition import GROUP_NAME
from .._model.brand import command_name
from .._model.errors import CompositionError, Problem, suggest
from .._model.plugin import Plugin
from .._model.row import Row
from ._described import WithDocstrings


def load(names: Sequence[str] = ()) -> dict[str, Plugin | str]:
    """Each of the installed plugins, or of *names*, or why it does not load."""
    known = sorted(installed(PLUGINS))
    for name in names:
        if name not in known:
            hint = f" {command_name()} tree shows each row's plugin. If this is a task, put it all in quotes."
            fix = suggest(name, known) or hint
            raise CompositionError([Problem(f"no plugin named {name!r} is installed.{fix}")])
    with closing(Code(False)) as code:
        return {name: _resolved(code, Row(name, name)) for name in names or known}


def _resolved(code: Code, row: Row) -> Plugin | str:
    try:
        with redirect_stdout(sys.stderr):
            return code.resolve(row)
    except CompositionError as error:
        return str(error).partition("\n")[0]


def _config(plugin: Plugin, prefix: str = "") -> dict[str, Any]:
    """The schema of a plugin's config, with *prefix* on the names that it refers to."""
    if plugin.config is None:
        return {"type": "object", "properties": {}}
    try:
        template = f"#/$defs/{prefix}{{model}}"
        return plugin.config.model_json_schema(ref_template=template, schema_generator=WithDocstrings)
    except Exception:  # a field of a type that JSON Schema cannot describe
        fields = plugin.config.model_fields
        return {"type": "object", "properties": {field.alias or name: {} for name, field in fields.items()}}


def summary(name: str, plugin: Plugin | str) -> dict[str, Any]:
    entry = installed(PLUGINS)[name][0]
    facts = {"name": name, "package": entry.distribution, "version": entry.version, "target": entry.value}
    if isinstance(plugin, str):
        return {**facts, "broken": plugin}
    about = (plugin.body.__doc__ or "").strip().partition("\n")[0]
    needs = {"provides": plugin.provides, "inject": plugin.inject, "uses": plugin.uses}
    return {**facts, "about": about, **needs, "config": _config(plugin)}


def text(plugins: Sequence[Mapping[str, Any]], detail: bool) -> str:
    lines = []
    for plugin in plugins:
        lines.append(f"{plugin['name']}  ({plugin['package']} {plugin['version']})")
        if "broken" in plugin:
            lines.append(f"    broken: {plugin['broken']}")
            continue
        if plugin["about"]:
            lines.append(f"    {plugin['about']}")
        for key in ("provides", "inject", "uses"):
            if plugin[key]:
                lines.append(f"    {key} {', '.join(plugin[key])}")
        lines += _fields(plugin["config"], "config", plugin["config"].get("$defs", {}), detail)
    return "\n".join(lines) or "(no plugins are installed)"


def _fields(schema: Any, path: str, models: Mapping[str, Any], detail: bool) -> Iterator[str]:
    """A line for each field. *models* loses each one on the way down, so that a recursive one ends."""
    if not isinstance(schema, dict):
        return
    if name := schema.get("$ref", "").rpartition("/")[2]:
        schema, models = models.get(name, {}), {**models, name: {}}
    for choice in schema.get("anyOf", ()):
        yield from _fields(choice, path, models, detail)
    yield from _fields(schema.get("items") or schema.get("additionalProperties"), f"{path}.*", models, detail)
    for key, field in schema.get("properties", {}).items():
        default = f" = {json.dumps(field['default'])}" if field.get("default") is not None else ""
        required = ", required" if key in schema.get("required", ()) else ""
        about = f"  # {field['description']}" if detail and "description" in field else ""
        yield f"    {path}.{key}: {_type(field)}{required}{default}{about}"
        if detail:
            yield from _fields(field, f"{path}.{key}", models, detail)


def _type(field: Mapping[str, Any]) -> str:
    if choices := field.get("anyOf") or field.get("oneOf"):
        return " | ".join(kind for kind in map(_type, choices) if kind != "null")
    if "enum" in field or "const" in field:
        return " | ".join(map(str, field.get("enum") or [field["const"]]))
    return str(field.get("type") or field.get("$ref", "any").rpartition("/")[2])


def schema(rows: Sequence[Row]) -> dict[str, Any]:
    """For any composition, with completion for the ids of *rows*."""
    plugins = load()
    names = list(plugins)
    with closing(Code(False)) as code:
        plugins |= {row.name: _resolved(code, row) for row in rows if row.name and row.name not in plugins}
    listed = {"$ref": "#/$defs/rows"}
    definitions: dict[str, Any] = {"rows": {"type": "array", "items": {"$ref": "#/$defs/item"}}}
    groups = [_has("group", True), _has("name", GROUP_NAME), *(_has("id", row.id) for row in rows if row.group)]
    cases = [{"if": {"anyOf": groups}, "then": {"properties": {"config": listed}}}]
    for index, (name, plugin) in enumerate(plugins.items()):
        if not isinstance(plugin, str):
            config = _config(plugin, f"plugin{index}.")
            definitions |= {f"plugin{index}.{key}": _partial(each) for key, each in config.pop("$defs", {}).items()}
            patches = [{**_has("id", row.id), "not": {"required": ["name"]}} for row in rows if row.name == name]
            then = {"properties": {"config": _partial(config)}}
            cases.append({"if": {"anyOf": [_has("name", name), *patches]}, "then": then})

    def word(description: str, examples: Sequence[str]) -> dict[str, Any]:
        return {"type": "string", "description": description, "examples": examples}

    definitions["item"] = {
        "type": "object",
        "additionalProperties": False,
        "properties": {
            "id": word("A known id patches that row; a new one with a name adds a row.", [row.id for row in rows]),
            "name": word("An installed plugin, package.module:attr, or a path.", names),
            "include": word("An installed composition, or a path from this file.", sorted(installed(COMPOSITIONS))),
            "config": {"description": "The plugin's config, or a group's rows."},
            "disabled": {"type": ["boolean", "string"]},
            "group": {"type": "boolean"},
            "insert": listed,
            "inject": {"type": "array", "items": {"type": "string"}},
            "isolate": {"type": "object", "additionalProperties": {"type": ["boolean", "string"]}},
            "intercept": {"type": "object", "additionalProperties": {"type": "object"}},
            "requires": {"type": "array", "items": {"type": "string"}},
            "home": {"type": "array"},
            "compat": {"type": "object"},
            "version": {"const": 1},
        },
        "allOf": cases,
    }
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": "dsh composition", **definitions["rows"], "$defs": definitions}


def _has(key: str, value: object) -> dict[str, Any]:
    return {"properties": {key: {"const": value}}, "required": [key]}


def _partial(model: dict[str, Any]) -> dict[str, Any]:
    """A patch may leave any key to another layer, and may add none that the model lacks."""
    closed = {"additionalProperties": False} if "properties" in model else {}
    return closed | {key: value for key, value in model.items() if key != "required"}
