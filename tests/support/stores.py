"""The PostgreSQL store in a tree of its own."""

from contextlib import asynccontextmanager

from dsh_core import Tree
from dsh_sessions.seam import SESSIONS


@asynccontextmanager
async def postgres_store(**config):
    async with Tree.open([{"id": "store", "name": "session-persistence-postgres", "config": config}]) as tree:
        with tree.lease() as gen:
            yield gen[SESSIONS]
