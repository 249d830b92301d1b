"""What the statements of a module or a function do to the names that they use, as far as their syntax shows."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from .imports import joined, last_name, top_of

Function = ast.FunctionDef | ast.AsyncFunctionDef
SETTINGS = (
    "logging.basicConfig",
    "logging.config.dictConfig",
    "logging.config.fileConfig",
    "os.environ.setdefault",
    "os.environ.update",
    "locale.setlocale",
    "mimetypes.add_type",
    "sqlite3.register_adapter",
    "sqlite3.register_converter",
)
"""Calls of the standard library that set something for the whole process, as an assignment would."""
_SETTERS = frozenset(name.rpartition(".")[2] for name in SETTINGS)
SETS_UP = re.compile(
    r"(configure|set|register|add|enable|disable|install|init|patch|load_dotenv|use|insert|append)(_.*)?$"
    r"|set[a-z]+$|filterwarnings$|simplefilter$"
)
"""How a library names such a call. It counts where the result is thrown away, so that only the effect is wanted."""
_STARTERS = ("start", "start_http_server", "addHandler", "addFilter")
_CONFIGURERS = ("setLevel", "setFormatter", "addHandler", "removeHandler", "addFilter", "removeFilter")
"""Methods of loggers and handlers. A logger belongs to the process, whichever module has a name for it."""
_ASSIGNMENTS = (ast.Assign, ast.Delete, ast.AugAssign, ast.AnnAssign)
_ACTIVE = (Function, ast.ClassDef, ast.Call, ast.Return, ast.Expr, *_ASSIGNMENTS)
_READERS = frozenset({"len", "list", "tuple", "dict", "set", "frozenset", "sorted", "str", "repr", "isinstance"})


class Action(NamedTuple):
    """Something done to a name. A decorator is a `call`, and `rebind` is an assignment to a `global`.

    A `start` leaves something running, or installed, for the life of the process. A `logging` configures a logger.
    A `lookup` is a registration with an object that a library's function gave, perhaps out of a table of its own.
    """

    kind: Literal["call", "subclass", "pass", "store", "rebind", "start", "logging", "lookup"]
    name: str
    """As the source spells it, such as `app.get`. For a `store`, the object that is stored into."""
    text: str = ""
    """The whole statement, for a `store`, a `start`, a `logging` and a `call` that may be a setting."""
    attribute: str = ""
    """For a `store` to an attribute, its name."""
    receiver: str = ""
    """For a `pass`, the name of the function."""


def actions(nodes: list[ast.AST]) -> Iterator[Action]:
    """After `hooks = table["save"]`, what is done to `hooks` is also done to `table`."""
    aliases = _aliases(nodes)
    for action in (action for node in nodes if isinstance(node, _ACTIVE) for action in _actions_of(node)):
        if action.name:
            yield action
            head, _, rest = action.name.partition(".")
            if action.kind != "pass":
                yield from (action._replace(name=joined(origin, rest)) for origin in aliases.get(head, ()))


def actions_inside(function: Function, owner: str = "") -> list[Action]:
    """What calling it may do. *owner* is the class of a method.

    Inner functions count, since a decorator with arguments does its work in one.
    """
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    rebound = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    local = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)} - rebound
    is_of_the_class = any(last_name(decorator) == "classmethod" for decorator in function.decorator_list)
    found = [*(Action("rebind", name) for name in rebound), *starts(function.body), *logger_settings(nodes)]
    for action in actions(nodes):
        head, _, rest = action.name.partition(".")
        calls_a_sibling = head == "self" and action.kind == "call" and "." not in rest
        if owner and (calls_a_sibling or (head == "cls" and is_of_the_class)):
            found.append(action._replace(name=joined(owner, rest)))
        elif top_of(action.name) not in local:
            found.append(action)
    return found


def starts(body: list[ast.stmt]) -> Iterator[Action]:
    """Such as `scheduler.start()`. Threads that the same code joins do not last."""
    calls = [call for call in _unguarded_calls(body) if last_name(call.func) in (*_STARTERS, "join")]
    joins = any(last_name(call.func) == "join" for call in calls)
    for call in calls:
        method, text = last_name(call.func), ast.unparse(call)
        if not (joins and method in ("start", "join")) and "NullHandler" not in text:
            yield Action("start", dotted(call.func), text)


def logger_settings(nodes: list[ast.AST]) -> Iterator[Action]:
    for node in nodes:
        is_call = isinstance(node, ast.Call) and last_name(node.func) in _CONFIGURERS
        is_assignment = isinstance(node, ast.Assign) and last_name(node.targets[0]) == "propagate"
        if (is_call or is_assignment) and "NullHandler" not in (text := ast.unparse(node)):
            yield Action("logging", "logging", text)


def dotted(node: ast.AST) -> str:
    """`a.b` for `a.b` and for `a[0].b`; nothing for an expression that does not start with a name."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=owner, attr=attribute):
            return f"{start}.{attribute}" if (start := dotted(owner)) else ""
        case ast.Subscript(value=owner) | ast.Call(func=ast.Attribute(value=owner, attr="get" | "setdefault")):
            return dotted(owner)
    return ""


