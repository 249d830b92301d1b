from pathlib import Path

import pytest

from dsh_agent.seam import PROMPT
from dsh_core import CompositionError
from dsh_sandbox.seam import POLICY, SandboxError
from dsh_tools.seam import Caller
from tests.support.guards import guards


async def resolved(cwd, *layers, **config):
    async with guards("auto", *layers, **config) as tree:
        with tree.lease() as gen:
            return gen[POLICY].resolve(gen, cwd)


async def test_paths_are_judged_by_where_they_lead(workspace, tmp_path):
    (workspace / "out").symlink_to(tmp_path)
    (workspace / "dangling").symlink_to(tmp_path / "new")
    (tmp_path / "in").symlink_to(workspace)
    policy = await resolved(tmp_path / "in")
    assert policy.for_writing(tmp_path / "in/new/../a") == workspace / "a"
    for path in ("../a", "out/a", "dangling", "new/../../a", "../work space2/a"):
        with pytest.raises(SandboxError, match="workspace-write sandbox does not allow"):
            policy.for_writing(workspace / path)


async def test_secrets_are_not_read_by_any_name(workspace):
    (workspace / "link").symlink_to("keys")
    policy = await resolved(workspace, hiddenPaths=[str(workspace / "keys")], mode="danger-full-access")
    for path in (workspace / "keys", workspace / "link", Path("/proc/self/environ"), Path("/proc/thread-self/mem")):
        with pytest.raises(SandboxError, match="credentials"):
            policy.for_reading(path)


async def test_the_variable_sets_the_mode_and_beats_a_preset(workspace, monkeypatch):
    preset = [{"id": "permission", "config": {"defaultPreset": "danger-full-access"}}]
    assert (await resolved(workspace)).mode == "workspace-write"
    assert (await resolved(workspace, preset)).mode == "danger-full-access"
    monkeypatch.setenv("DSH_PERMISSION_MODE", "read-only")
    policy = await resolved(workspace, preset)
    assert (policy.mode, policy.writable) == ("read-only", ())
    monkeypatch.setenv("DSH_PERMISSION_MODE", "readonly")
    with pytest.raises(CompositionError, match="read-only"):
        await resolved(workspace)


async def test_no_network_without_a_sandbox_is_refused(workspace):
    with pytest.raises(CompositionError, match="network: false needs a sandbox"):
        await resolved(workspace, mode="danger-full-access", network=False)


async def test_the_model_is_told_the_mode_that_it_really_has(workspace):
    async with guards(network=False) as tree:
        with tree.lease() as gen:
            section = gen.contributions(PROMPT)["sandbox"]
            assert "workspace-write" in section(gen, Caller(None, workspace))
            text = section(gen, Caller(None, workspace, sandbox="danger-full-access", ceiling="read-only"))
    assert "read-only" in text
    assert "no network" in text
