import pytest

from dsh_core import Tree
from dsh_sessions.seam import SESSIONS


@pytest.fixture
async def tree():
    async with Tree.open([{"id": "store", "name": "session-persistence-jsonl"}]) as tree:
        yield tree


@pytest.fixture
def store(tree):
    with tree.lease() as gen:
        return gen[SESSIONS]
