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
from pydantic_core.core_schema import ModelSchema


class WithDocstrings(GenerateJsonSchema):
    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        result = super().model_schema(schema)
        model: type[BaseModel] = schema["cls"]
        docstrings = {name: text for base in reversed(model.__mro__) for name, text in _docstrings(base).items()}
        for name, field in model.model_fields.items():
            described = result.get("properties", {}).get(field.alias or name)
            if described is not None and name in docstrings:
                described.setdefault("description", docstrings[name])
        return result


def _docstrings(cls: type) -> dict[str, str]:
    if cls is BaseModel or not issubclass(cls, BaseModel):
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
