"""The format of a skill: YAML front matter between two lines of `---`, then the body."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from .seam import Skill

_MAX_FRONT_MATTER = 16384
_MAX_DESCRIPTION = 1024
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_MISSPELT = {
    "disableModelInvocation": "disable-model-invocation",
    "modelInvocable": "disable-model-invocation",
    "userInvocable": "user-invocable",
}


def parse(path: Path, text: str) -> Skill:
    """Raises `ValueError`, with the cause and the fix."""
    before, *rest = re.split(r"(?m)^---[ \t]*$", text, maxsplit=2)
    if before.strip() or not rest:
        raise ValueError("it has no front matter. Start it with a line of ---, name:, description: and another ---")
    if len(rest) == 1:
        raise ValueError("its front matter never ends. Close it with a line of ---")
    fields = _mapping(rest[0].replace("\xa0", " "), before.count("\n") + 1)
    for key in _MISSPELT.keys() & fields.keys():
        raise ValueError(f"its front matter has the key {key}. Use {_MISSPELT[key]}")

    def words(key: str, required: bool = True) -> str:
        value = fields.get(key, "")
        if not isinstance(value, str):
            raise ValueError(f"its {key} must be text. Put it in quotes")
        if required and not value.strip():
            raise ValueError(f"its front matter has no {key}. Add one")
        line = " ".join(value.split())
        return line if len(line) <= _MAX_DESCRIPTION else line[: _MAX_DESCRIPTION - 1] + "…"

    def flag(key: str, default: bool) -> bool:
        if (value := words(key, required=False).lower()) and value not in _BOOLEANS:
            raise ValueError(f"its {key} must be true or false")
        return _BOOLEANS.get(value, default)

    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name := words("name")):
        raise ValueError(f"its name is {name!r}. Use lower-case letters and digits, with single hyphens between them")
    return Skill(
        name,
        words("description"),
        rest[1].strip(),
        path,
        words("whenToUse", required=False),
        not flag("disable-model-invocation", False),
        flag("user-invocable", True),
    )


def _mapping(source: str, first_line: int) -> dict[str, Any]:
    import yaml

    if len(source) > _MAX_FRONT_MATTER:
        raise ValueError(f"its front matter is over {_MAX_FRONT_MATTER:,} characters. Move the rest into the body")
    try:
        # The base loader builds only text, lists and mappings, so `name: 2048` and `description: no` stay as written.
        fields = yaml.load(source, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except yaml.reader.ReaderError:
        raise ValueError("its front matter holds a control character. Remove it") from None
    except (yaml.YAMLError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        where = f"line {first_line + mark.line}" if mark else "its front matter"
        raise ValueError(f"{where} is not valid YAML ({problem}). Put a value that holds ': ' in quotes") from None
    if not isinstance(fields, dict):
        raise ValueError("its front matter must be a mapping, with name: and description:")
    return fields
