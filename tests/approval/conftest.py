import pytest

from dsh_sessions.jsonl import JsonlStore


@pytest.fixture
def store(home):
    return JsonlStore(home / "sessions")


@pytest.fixture
async def session(store, tmp_path):
    session = await store.open("a", tmp_path)
    yield session
    session.close()
