"""DSH's `!!js` values, matched against a closed list of forms. Nothing is handed to an interpreter."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from .._model.home import home
from .._model.row import EnvMark
from ._value import UNSET, Unresolved, Value, wrap

_TOKEN = re.compile(
    r"""'[^'\\]*'|"[^"\\]*"|`[^`\\]*`|-?[0-9]+(?:\.[0-9]+)?|[A-Za-z_]\w*(?:\.\w+)*|\.includes|[=!]==|\?\?|\|\||&&|\S"""
)
_CONSTANTS = {"true": True, "false": False, "null": None, "undefined": UNSET, "process.platform": sys.platform}
_OPERATORS: list[dict[str, Callable[[Any, Any], Any]]] = [  # the loosest first
    {"??": lambda a, b: b if a is None or a is UNSET else a, "||": lambda a, b: a if _truth(a) else b},
    {"&&": lambda a, b: b if _truth(a) else a},
    {"===": lambda a, b: a == b, "!==": lambda a, b: a != b},
]
_CALLS: dict[str, Callable[..., Any]] = {
    "process.cwd": os.getcwd,
    "dshHomePath": lambda *parts: str(home().joinpath(*parts)),
    "Number": lambda text: UNSET if text is UNSET else int(n) if (n := float(text or 0)).is_integer() else n,
    "JSON.parse": lambda text: UNSET if text is UNSET else json.loads(text),
}


def js(value: Value) -> Value:
    source = value.expect(str, "a `!!js` value", "text in quotes")
    variables: list[str] = []
    try:
        result = wrap(_Expression(source, variables).whole())
    except (ValueError, TypeError, IndexError, RecursionError):
        reason = (
            "this `!!js` value is not one of the forms that dsh matches, or a variable in it has the wrong form. "
            "YAML runs no code here: write the value itself, or use !env."
        )
        return Value(Unresolved(reason), value.mark)
    assert value.mark
    unset = tuple(name for name in variables if name not in os.environ)
    return Value(result.data, EnvMark(value.mark.file, value.mark.line, tuple(variables), unset))


def _truth(value: object) -> bool:
    return value is not UNSET and (bool(value) or isinstance(value, list | dict))


class _Expression:
    def __init__(self, source: str, variables: list[str]) -> None:
        self._tokens: list[str] = _TOKEN.findall(source)[::-1]
        self._variables = variables

    def whole(self) -> Any:
        value = self._choice()
        if self._tokens:
            raise ValueError
        return value

    def _take(self, *tokens: str) -> str:
        return self._tokens.pop() if self._tokens and self._tokens[-1] in tokens else ""

    def _after(self, token: str) -> Any:
        if not self._take(token):
            raise ValueError
        return self._choice()

    def _items(self, end: str) -> list[Any]:
        items: list[Any] = []
        while not self._take(end):
            items.append(self._after(",") if items else self._choice())
        return items

    def _choice(self) -> Any:
        value = self._operation(0)
        if not self._take("?"):
            return value
        yes, no = self._choice(), self._after(":")
        return yes if _truth(value) else no

    def _operation(self, level: int) -> Any:
        if level == len(_OPERATORS):
            return not _truth(self._operation(level)) if self._take("!") else self._term()
        value = self._operation(level + 1)
        while operator := self._take(*_OPERATORS[level]):
            value = _OPERATORS[level][operator](value, self._operation(level + 1))
        return value

    def _term(self) -> Any:
        token = self._tokens.pop()
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        if token in _CALLS and self._take("("):
            return _CALLS[token](*self._items(")"))
        if variable := re.fullmatch(r"process\.env\.(\w+)", token):
            self._variables.append(variable[1])
            return os.environ.get(variable[1], UNSET)
        if token == "(":
            (value,) = self._items(")")
            return value
        if token == "[":
            items = self._items("]")
            if self._take(".includes") and self._take("("):
                (value,) = self._items(")")
                return value in items
            return [item for item in items if item is not UNSET]
        if len(token) > 1 and token[0] in "'\"`":
            return re.sub(r"\$\{([^}]*)\}", self._filled, token[1:-1]) if token[0] == "`" else token[1:-1]
        return float(token) if "." in token else int(token)

    def _filled(self, slot: re.Match[str]) -> str:
        value = _Expression(slot[1], self._variables).whole()
        return "undefined" if value is UNSET else value if isinstance(value, str) else json.dumps(value)
