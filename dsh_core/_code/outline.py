"""What a module's syntax tree says, before it runs: what it imports, and what it does to the things that it imports."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from .imports import absolute, import_statements, imports, imports_by_name, joined, last_name, top_of

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_LEAVES = (ast.Lambda, ast.Name, ast.Constant, ast.Import, ast.ImportFrom)
_ACTIVE = (_Function, ast.ClassDef, ast.Call, ast.Return, ast.Assign, ast.Delete, ast.AugAssign, ast.AnnAssign)
_WIRES = re.compile(r"(include|register)_|add_(command|middleware|route|api_route|url_rule)|mount$")
_READERS = frozenset({"len", "list", "tuple", "dict", "set", "frozenset", "sorted", "str", "repr", "isinstance"})


class Action(NamedTuple):
    """Something done to a name. A decorator is a `call`, and `rebind` is an assignment to a `global`."""

    kind: Literal["call", "subclass", "pass", "store", "rebind"]
    name: str
    """As the source spells it, such as `app.get`. For a `store`, the object that is stored into."""
    text: str = ""
    """For a `store`, the whole statement."""
    attribute: str = ""
    """For a `store` to an attribute, its name."""
    receiver: str = ""
    """For a `pass`, the name of the function."""


class Outline:
    """Raises `SyntaxError`. The tree itself is not kept, since it is ten times the size of its source."""

    def __init__(self, source: bytes, path: Path, package: str) -> None:
        self._source = source
        self._path = path
        tree = self._parse()
        self.imports = list(imports(tree, package))
        named, self.searched = imports_by_name(source, tree, package)
        """The packages from which it imports modules whose names it computes."""
        self.imports += [(name, False) for name in named]
        self.bindings = _bindings(tree, package)
        """For each name that stands for something imported, the full name of that."""
        self.stars = [name.removesuffix("*").rstrip(".") for name, _ in self.imports if name.endswith("*")]
        nodes = list(_run_at_once(tree.body))
        self.defined = set(_defined(nodes)) - self.bindings.keys()
        self.actions = list(dict.fromkeys([*_actions(nodes), *_wiring_in_bodies(tree)]))
        """What it does as it is imported, and what its plugins' bodies add to an application."""
        self.lists_subclasses = b"__subclasses__" in source
        self.last_leading_import = _last_leading_import(tree)
        self.starts = [text for statement in tree.body if (text := _lasting_call(statement))]
        """Its statements that leave something running, or installed, for the life of the process."""

    @cached_property
    def calls(self) -> dict[str, list[Action]]:
        """What calling each of its functions and classes may do."""
        found = {}
        for statement in self._parse().body:
            if isinstance(statement, _Function):
                found[statement.name] = _actions_inside([statement])
            elif isinstance(statement, ast.ClassDef):
                methods = [member for member in statement.body if isinstance(member, _Function)]
                found[statement.name] = _actions_inside(method for method in methods if method.name in _CONSTRUCTORS)
        return found

    def _parse(self) -> ast.Module:
        tree = compile(self._source, self._path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        assert isinstance(tree, ast.Module)
        return tree


def _bindings(tree: ast.Module, package: str) -> dict[str, str]:
    found = {}
    for statement in import_statements(tree):
        for alias in statement.names:
            if isinstance(statement, ast.Import):
                found[alias.asname or top_of(alias.name)] = alias.name if alias.asname else top_of(alias.name)
            elif (base := absolute(statement.module or "", statement.level, package)) is not None:
                found[alias.asname or alias.name] = joined(base, alias.name)
    for assignment in tree.body:
        match assignment:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Name() | ast.Attribute() as value):
                head, _, rest = _dotted(value).partition(".")
                if head in found:  # `router = shared.router`
                    found[name] = joined(found[head], rest)
    return found


def _defined(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, _Function | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def _run_at_once(body: list[ast.stmt]) -> Iterator[ast.AST]:
    """The nodes of *body*, without those inside its functions."""
    stack: list[ast.AST] = list(body)
    while stack:
        yield (node := stack.pop())
        if isinstance(node, _Function):
            stack += [*node.decorator_list, *node.args.defaults]
        elif isinstance(node, ast.If) and _is_never_true(node.test):
            stack += node.orelse
        elif not isinstance(node, _LEAVES):
            stack += ast.iter_child_nodes(node)


def _is_never_true(test: ast.expr) -> bool:
    match test:
        case ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq()], comparators=[ast.Constant(value="__main__")]):
            return True
    return last_name(test) == "TYPE_CHECKING"


