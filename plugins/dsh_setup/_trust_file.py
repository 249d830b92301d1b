"""`$DSH_HOME/trust.json`: for each project file that the user trusts, a digest of what they agreed to."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from .seam import project_root

_VERSION = 1
_SCRIPTS = (".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php", ".ps1", ".jar")


def load(store: Path) -> dict[str, str]:
    """Raises `ValueError`, with the cause and the fix."""
    try:
        stored = json.loads(store.read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise ValueError(f"{store} cannot be read: {error}. Mend it, or delete it to be asked afresh.") from None
    if not isinstance(stored, dict) or stored.get("version") != _VERSION or not isinstance(stored.get("files"), dict):
        raise ValueError(f"{store} is not of version {_VERSION}. Upgrade dsh, or delete it to be asked afresh.")
    return dict(stored["files"])


def save(store: Path, file: Path, digest: str | None) -> None:
    """Record that *file* is trusted or, with `None`, that it is not. Raises `OSError` or `ValueError`."""
    from filelock import FileLock

    store.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{store}.lock", timeout=5):
        files = {path: known for path, known in (load(store) | {str(file): digest}).items() if known}
        draft = store.with_suffix(".new")
        draft.touch(0o600)
        draft.write_text(json.dumps({"version": _VERSION, "files": files}, indent=1))
        draft.replace(store)


def digest(file: Path, programs: Sequence[str], content: object) -> str:
    """Of *content*, and of the project's scripts that *programs* name."""
    total = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for script in sorted(set(_scripts(file, programs))):
        with suppress(OSError):
            total.update(hashlib.sha256(script.read_bytes()).digest())
    return total.hexdigest()


def _scripts(file: Path, programs: Sequence[str]) -> Iterator[Path]:
    base = file.parent.parent if file.parent.name == ".claude" else file.parent
    root = project_root(base)
    text = re.sub(r"""\$\{?\w+(:-[^}]*)?\}?["']?/""", "", " ".join(programs))  # such as "$CLAUDE_PROJECT_DIR"/
    for word in re.findall(r"""[^\s"';|&()<>=\0]+""", text) + re.findall(r"""["']([^"'\0]+)["']""", text):
        for folder in (root, base):
            path = Path(os.path.normpath(folder / word))
            if path.is_relative_to(root) and os.path.isfile(path) and _is_script(path):
                yield path


def _is_script(path: Path) -> bool:
    """Data files do not count, since a server may change its own."""
    return path.suffix in _SCRIPTS or (os.access(path, os.X_OK) and path.stat().st_size < 1 << 20)
