"""Showing a session that this process has not opened, as others write to it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from pathlib import Path

from anyio.lowlevel import checkpoint_if_cancelled

from dsh_llm.seam import Json, Reasoning, ReasoningDelta, Text, TextDelta
from dsh_sessions.seam import Draft, Events, History, LogEvent, Sessions

from .feed import Feed


async def follow(feed: Feed, sessions: Sessions, cwd: Path, on_options: Callable[[Json], None]) -> None:
    """Keep *feed* up to date until this is cancelled. *on_options* is given the options whenever they are logged."""
    id, events = feed.session_id, feed.detach()
    while True:
        async with aclosing(_until_cancelled(sessions.follow(id, cwd, after=feed.seq))) as written:
            async for news in written:
                if isinstance(news, Draft):
                    feed.take((TextDelta if news.kind == "text" else ReasoningDelta)(0, news.text))
                else:
                    events.append(news)
                    if chosen := Events.OPTIONS.of(news):
                        on_options(chosen["options"])
                    feed.take(news)
        last = feed.seq
        _end_dead_turn(feed)
        async with aclosing(_until_cancelled(sessions.follow(id, cwd, after=last, forever=True))) as written:
            async for news in written:
                if isinstance(news, LogEvent):
                    break
        if feed.imagined:
            feed.load(id, events)


async def _until_cancelled(written: AsyncGenerator[LogEvent | Draft, None]) -> AsyncGenerator[LogEvent | Draft, None]:
    """A store's wait can end normally just after the cancel, when the feed already shows another session."""
    async with aclosing(written):
        async for news in written:
            await checkpoint_if_cancelled()
            yield news
    await checkpoint_if_cancelled()


def _end_dead_turn(feed: Feed) -> None:
    """With no writer left, show an open turn as its next holder will close it. One that waits for a person stays."""
    logged = feed.logged
    if not (logged.turn and logged.due):
        return
    draft = [(Text if kind == "text" else Reasoning)("".join(parts)) for kind, parts in feed.state.draft.items()]
    shown = feed.detach()
    for type, data in History(shown).closing(draft):
        shown.append(event := LogEvent(type, feed.seq + 1, shown[-1].time, data))
        feed.take(event)
    feed.imagined = True
