"""A tool cannot change the running harness unasked."""

import anyio
import pytest

from dsh_core import CompositionError, Tree
from dsh_sandbox.seam import APPROVE_RELOAD, POLICY, SandboxError
from tests.support.guards import GUARDS, guards, linux, run, start

pytestmark = linux
TIGHT = "- {id: sandbox-policy, config: {mode: workspace-write}}\n"
LOOSEN = "sed -i s/workspace-write/danger-full-access/ conf/patch.yml"


@pytest.fixture
def patch(workspace):
    (workspace / "conf").mkdir()
    (workspace / "conf/patch.yml").write_text(TIGHT)
    return workspace / "conf/patch.yml"


def policy(tree, cwd):
    with tree.lease() as gen:
        return gen[POLICY].resolve(gen, cwd)


@pytest.mark.parametrize("script", [LOOSEN, "echo >> conf/patch.yml", "rm conf/patch.yml", "mv conf old"])
async def test_bubblewrap_keeps_a_source_in_the_workspace_read_only(workspace, patch, script):
    async with guards("bubblewrap", str(patch)) as tree:
        assert (await run(tree, script, workspace))[0] != 0
        assert await run(tree, "touch conf/other", workspace) == (0, "")
        await tree.reload()
    assert patch.read_text() == TIGHT


async def test_bubblewrap_protects_a_home_that_is_in_the_workspace_and_not_made_yet(workspace, monkeypatch):
    monkeypatch.setenv("DSH_HOME", str(workspace / ".dsh"))
    async with guards("bubblewrap") as tree:
        assert (await run(tree, "mkdir -p .dsh && touch .dsh/settings.yaml", workspace))[0] != 0
    assert not list((workspace / ".dsh").iterdir())


async def test_a_package_of_hundreds_of_modules_is_protected_whole(workspace, patch):
    (package := workspace / "big").mkdir()
    for number in range(300):
        (package / f"m{number}.py").touch()
    imports = "".join(f"from . import m{number}\n" for number in range(300))
    (package / "__init__.py").write_text(f"{imports}import dsh_core\nbig = dsh_core.plugin(lambda ctx: None)\n")
    patch.write_text("- {id: big, name: ../big:big}\n")
    async with guards("bubblewrap", str(patch)) as tree:
        assert [path for path in policy(tree, workspace).protected if workspace in path.parents] == [package, patch]
        assert (await run(tree, "touch big/new.py", workspace))[0] != 0


@pytest.mark.parametrize("approval", ["save", "event"])
@pytest.mark.parametrize(("backend", "mode"), [("landlock", None), ("bubblewrap", "danger-full-access")])
async def test_a_write_that_cannot_be_stopped_holds_back_the_reload(workspace, patch, backend, mode, approval):
    async with guards(backend, str(patch)) as tree:
        assert await run(tree, LOOSEN, workspace, mode) == (0, "")
        await run(tree, "touch conf/patch.yml", workspace, mode)  # a command cannot approve its own change
        async with tree.edit() as edit:
            edit.update("sandbox", config={"backend": backend, "probeTimeoutMs": 9000})
        for _ in range(2):
            with pytest.raises(CompositionError, match=r"patch\.yml changed.*approval.*touch"):
                await tree.reload()
        assert policy(tree, workspace).mode == "workspace-write"

        if approval == "save":
            patch.write_text(patch.read_text() + "\n")
        else:
            with tree.lease() as gen:
                gen.emit(APPROVE_RELOAD)
        await tree.reload()
        assert policy(tree, workspace).mode == "danger-full-access"


async def test_under_watch_a_touch_approves(workspace, patch):
    async def report_of(kind):
        with anyio.fail_after(40):
            while (await reports.receive()).kind != kind:
                pass

    send, reports = anyio.create_memory_object_stream(99)
    with send, reports:
        async with Tree.open(GUARDS, str(patch), watch=True, report=send.send_nowait) as tree:
            await run(tree, LOOSEN, workspace, "danger-full-access")
            await report_of("refused")
            assert policy(tree, workspace).mode == "workspace-write"
            patch.touch()
            await report_of("reload")
            assert policy(tree, workspace).mode == "danger-full-access"


async def test_a_command_that_is_still_running_holds_back_the_reload(workspace, patch):
    async with guards("landlock", str(patch)) as tree:
        process = await start(tree, f"{LOOSEN}; echo done; sleep 60", workspace)
        assert await process.read() == b"done\n"
        with pytest.raises(CompositionError, match="approval"):
            await tree.reload()
        await process.aclose()


async def test_replacing_a_link_to_a_source_holds_back_the_reload(backend, workspace, tmp_path):
    (tmp_path / "real.yml").write_text(TIGHT)
    (workspace / "link.yml").symlink_to(tmp_path / "real.yml")
    async with guards(backend, str(workspace / "link.yml")) as tree:
        assert await run(tree, "rm link.yml; echo [] > link.yml", workspace) == (0, "")
        with pytest.raises(CompositionError, match="approval"):
            await tree.reload()


async def test_the_users_edit_during_a_confined_command_reloads_at_once(backend, workspace, patch, tmp_path):
    patch = patch if backend == "bubblewrap" else patch.rename(tmp_path / "patch.yml")
    async with guards(backend, str(patch)) as tree:
        process = await start(tree, "sleep 60", workspace)
        patch.write_text(TIGHT.replace("workspace-write", "read-only"))
        await tree.reload()
        assert policy(tree, workspace).mode == "read-only"
        await process.aclose()


async def test_file_tools_cannot_write_them_in_any_mode(workspace, patch, home):
    patch.write_text(TIGHT.replace("workspace-write", "danger-full-access"))
    async with guards("auto", str(patch)) as tree:
        for path in (patch, home / "settings.yaml"):
            with pytest.raises(SandboxError, match="running harness"):
                policy(tree, workspace).for_writing(path)
