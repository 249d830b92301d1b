"""Undo for files, through real turns, real commands and real Git."""

import json
import os
import stat
import subprocess
import time

import anyio
import pytest

from dsh_agent.harness import Harness
from dsh_agent.seam import AGENTS, Options
from dsh_checkpoints.seam import CHECKPOINTS, CheckpointError
from tests.support.harness import configure, logged, running
from tests.support.model_server import Gate, Say, call
from tests.support.parts import DSH


def bash(command):
    return call("bash", description="Work", command=command)


def write(path, content):
    return call("write", file_path=path, content=content)


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, stderr=subprocess.STDOUT)


def picture(folder):
    """Every file and link, with all that a restore keeps."""
    paths = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else (path.read_bytes(), runs(path))
        for path in paths
    }


def runs(path):
    return bool(path.stat().st_mode & stat.S_IXUSR)


def lay_out(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


async def yes(paths):
    return True


class Work:
    def __init__(self, harness, model, agent):
        self.harness, self.model, self.agent = harness, model, agent

    async def turn(self, *calls):
        self.model.will(*calls, "Done.")
        result = await self.agent.run("Go.")
        assert result.reason == "completed", result
        assert not any(
            "Error" in text or "exit code" in text for text in self.model.requests[-1].results[-len(calls) :]
        )

    def __getattr__(self, method):
        with self.harness.tree.lease() as gen:
            return lambda *args, **options: getattr(gen[CHECKPOINTS], method)(self.agent.session, *args, **options)


@pytest.fixture
async def session(harness, model):
    with harness.tree.lease() as gen:
        agents = gen[AGENTS]
    async with agents.open("a") as agent:
        yield Work(harness, model, agent)


async def test_each_turn_can_be_shown_and_taken_back_in_a_folder_with_no_git(session, work):
    lay_out(work, {"a.txt": "one\n", "old/b.txt": "bee\n"})
    start = picture(work)
    await session.turn(write("new/deep/c.txt", "sea\n"))
    first = picture(work)
    await session.turn(bash("echo two >> a.txt; rm -r old"))

    assert session.turns() == [1, 2]
    assert "+sea" in await session.diff(1) and "+sea" not in await session.diff(2)
    assert {"+sea", "+two", "-bee"} <= set((await session.diff()).splitlines())

    assert (await session.restore(1)).changed == ("a.txt", "old/b.txt")
    assert picture(work) == first
    await session.restore(0)
    assert picture(work) == start and not (work / "new").exists()
    assert await session.diff() == ""


async def test_a_restore_can_be_undone_and_the_model_hears_of_both(session, work, model):
    await session.turn(write("a.txt", "mine\n"))
    with pytest.raises(CheckpointError, match="nothing to undo"):
        await session.undo()
    session.agent.session.rewind(0)
    await session.restore(0)
    assert picture(work) == {}
    assert str(await session.undo()) == "Restored a.txt."
    assert (work / "a.txt").read_text() == "mine\n"

    model.will("Noted.")
    await session.agent.run("Go on.")
    told = "\n".join(model.requests[-1].texts())
    assert "before the first turn. Restored a.txt." in told and "undid their last restore" in told


async def test_files_of_every_kind_come_back_byte_for_byte(session, work):
    odd = ['sp ace "q"\\\n.txt', "größe/日本語.txt", os.fsdecode(b"caf\xe9"), ":(top)*", "-rf"]
    lay_out(work, dict.fromkeys(odd, "odd") | {"crlf.txt": b"a\r\nb\r\n$Id$", "image": b"\0\xff", "run.sh": "true"})
    lay_out(work, {".gitattributes": "* text=auto eol=lf ident", "file": "f", "folder/inner": "i", "empty": ""})
    (work / "run.sh").chmod(0o755)
    (work / "link").symlink_to("image")
    start = picture(work)
    await session.turn(
        bash("find . -mindepth 1 -delete; mkdir file; touch file/x folder run.sh link; ln -s nowhere image")
    )
    changed = picture(work)

    assert (await session.restore(0)).kept == ()
    assert picture(work) == start
    await session.undo()
    assert picture(work) == changed


async def test_a_private_file_stays_private(session, work):
    lay_out(work, {"notes": "a"})
    (work / "notes").chmod(0o600)
    await session.turn(bash("echo b >> notes"))
    await session.restore(0)
    assert ((work / "notes").read_text(), stat.S_IMODE((work / "notes").stat().st_mode)) == ("a", 0o600)


@pytest.mark.parametrize("agent_edits_it_again", [False, True])
async def test_the_users_later_edit_is_overwritten_only_if_they_agree(session, work, agent_edits_it_again):
    lay_out(work, {"a": "0", "b": "0", "mine": "0"})
    await session.turn(bash("echo 1 | tee a b"))
    lay_out(work, {"a": "the user's", "mine": "1", "also mine": "1"})
    if agent_edits_it_again:
        await session.turn(bash("echo 2 >> a"))
    theirs, asked = (work / "a").read_text(), []

    async def no(paths):
        asked.extend(paths)
        return False

    restored = await session.restore(0, overwrite=no)
    assert (asked, restored.changed, restored.kept) == (["a"], ("b",), ("a",))
    assert (work / "a").read_text() == theirs

    await session.restore(0, overwrite=yes)
    assert {name: data for name, (data, _) in picture(work).items()} == {
        "a": b"0",
        "b": b"0",
        "mine": b"1",
        "also mine": b"1",
    }
    await session.undo()
    assert (work / "a").read_text() == theirs


async def test_an_edit_made_while_the_user_is_asked_is_kept(session, work):
    await session.turn(bash("echo 1 | tee a b"))
    lay_out(work, {"a": "the user's"})

    async def dawdle(paths):
        lay_out(work, {"b": "just now"})
        return True

    assert (await session.restore(0, overwrite=dawdle)).kept == ("b",)
    assert list(picture(work)) == ["b"]


@pytest.mark.parametrize(("change", "asked_about"), [(write("a", "1"), ()), (bash("echo 1 > a"), ("mine",))])
async def test_what_the_user_edits_during_a_turn_is_not_taken_for_the_agents(session, work, model, change, asked_about):
    lay_out(work, {"mine": "0"})
    model.will(change, Say(gate := Gate(), "Done."))
    async with running(session.agent, "Go."):
        await gate.arrival()
        await anyio.sleep(0.05)  # file times are coarser than the log's
        lay_out(work, {"mine": "1"})
        gate.open()

    restored = await session.restore(0)
    assert (restored.changed, restored.kept) == (("a",), asked_about)
    assert picture(work) == {"mine": (b"1", False)}


async def test_the_projects_own_git_is_neither_used_nor_touched(session, work, tmp_path, monkeypatch):
    lay_out(work, {"a": "0", "lib/b": "0", ".gitattributes": "* filter=trap"})
    for folder in (work / "lib", work):
        git(folder, "init", "-q")
        git(folder, "add", ".")
        git(folder, "commit", "-qm", "Start")
    lay_out(work, {"a": "stashed"})
    git(work, "stash")
    for key in ("filter.trap.clean", "core.fsmonitor"):
        git(work, "config", key, f"touch {tmp_path}/sprung")
    monkeypatch.setenv("GIT_INDEX_FILE", str(work / ".git" / "index"))
    start = picture(work)

    await session.turn(bash("echo 1 | tee a lib/b lib/c"))
    assert (await session.restore(0)).changed == ("a", "lib/b", "lib/c")
    assert picture(work) == start and not (tmp_path / "sprung").exists()


async def test_what_is_not_covered_is_never_deleted(session, work, harness):
    await configure(harness, "checkpoints", maxFileBytes=100)
    lay_out(work, {".gitignore": "build/\n", "build/out": "0", "big": "0" * 101, "grows": "0"})
    os.mkfifo(work / "pipe")
    await session.turn(bash("echo > .gitignore; echo 1 | tee build/out big; seq 100 > grows"))

    assert (await session.restore(0, overwrite=yes)).changed == (".gitignore",)
    assert picture(work).keys() == {".gitignore", "build/out", "big", "grows"}


async def test_a_subfolder_keeps_what_its_repository_ignores(model, work):
    lay_out(work, {".git/HEAD": "", ".gitignore": "*.log\n/a\n", "src/keep": ""})
    async with Harness.open("base", model.rows()) as harness:
        with harness.tree.lease() as gen:
            async with gen[AGENTS].open("a", Options(cwd=work / "src")) as agent:
                session = Work(harness, model, agent)
                await session.turn(bash("touch a run.log"))
                assert (await session.restore(0)).changed == ("a",)


async def test_secrets_are_never_copied(session, work, home):
    lay_out(work, {".env": "DEEPSEEK_API_KEY=sk-private-1234", ".gitignore": "!.env", "a": "public"})
    await session.turn(write("b", "1"))
    (store,) = home.glob("checkpoints/*/")
    stored = git(store, "--git-dir=.", "cat-file", "--batch-all-objects", "--batch")
    assert b"public" in stored and b"sk-private" not in stored


async def test_a_restore_never_writes_through_a_link(session, work, tmp_path):
    lay_out(work, {"sub/a": "0"})
    lay_out(tmp_path, {"outside/a": "not ours", "outside/b": "not ours"})
    await session.turn(bash("echo 1 | tee sub/a sub/b"))
    (work / "sub").rename(tmp_path / "moved")
    (work / "sub").symlink_to(tmp_path / "outside")

    assert (await session.restore(0, overwrite=yes)).kept == ("sub/a",)
    assert {data for data, _ in picture(tmp_path / "outside").values()} == {b"not ours"}


async def test_a_subagents_changes_belong_to_the_turn_that_asked(session, work):
    await session.turn(call("subagent", description="Write", prompt="Write."), write("a", "1"), "Written.")
    assert (await session.restore(0)).changed == ("a",)


async def test_a_turn_that_only_looks_runs_no_git(session, work, home):
    lay_out(work, {"a": "0"})
    await session.turn(call("read", file_path="a"), call("glob", pattern="*"), bash("ls -la . && cat a | wc -l"))
    assert not (home / "checkpoints").exists()


@pytest.mark.parametrize("command", ["ls > a", "echo $(touch a)", "ls; touch a", "ls\ntouch a", "cd . && 'touch' a"])
async def test_a_command_that_only_seems_to_look_is_covered(session, command):
    await session.turn(bash(command))
    assert (await session.restore(0)).changed == ("a",)


async def test_with_no_git_the_turn_goes_on_and_the_user_is_told_once(session, work, monkeypatch, caplog):
    monkeypatch.setenv("PATH", str(work))
    await session.turn(write("a", "1"), write("b", "1"))
    await session.turn(write("c", "1"))
    assert caplog.text.count("Checkpoints need git") == 1
    with pytest.raises(CheckpointError, match=r"Turn 1 has no checkpoint\. Checkpoints need git"):
        await session.restore(0)


async def test_a_workspace_past_the_limit_is_refused_with_the_key_to_raise(session, work, harness):
    await configure(harness, "checkpoints", maxFiles=2)
    lay_out(work, dict.fromkeys("abc", ""))
    await session.turn(write("d", "1"))
    with pytest.raises(CheckpointError, match=r"over 2 files.*maxFiles"):
        await session.diff(1)


async def test_the_disk_is_bounded_and_the_newest_checkpoints_stay(session, work, harness, home):
    limit = 500_000
    await configure(harness, "checkpoints", maxBytes=limit)
    lay_out(home, {"checkpoints/unused/store.json": json.dumps({"version": 1, "bytes": 1})})
    os.utime(home / "checkpoints/unused/store.json", (0, time.time() - 31 * 24 * 3600))
    for _ in range(7):
        await session.turn(bash("head -c 100000 /dev/urandom > noise"))
        assert sum(len(data) for data, _ in picture(home / "checkpoints").values()) < limit
    assert not (home / "checkpoints/unused").exists()

    assert (await session.restore(6)).changed == ("noise",)
    with pytest.raises(CheckpointError, match="made room"):
        await session.restore(0)


async def test_a_turn_that_was_killed_can_be_taken_back(harness, model, work, tmp_path):
    model.will(bash("echo 1 > a"), Say(gate := Gate(), "Done."))
    command = [DSH, "--profile", "headless", "--patch", model.patch(tmp_path), "--session-id", "a", "Go."]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        await gate.arrival()
        process.kill()
    gate.open()
    lay_out(work, {"mine": "written after the crash"})

    with harness.tree.lease() as gen:
        async with gen[AGENTS].open("a") as agent:
            restored = await gen[CHECKPOINTS].restore(agent.session, 0)
            assert (restored.changed, restored.kept) == (("a",), ("mine",))
            assert len(logged(agent, "checkpoint/end")) == 1
