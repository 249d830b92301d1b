"""The handle to a nested plugin."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from contextlib import suppress
from typing import Any

from .._model.errors import CompositionError, ContextError
from .._model.flag import Flag
from .._model.forms import as_plugin
from .._model.report import State
from .._model.row import Row
from .._plan.config import copied, validate
from .._plan.graph import Graph
from .drain import Drain
from .instance import Effect, Instance
from .transactor import Transactor


class Child:
    """Await it to wait until it is active or pending; that raises `CompositionError` if its body failed.

    One mounted during set-up starts after its owner, in the same transaction, so awaiting it there
    returns at once. One mounted later is a transaction of its own.
    """

    id: str
    """Its id in `Tree.rows()`."""

    def __init__(self, owner: Instance, row: Row, graph: Graph[Instance], transactor: Transactor, drain: Drain) -> None:
        self.id = id = row.id
        self._graph = graph
        self._transactor = transactor
        self._drain = drain
        self._owner = owner
        self._error: CompositionError | None = None
        self._settled = Flag()
        self._removed = Flag()
        owner.children[id] = row
        self._effect = Effect(owner, lambda: drain.dispose_child(owner, id), f"plugin({id})", timed=False)
        if owner.set_up:
            owner.supervisor.background(self._mount, row)
        else:
            self._settled.set()

    @property
    def state(self) -> State:
        if self._error:
            return "failed"
        if self._removed or self._owner.state == "disposed":
            return "disposed"
        if self._owner.retired or self.id not in self._owner.children:
            return "draining"
        node = self._graph.committed(self.id)
        return node.instance.state if node and node.instance and node.owner is self._owner else "pending"

    def __await__(self) -> Generator[Any, None, Child]:
        yield from self._settled.wait().__await__()
        if self._error:
            raise self._error
        return self

    async def dispose(self) -> None:
        """Unmount it, and wait for its clean-up, which waits for the leases that hold it."""
        if self._owner.children.pop(self.id, None):
            if self._owner.set_up:
                self._owner.supervisor.background(self._unmount)
            else:
                self._forget()
        await self._removed.wait()

    async def _mount(self, row: Row) -> None:
        owner = self._owner
        try:
            async with self._transactor.transaction("change") as transaction:
                if not owner.retired and self.id in owner.children:
                    await transaction.build({self.id: row})
        except CompositionError as error:
            self._error = error
            owner.children.pop(self.id, None)
            self._forget()
        except ContextError:
            pass  # the tree is closing
        finally:
            self._settled.set()

    async def _unmount(self) -> None:
        owner = self._owner
        try:
            with suppress(ContextError, CompositionError):  # closing, or already reported
                async with self._transactor.transaction("change") as transaction:
                    if not owner.retired:
                        await transaction.build({self.id: None})
            await self._effect()
            for instance in [i for i in self._drain.retired if i.owner is owner and i.row.id == self.id]:
                await instance.disposed.wait()
        finally:
            self._forget()

    def _forget(self) -> None:
        self._effect()
        self._removed.set()


def child_row(
    owner: Instance,
    number: int,
    plugin: object,
    config: object,
    isolate: Mapping[str, bool | str],
    intercept: Mapping[str, Mapping[str, Any]],
) -> Row:
    """The row for the *number*th plugin that *owner* mounts. Raises `CompositionError` for a bad config."""
    made = as_plugin(plugin)
    id = f"{owner.row.id}/{made.name}#{number}"
    row = Row(
        id,
        made.name or owner.row.name or owner.plugin.name,
        made,
        copied(config),
        owner.row.id,
        (number,),
        isolate=dict(isolate),
        intercept=copied(dict(intercept)),
        marks={(): owner.row.marks[()]} if () in owner.row.marks else {},
        base=owner.row.base,
    )
    validate(row, made)
    return row
