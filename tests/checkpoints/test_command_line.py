"""`dsh sessions rewind`, as it bears on files."""

import shutil
from subprocess import CalledProcessError

import anyio
import pytest

from tests.support.harness import runners
from tests.support.model_server import call
from tests.support.parts import DSH


@pytest.fixture
async def rewind(harness, model):
    """Runs the command on a session whose one turn wrote the file `a`, and gives what it said."""
    model.will(call("write", file_path="a", content="plum\n"), "Done.", "Fine.")
    await harness.run("Write a", "s")
    await runners(harness).release("s")

    async def run(*words):
        return (await anyio.run_process([DSH, "sessions", "rewind", "s", *words])).stderr.decode()

    return run


async def test_an_edit_is_kept_unless_forced_and_a_restore_can_be_undone(rewind, work):
    (work / "a").write_text("mine\n")
    assert "--force overwrites" in await rewind("0", "--files")
    assert (work / "a").read_text() == "mine\n"
    await rewind("0", "--files-only", "--force")
    assert not (work / "a").exists()
    await rewind("--undo")
    assert (work / "a").read_text() == "mine\n"


async def test_the_model_is_told_when_only_the_conversation_goes_back(rewind, harness, model, work):
    assert "Files stay" in await rewind("0")
    await harness.run("Next", "s")
    told = "\n".join(model.requests[-1].texts())
    assert (work / "a").exists() and "the files were not" in told and "Write a" not in told


async def test_the_model_is_told_when_the_files_could_not_go_back(rewind, harness, model, home):
    shutil.rmtree(home / "checkpoints")
    with pytest.raises(CalledProcessError):
        await rewind("0", "--files")
    await harness.run("Next", "s")
    assert "the files were not" in model.requests[-1].texts()[0]
