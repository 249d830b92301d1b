"""Each project's secrets, the host's sockets, and what happens when a backend falls short."""

import ctypes
import os
import socket

import pytest

from dsh_agent.seam import PROMPT
from dsh_sandbox.seam import POLICY, SandboxError
from dsh_tools.seam import Caller
from tests.sandbox.test_confinement import declare_secret, fake_bwrap
from tests.support.guards import PYTHON, PYTHON_ROOTS, guards, linux, run
from tests.support.parts import program

pytestmark = linux
CREDENTIALS = [{"id": "credentials", "name": "credentials"}]
BROKEN = "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1"


@pytest.mark.parametrize("start", [".", "src/deep"])
async def test_the_dotenv_of_each_sessions_project_is_hidden(backend, outside, start):
    (cwd := outside / start).mkdir(parents=True, exist_ok=True)
    (outside / ".env").write_text("KEY=sk-project")
    async with guards(backend, CREDENTIALS, mode="read-only") as tree:
        assert "sk-project" not in (await run(tree, f"cat {outside}/.env", cwd))[1]
        with tree.lease() as gen, pytest.raises(SandboxError, match="projectEnv: false"):
            gen[POLICY].resolve(gen, cwd).for_reading(outside / ".env")
    async with guards(backend, [{**CREDENTIALS[0], "config": {"projectEnv": False}}]) as tree:
        assert await run(tree, f"cat {outside}/.env", cwd) == (0, "KEY=sk-project")


async def test_the_model_is_told_what_is_kept_from_it(workspace, monkeypatch):
    monkeypatch.setenv("A_DB_PASSWORD", "hunter2")
    async with guards("auto", CREDENTIALS) as tree:
        with tree.lease() as gen:
            section, caller = gen.contributions(PROMPT)["sandbox"], Caller(None, workspace)
            assert ".env" not in section(gen, caller)
            (workspace / ".env").touch()
            text = section(gen, caller)
    assert all(word in text for word in (".env is hidden", "projectEnv", "A_DB_PASSWORD")) and "hunter2" not in text


async def test_a_unix_socket_of_the_hosts_is_reached_only_if_allowed(backend, workspace, outside):
    if backend == "landlock" and ctypes.CDLL(None).syscall(444, None, 0, 1) < 9:
        pytest.skip("this kernel's Landlock cannot restrict Unix sockets")
    connect = f"{PYTHON} -Sc 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])'"
    with socket.socket(socket.AF_UNIX) as theirs, socket.socket(socket.AF_UNIX) as ours:
        for server, folder in ((theirs, outside), (ours, workspace)):
            server.bind(str(folder / "s"))
            server.listen()
        async with guards(backend, writableRoots=PYTHON_ROOTS) as tree:
            assert (await run(tree, f"{connect} {outside}/s", workspace))[0] == 1
            assert await run(tree, f"{connect} s", workspace) == (0, "")
        async with guards(backend, writableRoots=PYTHON_ROOTS, allowedSockets=[str(outside / "s")]) as tree:
            assert await run(tree, f"{connect} {outside}/s", workspace) == (0, "")


async def test_landlocks_kept_rules_follow_the_disk(workspace, outside):
    (outside / "key").write_text("sk-old")
    (outside / "draft").write_text("sk-new")
    async with guards("landlock") as tree:
        await declare_secret(tree, outside / "key")
        assert await run(tree, f"cat {outside}/draft", workspace) == (0, "sk-new")
        (outside / "later").write_text("later")
        assert await run(tree, f"cat {outside}/later; mkdir a; touch f; mv f a; mv a $TMPDIR", workspace) == (
            0,
            "later",
        )
        (outside / "draft").replace(outside / "key")
        assert "sk-" not in (await run(tree, f"cat {outside}/key", workspace))[1]


async def test_auto_goes_on_with_landlock_and_says_so_once(workspace, outside, tmp_path, monkeypatch, caplog):
    fake_bwrap(tmp_path / "bin", BROKEN, monkeypatch)
    async with guards() as tree:
        assert await run(tree, "touch made", workspace) == (0, "")
        assert "Permission denied" in (await run(tree, f"touch {outside}/made", workspace))[1]
    (said,) = caplog.messages
    assert "uid map" in said and "Landlock" in said


@pytest.mark.parametrize("key", ["network", "hiddenPaths", "protectedPaths"])
async def test_auto_does_not_fall_back_below_the_users_settings(workspace, tmp_path, monkeypatch, key):
    fake_bwrap(tmp_path / "bin", BROKEN, monkeypatch)
    async with guards(**{key: key != "network" and [str(workspace / "kept")]}) as tree:
        with pytest.raises(SandboxError, match=r"uid map.*Landlock was not used"):
            await run(tree, "touch made", workspace)
    assert not os.listdir(workspace)


async def test_a_bubblewrap_that_fails_only_on_this_workspace_is_not_given_up(workspace, tmp_path, monkeypatch):
    fake_bwrap(
        tmp_path / "bin", f'case "$*" in *"work space"*) exit 1;; esac; exec {program("bwrap")} "$@"', monkeypatch
    )
    async with guards() as tree:
        with pytest.raises(SandboxError, match="bubblewrap sandbox failed"):
            await run(tree, "true", workspace)


async def test_seatbelt_denies_by_default(workspace, tmp_path):
    """Only the profile's text is checked: it has never been run on macOS."""
    runner = ["/bin/sh", "-c", f'printf %s "$2" > {tmp_path}/profile; exit 1', "sh"]
    async with guards("seatbelt", [{"id": "sandbox", "config": {"runnerCommand": runner}}]) as tree:
        with pytest.raises(SandboxError):
            await run(tree, "true", workspace)
    profile = (tmp_path / "profile").read_text()
    assert profile.splitlines()[1] == "(deny default)" and profile.count("(") == profile.count(")")
    assert not any(
        word in profile for word in ("allow default", "appleevent", "lsopen", "launchservices", "job-creation")
    )