def _unguarded_calls(body: list[ast.stmt]) -> Iterator[ast.Call]:
    """One inside an `if`, or after an `if` that returns, is taken to guard itself against running twice."""
    for statement in body:
        match statement:
            case ast.Expr(value=ast.Call() as call):
                yield call
            case ast.For(body=inner) | ast.With(body=inner) | ast.Try(body=inner):
                yield from _unguarded_calls(inner)
            case ast.If(body=[*_, ast.Return()]):
                return


def _aliases(nodes: list[ast.AST]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for node in nodes:
        match node:
            case (
                ast.Assign(targets=[target, *_], value=value)
                | ast.AnnAssign(target=target, value=ast.expr() as value)
                | ast.NamedExpr(target=target, value=value)
                | ast.For(target=target, iter=value)
                | ast.withitem(optional_vars=ast.expr() as target, context_expr=value)
            ):
                for name in _elements(target):
                    if isinstance(name, ast.Name):
                        found.setdefault(name.id, []).extend(filter(None, map(_origin, _elements(value))))
    return found


def _elements(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple | ast.List) else [node]


def _origin(value: ast.expr) -> str:
    """The items of `table.values()` are a part of `table`."""
    match value:
        case ast.Call(func=ast.Attribute(value=owner, attr="values" | "items")):
            return dotted(owner)
    return dotted(value)


def _actions_of(node: ast.AST) -> Iterator[Action]:
    if isinstance(node, Function | ast.ClassDef):
        yield from (Action("call", dotted(decorator)) for decorator in node.decorator_list)
    match node:
        case ast.ClassDef(bases=bases, keywords=keywords):
            yield from (Action("subclass", dotted(base)) for base in (*bases, *(word.value for word in keywords)))
        case ast.Call(func=ast.Name(id="setattr"), args=[target, ast.Constant(value=str(attribute)), _]):
            yield Action("store", dotted(target), ast.unparse(node), attribute)
        case ast.Call(func=ast.Name(id="type"), args=[_, bases, _]):
            yield from (Action("subclass", dotted(base)) for base in _elements(bases))
        case ast.Call(func=function, args=arguments, keywords=keywords):
            if arguments and last_name(function) in ("map", "partial"):
                yield Action("call", dotted(arguments[0]))
            yield Action("call", dotted(function), ast.unparse(node) if last_name(function) in _SETTERS else "")
            if last_name(function) not in _READERS:
                for value in (*arguments, *(word.value for word in keywords)):
                    yield Action("pass", _passed(value), receiver=last_name(function))
        case ast.Expr(value=ast.Call(func=function)) if SETS_UP.match(last_name(function)):
            yield Action("call", dotted(function), ast.unparse(node))
        case ast.Expr(value=ast.BinOp() as chain):  # `pipeline >> step`
            yield from (Action("pass", dotted(operand)) for operand in _operands(chain))
        case ast.Return(value=ast.expr() as value):
            yield Action("pass", _passed(value))
        case ast.Assign(targets=targets) | ast.Delete(targets=targets):
            yield from _stores(targets, node)
        case ast.AugAssign(target=target) | ast.AnnAssign(target=target):
            yield from _stores([target], node)
            if isinstance(node, ast.AugAssign) and isinstance(target, ast.Name):  # `handlers += [mine]`
                yield Action("store", target.id, ast.unparse(node))


def _operands(node: ast.expr) -> list[ast.expr]:
    return [*_operands(node.left), *_operands(node.right)] if isinstance(node, ast.BinOp) else [node]


def _passed(value: ast.expr) -> str:
    """`options.get("size")` hands over an item, and not `options`."""
    return "" if isinstance(value, ast.Call) else dotted(value)


def _stores(targets: Iterable[ast.expr], statement: ast.AST) -> Iterator[Action]:
    for target in targets:
        if isinstance(target, ast.Attribute | ast.Subscript):
            yield Action("store", dotted(target.value), ast.unparse(statement), last_name(target))
