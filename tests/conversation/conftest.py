from contextlib import AsyncExitStack, aclosing

import anyio
import pytest

from dsh_agent.seam import Options
from dsh_conversation.seam import CONVERSATIONS, AgentUpdate, Notice, Signal, Table
from tests.support.harness import harness, model, work

__all__ = ["harness", "model", "work"]


class User:
    """Someone at a conversation. `items` is all that they have been shown."""

    def __init__(self, conversation):
        self.conversation = conversation
        self.items, self.signals = [], []
        self._news = anyio.Event()
        conversation.subscribe(self._hear)

    def _hear(self, update):
        if not isinstance(update, AgentUpdate):
            (self.signals if isinstance(update, Signal) else self.items).append(update)
        self._news.set()

    def of(self, kind):
        return [item for item in self.items if isinstance(item, kind)]

    async def until(self, condition):
        with anyio.fail_after(60):
            while not condition():
                self._news = anyio.Event()
                await self._news.wait()

    async def say(self, text):
        """Gives what dsh showed in its own words."""
        start = len(self.items)
        await self.conversation.enter(text).done.wait()
        return "\n".join(item.text for item in self.items[start:] if isinstance(item, Notice | Table))

    async def answer(self, answer):
        """Gives the question."""
        await self.until(lambda: self.conversation.state.questions)
        id, ask = next(iter(self.conversation.state.questions.items()))
        self.conversation.answer(id, answer)
        return ask


@pytest.fixture
async def join(harness):
    async with AsyncExitStack() as stack:

        async def join(options=None, **how):
            with harness.tree.lease() as gen:
                conversation = gen[CONVERSATIONS].open(options or Options(), **how or {"remote": True})
            return User(await stack.enter_async_context(aclosing(conversation)))

        yield join


@pytest.fixture
async def user(join):
    return await join()
