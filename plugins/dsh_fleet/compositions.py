"""A short name for what each generation is made of. Workers that run the same things have the same one."""

from __future__ import annotations

import json
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from importlib.metadata import entry_points
from pathlib import Path

import dsh_core
from dsh_core import Tree

_INSTALLED = (Path(__file__).resolve().parents[1], Path(dsh_core.__file__).resolve().parent)
"""Code here counts by its version, since which of its modules are imported depends on what a worker has done."""


class Compositions:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._digests: dict[int, str] = {}

    def of(self, generation: int) -> str:
        if generation not in self._digests:
            rows = [(row.id, row.name, row.config) for row in self._tree.rows() if row.state != "disabled"]
            digest = sha256(json.dumps([rows, self._versions], default=repr).encode())
            for source in sorted(self._tree.sources):
                if source.suffix == ".py" and not any(map(source.is_relative_to, _INSTALLED)):
                    with suppress(OSError):  # a file that would be read if it existed
                        digest.update(source.read_bytes())
            self._digests[generation] = digest.hexdigest()[:12]
        return self._digests[generation]

    @cached_property
    def _versions(self) -> list[tuple[str, str]]:
        distributions = {entry.dist for entry in entry_points(group="dsh.plugins") if entry.dist}
        return sorted({(distribution.name, distribution.version) for distribution in distributions})
