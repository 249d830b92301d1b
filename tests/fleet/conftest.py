from contextlib import ExitStack
from uuid import uuid4

import pytest

from dsh_agent.harness import Harness
from tests.support.engines import Postgres, Temporal, shared_engine
from tests.support.fleet import Fleet
from tests.support.harness import work
from tests.support.model_server import ModelServer

__all__ = ["work"]

KEY = "sk-only-the-worker-has-this"
ASKS = {"id": "approval", "config": {"ask": ["bash(touch *)"]}}


@pytest.fixture(scope="package")
def shared_model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def model(shared_model):
    shared_model.queue.clear()
    shared_model.requests.clear()
    return shared_model


def on_the_shared_engines(folder, rows):
    url, address = shared_engine(Postgres).start().new_database(), shared_engine(Temporal).start().address
    return Fleet(folder, url, address, rows)


@pytest.fixture(scope="package")
def shared_fleet(tmp_path_factory, shared_model):
    schedules = {"id": "tool-schedule", "config": {"minIntervalSeconds": 1}}
    rows = [*shared_model.rows(apiKeyEnv="MOCK_API_KEY"), ASKS, schedules]
    with on_the_shared_engines(tmp_path_factory.mktemp("fleet"), rows) as fleet:
        fleet.key = KEY
        fleet.start(MOCK_API_KEY=KEY).ready()
        yield fleet


@pytest.fixture
def fleet(shared_fleet, monkeypatch):
    """One worker, which every test that does it no harm shares."""
    for name, value in shared_fleet.env.items():
        monkeypatch.setenv(name, value)
    yield shared_fleet
    print(shared_fleet.workers[0].said)


@pytest.fixture
def new_fleet(tmp_path, model, monkeypatch):
    """Makes a fleet with no worker yet, given more rows for them."""

    def make(*rows):
        (tmp_path / "fleet").mkdir()
        fleet = stack.enter_context(on_the_shared_engines(tmp_path / "fleet", [*model.rows(), ASKS, *rows]))
        stack.callback(lambda: print(*(worker.said for worker in fleet.workers)))
        for name, value in fleet.env.items():
            monkeypatch.setenv(name, value)
        return fleet

    with ExitStack() as stack:
        yield make


@pytest.fixture
async def client(fleet, model, work):
    """It has no model and no key."""
    async with Harness.open("bare", "fleet") as harness:
        yield harness


@pytest.fixture
def id():
    """Temporal is shared, and knows a session by its id alone."""
    return f"s-{uuid4().hex[:12]}"
