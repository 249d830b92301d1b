"""A config model's JSON Schema, in which the string under a field describes that field.

pydantic can do this itself, but it then parses the model's source at every import. Here that waits until asked.
"""

from __future__ import annotations

import ast
import inspect
import textwrap
from itertools import pairwise

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import DataclassSchema, ModelSchema


class WithDocstrings(GenerateJsonSchema):
    def dataclass_schema(self, schema: DataclassSchema) -> JsonSchemaValue:
        return _describe(super().dataclass_schema(schema), schema["cls"], {})

    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        model: type[BaseModel] = schema["cls"]
        aliases = {name: field.alias for name, field in model.model_fields.items() if field.alias}
        return _describe(super().model_schema(schema), model, aliases)

    def handle_invalid_for_json_schema(self, schema: object, error_info: str) -> JsonSchemaValue:
        """A field that only Python can set, such as a function, must not hide the others."""
        return {}


def _describe(schema: JsonSchemaValue, cls: type, aliases: dict[str, str]) -> JsonSchemaValue:
    properties = schema.get("properties", {})
    for base in cls.__mro__:
        for name, text in _docstrings(base).items():
            properties.get(aliases.get(name, name), {}).setdefault("description", text)
    return schema


def _docstrings(cls: type) -> dict[str, str]:
    if cls is BaseModel:
        return {}
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    except (OSError, TypeError, SyntaxError):  # it was made by a call, or its source is not at hand
        return {}
    found = {}
    for statements in pairwise(definition.body if isinstance(definition, ast.ClassDef) else ()):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = " ".join(text.split())
    return found
