"""YAML text in, marked values out.

Built on the parser's events: PyYAML's own composer recurses without limit, drops repeated keys and
positions, and reads `no`, `012` and `12:30` by the rules of YAML 1.1. Scalars here follow 1.2, as DSH's do.
"""

from __future__ import annotations

import os
import re
from typing import Any

import yaml

from .._model.errors import CompositionError, Problem, suggest
from .._model.row import EnvMark, Mark
from ._value import MAX_DEPTH, UNSET, Unresolved, Value

MAX_ALIASED = 100_000
_STANDARD = "tag:yaml.org,2002:"
_TAGS = {"!", "!append", "!env", "!replace", "!!js", "!!str", "!!map", "!!seq"}
_WORDS = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]{1,99})|(?P<based>0x[0-9a-fA-F]{1,99}|0o[0-7]{1,99})"
    r"|(?P<float>[-+]?(?:\.[0-9]+|[0-9]{1,99}(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)|[-+]?\.(?:inf|Inf|INF)"
)


def parse(text: str, file: str) -> Value | None:
    """The file's one document, or `None` if it has none. Raises `CompositionError`."""
    reader = _Reader(text, file)
    try:
        value = reader.document()
    except yaml.MarkedYAMLError as error:
        reader.problems.append(_syntax(error, text, file))
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(max(error.character, 0))), 0)) + 1
        reader.problems.append(Problem("YAML cannot hold this control character. Remove it.", f"{file}:{line}"))
    except CompositionError as error:
        reader.problems += error.problems
    if reader.problems:
        raise CompositionError(reader.problems)
    return value


def _syntax(error: yaml.MarkedYAMLError, text: str, file: str) -> Problem:
    """Without the source line, which may hold a secret."""
    lines = text.rstrip().split("\n")
    line = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    context = ""
    if error.context_mark:
        context = f", {error.context} from line {min(error.context_mark.line + 1, len(lines))}"
    fix = "Check the indentation, brackets and quotes."
    indentation = lines[line].removesuffix(lines[line].lstrip())
    if "\t" in indentation:
        fix = "Indent with spaces, not tabs."
    elif "\xa0" in "".join(lines[max(line - 1, 0) : line + 1]):
        fix = "This line or the one above has a no-break space. Retype it as a plain space."
    elif lines[line].startswith("```"):
        fix = "Remove the Markdown fence."
    elif "cannot start any token" in str(error.problem) or "mapping values" in str(error.problem):
        fix = "Check the indentation, and quote text that holds ': ' or starts with @, ` or %."
    return Problem(f"not valid YAML: {error.problem}{context}. {fix}", f"{file}:{line + 1}")


class _Reader:
    def __init__(self, text: str, file: str) -> None:
        self.problems: list[Problem] = []
        self._file = file
        self._events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, tuple[Value, int, int]] = {}
        """Each finished anchor's value, how many values it holds, and how deep it goes."""
        self._count = self._aliased = self._deepest = 0

    def document(self) -> Value | None:
        found = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._node(event, self._mark(event), 1)
                if value.data is None:
                    continue
                if found:
                    raise value.error("a second YAML document starts here. Remove the `---` above it.")
                found = value
        return found

    def _mark(self, event: Any) -> Mark:
        return Mark(self._file, event.start_mark.line + 1)

    def _node(self, event: Any, mark: Mark, depth: int) -> Value:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor, mark, depth)
        count, deepest = self._count, self._deepest
        self._count, self._deepest = count + 1, 0
        self._reach(depth, mark)
        tag = (event.tag or "").replace(_STANDARD, "!!")
        data: Any
        if isinstance(event, yaml.ScalarEvent):
            data = event.value if event.style or tag not in ("", "!replace") else _typed(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            data = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                if (value := self._node(item, self._mark(item), depth + 1)).data is not UNSET:
                    data.append(value)
        else:
            data = self._mapping(depth + 1)
        value = self._tagged(tag, Value(data, mark)) if tag else Value(data, mark)
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - count, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return value

    def _reach(self, depth: int, mark: Mark) -> None:
        if depth > MAX_DEPTH:
            raise Value(None, mark).error(f"values are nested more than {MAX_DEPTH} deep, the limit. Flatten them.")
        self._deepest = max(self._deepest, depth)

    def _alias(self, name: Any, mark: Mark, depth: int) -> Value:
        here = Value(None, mark)
        if name not in self._anchors:
            raise here.error(
                f"*{name} names no anchor that ends above it. Define &{name} first, or quote the text."
                + suggest(name, self._anchors)
            )
        value, count, height = self._anchors[name]
        self._count += count
        self._aliased += count
        if self._aliased > MAX_ALIASED:
            raise here.error(f"aliases expand to more than {MAX_ALIASED:,} values, the limit. Use fewer.")
        self._reach(depth + height, mark)
        return value

    def _mapping(self, depth: int) -> dict[str, Value]:
        own: dict[str, Value] = {}
        inherited: dict[str, Value] = {}
        lines: dict[str, int] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            mark = self._mark(event)
            if not isinstance(event, yaml.ScalarEvent):
                raise Value(None, mark).error("a key must be plain text. Quote a value that starts with { or [.")
            key = event.value
            value = self._node(next(self._events), mark, depth)
            if key in lines:
                message = f"the key {key!r} is here and on line {lines[key]}. Join the two, or remove one."
                self.problems.append(Problem(message, str(mark)))
            lines[key] = mark.line
            if key == "<<" and not event.style:
                for source in value.data if isinstance(value.data, list) else [value]:
                    inherited = {**source.expect(dict, "what `<<` merges", "a mapping"), **inherited}
            elif value.data is not UNSET:
                own[key] = value
        return {**inherited, **own}

    def _tagged(self, tag: str, value: Value) -> Value:
        if tag == "!env":
            return _env(value)
        if tag == "!append":
            value.expect(list, "what follows !append", "a list, such as [NAME]")
            return value._replace(append=True)
        if tag == "!!js":
            from ._js import js

            return js(value)
        if tag not in _TAGS:
            fix = suggest(tag, _TAGS) or " Use !append, !env or !replace, or quote the text."
            self.problems.append(value.problem(f"unknown tag {tag}.{fix}"))
        return value._replace(replace=tag == "!replace")


def _typed(text: str) -> object:
    if text in _WORDS:
        return _WORDS[text]
    if not (number := _NUMBER.fullmatch(text)):
        return text
    if number["decimal"] or number["based"]:
        return int(text, 10 if number["decimal"] else 0)
    return float(text if number["float"] else text.replace(".", ""))


def _env(value: Value) -> Value:
    parts = value.data if isinstance(value.data, list) else [value]
    if len(parts) not in (1, 2) or not isinstance(name := parts[0].data, str) or not name:
        raise value.error("!env takes NAME, [NAME] or [NAME, default].")
    assert value.mark
    if text := os.environ.get(name):
        return Value(text, EnvMark(value.mark.file, value.mark.line, (name,)))
    if len(parts) == 2:
        fallback = parts[1].mark
        if not fallback or isinstance(fallback, EnvMark):
            return parts[1]
        return parts[1]._replace(mark=EnvMark(fallback.file, fallback.line, unset=(name,)))
    if isinstance(value.data, list):
        return Value(UNSET, value.mark)
    reason = f"the environment variable {name} is not set. Set it, or give a default: !env [{name}, default]."
    return Value(Unresolved(reason), value.mark)
