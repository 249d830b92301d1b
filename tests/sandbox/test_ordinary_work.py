"""Everyday programs work with no wider sandbox, on both Linux backends. Nothing here uses the network."""

import io
import json
import os
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from dsh_core import plugin
from dsh_credentials.seam import SECRETS, Secrets
from dsh_sandbox.seam import POLICY, SandboxError
from dsh_tools.seam import offered_tools
from tests.support.guards import PYTHON_ROOTS, guards, linux, run
from tests.support.parts import program
from tests.tools.conftest import bench, person  # noqa: F401

pytestmark = linux
COMMIT = "echo x >> f && git add -A && git commit -qm Change && git switch -qc b && git pack-refs --all"


@pytest.fixture(autouse=True)
def user(outside, monkeypatch):
    """A home folder that commands can read and cannot write."""
    (folder := outside / "home").mkdir()
    (folder / ".gitconfig").write_text('[user]\nname = a\nemail = a@b\n[protocol "file"]\nallow = always')
    monkeypatch.setenv("HOME", str(folder))
    for name in list(os.environ):
        if name.upper().startswith(("XDG_", "PIP_", "UV_", "NPM_", "GIT_")):
            monkeypatch.delenv(name)
    return folder


@pytest.fixture
def repo(tmp_path, user):
    (tmp_path / "repo/src").mkdir(parents=True)
    shell("git init -q . && touch top src/f && git add -A && git commit -qm First", tmp_path / "repo")
    return tmp_path / "repo"


@pytest.fixture
async def agent(bench, backend):  # noqa: F811
    if backend == "bubblewrap":
        program("bwrap")
    await bench.update("sandbox", config={"backend": backend})
    await bench.update("sandbox-policy", config={"writableRoots": PYTHON_ROOTS})
    return bench


def shell(script, cwd):
    program("git")
    return subprocess.check_output(script, shell=True, cwd=cwd, text=True, stderr=subprocess.STDOUT)


def checkout(kind, repo):
    if kind == "worktree":
        shell("git worktree add -q ../linked", repo)
    elif kind == "submodule":
        shell("git clone -q . ../library && git submodule add -q ../library libs/one && git commit -qm Add", repo)
    return {"top": repo, "subfolder": repo / "src", "worktree": repo.parent / "linked"}.get(kind, repo / "libs/one")


@pytest.mark.parametrize("kind", ["top", "subfolder", "worktree", "submodule"])
async def test_git_commits_and_other_files_stay_as_they_are(backend, repo, kind, caplog):
    cwd = checkout(kind, repo)
    async with guards(backend) as tree:
        assert await run(tree, COMMIT, cwd) == (0, "")
        if kind != "top":
            await run(tree, f"echo changed > {repo}/top", cwd)
    assert shell("git show --name-only --format=%s", cwd).split() == ["Change", "src/f" if kind == "subfolder" else "f"]
    assert ((repo / "top").read_text(), caplog.messages) == ("", [])


@pytest.mark.parametrize("link", [False, True])
async def test_a_forged_git_file_opens_no_other_repository(repo, workspace, link):
    shell("git worktree add -q ../linked", repo)
    for target in (repo / ".git", repo / ".git/worktrees/linked"):
        (workspace / ".git").unlink(missing_ok=True)
        (workspace / ".git").symlink_to(target) if link else (workspace / ".git").write_text(f"gitdir: {target}\n")
        async with guards() as tree:
            with tree.lease() as gen, pytest.raises(SandboxError, match="refs/heads/x"):
                gen[POLICY].resolve(gen, workspace).for_writing(repo / ".git/refs/heads/x")


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        ("top", ".git/hooks/pre-commit"),
        ("top", ".git/config"),
        ("top", ".git/commondir"),
        ("top", ".mcp.json"),
        ("top", ".claude/settings.json"),
        ("top", "own-hooks/pre-commit"),
        ("subfolder", ".git/hooks/pre-commit"),
        ("worktree", ".git/config"),
        ("submodule", ".git/modules/libs/one/hooks/pre-commit"),
    ],
)
async def test_what_later_runs_outside_is_protected_or_the_user_is_told(backend, repo, kind, path, caplog):
    cwd, file = checkout(kind, repo), repo / path
    shell("mkdir own-hooks && git config core.hooksPath own-hooks && echo {} > .mcp.json", repo)
    can_stop = backend == "bubblewrap" and path not in (".git/commondir", ".claude/settings.json")  # they do not exist
    async with guards(backend) as tree:
        with tree.lease() as gen, pytest.raises(SandboxError, match="later run or obeyed outside"):
            gen[POLICY].resolve(gen, cwd).for_writing(file)
        code, _ = await run(tree, f"mkdir -p {file.parent}; echo '# planted' >> {file}", cwd)
    assert (code != 0, str(file) in caplog.text) == (can_stop, not can_stop)


