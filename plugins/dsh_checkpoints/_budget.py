"""Keep the disk that checkpoints use within its bound."""

from __future__ import annotations

import shutil
import time
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from ._config import Config
from ._store import REFS, Store, facts_of, lock_of

MOST_LOOSE_OBJECTS = 3000
MOST_PACKS = 50
DAY = 24 * 3600


def tidy(store: Store, config: Config) -> None:
    """Make room: first other workspaces' stores, the least recently used first, then this one's oldest checkpoints."""
    size = _measure(store)
    others = {file.parent: file.stat().st_mtime for file in store.folder.parent.glob("*/store.json")}
    del others[store.folder]
    total = size + sum(map(_size_of, others))
    for folder in sorted(others, key=others.__getitem__):
        expired = time.time() - others[folder] > config.max_age_days * DAY
        if expired or total > config.max_bytes:
            total -= _remove(folder)

    if size > config.max_bytes:
        size = _collect(store)
    while size > config.max_bytes:
        refs = store.git.word("for-each-ref", "--format=%(refname)", REFS).split()
        if not refs:
            store.clear()
            return
        older_half = refs[: (len(refs) + 1) // 2]
        store.git("update-ref", "--stdin", input="".join(f"delete {ref}\n" for ref in older_half).encode())
        size = _collect(store)
    store.note_size(size)


def _measure(store: Store) -> int:
    """The bytes that the store uses. Many small objects are packed first."""
    counts = dict(line.split(": ") for line in store.git.word("count-objects", "-v").splitlines())
    if int(counts["count"]) > MOST_LOOSE_OBJECTS or int(counts["packs"]) > MOST_PACKS:
        store.git("repack", "-q", "-a", "-d", "--keep-unreachable", "--window=0")
        return _measure(store)
    indexes = sum(file.stat().st_size for file in store.folder.glob("*index*"))
    return (int(counts["size"]) + int(counts["size-pack"])) * 1024 + indexes


def _collect(store: Store) -> int:
    store.git("gc", "--quiet", "--prune=now")
    return _measure(store)


def _size_of(folder: Path) -> int:
    size = facts_of(folder).get("bytes")
    return size if isinstance(size, int) else 0


def _remove(folder: Path) -> int:
    """Delete a store unless it is in use. Returns the bytes freed."""
    with suppress(Timeout), lock_of(folder).acquire(blocking=False):
        size = _size_of(folder)
        shutil.rmtree(folder, ignore_errors=True)
        return size
    return 0
