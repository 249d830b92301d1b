"""The script that every front end passes on one machine, with the patch `fleet`."""

import json
import shutil
from contextlib import ExitStack, asynccontextmanager

import pytest

from tests.apps.test_every_front_end import PLUGIN, test_commands_skills_questions_notices_and_undo
from tests.support import front_ends
from tests.support import pi as real_pi
from tests.support.terminal import chat

__all__ = ["chat", "test_commands_skills_questions_notices_and_undo"]


@pytest.fixture
def home(home, fleet, monkeypatch):
    """The worker's own, since a client's /undo needs its checkpoints."""
    monkeypatch.setenv("DSH_HOME", str(fleet.home))
    yield fleet.home
    shutil.rmtree(fleet.home / "skills", ignore_errors=True)  # other tests share this worker


@pytest.fixture(params=["headless", "chat", "web", "sdk", "acp", "pi"])
def front_end(request, fleet, model, work, home, tmp_path, chat, id):
    (tmp_path / "mine.py").write_text(PLUGIN)
    rows = [{"id": "mine", "name": f"{tmp_path}/mine.py:mine"}, {"include": "fleet"}]
    patch = model.patch(tmp_path, *rows)

    @asynccontextmanager
    async def start():
        match request.param:
            case "headless":
                yield front_ends.Headless(patch, id)
            case "chat":
                yield front_ends.Chat(chat(rows=rows))
            case "web":
                async with front_ends.in_a_page(patch, work) as page:
                    yield page
            case "sdk":
                async with front_ends.over_stdio(front_ends.Sdk, patch, work) as client:
                    client.id = id
                    yield client
            case "acp":
                async with front_ends.over_stdio(front_ends.Acp, patch, work) as client:
                    yield client
            case "pi":
                (home / "cordis.patch.yml").write_text(json.dumps(rows))
                with ExitStack() as stack:
                    stack.callback((home / "cordis.patch.yml").unlink)
                    pi = real_pi.Pi(tmp_path, stack)
                    pi.project = work
                    yield front_ends.Pi(pi.rpc(**fleet.env))

    return start
