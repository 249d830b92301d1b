"""JSON Schemas in the forms that providers accept. One that they refuse would fail every request that holds it.

What is taken out of a schema is only a hint to the model lost: whoever runs the tool still checks its arguments.
"""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from pydantic_core import from_json, to_json

from dsh_llm.seam import Json, ToolSpec

Schema = dict[str, Any]

_ALTERNATIVES = ("anyOf", "oneOf", "allOf")
_NAMED = ("properties", "patternProperties", "$defs", "definitions")
_SINGLE = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
_TYPES = {"string", "number", "integer", "boolean", "array", "object", "null"}
_OTHER_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_SHAPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(_NAMED, dict),
    **dict.fromkeys(_SINGLE, (dict, bool)),
    **dict.fromkeys((*_ALTERNATIVES, "prefixItems", "required", "enum", "examples"), list),
    **dict.fromkeys(("description", "title", "pattern", "format", "$ref"), str),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"), (int, float)),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"), int),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), bool),
}
"""What the value of a keyword must be."""
_STRICT_KEYWORDS = {"type", "properties", "required", "items", "enum", "const", "anyOf", "$defs", "description"}
_CLAUDE_PARAMETER = r"[A-Za-z0-9_.-]{1,64}"


def mapped(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """*schema* with *change* applied to it, and then to each schema within it."""

    def inner(value: Any) -> Any:
        return mapped(value, change) if isinstance(value, dict) else value

    changed = dict(change(schema))
    for keyword, value in changed.items():
        if keyword in _NAMED and isinstance(value, dict):
            changed[keyword] = {name: inner(item) for name, item in value.items()}
        elif keyword in (*_ALTERNATIVES, "prefixItems") and isinstance(value, list):
            changed[keyword] = [inner(item) for item in value]
        elif keyword in _SINGLE:
            changed[keyword] = inner(value)
    return changed


# Tools


def fitted(name: str, description: str, parameters: Json, for_claude: bool) -> ToolSpec | None:
    """A tool as it can be sent, or `None`, after one warning, if it cannot be."""
    return _fitted(name, description, to_json(parameters, fallback=dict), for_claude)


@lru_cache(maxsize=1024)
def _fitted(name: str, description: str, parameters: bytes, for_claude: bool) -> ToolSpec | None:
    try:
        root = from_json(parameters)
    except ValueError:
        _leave_out(name, "its schema is nested too deeply")
        return None
    root = root if isinstance(root, dict) else {}
    mended = mapped(root, lambda part: _mended(part, root))
    schema, conditions = _one_object(mended)
    schema = _with_references_kept(schema, mended)
    if conditions:
        description = f"{description}\n\nIts arguments must also fit this JSON Schema: {json.dumps(conditions)}".strip()
    if for_claude:
        refused = [key for key in schema["properties"] if not re.fullmatch(_CLAUDE_PARAMETER, key)]
        if needed := [key for key in refused if key in schema.get("required", ())]:
            _leave_out(name, f"Claude takes no parameter named {needed[0]!r}")
            return None
        schema["properties"] = {key: value for key, value in schema["properties"].items() if key not in refused}
    return ToolSpec(name, description, schema)


def _leave_out(tool: str, reason: str) -> None:
    logging.getLogger("dsh.llm").warning("The tool %s is not offered to this model, because %s.", tool, reason)


def _mended(schema: Schema, root: Schema) -> Schema:
    """One schema without its mistakes, and without the forms of older drafts."""
    if isinstance(positions := schema.get("items"), list):
        schema = {**schema, "items": {"anyOf": positions} if positions else {}}
    mended = {keyword: value for keyword, value in schema.items() if _well_formed(keyword, value)}
    if types := _known_types(mended.get("type", "any")):
        mended["type"] = types
    else:
        mended.pop("type", None)
    if "array" in mended.get("type", ()):
        mended.setdefault("items", {})
    for keyword in mended.keys() & _NAMED:
        mended[keyword] = {name: _as_schema(value) for name, value in mended[keyword].items()}
    for keyword in mended.keys() & {*_ALTERNATIVES, "prefixItems"}:
        mended[keyword] = [_as_schema(value) for value in mended[keyword]]
    if "required" in mended:
        mended["required"] = list(dict.fromkeys(name for name in mended["required"] if isinstance(name, str)))
    if "pattern" in mended and not _is_plain_pattern(mended["pattern"]):
        del mended["pattern"]
    if "$ref" in mended and _target(mended["$ref"], root) is None:
        del mended["$ref"]
    return mended


def _well_formed(keyword: str, value: Any) -> bool:
    if keyword in ("enum", *_ALTERNATIVES) and not value:
        return False
    if keyword.startswith("exclusiveM") and isinstance(value, bool):
        return False
    return isinstance(value, _SHAPES.get(keyword, object))


def _known_types(written: Any) -> Any:
    """A type or a list of them, spelt as the standard has it. Falsy if one is unknown, such as `any`."""
    if isinstance(written, list):
        types = [_known_types(item) for item in written]
        return list(dict.fromkeys(map(str, types))) if all(isinstance(each, str) for each in types) else None
    name = str(written).lower() if written is not None else "null"
    return name if name in _TYPES else _OTHER_TYPES.get(name)


def _as_schema(value: Any) -> Schema:
    if isinstance(value, dict):
        return value
    return {"type": value} if isinstance(value, str) else {}


def _is_plain_pattern(pattern: str) -> bool:
    """OpenAI refuses classes such as `\\p{L}`, as Python does."""
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True


def _target(reference: str, root: Schema) -> Schema | None:
    start, *steps = reference.split("/")
    found: Any = root if start == "#" else None
    for step in steps:
        if isinstance(found, list):
            found = {str(place): item for place, item in enumerate(found)}
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else None


def _one_object(root: Schema) -> tuple[Schema, Schema]:
    """The plain object that providers want at the top, with every branch's properties; and what that leaves unsaid."""
    variants: dict[str, list[Schema]] = {}
    required: list[str] = []
    followed: set[str] = set()

    def gather(part: Schema, always: bool) -> None:
        for name, value in part.get("properties", {}).items():
            if value not in variants.setdefault(name, []):
                variants[name].append(value)
        if always:
            required.extend(part.get("required", ()))
        if (reference := part.get("$ref")) and reference not in followed:
            followed.add(reference)
            gather(_target(reference, root) or {}, always)
        for keyword in _ALTERNATIVES:
            for branch in part.get(keyword, ()):
                gather(branch, always and keyword == "allOf")

    gather(root, always=True)
    refused = (*_ALTERNATIVES, "$ref", "not", "enum", "const", "if", "then", "else")
    schema = {keyword: value for keyword, value in root.items() if keyword not in refused}
    schema["type"] = "object"
    schema["properties"] = {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in variants.items()}
    if required:
        schema["required"] = list(dict.fromkeys(required))
        for name in required:  # Gemini refuses a name that is required and not described
            schema["properties"].setdefault(name, {})
    return schema, {keyword: root[keyword] for keyword in refused if keyword in root and keyword != "$ref"}


def _with_references_kept(schema: Schema, original: Schema) -> Schema:
    """What was referred to inside the branches at the top, which are gone, moves to `$defs`."""
    moved: Schema = {}

    def redirected(part: Schema) -> Schema:
        if not re.match(r"#/(any|one|all)Of/", reference := part.get("$ref", "")):
            return part
        name = re.sub(r"\W", "_", reference[2:])
        if name not in moved:
            moved[name] = {}  # it may refer to itself
            moved[name] = mapped(_target(reference, original) or {}, redirected)
        return {**part, "$ref": f"#/$defs/{name}"}

    schema = mapped(schema, redirected)
    return {**schema, "$defs": schema.get("$defs", {}) | moved} if moved else schema


# Answers


class _Loose(Exception):
    """A schema allows what a strict one cannot say, such as a mapping with any keys."""


def strict(schema: Json, *, recursion: bool = True) -> Schema | None:
    """The form that OpenAI and Anthropic can enforce, or `None` if there is none.

    Every object is closed and all of its properties are required. Limits that they refuse move into descriptions.
    """
    return _strict(to_json(schema, fallback=dict), recursion)


@lru_cache(maxsize=128)
def _strict(written: bytes, recursion: bool) -> Schema | None:
    root = from_json(written)
    if root.get("type") != "object" or (not recursion and _recurses(root, root, ())):
        return None
    try:
        return mapped(root, _closed)
    except _Loose:
        return None


def _closed(schema: Schema) -> Schema:
    if "$ref" in schema:
        if not re.fullmatch(r"#(/\$defs/[^/]+)?", schema["$ref"]):
            raise _Loose
        return {"$ref": schema["$ref"]}
    schema = {"anyOf" if keyword == "oneOf" else keyword: value for keyword, value in schema.items()}
    if not schema.keys() & {"type", "anyOf"} or schema.keys() & {"allOf", "prefixItems", "patternProperties"}:
        raise _Loose
    closed = {keyword: value for keyword, value in schema.items() if keyword in _STRICT_KEYWORDS}
    if "object" in schema.get("type", ()):
        if "properties" not in schema:
            raise _Loose
        closed |= {"required": list(schema["properties"]), "additionalProperties": False}
    unsaid = ("title", "additionalProperties", "discriminator", "$schema")
    if limits := {keyword: value for keyword, value in schema.items() if keyword not in (*closed, *unsaid)}:
        closed["description"] = f"{schema.get('description', '')} {json.dumps(limits)}".strip()
    return closed


def _recurses(schema: Schema, root: Schema, path: tuple[str, ...]) -> bool:
    references: set[str] = set()

    def note(part: Schema) -> Schema:
        references.update([part["$ref"]] if "$ref" in part else [])
        return {keyword: value for keyword, value in part.items() if keyword != "$defs"}

    mapped(schema, note)
    return any(each in path or _recurses(_target(each, root) or {}, root, (*path, each)) for each in references)
