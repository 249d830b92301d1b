"""What a module's source may import, at its top or later inside a function."""

from __future__ import annotations

import ast
from collections.abc import Iterator


def imports(tree: ast.AST) -> Iterator[tuple[str, int]]:
    """Each `(name, level)` that could be a module: `from .a import b` gives `("a.b", 1)`."""
    stack: list[ast.AST] = [tree]
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((f"{node.module or ''}.{alias.name}".lstrip("."), node.level) for alias in node.names)
        elif isinstance(node, ast.If) and _is_for_type_checkers(node.test):
            stack += node.orelse
        else:
            for field in ("body", "orelse", "finalbody", "handlers", "cases"):
                stack += getattr(node, field, ())


def imports_by_name(source: bytes) -> bool:
    """Whether it may call `import_module(name, __package__)`, and so reach any module of its package."""
    return b"import_module" in source and (b"__package__" in source or b"__name__" in source)


def absolute(name: str, level: int, package: str) -> str | None:
    """The full name for a relative import from *package*, or `None` if it climbs out of the root."""
    parts = package.split(".") if package else []
    keep = len(parts) - (level - 1)
    return ".".join(filter(None, (*parts[:keep], name))) if keep >= 0 else None


def lineage(name: str) -> list[str]:
    """`a`, `a.b` and `a.b.c` for `a.b.c`."""
    parts = name.split(".") if name else []
    return [".".join(parts[: length + 1]) for length in range(len(parts))]


def _is_for_type_checkers(test: ast.expr) -> bool:
    return getattr(test, "id", getattr(test, "attr", None)) == "TYPE_CHECKING"
