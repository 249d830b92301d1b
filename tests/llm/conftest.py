from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from dsh_core import Tree, plugin
from dsh_llm.seam import LLM, RETRY, ROUTES, Message, ModelInfo, Request, Route


class Rig:
    """A tree with the `llm` service, and whatever routes and listeners a test adds."""

    def __init__(self, tree):
        self.tree = tree
        self.retries = []

    async def add(self, id, plugin=None, **config):
        async with self.tree.edit() as edit:
            edit.add(id, plugin or id, config=config)

    async def script(self, *replies, provider="test", **config):
        await self.add(provider, "llm-scripted", provider=provider, replies=list(replies), **config)
        return self.tree.lease().contributions(ROUTES)[provider]

    async def adapter(self, stream, provider="test", **facts):
        """Mount an async generator function of no arguments as a route."""

        class Adapter(Route):
            def model(self, id):
                return ModelInfo(provider, id, **facts)

            def stream(self, request, model, gen):
                return stream()

        await self.add(provider, plugin(lambda ctx: ctx.contribute(ROUTES, provider, Adapter())))

    async def listen(self, event, listener):
        await self.add(listener.__name__, plugin(lambda ctx: ctx.on(event, listener)))

    def prepare(self, **fields):
        gen = self.tree.lease()
        return gen[LLM].prepare(gen, replace(Request("test", "m", (Message.user("Hello."),)), **fields))

    async def chunks(self, **fields):
        return [chunk async for chunk in self.prepare(**fields).stream()]

    async def reply(self, **fields):
        return await self.prepare(**fields).complete()


@pytest.fixture
async def rig():
    async with AsyncExitStack() as stack:
        rig = Rig(await stack.enter_async_context(Tree.open()))
        await rig.add("llm")
        await rig.listen(RETRY, rig.retries.append)
        yield rig
