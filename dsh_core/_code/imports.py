"""What a module's source may import, at its top or later inside a function."""

from __future__ import annotations

import ast
from collections.abc import Iterator

_IMPORTERS = ("import_module", "import_string", "__import__")
"""The functions that import a module given its name. The second is Django's and Werkzeug's."""


def imports(tree: ast.AST, package: str) -> Iterator[tuple[str, bool]]:
    """Each full name that could be a module, and whether it is relative. `from a import b` gives `a.b`."""
    for statement in import_statements(tree):
        if isinstance(statement, ast.Import):
            yield from ((alias.name, False) for alias in statement.names)
        elif (base := absolute(statement.module or "", statement.level, package)) is not None:
            yield from ((joined(base, alias.name), statement.level > 0) for alias in statement.names)


def import_statements(tree: ast.AST) -> Iterator[ast.Import | ast.ImportFrom]:
    stack = [tree]
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield node
        elif isinstance(node, ast.If) and last_name(node.test) == "TYPE_CHECKING":
            stack += node.orelse
        else:
            for field in ("body", "orelse", "finalbody", "handlers", "cases"):
                stack += getattr(node, field, ())


def imports_by_name(source: bytes, tree: ast.AST, package: str) -> tuple[list[str], list[str]]:
    """The modules that calls such as `import_module` name, and the packages of which they may name any module."""
    modules: list[str] = []
    packages: list[str] = []
    if not any(function.encode() in source for function in _IMPORTERS):
        return modules, packages
    for call in ast.walk(tree):
        if not (isinstance(call, ast.Call) and last_name(call.func) in _IMPORTERS and call.args):
            continue
        text, is_whole = _known_start(call.args[0])
        if text.startswith(".") or any(last_name(node) in ("__package__", "__name__") for node in ast.walk(call)):
            packages.append(package)
        elif is_whole:
            modules.append(text.partition(":")[0])
        elif "." in text:
            packages.append(text.rpartition(".")[0])
        elif package:
            packages.append(package.partition(".")[0])
    return modules, packages


def _known_start(name: ast.expr) -> tuple[str, bool]:
    """The text that the expression is sure to start with, and whether that is all of it."""
    match name:
        case ast.Constant(value=str(text)):
            return text, True
        case ast.JoinedStr(values=[first, *_]) | ast.BinOp(left=first, op=ast.Add()):
            return _known_start(first)[0], False
    return "", False


def absolute(name: str, level: int, package: str) -> str | None:
    """The full name for an import made in *package*, or `None` if its dots climb out of the root."""
    if not level:
        return name
    parts = package.split(".") if package else []
    keep = len(parts) - (level - 1)
    return joined(*parts[:keep], name) if keep >= 0 else None


def joined(*parts: str) -> str:
    return ".".join(part for part in parts if part)


def lineage(name: str) -> list[str]:
    """`a`, `a.b` and `a.b.c` for `a.b.c`."""
    parts = name.split(".") if name else []
    return [".".join(parts[: length + 1]) for length in range(len(parts))]


def top_of(name: str) -> str:
    return name.partition(".")[0]


def last_name(node: ast.AST) -> str:
    """`c` for the expressions `c` and `a.b.c`, and nothing for others."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""
