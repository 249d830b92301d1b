"""The public surface as lines, such that any break removes a line and a compatible change only adds some.

`python -m tests.promises.surface` adds the new lines to surface.txt. It never removes one.
"""

import ast
import importlib
import inspect
import json
import os
import re
import subprocess
import tempfile
import textwrap
import typing
from importlib.metadata import distribution
from pathlib import Path

from tests.support.parts import DSH, ROOT

RECORD = Path(__file__).with_name("surface.txt")
PATCHES = {"goals", "workflows", "terminals", "persistent-bash", "working-directory", "postgres", "fleet"}
MADE_BY_DSH = {"Bench", "Child", "Context", "Edit", "Generation", "Tree", "Harness", "TurnStream"}
MADE_BY_DSH |= {"Response", "Setting", "SyncHarness", "SyncTree", "SyncTurnStream", "ToolFinished", "ToolStarted"}
PROTOCOL_METHODS = {"__call__", "__getitem__", "__contains__", "__iter__", "__aiter__", "__enter__", "__aenter__"}


def recorded():
    return set(RECORD.read_text().splitlines())


def current():
    return {*python(), *plugins(), *profiles(), *tools(), *flags(), *slash_commands()}


def python():
    """Each name in the `__all__` of a module with no private part in its path."""
    for base, package in ((ROOT, "dsh_core"), (ROOT / "plugins", "dsh_*")):
        for path in base.glob(f"{package}/**/*.py"):
            name = ".".join(path.relative_to(base).with_suffix("").parts).removesuffix(".__init__")
            if "._" not in name and re.search(r"(?m)^__all__", path.read_text()):
                module = importlib.import_module(name)
                for member in module.__all__:
                    yield from describe(f"{name}.{member}", getattr(module, member))


def describe(name, value):
    yield name
    if inspect.isfunction(value):
        yield from signature(name, value)
    elif typing.get_origin(value) is typing.Literal:
        yield from (f"{name} has {choice!r}" for choice in typing.get_args(value))
    elif isinstance(value, str):
        yield f"{name} = {str(value)!r}"
    elif isinstance(value, tuple):
        yield from (f"{name} has {item!r} at {place}" for place, item in enumerate(value))
    elif inspect.isclass(value) and not typing.get_origin(value):
        yield from members(name, value)


def members(name, cls):
    yield from (f"{name} is {base.__name__}" for base in cls.__mro__[1:] if issubclass(base, Exception | str))
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("dsh_")]
    found = {key: value for base in ours for key, value in (inspect.get_annotations(base) | dict(vars(base))).items()}
    yield from (f"{name}.{key}" for base in ours for key in attributes(base) if not key.startswith("_"))
    for key, value in found.items():
        value = getattr(value, "__func__", value)
        if key == "__init__" and value.__module__.startswith("dsh_") and cls.__name__ not in MADE_BY_DSH:
            yield from signature(name, value)
        elif key in PROTOCOL_METHODS or not key.startswith(("_", "test_")):
            yield f"{name}.{key}"
            if inspect.isfunction(value):
                yield from signature(f"{name}.{key}", value)
            elif key.isupper() and isinstance(value, str):
                yield f"{name}.{key} = {str(value)!r}"


def attributes(cls):
    """Those that a hand-written `__init__` sets, which the manual's reference lists too."""
    init = vars(cls).get("__init__")
    if not inspect.isfunction(init) or init.__code__.co_filename != inspect.getfile(cls):
        return
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(init)))):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                yield node.attr


def signature(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in ("self", "cls")]
    required = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    # An argument that becomes optional rewords this line, and that is the one edit that the record allows.
    yield f"{name}({', '.join(required)}){' async' * inspect.iscoroutinefunction(function)}"
    for place, p in enumerate(parameters):
        default = f"={p.default!r}" if isinstance(p.default, str | int | float | tuple | None) else ""
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            yield f"{name} takes {'*' if p.kind is p.VAR_POSITIONAL else '**'}"
        elif p.default is not p.empty and not p.name.startswith("_"):
            yield f"{name} takes {p.name}{default}{'' if p.kind is p.KEYWORD_ONLY else f' at {place}'}"


def dsh(*words):
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, "COLUMNS": "500"}
        return subprocess.check_output([DSH, *words], text=True, env=env, cwd=home, stdin=subprocess.DEVNULL)


def installed(group):
    return distribution("dsh-py").entry_points.select(group=group).names


def plugins():
    for plugin in json.loads(dsh("plugins", "--json", *installed("dsh.plugins")))["plugins"]:
        name = f"plugin {plugin['name']}"
        yield name
        yield from (f"{name} provides {service}" for service in plugin["provides"])
        yield from keys(f"{name} config", plugin["config"], plugin["config"].get("$defs", {}))


def keys(path, schema, models):
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        schema = models[schema["$ref"].rpartition("/")[2]]
    for choice in schema.get("anyOf", ()):
        yield from keys(path, choice, models)
    if "enum" in schema:
        yield from (f"{path}: {json.dumps(choice)}" for choice in schema["enum"])
    elif schema.get("type", "object") not in ("object", "null") or "additionalProperties" in schema:
        yield f"{path}: {schema.get('type')}"
    yield from keys(f"{path}.*", schema.get("items") or schema.get("additionalProperties"), models)
    for key, field in schema.get("properties", {}).items():
        yield from keys(f"{path}.{key}", field, models)
    if "required" in schema:
        yield f"{path} requires {', '.join(schema['required'])}"


def row_ids(*layers):
    return {row["id"] for row in json.loads(dsh("tree", *layers, "--json"))["rows"]}


def profiles():
    """The row ids that a patch may name."""
    ids = {name: row_ids(name) for name in installed("dsh.compositions") - PATCHES}
    for name in PATCHES:
        yield f"patch {name}"
        yield from (f"patch {name} has {id}" for id in row_ids("base", "--patch", name) - ids["base"])
    for name, own in ids.items():
        if name != "base" and own >= ids["base"]:
            yield f"profile {name} has every row of base"
            own = own - ids["base"]
        yield from (f"profile {name} has {id}" for id in own)


def tools():
    """The names of the tools of `base`, which approval rules, roles and hooks are written with."""
    for row in json.loads(dsh("tree", "base", "--start", "--json"))["rows"]:
        yield from (f"tool {name}" for name in row["contributions"].get("tools", ()))


def slash_commands():
    return (f"slash command {name}" for name in re.findall(r"(?m)^/\S+", dsh("headless", "/help")))


def flags():
    commands = [(), *((name,) for name in ("check", "tree", "plugins", "schema", "new-plugin", "freeze"))]
    apps = installed("dsh.compositions") - {"base", "bare", *PATCHES}
    commands += [(name.removesuffix("-command"),) for name in apps]  # `dsh fleet` runs `fleet-command`
    for command in commands:
        text = dsh(*command, "--help")
        yield " ".join(["command dsh", *command])
        for flag in re.findall(r"(?m)(?:^  |, )(--?[A-Za-z][\w-]*)", text.partition("\n\n")[2]):
            if flag not in ("-h", "--help"):
                yield " ".join(["command dsh", *command, flag])
        if len(command) == 1:
            commands += [(*command, action) for action in re.findall(r"(?m)^    ([a-z]+)  ", text)]


if __name__ == "__main__":
    RECORD.touch()
    RECORD.write_text("".join(f"{line}\n" for line in sorted(recorded() | current())))
