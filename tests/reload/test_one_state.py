"""A reload commits one state of the disk, whatever is writing to it."""

import os
import sys
import zipfile
from functools import partial
from textwrap import dedent

import anyio
import pytest

from dsh_core import CompositionError, Tree, plugin
from tests.support.code import environment, get, provider, rows, shell, watched, write

CONFIGURED = """
import pydantic
from dsh_core import plugin
class Config(pydantic.BaseModel):
    branch: str
@plugin(provides=["p"], config=Config)
def main(ctx, config):
    ctx.provide("p", (config.branch, "BRANCH"))
"""


async def run_git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    await anyio.run_process(["git", *identity, *words], cwd=folder, env=env)


async def test_a_rebase_serves_none_of_the_commits_that_it_passes_through(tmp_path):
    git = partial(run_git, tmp_path)

    async def commit(files):
        write(tmp_path, files)
        await git("add", *files)
        await git("commit", "-m", "a change")

    await git("init", "-b", "theirs")
    plugin = provider("p", "(ours.N, theirs.N)", "import ours, theirs")
    await commit({"p.py": plugin, "ours.py": "N = 0", "theirs.py": "N = 0", "app.yml": rows(p="./p.py")})
    await git("branch", "ours")
    await commit({"theirs.py": "N = 1"})
    await git("checkout", "ours")
    for number in (1, 2, 3):
        await commit({"ours.py": f"N = {number}"})
    async with watched(tmp_path / "app.yml") as (tree, report):
        await git("rebase", "--exec", "sleep 0.2", "theirs")
        assert ((await report()).generation, tree.lease().number, get(tree, "p")) == (2, 2, (3, 1))


@pytest.mark.parametrize("worktree", [False, True])
async def test_a_git_checkout_is_one_reload(tmp_path, worktree):
    (folder := tmp_path / "repository").mkdir()

    async def git(*words):
        await run_git(folder, *words)

    await git("init")
    for branch in ("one", "two"):
        await git("checkout", "-b", branch)
        write(folder, {f"docs/{n}.md": f"{branch} {n}" for n in range(300)})
        write(folder, {"docs/slow.txt": branch, ".gitattributes": "slow.txt filter=slow\n"})
        write(folder, {"src/p.py": CONFIGURED.replace("BRANCH", branch)})
        write(folder, {"app.yml": f"- {{id: p, name: ./src/p.py, config: {{branch: {branch}}}}}\n"})
        await git("add", ".")
        await git("commit", "-m", branch)
    await git("config", "filter.slow.smudge", "sleep 0.3; cat")  # between app.yml and src/p.py
    await git("checkout", "--detach")
    if worktree:
        await git("worktree", "add", "--detach", "../other")
        folder = tmp_path / "other"
    async with watched(folder / "app.yml") as (tree, report):
        for generation, branch in enumerate(("one", "two"), 2):
            await git("checkout", branch)
            assert ((await report()).generation, get(tree, "p")) == (generation, (branch, branch))
        assert [report.kind for report in tree.history] == ["start", "reload", "reload"]


@pytest.mark.parametrize("differ_in", ["plugins", "a neighbour"])
async def test_a_link_that_is_swapped_during_an_import_starts_the_reload_again(app, tmp_path, differ_in):
    swap = "import os\nos.symlink('v3', f'{root}/new')\nos.replace(f'{root}/new', f'{root}/current')"
    files = {}
    for version in (1, 2, 3):
        value = version if differ_in == "plugins" else "number.N"
        files |= {f"v{version}/{name}.py": provider(name, value, "import number") for name in "ab"}
        files[f"v{version}/number.py"] = f"N = {version}\n"
    files["v2/number.py"] += f"root = {str(tmp_path)!r}\n{swap}"
    (tmp_path / "current").symlink_to("v1")
    async with app(files, a="./current/a.py", b="./current/b.py") as tree:
        (tmp_path / "current").unlink()
        (tmp_path / "current").symlink_to("v2")
        await tree.reload()
        assert (tree.lease().number, get(tree, "a"), get(tree, "b"), sys.modules["number"].N) == (2, 3, 3, 3)


