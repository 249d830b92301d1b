"""A typed Python function as a tool.

Every start describes every tool, but few are called. So plain annotations become JSON Schema directly, and
pydantic builds a validator only at a tool's first call, or for a type that is not plain.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from types import NoneType, UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    NotRequired,
    TypedDict,
    TypeVar,
    Union,
    Unpack,
    get_args,
    get_origin,
)

from typing_extensions import is_typeddict

from dsh_core import Context, Generation
from dsh_llm.seam import Image, Json, Text, ToolSpec

from .calls import OVERRIDES, TOOLS, Caller, Invocation, Kind, Tool, ToolError, ToolResult
from .threads import in_thread

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from pydantic_core import ErrorDetails

_PLAIN: dict[object, str] = {str: "string", int: "integer", float: "number", bool: "boolean"}
_ESCALATION = {
    "sandbox_permissions": {"type": "string", "description": "Only after a refusal"},
    "justification": {"type": "string", "description": "Why; shown to the user"},
}
_BLANKS = ("", "null", "None")
"""Where a parameter refuses one of these, it stands for null."""
_DEPS = object()

T = TypeVar("T")
Deps = Annotated[T, _DEPS]
"""A parameter annotated `Deps[Bank]` gets `caller.deps`, and is not shown to the model."""


class _Options(TypedDict, total=False):
    name: str
    description: str
    kind: Kind
    parallel: bool
    subject: str | Callable[[Invocation], str]
    escalates: bool
    offered: Callable[[Generation, Caller], object]
    confirm: str
    resumable: bool
    returns: str


def add_tool(
    ctx: Context, function: Callable[..., object], *, override: bool = False, **options: Unpack[_Options]
) -> Callable[[], None]:
    """Offer *function* to the model, as `make_tool` describes. Returns what withdraws it.

    With *override*, it takes the place of another row's tool of the same name.
    """
    tool = make_tool(function, **options)
    return ctx.contribute(OVERRIDES if override else TOOLS, tool.spec.name, tool)


def make_tool(
    function: Callable[..., object],
    *,
    name: str = "",
    description: str = "",
    kind: Kind = "other",
    parallel: bool = False,
    subject: str | Callable[[Invocation], str] | None = None,
    escalates: bool = False,
    offered: Callable[[Generation, Caller], object] | None = None,
    confirm: str = "",
    resumable: bool = False,
    returns: str = "",
) -> Tool:
    """A tool with *function*'s name, docstring and parameters. `Annotated[int, "text"]` describes a parameter.

    A parameter annotated `Invocation` gets the call, and is not shown to the model. A plain `def` runs in a
    worker thread. It returns text, an `Image`, a `ToolResult`, or anything that can be written as JSON.
    *subject* is the name of the parameter that approval rules match, or a function of the call.
    """
    name = name or getattr(function, "__name__", "")
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise TypeError(
            f"{name or function!r} cannot name a tool. "
            "Pass name= to add_tool or make_tool, with 1 to 64 letters, digits, '_' and '-'."
        )
    typed = _Function(function, name, escalates)
    if isinstance(subject, str) and subject not in typed.parameters:
        raise TypeError(f"The tool {name!r} has no parameter {subject!r} to be its subject.")
    spec = ToolSpec(name, description or inspect.cleandoc(function.__doc__ or ""), typed.schema())
    find = (lambda call: str(call.arguments.get(subject) or "")) if isinstance(subject, str) else subject
    return Tool(
        spec,
        typed.run,
        kind,
        parallel,
        find,
        escalates,
        typed.check,
        offered,
        confirm=confirm,
        resumable=resumable,
        returns=returns,
    )


class _Function:
    def __init__(self, function: Callable[..., Any], name: str, escalates: bool) -> None:
        self.function = function
        self.name = name
        self.extra = _ESCALATION if escalates else {}
        every = inspect.signature(function, eval_str=True).parameters
        for parameter in every.values():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"The tool {name!r} cannot take '{parameter}': a model passes arguments by name.")
        self.call_names = [key for key, parameter in every.items() if parameter.annotation is Invocation]
        self.deps_names = [key for key, p in every.items() if _DEPS in getattr(p.annotation, "__metadata__", ())]
        self.parameters = {key: p for key, p in every.items() if key not in self.call_names + self.deps_names}

    @cached_property
    def adapter(self) -> TypeAdapter[dict[str, Any]]:
        from pydantic import TypeAdapter

        def collect(**arguments: Any) -> dict[str, Any]:
            return arguments

        shown = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in self.parameters.values()]
        collect.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
        collect.__annotations__ = {p.name: p.annotation for p in shown if p.annotation is not p.empty}
        return TypeAdapter(collect)  # type: ignore[arg-type]

    def schema(self) -> Json:
        properties, required = {}, []
        for key, parameter in self.parameters.items():
            plain, default = _plain(parameter.annotation), parameter.default
            if default is parameter.empty:
                required.append(key)
            elif plain and default is not None and type(default) not in _PLAIN:
                plain = None  # it may be pydantic's Field()
            elif plain and default:
                plain["default"] = default
            if plain is None:
                return self.full_schema()
            properties[key] = plain
        return {"type": "object", "properties": properties | self.extra, **({"required": required} if required else {})}

    def full_schema(self) -> Json:
        from pydantic.json_schema import GenerateJsonSchema

        class Untitled(GenerateJsonSchema):
            def field_title_should_be_set(self, schema: object) -> bool:
                return False

        schema = self.adapter.json_schema(schema_generator=Untitled)
        for definition in schema.get("$defs", {}).values():
            definition.pop("title", None)
        for key, parameter in self.parameters.items():
            for note in getattr(parameter.annotation, "__metadata__", ()):
                if isinstance(note, str):
                    schema["properties"][key]["description"] = note
        return {**schema, "properties": schema["properties"] | self.extra}

    def check(self, arguments: Json) -> dict[str, Any]:
        from pydantic import ValidationError

        # Models write null for an argument that they mean to leave out, and ask any tool for a wider sandbox.
        optional = {key for key, parameter in self.parameters.items() if parameter.default is not parameter.empty}
        ignored = self.extra.keys() | (_ESCALATION.keys() - self.parameters.keys())
        given = {k: v for k, v in arguments.items() if k not in ignored and not (v is None and k in optional)}
        while True:
            try:
                return self.adapter.validate_python(given)
            except ValidationError as error:
                errors = error.errors()
            blank = {e["loc"][0] for e in errors if len(e["loc"]) == 1 and e["input"] in _BLANKS} & optional
            if (mended := _unquote({k: v for k, v in given.items() if k not in blank}, errors)) == given:
                break
            given = mended
        faults = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in errors[:10])
        takes = ", ".join(self.parameters) or "nothing"
        raise ToolError(f"Bad arguments for {self.name}. {faults.replace(' keyword only', '')}. It takes: {takes}.")

    async def run(self, call: Invocation) -> ToolResult:
        supplied = dict.fromkeys(self.call_names, call) | dict.fromkeys(self.deps_names, call.caller.deps)
        bound = partial(self.function, **self.check(call.arguments), **supplied)
        is_async = inspect.iscoroutinefunction(self.function)
        value = bound() if is_async else await in_thread(call.gen, bound)
        if inspect.isawaitable(value):
            value = await value
        if isinstance(value, ToolResult):
            return value
        if isinstance(value, Text | Image):
            return ToolResult((value,))
        if value is None or isinstance(value, str):
            return ToolResult.of("Done." if value is None else value)
        import json

        from pydantic_core import to_jsonable_python

        text = json.dumps(value, ensure_ascii=False, default=partial(to_jsonable_python, fallback=str))
        return ToolResult.of(text, value=json.loads(text))


def _unquote(arguments: dict[str, Any], errors: list[ErrorDetails]) -> dict[str, Any]:
    """*arguments*, with each refused text that is the JSON of a list or an object replaced by that."""
    from copy import deepcopy

    from pydantic_core import from_json

    arguments = deepcopy(arguments)
    for error in errors:
        text = error["input"]
        if not (error["type"].endswith("_type") and isinstance(text, str) and text.lstrip()[:1] in ("[", "{")):
            continue
        holder: Any = arguments
        for key in error["loc"]:  # it also names the members of a union, which are no keys
            with suppress(LookupError, TypeError, ValueError):
                if holder[key] == text:
                    holder[key] = from_json(text, allow_inf_nan=False)
                    break
                holder = holder[key]
    return arguments


def _plain(hint: Any) -> dict[str, Any] | None:
    """The JSON Schema of a plain type, or `None` if it takes pydantic to say."""
    origin, args = get_origin(hint), get_args(hint)
    if is_typeddict(hint):
        fields = inspect.get_annotations(hint)
        inners = {key: _plain(field) for key, field in fields.items()}
        required = [key for key in fields if key in hint.__required_keys__]
        return {"type": "object", "properties": inners, "required": required} if all(inners.values()) else None
    if origin is None:
        return {"type": _PLAIN[hint]} if hint in _PLAIN else None
    if origin is NotRequired:
        return _plain(args[0])
    if origin is Annotated and len(args) == 2 and isinstance(args[1], str):
        return (inner := _plain(args[0])) and {**inner, "description": args[1]}
    if origin in (Union, UnionType) and args[1:] == (NoneType,):
        return _plain(args[0])
    if origin is Literal and all(type(choice) is str for choice in args):
        return {"type": "string", "enum": list(args)}
    if origin is list and args:
        return (inner := _plain(args[0])) and {"type": "array", "items": inner}
    return None
