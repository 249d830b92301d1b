"""One load: read the YAML and the changed code, and make them the tree's rows in one transaction."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import anyio

from .._code import Code
from .._code.saving import read
from .._composition import Composition, Layer, compose
from .._live.generation import Generation
from .._live.reporter import Reporter
from .._live.transaction import Transaction
from .._live.transactor import Abandoned, Transactor
from .._model.errors import CompositionError, Problem
from .._model.keys import Event
from .._model.report import BEFORE_BUILD, BEFORE_RELOAD
from .._model.row import Row
from .._plan.edit import Overrides, overridden

MAX_ATTEMPTS = 10
PAUSE = 0.05
"""How long a reload that was overtaken by a save lets the writer go on before it starts again."""


class Loader:
    def __init__(
        self,
        layers: Sequence[Layer],
        overrides: Overrides,
        code: Code,
        transactor: Transactor,
        reporter: Reporter,
        lease: Callable[[], Generation],
    ) -> None:
        self.code = code
        self.composition: Composition | None = None
        """The one that was last committed."""
        self.row_ids: set[str] = set()
        """The rows that come from the layers, as opposed to edits."""
        self._layers = layers
        self._overrides = overrides
        self._transactor = transactor
        self._reporter = reporter
        self._lease = lease
        self._files: set[Path] = set()
        self._also: set[Path] = set()
        self._yaml: dict[Path, bytes | None] = {}
        self._torn = False
        """A file of the composition changed while the composition was being read."""

    @property
    def sources(self) -> frozenset[Path]:
        return frozenset(self._files | self._also | self.code.contents.copy().keys())

    @property
    def contents(self) -> Mapping[Path, bytes | None]:
        """What each file held when the latest load read it."""
        return {**self._yaml, **self.code.contents}

    def watch_also(self, paths: Iterable[Path]) -> None:
        """Count *paths* as sources until the next commit. A successor that failed may have read other files."""
        self._also.update(paths)
        if self.code.on_load:
            self.code.on_load()

    async def load(self, kind: Literal["start", "reload"]) -> None:
        """A reload commits one state of the disk: if a file that it read changes meanwhile, it starts again."""
        for attempts_left in reversed(range(MAX_ATTEMPTS)):
            with suppress(Abandoned):
                async with self._transactor.transaction(kind) as transaction:
                    if kind == "start":
                        composition = await self._start(transaction, attempts_left)
                    else:
                        composition = await self._reload(transaction, attempts_left)
                self.composition = composition
                self._files = set(composition.files)
                self._also.clear()
                self.row_ids = {row.id for row in composition.rows}
                return
            await anyio.sleep(PAUSE)

    async def reread(self, file: Path) -> None:
        async with self._transactor.transaction("change") as transaction:
            composition = self._compose(only=Path(os.path.abspath(file)))
            await self._ask(BEFORE_RELOAD)
            await _build(transaction, composition, overridden(composition.rows, self._overrides))
        self.composition = composition
        self.row_ids = {row.id for row in composition.rows}

    async def _start(self, transaction: Transaction, attempts_left: int) -> Composition:
        """Under a watcher it may be a successor's. Saves made once all is read are the watcher's to take."""
        composition, rows = self._read()
        if self.code.watch:
            from .writers import writers_done

            await writers_done(self.sources)
            if attempts_left and self._has_moved():
                raise Abandoned
        await _build(transaction, composition, rows)
        return composition

    async def _reload(self, transaction: Transaction, attempts_left: int) -> Composition:
        from .writers import writers_done

        await self._ask(BEFORE_RELOAD)
        await writers_done(self.sources)
        try:
            composition, rows = self._read()
            await self._ask(BEFORE_BUILD)
            await _build(transaction, composition, rows)
        except CompositionError:
            await writers_done(self.sources)
            if attempts_left and self._has_moved():
                raise Abandoned from None
            raise
        await writers_done(self.sources)
        if not self._has_moved():
            return composition
        if attempts_left:
            raise Abandoned
        message = f"the files changed during each of {MAX_ATTEMPTS} tries to load them. Stop what is writing to them."
        raise CompositionError([Problem(message)])

    async def _ask(self, event: Event[()]) -> None:
        with self._lease() as gen:
            if veto := await gen.serial(event):
                raise CompositionError([Problem(str(veto))])

    def _read(self) -> tuple[Composition, dict[str, Row]]:
        """Read the YAML and all the code that its rows may import. None of that runs yet."""
        previous = self.composition
        self.code.refresh()
        composition = self._compose()
        rows = overridden(composition.rows, self._overrides)
        rows_changed = previous is not None and previous.texts != composition.texts
        for warning in self.code.prepare(_with_code(rows), rows_changed=rows_changed):
            self._reporter.report("warning", warning)
        return composition, rows

    def _compose(self, only: Path | None = None) -> Composition:
        previous = self.composition
        composition = compose(self._layers, previous, only)
        self._files |= composition.files  # so that mending a file that broke this load is noticed
        if (previous or self.code.watch) and not only:
            self._remember(composition)
        for warning in composition.warnings:
            if not previous or warning not in previous.warnings:
                self._reporter.report("warning", warning)
        if composition.problems and not composition.rows:
            raise CompositionError(composition.problems)
        return composition

    def _remember(self, composition: Composition) -> None:
        self._yaml = {path: read(path) for path in composition.files}
        self._torn = any(
            data is not None and path in composition.texts and _text(data) != composition.texts[path]
            for path, data in self._yaml.items()
        )

    def _has_moved(self) -> bool:
        return self._torn or any(read(path) != data for path, data in self._yaml.items()) or self.code.has_moved()


async def _build(transaction: Transaction, composition: Composition, rows: Mapping[str, Row]) -> None:
    transaction.plan.problems += composition.problems
    gone = {id: None for id, node in transaction.plan.graph.nodes.items() if not node.owner}
    await transaction.build({**gone, **rows})


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig", "replace")


def _with_code(rows: Mapping[str, Row]) -> Iterator[Row]:
    """The rows that name a plugin, and are not disabled nor in a group that is."""
    for row in rows.values():
        if row.name and not row.plugin and not row.group:
            above: list[Row] = [row]
            while (group := rows.get(above[-1].parent or "")) and group not in above:
                above.append(group)
            if not any(each.disabled for each in above):
                yield row
