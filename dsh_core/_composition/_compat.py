"""A `compat` item: the names that another product's files use, and what they hold that we lack."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase

from .._errors import Problem, suggest
from ._value import KINDS, Value


@dataclass(slots=True)
class Compat:
    product: str = ""
    prefixes: list[str] = field(default_factory=list)
    """What the product's plugin names start with. Names below are written without it."""
    ids: dict[str, str] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)
    """Row ids and plugin names that are skipped with a warning. One may end in `*`."""
    switches: dict[str, str] = field(default_factory=dict)
    """For a row that we lack, the row of ours that is disabled when it is."""
    keys: dict[str, list[str]] = field(default_factory=dict)
    """By our plugin's name, the dotted config paths that are dropped with a warning. `*` is any steps."""
    restrictions: dict[str, str] = field(default_factory=dict)
    """What to do instead, for each row, plugin or `plugin.path` above that it would be unsafe to skip."""

    def extend(self, item: Value) -> None:
        names = [each.name for each in fields(self)]
        for key, value in item.expect(dict, "`compat`", "a mapping").items():
            if key not in names:
                raise value.error(f"`compat` has no key {key!r}.{suggest(key, names)}")
            old = getattr(self, key)
            value.expect(type(old), f"`{key}`", KINDS[type(old)])
            for inner in value.data.values() if isinstance(old, dict) else value.data if isinstance(old, list) else ():
                for text in inner.expect(list, "each entry", "a list") if key == "keys" else [inner]:
                    text.expect(str, "each entry", "text")
            new = value.plain((), {}, [])
            setattr(self, key, old | new if isinstance(old, dict) else old + new if isinstance(old, list) else new)

    def foreign(self, name: object) -> str:
        """*name* without the prefix if it is one of the product's plugin names, and otherwise nothing."""
        for prefix in self.prefixes:
            if isinstance(name, str) and name.startswith(prefix):
                return name.removeprefix(prefix)
        return ""

    def lacks(self, name: str) -> bool:
        listed = (*self.absent, *self.switches, *self.restrictions)
        return name in listed or name.startswith(tuple(each[:-1] for each in listed if each.endswith("*")))

    def skip(self, name: str, what: str, at: Value, binding: bool) -> tuple[Problem, bool]:
        """What to say of something that we lack, and whether it is an error."""
        if binding and name in self.restrictions:
            cause = f"{self.product}'s {what} does not exist here, and ignoring it could loosen a restriction."
            return at.problem(f"{cause} {self.restrictions[name]}"), True
        return at.problem(f"{self.product}'s {what} does not exist here, and is ignored."), False

    def pruned(self, id: str, plugin: str, config: Value, say: Callable[[Problem, bool], None]) -> Value:
        """*config* without the keys that we lack. One that is `true` switches something on, and restricts nothing."""
        patterns = self.keys.get(plugin, ())

        def kept(path: str, value: Value) -> bool:
            for pattern in patterns:
                if path.endswith(pattern.rpartition("*")[2]) and fnmatchcase(path, pattern):
                    say(
                        *self.skip(f"{plugin}.{pattern}", f"key config.{path} of {id!r}", value, value.data is not True)
                    )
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
