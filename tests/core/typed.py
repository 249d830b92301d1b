"""Never run. test_typing.py gives it to mypy."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, assert_type

from pydantic import BaseModel

from dsh_core import MAIN, STATE, Context, Event, Generation, Point, Service, Waterfall, optional, plugin
from dsh_core.asgi import depends
from dsh_core.sync import SyncTree

NOTES = Service[list[object]]("notes")
LIMITS = Point[int]("limits", check=lambda limit: limit > 0)
SAVED = Event[str, Sequence[int]]("saved")
RENDER = Waterfall[str, int]("render")
FETCH = Waterfall[Awaitable[bytes], str]("fetch")


class Config(BaseModel):
    pass


class Other(BaseModel):
    pass


@plugin(provides=[NOTES], inject=[optional(MAIN), "clock"], config=Config)
async def right(ctx: Context, config: Config) -> None: ...


@plugin(config=Config)  # type: ignore
def another_config(ctx: Context, config: Other) -> None: ...


@plugin(config=Config)  # type: ignore
def no_config(ctx: Context) -> None: ...


@plugin  # type: ignore
def undeclared_config(ctx: Context, config: Config) -> None: ...


def reads(ctx: Context, gen: Generation, tree: SyncTree) -> None:
    assert_type(ctx[NOTES], list[object])
    assert_type(gen.get(NOTES), list[object] | None)
    assert_type(gen.contributions(LIMITS), Mapping[str, int])
    assert_type(gen["plain"], Any)
    assert_type(depends(NOTES), list[object])
    with tree.hold(NOTES) as notes:
        assert_type(notes, list[object])


def writes(ctx: Context, name: str) -> None:
    async def main(ctx: Context, argv: Sequence[str]) -> int:
        return 0

    ctx.provide(NOTES, [1])
    ctx.provide(MAIN, partial(main, ctx))
    ctx.provide(name, 42)
    ctx.provide(NOTES, 42)  # type: ignore
    ctx.provide(LIMITS, 42)  # type: ignore
    ctx.contribute(LIMITS, "pages", True)
    ctx.contribute("plain", "pages", "text")
    ctx.contribute(LIMITS, "pages", "text")  # type: ignore


def listeners(ctx: Context) -> None:
    def saved(path: str, lines: Sequence[int]) -> None: ...
    def swapped(lines: Sequence[int], path: str) -> None: ...
    def render(width: int, next: Callable[[], str]) -> str:
        return next()

    def without_next(width: int) -> str:
        return ""

    async def fetch(url: str, next: Callable[[str], Awaitable[bytes]]) -> bytes:
        return await next(url)

    ctx.on(SAVED, saved, once=True)
    ctx.on(SAVED, lambda path, lines: path.upper())
    ctx.on(RENDER, render)
    ctx.on(FETCH, fetch)
    ctx.on("plain", swapped)
    ctx.on(SAVED, swapped)  # type: ignore
    ctx.on(RENDER, without_next)  # type: ignore
    ctx.on(RENDER, fetch)  # type: ignore


async def senders(ctx: Context, gen: Generation) -> None:
    gen.emit(SAVED, "a.txt", [1])
    gen.emit(STATE, "row", "active")
    gen.emit("plain", 1, 2, 3)
    assert_type(gen.waterfall(RENDER, 80, inner=str), str)
    gen.emit(SAVED, "a.txt")  # type: ignore
    gen.bail(SAVED, 1, [1])  # type: ignore
    await gen.serial(SAVED, [1], "a.txt")  # type: ignore
    await gen.parallel(RENDER, 80)  # type: ignore
    ctx.emit(SAVED, "a.txt", 1)  # type: ignore
    gen.waterfall(RENDER, "wide", inner=str)  # type: ignore


def tasks(ctx: Context) -> None:
    async def poll(url: str) -> None: ...

    ctx.spawn(poll, "https://example.com", restart=True)
    ctx.every(60, poll, "https://example.com")
    ctx.spawn(poll, 1)  # type: ignore
    ctx.every(60, poll)  # type: ignore
