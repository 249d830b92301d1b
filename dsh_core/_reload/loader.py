"""One load: read the YAML and the changed code, and make them the tree's rows in one transaction."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal

from .._code import Code
from .._composition import Composition, Layer, compose
from .._live.generation import Generation
from .._live.reporter import Reporter
from .._live.transactor import Transactor
from .._model.errors import CompositionError, Problem
from .._model.report import BEFORE_RELOAD
from .._plan.edit import Overrides, overridden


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

    @property
    def sources(self) -> frozenset[Path]:
        return frozenset(self._files | self.code.contents.keys())

    def watch_also(self, paths: Iterable[Path]) -> None:
        """Count these files as sources until the next commit."""
        self._files.update(paths)
        if self.code.on_load:
            self.code.on_load()

    async def load(self, kind: Literal["start", "reload"]) -> None:
        async with self._transactor.transaction(kind) as transaction:
            previous = self.composition
            with self._lease() as gen:
                if veto := await gen.serial(BEFORE_RELOAD):
                    raise CompositionError([Problem(str(veto))])
            stale = self.code.refresh()  # first, since a composition too may have been installed
            composition = compose(self._layers, previous)
            self._files |= composition.files  # so that mending a file that broke this load is noticed
            known = previous.warnings if previous else ()
            for warning in (*(w for w in composition.warnings if w not in known), *stale):
                self._reporter.report("warning", warning)
            if composition.problems and not composition.rows:
                raise CompositionError(composition.problems)
            transaction.plan.problems += composition.problems
            gone = {id: None for id, node in transaction.plan.graph.nodes.items() if not node.owner}
            await transaction.build({**gone, **overridden(composition.rows, self._overrides)})
        self.composition = composition
        self._files = set(composition.files)
        self.row_ids = {row.id for row in composition.rows}
