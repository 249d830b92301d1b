"""The format of a skill: YAML front matter between two lines of `---`, then the body."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from textwrap import dedent, indent
from typing import Any
from unicodedata import normalize

from .seam import Skill

_MAX_FRONT_MATTER = 16384
_MAX_DESCRIPTION = 1024
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_PROSE = ("description", "whenToUse", "when_to_use")
_UNHEEDED = ("allowed-tools", "agent", "context", "hooks", "model")
_MISSPELT = {
    "disableModelInvocation": "disable-model-invocation",
    "modelInvocable": "disable-model-invocation",
    "userInvocable": "user-invocable",
}


def parse(path: Path, text: str, tell: Callable[[str], None]) -> Skill:
    """Raises `ValueError`, with the cause and the fix. *tell* hears of what the file asks for and will not get.

    A file under `.claude` is held only to Claude Code's rules, which require no front matter at all.
    """
    commands = next((up for up in path.parents if up.parts[-2:] == (".claude", "commands")), None)
    lenient = commands is not None or any(up.parts[-2:] == (".claude", "skills") for up in path.parents)
    before, *rest = re.split(r"(?m)^---[ \t]*$", text, maxsplit=2)
    if before.strip() or not rest:
        if not lenient:
            raise ValueError("it has no front matter. Start it with a line of ---, name:, description: and another ---")
        rest = ["", text]
    if len(rest) == 1:
        raise ValueError("its front matter never ends. Close it with a line of ---")
    fields, body = _mapping(dedent(rest[0].replace("\xa0", " ")), before.count("\n") + 1), rest[1].strip()
    if lenient and not fields.get("description"):
        fields["description"] = body.partition("\n")[0].lstrip("# ")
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

    name = normalize("NFKC", words("name", required=False))
    if commands:
        name = re.sub(r"[^\w:.-]", "-", ":".join(path.relative_to(commands).with_suffix("").parts))
    elif not name or (lenient and not _is_name(name)):
        folder = path.parent.name if path.name.lower() == "skill.md" else path.stem
        name = re.sub(r"[\W_]+", "-", normalize("NFKC", folder).lower()).strip("-")
    if not commands and not _is_name(name):
        raise ValueError(f"its name is {name!r}. Use lower-case letters and digits, with single hyphens between them")
    skill = Skill(
        name,
        words("description"),
        body,
        path,
        words("whenToUse", required=False) or words("when_to_use", required=False),
        not flag("disable-model-invocation", commands is not None),
        flag("user-invocable", True),
    )
    unheeded = [key for key in _UNHEEDED if fields.get(key)]
    if re.search(r"(?<!\S)!`[^`\n]+`", body):
        unheeded.append("!`command`")
    for feature in unheeded:
        tell(f"Skills or commands in {commands or _root(path)} use {feature}, which has no effect here.")
    return skill


def _root(path: Path) -> Path:
    return path.parent.parent if path.name.lower() == "skill.md" else path.parent


def _is_name(name: str) -> bool:
    return name == name.lower() and all(part.isalnum() for part in name.split("-"))


def _mapping(source: str, first_line: int) -> dict[str, Any]:
    import yaml

    if len(source) > _MAX_FRONT_MATTER:
        raise ValueError(f"its front matter is over {_MAX_FRONT_MATTER:,} characters. Move the rest into the body")
    try:
        fields = _load(source)
    except yaml.reader.ReaderError:
        raise ValueError("its front matter holds a control character. Remove it") from None
    except (yaml.YAMLError, RecursionError) as error:
        if loose := _loosely(source):
            return loose
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        where = f"line {first_line + mark.line}" if mark else "its front matter"
        raise ValueError(f"{where} is not valid YAML ({problem}). Put a value that holds ': ' in quotes") from None
    if fields is None:
        return {}
    if not isinstance(fields, dict):
        raise ValueError("its front matter must be a mapping, with name: and description:")
    # To YAML a hash starts a comment, but in a sentence it is a channel or a ticket.
    prose = {key: text for key, text in _entries(source) if key in _PROSE and text[:1] not in "\"'|>[{"}
    return fields | prose


def _load(source: str) -> Any:
    import yaml

    # The base loader builds only text, lists and mappings, so `name: 2048` and `description: no` stay as written.
    return yaml.load(source, getattr(yaml, "CBaseLoader", yaml.BaseLoader))


def _entries(source: str) -> list[tuple[str, str]]:
    """Each key at the margin, with what is written from there to the next one, less lines of comment."""
    source = re.sub(r"(?ms)^<(\w+)>.*?</\1>", lambda found: indent(found[0], " "), source)  # <example> has `user:`
    pieces = re.split(r"(?m)^([A-Za-z][\w-]*):(?=\s)", re.sub(r"(?m)^#.*$", "", source))
    return [(key, text.strip()) for key, text in zip(pieces[1::2], pieces[2::2], strict=True)]


def _loosely(source: str) -> dict[str, Any]:
    """Front matter that is not YAML as a whole. Each entry that is not YAML is taken as the text that it looks like."""
    import yaml

    fields = {}
    for key, text in _entries(source):
        if key in _PROSE and text.startswith("[") and "]" not in text:
            return {}
        try:
            as_yaml = text[:1] in "\"'|>[{" or key not in _PROSE
            fields[key] = _load(f"{key}: {text}")[key] if as_yaml else text
        except (yaml.YAMLError, RecursionError):
            quoted = text[0] == text[-1] and text[0] in "\"'"
            fields[key] = text[1:-1] if quoted else re.sub(r"^[|>][-+]?\s", "", text)
    return fields
