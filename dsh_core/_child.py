"""The handle to a nested plugin."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from contextlib import suppress
from typing import Any

from ._config import copied, validate
from ._errors import CompositionError, ContextError
from ._flag import Flag
from ._instance import Effect, Instance
from ._plugin import as_plugin
from ._report import State
from ._row import Row


class Child:
    """Await it to wait until it is active or pending; that raises `CompositionError` if its body failed.

    One mounted during set-up starts after its owner, in the same transaction, so awaiting it there
    returns at once. One mounted later is a transaction of its own.
    """

    def __init__(
        self,
        owner: Instance,
        number: int,
        plugin: object,
        config: object,
        isolate: Mapping[str, bool | str],
        intercept: Mapping[str, Mapping[str, Any]],
    ) -> None:
        made = as_plugin(plugin)
        self.id = id = f"{owner.row.id}/{made.name}#{number}"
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
        self._owner = owner
        self._error: CompositionError | None = None
        self._settled = Flag()
        self._removed = Flag()
        owner.children[id] = row
        drain = owner.runtime.drain
        self._effect = Effect(owner, lambda: drain.dispose_child(owner, id), f"plugin({id})", timed=False)
        if owner.context._set_up:
            owner.runtime.background(self._mount, row)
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
        node = self._owner.runtime.graph.committed(self.id)
        return node.instance.state if node and node.instance and node.owner is self._owner else "pending"

    def __await__(self) -> Generator[Any, None, Child]:
        yield from self._settled.wait().__await__()
        if self._error:
            raise self._error
        return self

    async def dispose(self) -> None:
        """Unmount it, and wait for its clean-up, which waits for the leases that hold it."""
        if self._owner.children.pop(self.id, None):
            if self._owner.context._set_up:
                self._owner.runtime.background(self._unmount)
            else:
                self._forget()
        await self._removed.wait()

    async def _mount(self, row: Row) -> None:
        owner = self._owner
        try:
            async with owner.runtime.transaction("change") as transaction:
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
        owner, runtime = self._owner, self._owner.runtime
        try:
            with suppress(ContextError, CompositionError):  # closing, or already reported
                async with runtime.transaction("change") as transaction:
                    if not owner.retired:
                        await transaction.build({self.id: None})
            await self._effect()
            for instance in [i for i in runtime.drain.retired if i.owner is owner and i.row.id == self.id]:
                await instance.disposed.wait()
        finally:
            self._forget()

    def _forget(self) -> None:
        self._effect()
        self._removed.set()
