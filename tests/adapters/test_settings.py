"""A settings file that was written for DSH, and contributions of the wrong shape."""

import json
import subprocess

import pytest

from dsh_core import CompositionError, Tree, plugin
from dsh_credentials.seam import SECRETS, Secrets
from dsh_llm.seam import ROUTES, Route
from tests.adapters.wires import seam
from tests.support.parts import DSH


async def test_an_entry_that_cannot_be_used_is_only_a_warning(caplog):
    own = {"baseURL": "http://127.0.0.1:1", "compat": {"vllmPriority": 1, "thinkingFormat": "string-thinking"}}
    async with seam({"minimax": {"apiKeyEnv": "K"}, "opencode-go": {}, "openai-codex": {}, "own": own}) as llm:
        with llm.tree.lease() as gen:
            routes = gen.contributions(ROUTES)
    assert {"minimax", "opencode-go", "own"} <= routes.keys() and "openai-codex" not in routes
    assert all(word in caplog.text for word in ("openai-codex", "vllmPriority", "string-thinking"))


@pytest.mark.parametrize(("default", "status"), [("deepseek", 0), ("openai-codex", 2)])
def test_check_fails_only_if_that_provider_is_the_default(default, status, home):
    settings = {"llm-pi-ai": {"providers": {"openai-codex": {}}}, "agent-default-model": {"provider": default}}
    (home / "settings.yaml").write_text(json.dumps(settings))
    done = subprocess.run([DSH, "check"], capture_output=True, text=True)
    assert (done.returncode, "no provider 'openai-codex'" in done.stdout + done.stderr) == (status, bool(status))


@pytest.mark.parametrize(
    ("point", "value", "words"),
    [(ROUTES, Route, "an instance"), (ROUTES, print, "subclass Route"), (SECRETS, Secrets("MY_KEY"), "is a list")],
)
async def test_a_contribution_of_the_wrong_shape_is_refused(point, value, words):
    with pytest.raises(CompositionError, match=words):
        async with Tree.open([{"id": "odd", "name": plugin(lambda ctx: ctx.contribute(point, "odd", value))}]):
            pass


@pytest.mark.parametrize("providers", [None, {"openai": None}])
async def test_a_key_with_nothing_after_it_is_no_error(providers):
    async with seam(providers) as llm:
        with llm.tree.lease() as gen:
            assert "openai" in gen.contributions(ROUTES)