@pytest.mark.parametrize(("line", "folder"), [("hooksPath = ours # shared", "ours"), ('hookspath="a #b" ; c', "a #b")])
async def test_a_hooks_folder_is_found_in_a_config_with_comments(repo, line, folder):
    with (repo / ".git/config").open("a") as config:
        config.write(f"[core]\n\t{line}\n")
    assert shell("git config core.hooksPath", repo) == f"{folder}\n"
    async with guards() as tree:
        with tree.lease() as gen, pytest.raises(SandboxError, match="later run or obeyed outside"):
            gen[POLICY].resolve(gen, repo).for_writing(repo / folder / "pre-commit")


async def test_making_a_repository_troubles_nobody(backend, workspace, caplog):
    async with guards(backend) as tree:
        assert await run(tree, f"git init -q -b main . && {COMMIT}", workspace) == (0, "")
    assert not caplog.messages


async def test_landlock_warns_of_a_protected_path_that_it_cannot_hold(workspace, caplog):
    (workspace / "keep").mkdir()
    async with guards("landlock", protectedPaths=[str(workspace / "keep")]) as tree:
        await run(tree, "true", workspace)
        await run(tree, "touch keep/new", workspace)
    first, second = caplog.messages
    assert "Landlock cannot protect" in first and f"{workspace}/keep/new changed" in second


def make_wheel(folder):
    info = "tiny-1.dist-info"
    with zipfile.ZipFile(folder / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('tiny works')")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", f"tiny.py,,\n{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n")


def make_tarball(folder):
    files = {"package.json": json.dumps({"name": "tiny", "version": "1.0.0"}), "index.js": "console.log('tiny works')"}
    with tarfile.open(folder / "tiny.tgz", "w:gz") as tarball:
        for name, text in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            tarball.addfile(member, io.BytesIO(text.encode()))


@pytest.mark.parametrize("manager", ["pip", "uv", "npm"])
async def test_a_package_is_installed_and_the_users_caches_are_untouched(agent, user, outside, manager):
    make_wheel(outside)
    make_tarball(outside)
    source = f"--quiet --no-index --find-links {outside} tiny"
    if manager == "pip":
        import ensurepip

        bundled = [
            *Path(ensurepip.__file__).parent.glob("_bundled/pip-*"),
            *Path("/usr/share").glob("python-wheels/pip-*"),
        ]
        pip = f"{sys.executable} {bundled[0]}/pip --disable-pip-version-check"
        script = f"{pip} install --root-user-action ignore --target lib {source} && {sys.executable} lib/tiny.py"
    elif manager == "uv":
        uv = f"{program('uv')} --offline"
        script = f"{uv} venv -q -p {sys.executable} && {uv} pip install -p .venv {source} && .venv/bin/python -m tiny"
    else:
        npm = f"{program('npm')} --offline --no-audit --no-fund --no-update-notifier --silent"
        script = f"echo {{}} > package.json && {npm} install {outside}/tiny.tgz && node -e 'require(\"tiny\")'"
    assert await agent.ok("bash", command=script) == "tiny works"
    assert os.listdir(user) == [".gitconfig"]


async def test_a_cache_that_the_user_has_opened_is_used_where_it_is(workspace, user):
    async with guards(writableRoots=["~/.cache/uv"]) as tree:
        _, output = await run(tree, 'echo "${UV_CACHE_DIR-own} ${PIP_CACHE_DIR#$TMPDIR}"', workspace)
    assert output == "own /cache/pip_cache_dir\n"


async def test_pytest_runs_in_plan_mode(agent):
    (agent.cwd / "test_it.py").write_text("def test_it(tmp_path):\n    (tmp_path / 'a').write_text('a')\n")
    shared = (await agent.ok("bash", command="echo $TMPDIR")).strip()
    agent.become(ceiling="read-only")
    command = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q"
    result = await agent("bash", command=command)
    assert result.meta == {"exitCode": 0} and "1 passed" in result.text
    assert os.listdir(agent.cwd) == ["test_it.py"]
    assert "cannot ask for more" in await agent.ok("bash", command=f"touch {shared}/script")


async def test_a_dev_server_answers_a_later_command(agent):
    (agent.cwd / "index.html").write_text("served")
    await agent.ok("bash", command=f"{sys.executable} -um http.server -b 127.0.0.1 0", run_in_background=True)
    printed = ""
    while not (port := re.search(r"port (\d+) ", printed)):
        printed += await agent.ok("job_output", job_id="bash-1", wait=True, timeout_ms=20)
        assert "exit code" not in printed
    fetch = f"exec 3<>/dev/tcp/127.0.0.1/{port[1]}; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
    assert (await agent.ok("bash", command=fetch)).endswith("served")


