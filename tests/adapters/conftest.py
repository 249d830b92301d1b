import pytest

from tests.adapters.wires import KEY, Server


@pytest.fixture
async def server(monkeypatch, tmp_path):
    monkeypatch.setenv("TEST_KEY", KEY)
    monkeypatch.setenv("HOME", str(tmp_path))  # no ambient credentials of the developer's
    monkeypatch.delenv("CLOUDSDK_CONFIG", raising=False)
    monkeypatch.delenv("COPILOT_GITHUB_TOKEN", raising=False)
    async with Server().running() as server:
        yield server
