"""Tools as the model reads them in code mode: Python signatures."""

from __future__ import annotations

import keyword
import re
from typing import Any

from dsh_llm.seam import ToolSpec

TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None", "object": "dict"}
MOST_DEPTH = 4


def identifier(name: str) -> str:
    """The attribute of `tools` for a tool of that name."""
    plain = re.sub(r"\W|^(?=\d)", "_", name)
    return f"{plain}_" if keyword.iskeyword(plain) else plain


def parameters(spec: ToolSpec) -> list[str]:
    """The names in the order of the signature, which has the required ones first."""
    required = spec.parameters.get("required") or ()
    return sorted(spec.parameters.get("properties") or (), key=lambda name: name not in required)


def stub(spec: ToolSpec, returns: str) -> str:
    root = spec.parameters
    shown, notes = [], []
    for name in parameters(spec):
        schema = root["properties"][name]
        facts = schema if isinstance(schema, dict) else {}
        default = "" if name in (root.get("required") or ()) else f" = {facts.get('default')!r}"
        shown.append(f"{name}: {_type(schema, root, 0)}{default}")
        if facts.get("description"):
            notes.append(f"{name}: {facts['description']}")
    lines = [f"tools.{identifier(spec.name)}({', '.join(shown)}) -> {returns or 'str'}", spec.description, *notes]
    return "\n    ".join(" ".join(line.split()) for line in lines if line)


def _type(schema: Any, root: Any, depth: int) -> str:
    def inner(part: Any) -> str:
        return _type(part, root, depth + 1)

    match schema:
        case _ if depth > MOST_DEPTH:
            return "Any"
        case {"$ref": str(reference)}:
            return inner((root.get("$defs") or root.get("definitions") or {}).get(reference.rpartition("/")[2]))
        case {"enum": list(choices)}:
            return " | ".join(map(repr, choices))
        case {"anyOf": list(choices)} | {"oneOf": list(choices)}:
            return " | ".join(map(inner, choices))
        case {"properties": dict(fields)} if fields:
            required = schema.get("required") or ()
            return "{" + ", ".join(f"{k}{'' if k in required else '?'}: {inner(v)}" for k, v in fields.items()) + "}"
        case {"type": "array"}:
            return f"list[{inner(schema.get('items'))}]"
        case {"type": str(kind)}:
            return TYPES.get(kind, "Any")
        case {"type": list(kinds)}:
            return " | ".join(inner({**schema, "type": kind}) for kind in kinds)
    return "Any"