async def test_a_refusal_of_files_that_have_since_been_saved_again_is_not_reported(app, tmp_path):
    mend = f"open({str(tmp_path / 'app.yml')!r}, 'w').write({rows(b='./b.py')!r})\n1 / 0"
    async with app({"a.py": provider("a", 1), "b.py": provider("b", 1)}, a="./a.py") as tree:
        write(tmp_path, {"a.py": provider("a", 2, mend)})
        await tree.reload()
        assert ([report.kind for report in tree.history], get(tree, "b")) == (["start", "reload"], 1)


async def test_files_that_never_hold_still_are_refused_in_the_end(tmp_path):
    write(tmp_path, {"a.py": provider("a", 0), "app.yml": rows(a="./a.py")})
    saves = iter(range(1, 100))
    saver = plugin(inject=["a"])(lambda ctx: write(tmp_path, {"a.py": provider("a", next(saves))}))
    async with Tree.open(tmp_path / "app.yml", [{"id": "saver", "name": saver}], report=lambda report: None) as tree:
        with pytest.raises(CompositionError, match="Stop what is writing"):
            await tree.reload()
        assert get(tree, "a") == 0


def wheel(folder, name, version, files, entry_points=""):
    info = f"{name}-{version}.dist-info"
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": entry_points,
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
    return path


HOST = """
import anyio, sys
from dsh_core import Tree

async def main():
    send, reports = anyio.create_memory_object_stream(100)
    async with Tree.open([{"id": "kit", "name": "kit"}], watch=True, report=send.send_nowait) as tree:
        await reports.receive()
        for wheel in sys.argv[1:]:
            await anyio.run_process(["pip", "install", "--no-index", "--no-deps", "--force-reinstall", wheel])
            with anyio.fail_after(60):
                report = await reports.receive()
            with tree.lease() as gen:
                print(report.kind, gen.number, *gen["kit"], *(file.name for file in report.restart_for))
anyio.run(main)
"""


def test_pip_upgrades_a_plugin_in_the_process_and_its_library_only_in_a_new_one(tmp_path):
    def kit(version):
        parts = {f"kit/part{n}.py": f"N = {version}" for n in range(40)}
        source = provider("kit", "(part0.N, part39.N, kit_lib.N)", "import kit_lib\nfrom . import part0, part39")
        return wheel(tmp_path, "kit", version, {"kit/__init__.py": source, **parts}, "[dsh.plugins]\nkit = kit:main\n")

    def library(version):
        return wheel(tmp_path, "kit_lib", version, {"kit_lib.py": f"N = {version}"})

    env = environment(tmp_path / "venv")
    write(tmp_path, {"host.py": dedent(HOST)})
    shell(f"pip install --no-index --no-deps {kit(1)} {library(1)}", tmp_path, env)
    said = shell(f"python host.py {kit(2)} {library(2)}", tmp_path, env)
    assert said.splitlines() == ["reload 2 2 2 1", "refused 2 2 2 1 kit_lib.py"]


def test_a_wheel_that_replaces_an_editable_install_of_the_same_version_is_taken(tmp_path):
    offers = "[dsh.plugins]\nkit = kit:main\n"
    write(tmp_path, {"host.py": dedent(HOST), "src/kit.py": provider("kit", "['editable']")})
    env = environment(tmp_path / "venv")
    editable = wheel(tmp_path, "kit", 1, {"kit.pth": f"{tmp_path}/src\n"}, offers)
    shell(f"pip install --no-index --no-deps {editable}", tmp_path, env)
    built = wheel(tmp_path, "kit", 1, {"kit.py": provider("kit", "['built']")}, offers)
    assert shell(f"python host.py {built}", tmp_path, env) == "reload 2 built\n"
