"""The in-memory store, and a store that has only the first release's methods."""

from contextlib import closing

import pytest

from dsh_sessions.conformance import StoreConformance
from dsh_sessions.memory import MemoryStore


class TestMemoryStore(StoreConformance):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class BasicStore:
    def __init__(self):
        full = MemoryStore()
        for name in ("open", "find", "read", "list", "fork", "add"):
            setattr(self, name, getattr(full, name))


class TestBasicStore(StoreConformance):
    @pytest.fixture
    def store(self):
        return BasicStore()


async def test_the_oldest_closed_session_is_forgotten(tmp_path):
    store = MemoryStore(3)
    with closing(await store.open("held", tmp_path)):
        for id in "abcd":
            (await store.open(id, tmp_path)).close()
    assert {info.id for info in await store.list()} == {"held", "c", "d"}
