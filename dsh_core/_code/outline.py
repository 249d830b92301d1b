"""What a module's syntax tree says, before it runs: what it imports, and what it does to the things that it imports."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from .actions import Action, Function, actions, actions_inside, dotted, logger_settings, starts
from .imports import absolute, import_statements, imports, imports_by_name, joined, last_name, top_of

ON_SUBCLASSING = "__init_subclass__"
_ON_CALLING = ("__new__", "__init__", "__post_init__", "__set_name__")
SUBCLASS_HOOKS = (ON_SUBCLASSING, "__pydantic_init_subclass__")
_LEAVES = (ast.Lambda, ast.Name, ast.Constant, ast.Import, ast.ImportFrom)
_WIRES = re.compile(r"(include|register)_|add_(command|middleware|route|api_route|url_rule)|mount$")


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
        found = [*actions(nodes), *starts(tree.body), *logger_settings(nodes), *_wiring_in_bodies(tree)]
        self.actions = list(dict.fromkeys(found))
        """What it does as it is imported, and what its plugins' bodies add to an application."""
        self.lists_subclasses = b"__subclasses__" in source
        self.last_leading_import = _last_leading_import(tree)
        self.kinds = dict(_kinds(tree))
        """Where else the methods of each of its classes and objects may be defined: in a base, or in its class."""

    @cached_property
    def calls(self) -> dict[str, list[Action]]:
        """What calling each of its functions, classes and methods (`Class.method`) may do."""
        found: dict[str, list[Action]] = {}
        for statement in self._parse().body:
            if isinstance(statement, Function):
                found[statement.name] = actions_inside(statement)
            elif isinstance(statement, ast.ClassDef):
                found.setdefault(statement.name, [])
                for method in statement.body:
                    if isinstance(method, Function):
                        key = _method_key(statement, method.name)
                        found.setdefault(key, []).extend(actions_inside(method, statement.name))
        return found

    @cached_property
    def definitions(self) -> dict[str, list[str]]:
        """The top-level statements that define each name."""
        found: dict[str, list[str]] = {}
        for statement in self._parse().body:
            for name in _defined(list(_run_at_once([statement]))):
                found.setdefault(name, []).append(ast.unparse(statement))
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
                head, _, rest = dotted(value).partition(".")
                if head in found:  # `router = shared.router`
                    found[name] = joined(found[head], rest)
    return found


def _kinds(tree: ast.Module) -> Iterator[tuple[str, list[str]]]:
    for statement in tree.body:
        if isinstance(statement, ast.ClassDef):
            bases = (*statement.bases, *(word.value for word in statement.keywords))
            yield statement.name, [name for name in map(dotted, bases) if name]
        elif isinstance(statement, ast.Assign | ast.AnnAssign) and isinstance(statement.value, ast.Call):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            if isinstance(target, ast.Name) and (kind := dotted(statement.value.func)):
                yield target.id, [kind]


def _method_key(owner: ast.ClassDef, method: str) -> str:
    if method in SUBCLASS_HOOKS:
        return joined(owner.name, ON_SUBCLASSING)
    if method not in _ON_CALLING:
        return joined(owner.name, method)
    is_metaclass = any(last_name(base) in ("type", "ABCMeta") for base in owner.bases)
    return joined(owner.name, ON_SUBCLASSING) if is_metaclass else owner.name


def _defined(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, Function | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def _run_at_once(body: list[ast.stmt]) -> Iterator[ast.AST]:
    """The nodes of *body*, without those inside its functions."""
    stack: list[ast.AST] = list(body)
    while stack:
        yield (node := stack.pop())
        if isinstance(node, Function):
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
        if isinstance(function, Function) and any(map(_is_plugin, function.decorator_list)):
            for node in _run_at_once(function.body):
                if isinstance(node, Function):
                    calls = (each.func if isinstance(each, ast.Call) else each for each in node.decorator_list)
                    yield from (Action("call", name) for name in map(dotted, calls) if name)
                elif isinstance(node, ast.Call) and _WIRES.match(last_name(node.func)):
                    yield from actions([node])


def _is_plugin(decorator: ast.expr) -> bool:
    return last_name(decorator.func if isinstance(decorator, ast.Call) else decorator) == "plugin"


def _last_leading_import(tree: ast.Module) -> int:
    """The line of the last of the imports with which the module opens."""
    line = 0
    for statement in tree.body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            line = statement.lineno
        elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
            break
    return line
