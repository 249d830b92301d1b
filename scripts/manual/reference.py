"""The reference pages, as Markdown, from what the installed `dsh` says about itself."""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from pathlib import Path

ROOT = Path(__file__).parents[2]
DSH = Path(sys.executable).with_name("dsh")


def dsh(*words):
    """What the command prints on a machine with no settings and no keys."""
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, "COLUMNS": "100"}
        return subprocess.check_output([DSH, *words], text=True, env=env, cwd=home, stdin=subprocess.DEVNULL)


def compositions():
    return {path.stem: path.read_text() for path in sorted(ROOT.glob("compositions/*.yml"))}


def fenced(text, language="text"):
    return f"````{language}\n{text.strip()}\n````"


def table(head, rows):
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [head, ["---"] * len(head), *rows])


def code(names):
    return ", ".join(f"`{name}`" for name in names)


def rows():
    base = json.loads(dsh("tree", "base", "--json"))["rows"]
    yield "## The rows of `base`"
    for group in (row["id"] for row in base if row["group"]):
        members = [row for row in base if row["parent"] == group and not row["group"]]
        yield f"### `{group}`"
        yield table(
            ["Row id", "Plugin", "Provides"],
            [[f"`{row['id']}`", f"[`{row['name']}`](plugins.md)", code(row["provides"])] for row in members],
        )
    yield "## Compositions"
    for name, text in compositions().items():
        yield f"### `{name}`"
        yield fenced(text, "yaml")


def plugins():
    shipped = sorted(distribution("dsh-py").entry_points.select(group="dsh.plugins").names)
    for plugin in json.loads(dsh("plugins", "--json", *shipped))["plugins"]:
        yield f"## `{plugin['name']}`"
        if "broken" in plugin:
            yield f"It does not load here: {plugin['broken']}"
            continue
        yield plugin["about"]
        verbs = {"provides": "Provides", "inject": "Injects", "uses": "Uses"}
        yield " ".join(f"{verb} {code(plugin[key])}." for key, verb in verbs.items() if plugin[key])
        yield from keys(plugin["config"], "", plugin["config"].get("$defs", {}), {})


def keys(schema, path, models, listed):
    """A definition for each key under *path*. *listed* has the path at which each nested model was first met."""
    if not isinstance(schema, dict):
        return
    if name := schema.get("$ref", "").rpartition("/")[2]:
        if listed.setdefault(name, path) != path:
            yield f"**`{path}*`**\n:   The same keys as `{listed[name]}*`."
            return
        schema = models[name]
    for choice in schema.get("anyOf", ()):
        yield from keys(choice, path, models, listed)
    yield from keys(schema.get("items"), f"{path.removesuffix('.')}[].", models, listed)
    yield from keys(schema.get("additionalProperties"), f"{path}NAME.", models, listed)
    for key, field in schema.get("properties", {}).items():
        facts = [f"**`{path}{key}`**", kind(field)]
        if key in schema.get("required", ()):
            facts.append("required")
        elif field.get("default") not in (None, "", [], {}):
            facts.append(f"by default `{json.dumps(field['default'])}`")
        yield f"{' · '.join(facts)}\n:   {field.get('description', '')}"
        yield from keys(field, f"{path}{key}.", models, listed)


def kind(field):
    if choices := field.get("anyOf"):
        return " or ".join(dict.fromkeys(kind(choice) for choice in choices if choice.get("type") != "null"))
    if "enum" in field or "const" in field:
        return code(json.dumps(value).strip('"') for value in field.get("enum") or [field["const"]])
    names = {"array": "list", "object": "mapping", "string": "text"}
    return names.get(field.get("type"), field.get("type", "mapping" if "$ref" in field else "any"))


def commands():
    tools = re.findall(r"(?m)^  ([a-z-]+)  ", dsh("--help").partition("\ncommands:")[2])
    apps = [name for name, text in compositions().items() if "name: app-" in text]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for sections in pool.map(help_of, [(), *((name,) for name in tools + apps)]):
            yield from sections
    yield "## Slash commands"
    yield fenced(dsh("headless", "/help"))


def help_of(words):
    """The help of a command, and then of each of its actions."""
    text = dsh(*words, "--help")
    sections = [f"{'##' if len(words) < 2 else '###'} `{' '.join(['dsh', *words])}`", fenced(text)]
    for action in re.findall(r"(?m)^    ([a-z]+)  ", text) if len(words) == 1 else ():
        sections += help_of((*words, action))
    return sections


def public_modules():
    """Each module that has an `__all__`, and no private part in its name."""
    names = []
    for base, package in ((ROOT, "dsh_core"), (ROOT / "plugins", "dsh_*")):
        for path in base.glob(f"{package}/**/*.py"):
            name = ".".join(path.relative_to(base).with_suffix("").parts).removesuffix(".__init__")
            if "._" not in name and re.search(r"(?m)^__all__", path.read_text()):
                names.append(name)
    return sorted(names, key=lambda name: (not name.startswith("dsh_core"), name))


def api():
    yield "\n".join(f"- [`{name}`](api.md)" for name in public_modules())


PAGES = {f"reference/{sections.__name__}.md": sections for sections in (rows, plugins, commands, api)}
"""For each page, what follows its introduction."""
