"""A `compat` item: the names that another product's files use, and what they hold that we lack."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase

from .._model.errors import Problem, suggest
from ._value import KINDS, Value


@dataclass(slots=True)
class Compat:
    product: str = ""
    prefixes: list[str] = field(default_factory=list)
    """What the product's plugin names start with. Names below are written without it."""
    scripts: list[str] = field(default_factory=list)
    """Globs for the names of plugins that are written in the product's `language`, and so cannot load here."""
    language: str = ""
    ids: dict[str, str] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)
    """Row ids and plugin names that are skipped with a warning. One may end in `*`."""
    switches: dict[str, str] = field(default_factory=dict)
    """For a row that we lack, the row of ours that is disabled when it is."""
    keys: dict[str, list[str]] = field(default_factory=dict)
    """By our plugin's name, each `path` or `path=VALUE` that is dropped with a warning. `*` is any steps."""
    restrictions: dict[str, str] = field(default_factory=dict)
    """What to do instead, for each row, plugin or `plugin.path` above that it would be unsafe to skip."""
    harmless: list[str] = field(default_factory=list)
    """Each `plugin.path=VALUE` at which such a key restricts nothing. The value is a glob."""
    implied: dict[str, list[str]] = field(default_factory=dict)
    """`plugin.key=VALUE`, which the product applies when a patch sets none but the keys listed."""

    def extend(self, item: Value) -> None:
        names = [each.name for each in fields(self)]
        for key, value in item.expect(dict, "`compat`", "a mapping").items():
            if key not in names:
                raise value.error(f"`compat` has no key {key!r}.{suggest(key, names)}")
            old = getattr(self, key)
            value.expect(type(old), f"`{key}`", KINDS[type(old)])
            if isinstance(old, str):
                setattr(self, key, value.data)
                continue
            entries = list(value.data.values()) if isinstance(old, dict) else value.data
            if key in ("keys", "implied"):
                entries = [text for entry in entries for text in entry.expect(list, "each entry", "a list")]
            for text in entries:
                text.expect(str, "each entry", "text")
            new = value.plain((), {}, [])
            setattr(self, key, old | new if isinstance(old, dict) else old + new)

    def foreign(self, name: object) -> str:
        """*name* without the prefix if it is one of the product's plugin names, and otherwise nothing."""
        for prefix in self.prefixes:
            if isinstance(name, str) and name.startswith(prefix):
                return name.removeprefix(prefix)
        return ""

    def is_script(self, name: str) -> bool:
        """No such name has the form `module:attr`, or that of a Python file."""
        is_python = name.partition(":")[0].endswith(".py") or name.partition(":")[2].isidentifier()
        return bool(self.foreign(name)) or (not is_python and any(fnmatchcase(name, glob) for glob in self.scripts))

    def refuse_script(self, id: str, name: Value) -> Problem:
        from difflib import get_close_matches

        typo = suggest(self.foreign(name.data), get_close_matches(self.foreign(name.data), self.names, cutoff=0.8))
        return name.problem(
            f"{id!r} cannot load {name.data!r}: no plugin of that name is installed, and {self._their_plugins} "
            f"do not load here.{typo} {self._way_on(id)}"
        )

    def advise_on_stray(self, id: str) -> str:
        return f"It may be a row from one of {self._their_plugins}, which do not load here. {self._way_on(id)}"

    @property
    def _their_plugins(self) -> str:
        return f"{self.product}'s {self.language or 'own'} plugins"

    def _way_on(self, id: str) -> str:
        return (
            f"To go on without it, and leave this file as {self.product} needs it, put "
            f"`- {{id: {json.dumps(id)}, disabled: true}}` in a file of your own, and add --patch FILE."
        )

    def lacks(self, name: str) -> bool:
        listed = (*self.absent, *self.switches, *self.restrictions)
        return name in listed or name.startswith(tuple(each[:-1] for each in listed if each.endswith("*")))

    def skip(self, name: str, what: str, at: Value, binding: bool) -> tuple[Problem, bool]:
        """What to say of something that we lack, and whether it is an error."""
        if binding and name in self.restrictions:
            cause = f"{self.product}'s {what} does not exist here, and ignoring it could loosen a restriction."
            return at.problem(f"{cause} {self.restrictions[name]}"), True
        return at.problem(f"{self.product}'s {what} does not exist here, and is ignored."), False

    def binds(self, name: str, value: Value) -> bool:
        """Whether the key *name* restricts anything with this value. One that is `true` only switches something on."""
        harmless = value.data is True or any(fnmatchcase(f"{name}={value.data}", each) for each in self.harmless)
        return name in self.restrictions and not harmless

    def completed(self, plugin: str, config: Value, say: Callable[[Problem, bool], None]) -> Value:
        """A patch's *config*, with the value that the product would give to a key that it leaves out."""
        for rule, theirs in self.implied.items():
            target, _, data = rule.partition("=")
            name, _, key = target.partition(".")
            if name == plugin and isinstance(config.data, dict) and config.data.keys() <= {*theirs}:
                cause = f"as in {self.product}, this config means `{key}: {data}`. To choose, set `{key}` beside it."
                say(config.problem(cause), False)
                config = config._replace(data={**config.data, key: Value(data, config.mark)})
        return config

    def pruned(self, id: str, plugin: str, config: Value, say: Callable[[Problem, bool], None]) -> Value:
        """*config* without the keys that we lack."""
        patterns = self.keys.get(plugin, ())

        def kept(path: str, value: Value) -> bool:
            for pattern in patterns:
                written = f"{path}={value.data}" if "=" in pattern and isinstance(value.data, str) else path
                if written.endswith(pattern.rpartition("*")[2]) and fnmatchcase(written, pattern):
                    name = f"{plugin}.{pattern}"
                    say(*self.skip(name, f"key config.{written} of {id!r}", value, self.binds(name, value)))
                    return False
            return True

        def walk(prefix: str, value: Value) -> Value:
            data = value.data
            if isinstance(data, dict):
                data = {
                    key: walk(f"{prefix}{key}.", each) for key, each in data.items() if kept(f"{prefix}{key}", each)
                }
            elif isinstance(data, list):
                data = [walk(f"{prefix}{index}.", each) for index, each in enumerate(data)]
            return value._replace(data=data)

        return walk("", config) if patterns else config
