import pytest

from tests.support.engines import postgres, postgres_url  # noqa: F401
from tests.support.harness import model, work  # noqa: F401
from tests.support.stores import postgres_store


@pytest.fixture
async def store(postgres_url):  # noqa: F811
    async with postgres_store() as opened:
        yield opened


@pytest.fixture
async def other(store):
    """The same database, with the connections and the identity that another process would have."""
    async with postgres_store() as opened:
        yield opened
