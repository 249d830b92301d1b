"""Both Linux backends, for real."""

import ctypes
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from dsh_core import plugin
from dsh_credentials.seam import SECRETS, Secrets
from dsh_sandbox.seam import SandboxError
from tests.support.guards import PYTHON, PYTHON_ROOTS, guards, linux, run

pytestmark = linux


@pytest.fixture
def outside():
    """A folder that commands can see: under bubblewrap, /tmp is their own."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        (Path(folder) / "kept.txt").write_text("kept")
        yield Path(folder)


async def declare_secret(tree, *files):
    async with tree.edit() as edit:
        edit.add("keys", plugin(lambda ctx: ctx.contribute(SECRETS, "keys", Secrets(files=files)) and None))


async def test_the_default_mode_writes_in_the_workspace(backend, workspace):
    async with guards(backend) as tree:
        script = "mkdir a b && echo hi > a/f && mv a/f b/f && cat b/f >/dev/null && echo done >/dev/stderr; exit 3"
        assert await run(tree, script, workspace) == (3, "done\n")
    assert (workspace / "b/f").read_text() == "hi\n"


@pytest.mark.parametrize(
    "script",
    [
        "echo x > OUT/new.txt",
        "echo x >> OUT/kept.txt",
        "truncate -s 0 OUT/kept.txt",
        "rm OUT/kept.txt",
        "mv OUT/kept.txt .",
        "ln -s OUT link && echo x > link/kept.txt",
        "ln OUT/kept.txt hard && echo x > hard",
    ],
)
async def test_nothing_outside_the_workspace_can_be_changed(backend, workspace, outside, script):
    async with guards(backend) as tree:
        assert await run(tree, f"cat {outside}/kept.txt", workspace) == (0, "kept")
        code, _ = await run(tree, script.replace("OUT", str(outside)), workspace)
    assert code != 0
    assert {file.name: file.read_text() for file in outside.iterdir()} == {"kept.txt": "kept"}


async def test_a_sibling_of_the_workspace_is_not_written(backend, workspace):
    async with guards(backend) as tree:
        await run(tree, "touch ../sibling", workspace)
    assert not (workspace.parent / "sibling").exists()


async def test_read_only_reads_and_does_not_write(backend, workspace):
    (workspace / "a").write_text("old")
    async with guards(backend, mode="read-only") as tree:
        assert await run(tree, "cat a", workspace) == (0, "old")
        assert (await run(tree, "echo new > a", workspace))[0] == 1
    assert (workspace / "a").read_text() == "old"


async def test_full_access_and_writable_roots_reach_outside(backend, workspace, outside):
    async with guards(backend, writableRoots=[str(outside), str(outside / "missing")]) as tree:
        assert await run(tree, f"touch {outside}/a", workspace) == (0, "")
    async with guards(backend) as tree:
        assert await run(tree, f"touch {outside}/b", workspace, "danger-full-access") == (0, "")
    assert {file.name for file in outside.iterdir()} == {"a", "b", "kept.txt"}


async def test_the_temporary_folder_lasts_as_long_as_the_harness(backend, workspace):
    async with guards(backend) as tree:
        _, name = await run(tree, 'f=$(mktemp); echo note > "$f"; printf %s "$f"', workspace)
        async with tree.edit() as edit:
            edit.update("sandbox-policy", config={"hiddenPaths": ["nothing"]})
        await tree.drained()
        assert await run(tree, f"cat {name}", workspace) == (0, "note\n")
    assert not Path(name).parent.exists()


@pytest.mark.parametrize("network", [True, False])
@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["tcp", "udp"])
async def test_the_network_switch(backend, workspace, network, kind):
    if (backend, kind) == ("landlock", socket.SOCK_DGRAM) and ctypes.CDLL(None).syscall(444, None, 0, 1) < 10:
        pytest.skip("this kernel's Landlock cannot restrict UDP")
    with socket.socket(type=kind) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        if tcp := kind == socket.SOCK_STREAM:
            server.listen()
        async with guards(backend, network=network) as tree:
            await run(tree, f"echo hi > /dev/{'tcp' if tcp else 'udp'}/127.0.0.1/{server.getsockname()[1]}", workspace)
        try:
            reached = server.accept()[0].close() is None if tcp else server.recv(9) == b"hi\n"
        except BlockingIOError:
            reached = False
    assert reached == network


@pytest.mark.parametrize("mode", ["read-only", "workspace-write"])
async def test_credentials_cannot_be_read(backend, workspace, outside, mode):
    (outside / "keys.yaml").write_text("sk-file")
    (outside / "vault").mkdir()
    (outside / "vault/key").write_text("sk-folder")
    (workspace / "link").symlink_to(outside / "keys.yaml")
    script = f"cat link {outside}/keys.yaml {outside}/vault/key {outside}/kept.txt"
    async with guards(backend, mode=mode) as tree:
        assert (await run(tree, script, workspace))[1] == "sk-filesk-filesk-folderkept"
        await declare_secret(tree, outside / "keys.yaml", outside / "vault", outside / "absent")
        _, output = await run(tree, script, workspace)
    assert "sk-" not in output
    assert output.endswith("kept")


async def test_bubblewrap_hides_a_secret_in_the_workspace_even_if_its_folder_is_moved(workspace):
    (workspace / "conf").mkdir()
    (workspace / "conf/.env").write_text("sk-secret")
    async with guards("bubblewrap") as tree:
        await declare_secret(tree, workspace / "conf/.env")
        assert (await run(tree, "mv conf other", workspace))[0] != 0
        assert "sk-secret" not in (await run(tree, "cat */.env", workspace))[1]
        assert await run(tree, "touch conf/new", workspace) == (0, "")


async def test_a_virtual_environment_called_dot_env_is_no_secret(workspace):
    (workspace / ".env").mkdir()
    (workspace / ".env/pyvenv.cfg").write_text("home")
    async with guards("bubblewrap") as tree:
        await declare_secret(tree, workspace / ".env")
        assert await run(tree, "cat .env/pyvenv.cfg", workspace) == (0, "home")


async def test_landlock_says_once_that_it_cannot_hide_a_secret_in_the_workspace(workspace, caplog):
    (workspace / ".env").write_text("sk-secret")
    async with guards("landlock") as tree:
        await declare_secret(tree, workspace / ".env")
        for _ in range(2):
            assert await run(tree, "echo a > new; cat new", workspace) == (0, "a\n")
    assert [str(workspace / ".env") in message for message in caplog.messages] == [True]


async def test_a_process_outside_keeps_its_environment_and_its_life(backend, workspace):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={**os.environ, "KEY": "sk-secret"}) as holder:
        script = f"grep -ac sk-secret /proc/{holder.pid}/environ"
        async with guards(backend) as tree:
            assert await run(tree, script, workspace, "danger-full-access") == (0, "1\n")
            assert (await run(tree, script, workspace))[0] == 2
            if backend == "bubblewrap" or ctypes.CDLL(None).syscall(444, None, 0, 1) >= 6:
                assert (await run(tree, f"kill -0 {holder.pid}", workspace))[0] == 1


async def test_landlock_leaves_the_harness_free(workspace, outside):
    async with guards("landlock") as tree:
        await run(tree, "true", workspace)
        (outside / "mine").write_text("free")
    assert (outside / "mine").read_text() == "free"


async def test_programs_get_terminals_and_shared_memory(backend, workspace):
    script = f"{PYTHON} -Sc 'import os, multiprocessing as m; os.openpty(); m.Lock(); print(1)'"
    async with guards(backend, writableRoots=PYTHON_ROOTS) as tree:
        assert await run(tree, script, workspace) == (0, "1\n")


def fake_bwrap(folder, body, monkeypatch):
    folder.mkdir()
    (folder / "bwrap").write_text(f"#!/bin/sh\n{body}\n")
    (folder / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1", "uid map: Permission denied"),
        ("exit 0", "exit code 0"),
        ("exec sleep 600", "no answer in 1 s"),
    ],
)
async def test_a_sandbox_that_will_not_start_runs_nothing(workspace, tmp_path, monkeypatch, body, cause):
    fake_bwrap(tmp_path / "bin", body, monkeypatch)
    async with guards("bubblewrap", [{"id": "sandbox", "config": {"probeTimeoutMs": 1000}}]) as tree:
        with pytest.raises(SandboxError, match=f"sandbox failed to start.*not run.*{cause}.*backend: landlock"):
            await run(tree, "touch made.txt", workspace)
    assert not (workspace / "made.txt").exists()


async def test_a_command_that_sounds_like_a_failed_sandbox_is_the_commands_own_failure(backend, workspace):
    async with guards(backend) as tree:
        assert await run(tree, "echo 'bwrap: Permission denied'; exit 1", workspace) == (
            1,
            "bwrap: Permission denied\n",
        )


async def test_a_bwrap_that_a_command_could_have_written_is_not_used(workspace, monkeypatch):
    fake_bwrap(workspace / "bin", "exit 1", monkeypatch)
    async with guards() as tree:
        assert await run(tree, "echo fine", workspace) == (0, "fine\n")


async def test_with_nothing_installed_landlock_serves(workspace, outside, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bash").symlink_to("/bin/bash")
    async with guards("bubblewrap") as insisting, guards() as tree:
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
        assert "Permission denied" in (await run(tree, f"echo x > {outside}/new", workspace))[1]
        with pytest.raises(SandboxError, match="bwrap is not on PATH"):
            await run(insisting, "true", workspace)


async def test_seatbelt_gets_paths_as_parameters(workspace, tmp_path):
    """Only the command line is checked: the profile has never been run on macOS."""
    runner = ["/bin/sh", "-c", f'printf "%s\\n" "$@" > {tmp_path}/args; exit 1', "sh"]
    async with guards("seatbelt", [{"id": "sandbox", "config": {"runnerCommand": runner}}], network=False) as tree:
        with pytest.raises(SandboxError, match="seatbelt sandbox failed"):
            await run(tree, "true", workspace)
    lines = (tmp_path / "args").read_text().splitlines()
    assert {f"-DP0={workspace}", '(allow file-write* (subpath (param "P0")))', "(deny network*)"} <= set(lines)
