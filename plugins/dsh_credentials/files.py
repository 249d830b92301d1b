"""The two files that hold keys. Both are read afresh for each look-up, and no error quotes them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import StringIO
from pathlib import Path
from typing import Any

import yaml

from .seam import CredentialError

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_LIMIT = 1024 * 1024
_SHAPE = "Write `version: 1`, then `refs:` with a `NAME: secret` line for each key, indented by spaces."


def read_dotenv(path: Path, name: str) -> str | None:
    """One value, as written. `${OTHER}` is not expanded: a cloned folder could send one key in place of another."""
    text = _read(path)
    if name not in text:
        return None
    from dotenv.parser import parse_stream

    value = None
    for binding in parse_stream(StringIO(text)):
        written = binding.original.string
        if binding.key == name:
            value = binding.value
        elif binding.error and re.match(rf"\s*(export\s+)?{re.escape(name)}\b", written):
            line = binding.original.line + written[: written.index(name)].count("\n")
            raise CredentialError(f"{path}:{line}: this line cannot be read. Write it as {name}=secret.")
    return value


def dotenv_entries(path: Path) -> Iterator[tuple[str, str]]:
    """Each name and value that can be read. A look-up reports what cannot."""
    try:
        text = _read(path)
    except CredentialError:
        return
    if text:
        from dotenv.parser import parse_stream

        yield from ((each.key, each.value) for each in parse_stream(StringIO(text)) if each.key and each.value)


def read_store(path: Path) -> dict[str, Any]:
    """The document, always with `version`, `refs` and `records`. The old flat form is understood and left alone."""
    text = _read(path)
    if text and path.stat().st_mode & 0o077:
        raise CredentialError(f"{path} holds secrets, and other users have access to it. Run: chmod 600 {path}")
    broken = ""
    try:
        root = yaml.compose(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        data = yaml.constructor.SafeConstructor().construct_document(root) if root else {}
    except Exception as error:  # a tagged or date-like value fails in ways of its own
        mark = getattr(error, "problem_mark", None)
        broken = f"{path}:{mark.line + 1}" if mark else str(path)
    if broken:  # raised out here because the parser's error, as its context, would quote the line
        raise CredentialError(f"{broken}: this is not valid YAML. {_SHAPE}")
    top = _entries(path, root)
    if not top.keys() & {"version", "refs", "records"}:
        return {"version": 1, "refs": _refs(path, root), "records": {}}
    if data.get("version") not in (1, "1"):
        raise CredentialError(f"{path}: only version 1 of this file can be read. {_SHAPE}")
    for key in top.keys() - {"version", "refs", "records"}:
        raise _at(path, top[key], f"only version, refs and records belong at the top. {_SHAPE}")
    for node in _entries(path, top.get("records")).values():
        _entries(path, node)
    return {"version": 1, "refs": _refs(path, top.get("refs")), "records": data.get("records") or {}}


@contextmanager
def edit_store(path: Path) -> Iterator[dict[str, Any]]:
    """Read the document, let the block change it, and replace the file whole. Other processes wait their turn."""
    import tempfile

    from filelock import SoftFileLock, Timeout

    path = path.resolve()  # a link is written through, not replaced
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with SoftFileLock(f"{path}.lock", timeout=30), ExitStack() as stack:
            document = read_store(path)
            yield document
            handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.")  # made 0600
            stack.callback(Path(draft).unlink, missing_ok=True)
            with open(handle, "w", encoding="utf-8") as file:
                yaml.safe_dump({key: part for key, part in document.items() if part}, file, sort_keys=False)
                file.flush()
                os.fsync(handle)
            os.replace(draft, path)
    except Timeout:
        raise CredentialError(f"{path} is locked. If no other dsh is writing it, delete {path}.lock.") from None
    except OSError as error:
        raise CredentialError(f"{path} cannot be written: {error.strerror}.") from error


def _read(path: Path) -> str:
    try:
        if not path.is_file():  # a virtual environment is often a folder called .env
            return ""
        if path.stat().st_size > _LIMIT:
            raise CredentialError(f"{path} is larger than 1 MiB, the limit for a file of keys.")
        text = path.read_text("utf-8-sig", "replace")
    except OSError as error:
        raise CredentialError(f"{path} cannot be read: {error.strerror}.") from error
    if "\0" in text:
        raise CredentialError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


def _entries(path: Path, node: yaml.Node | None) -> dict[str, yaml.Node]:
    if node is None or node.tag.endswith(":null"):
        return {}
    if not isinstance(node, yaml.MappingNode):
        raise _at(path, node, f"a mapping belongs here. {_SHAPE}")
    entries: dict[str, yaml.Node] = {}
    for key, value in node.value:
        if key.value in entries:
            raise _at(path, key, f"this name is also on line {entries[key.value].start_mark.line + 1}. Keep one.")
        entries[key.value] = value
    return entries


def _refs(path: Path, node: yaml.Node | None) -> dict[str, str]:
    """Each secret as the text written, so that `0123` and `no` stay what they are."""
    entries = _entries(path, node)
    for name, value in entries.items():
        if not NAME.fullmatch(name) or not isinstance(value, yaml.ScalarNode):
            raise _at(path, value, f"a name of letters, digits and _ with one secret belongs here. {_SHAPE}")
    return {name: value.value for name, value in entries.items() if not value.tag.endswith(":null")}


def _at(path: Path, node: yaml.Node, message: str) -> CredentialError:
    return CredentialError(f"{path}:{node.start_mark.line + 1}: {message}")
