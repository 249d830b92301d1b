import os

import pytest

PRIVATE_PREFIXES = ("DSH_", "DEEPSEEK_", "AWS_", "GOOGLE_", "ANTHROPIC_", "CLOUDFLARE_", "COPILOT_", "TEMPORAL_")
PRIVATE_SUFFIXES = ("_API_KEY", "_BASE_URL", "HF_TOKEN")


@pytest.fixture
def anyio_backend():
    """The harness runs on asyncio; the kernel's tests widen this to trio."""
    return "asyncio"


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty `$DSH_HOME`, so that no test sees the developer's own files or keys."""
    for name in list(os.environ):
        if name.startswith(PRIVATE_PREFIXES) or name.endswith(PRIVATE_SUFFIXES):
            monkeypatch.delenv(name)
    folder = tmp_path_factory.mktemp("home")
    (folder / ".dsh").mkdir()
    monkeypatch.setenv("DSH_HOME", str(folder / ".dsh"))
    monkeypatch.setenv("DSH_AGENTS_HOME", str(folder / ".agents"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    return folder / ".dsh"


@pytest.fixture(autouse=True)
def own_secrets(monkeypatch):
    """What is concealed stays so for the whole process, and one test's key may be another's folder name."""
    monkeypatch.setattr("dsh_core._model.masking._concealed", set())