async def test_a_refusal_is_marked_and_one_more_folder_can_be_asked_for(agent, person, user, outside):  # noqa: F811
    assert f'sandbox_permissions="{user}/.cache"' in await agent.ok("bash", command="mkdir ~/.cache")
    (user / ".cache").mkdir()
    refused = await agent.ok("bash", command="mkdir ~/.cache/x")
    wanted = re.search(r'\[sandbox: .*sandbox_permissions="(.*)"', refused)[1]
    assert wanted == str(user / ".cache")

    wish = {"sandbox_permissions": wanted, "justification": "It caches there."}
    assert f"writing to {outside}/new" in await agent.ok(
        "bash", command=f"mkdir ~/.cache/x; touch {outside}/new", **wish
    )
    assert "[sandbox:" in await agent.ok("bash", command="mkdir ~/.cache/y")
    person.answer = "folder"
    await agent.ok("bash", command="mkdir ~/.cache/y", **wish)
    await agent.ok("bash", command="mkdir ~/.cache/z")
    await agent.ok("write", file_path="~/.cache/file", content="", **wish)
    assert sorted(os.listdir(user / ".cache")) == ["file", "x", "y", "z"]
    assert [(asked.opens, asked.escalation) for asked in person.asked] == [(wanted, None)] * 2


async def test_a_folder_that_does_not_exist_yet_can_be_asked_for(agent, person, user):  # noqa: F811
    refused = await agent.error("write", file_path="~/.config/tool/a", content="")
    wish = {"sandbox_permissions": re.search('sandbox_permissions="(.*)"', refused)[1], "justification": "Its own."}
    assert await agent.ok("bash", command="touch ~/.config/tool/a", **wish) == "(no output)"


async def test_gits_config_can_be_asked_for_alone(agent, person):  # noqa: F811
    shell("git init -q", agent.cwd)
    wish = {"sandbox_permissions": ".git/config", "justification": "To add a remote."}
    assert await agent.ok("bash", command="git remote add origin ../x", **wish) == "(no output)"
    assert "later run or obeyed" in await agent.error("write", file_path=".git/hooks/pre-push", content="", **wish)


async def test_a_commands_own_failure_is_not_blamed_on_the_sandbox(agent):
    assert "sandbox" not in await agent.ok("bash", command="touch script; ./script")
    denied = "cat: /proc/sys/kernel/ostype: Permission denied"  # nobody can write there, not even root
    assert "sandbox" not in await agent.ok("bash", command=f"echo {denied}; false")


async def test_the_folder_to_ask_for_is_the_one_that_was_refused(agent, person, user):  # noqa: F811
    (user / "a b").mkdir()
    assert f'sandbox_permissions="{user}/a b"' in await agent.ok("bash", command=f"cd '{user}/a b' && touch new")
    script = f"import os; os.makedirs('{user}/.tool/data')"
    assert f'sandbox_permissions="{user}/.tool"' in await agent.ok("bash", command=f'{sys.executable} -c "{script}"')
    assert "sandbox may be what refused" in await agent.ok("bash", command="true; cd; touch new")


async def test_a_file_that_is_missed_in_tmp_is_explained(agent):
    assert "Keep such files in $TMPDIR" in await agent.ok("bash", command=f"cat /tmp/{os.urandom(8).hex()}")
    assert "[sandbox:" not in await agent.ok("bash", command='cat "$PWD/absent" "$TMPDIR/absent"')


async def test_git_is_explained_when_it_trips_over_a_hidden_file(bench):  # noqa: F811
    program("bwrap")
    await bench.add("keys", plugin(lambda ctx: ctx.contribute(SECRETS, "keys", Secrets(file_names=(".env",))) and None))
    shell("git init -q && echo KEY=1 > .env", bench.cwd)
    assert "projectEnv" in await bench.ok("bash", command="git add -A")


async def test_under_the_policy_never_nothing_invites_the_model_to_ask(agent, person, user):  # noqa: F811
    async def said():
        with agent.tree.lease() as gen:
            offered = str(offered_tools(gen, agent.caller))
        command = await agent.ok("bash", command="touch ~/new")
        return offered, command, await agent.error("write", file_path="~/new", content="")

    assert all("sandbox_permissions" in text for text in await said())
    await agent.update("approval", config={"policy": "never"})
    assert not any("sandbox_permissions" in text for text in (*await said(), await agent.error("bash", cmd="true")))
    wish = {"sandbox_permissions": str(user), "justification": "To be safe."}
    assert "leave sandbox_permissions out" in await agent.error("bash", command="true", **wish)