def _wiring_in_bodies(tree: ast.Module) -> Iterator[Action]:
    """Decorators, and calls such as `app.include_router(...)`. Other calls in a body use state meant to last."""
    for function in tree.body:
        if isinstance(function, _Function) and any(map(_is_plugin, function.decorator_list)):
            for node in _run_at_once(function.body):
                if isinstance(node, _Function):
                    calls = (each.func if isinstance(each, ast.Call) else each for each in node.decorator_list)
                    yield from (Action("call", name) for name in map(_dotted, calls) if name)
                elif isinstance(node, ast.Call) and _WIRES.match(last_name(node.func)):
                    yield from _actions([node])


def _is_plugin(decorator: ast.expr) -> bool:
    return last_name(decorator.func if isinstance(decorator, ast.Call) else decorator) == "plugin"


def _actions_inside(functions: Iterable[_Function]) -> list[Action]:
    """Inner functions count, since a decorator with arguments does its work in one."""
    nodes = [node for function in functions for statement in function.body for node in ast.walk(statement)]
    rebound = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    local = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)} - rebound
    actions = [action for action in _actions(nodes) if top_of(action.name) not in local]
    return [*actions, *(Action("rebind", name) for name in rebound)]


def _actions(nodes: Iterable[ast.AST]) -> Iterator[Action]:
    return (action for node in nodes if isinstance(node, _ACTIVE) for action in _actions_of(node) if action.name)


def _actions_of(node: ast.AST) -> Iterator[Action]:
    if isinstance(node, _Function | ast.ClassDef):
        yield from (Action("call", _dotted(decorator)) for decorator in node.decorator_list)
    match node:
        case ast.ClassDef(bases=bases, keywords=keywords):
            yield from (Action("subclass", _dotted(base)) for base in (*bases, *(word.value for word in keywords)))
        case ast.Call(func=ast.Name(id="setattr"), args=[target, ast.Constant(value=str(attribute)), _]):
            yield Action("store", _dotted(target), ast.unparse(node), attribute)
        case ast.Call(func=function, args=arguments, keywords=keywords):
            yield Action("call", _dotted(function))
            if last_name(function) not in _READERS:
                for value in (*arguments, *(word.value for word in keywords)):
                    yield Action("pass", _dotted(value), receiver=last_name(function))
        case ast.Return(value=ast.expr() as value):
            yield Action("pass", _dotted(value))
        case ast.Assign(targets=targets) | ast.Delete(targets=targets):
            yield from _stores(targets, node)
        case ast.AugAssign(target=target) | ast.AnnAssign(target=target):
            yield from _stores([target], node)
            if isinstance(node, ast.AugAssign) and isinstance(target, ast.Name):  # `handlers += [mine]`
                yield Action("store", target.id, ast.unparse(node))


def _stores(targets: Iterable[ast.expr], statement: ast.AST) -> Iterator[Action]:
    for target in targets:
        if isinstance(target, ast.Attribute | ast.Subscript):
            yield Action("store", _dotted(target.value), ast.unparse(statement), last_name(target))


def _dotted(node: ast.AST) -> str:
    """`a.b` for `a.b` and for `a[0].b`; nothing for an expression that does not start with a name."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=owner, attr=attribute):
            return f"{start}.{attribute}" if (start := _dotted(owner)) else ""
        case ast.Subscript(value=owner):
            return _dotted(owner)
    return ""


def _last_leading_import(tree: ast.Module) -> int:
    """The line of the last of the imports with which the module opens."""
    line = 0
    for statement in tree.body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            line = statement.lineno
        elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
            break
    return line


def _lasting_call(statement: ast.stmt) -> str | None:
    """Such as `scheduler.start()`. One behind an `if` is taken to guard itself against running twice."""
    if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
        method = last_name(call.func)
        if method in ("start", "start_http_server", "addHandler") and "NullHandler" not in (text := ast.unparse(call)):
            return text
    return None
