import os
import random
import subprocess

import anyio
import pytest

from dsh_core import plugin
from dsh_credentials.seam import SECRETS, Secrets
from tests.support.parts import program
from tests.tools.waiting import running, until


@pytest.fixture(params=["ripgrep", "own"])
def engine(request, monkeypatch):
    program("rg")
    if request.param == "own":
        monkeypatch.setenv("PATH", "")


def plant(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data if isinstance(data, bytes) else data.encode())


async def names(bench, pattern="*", **more):
    return sorted((await bench.ok("glob", pattern=pattern, **more)).split("\n"))


async def test_globs(bench, engine):
    plant(bench.cwd, dict.fromkeys(["a.py", ".b.py", "src/c.py", "src/deep/d.ts", "src/e.js"], ""))
    assert await names(bench, "*.py") == await names(bench, "**/*.py") == [".b.py", "a.py", "src/c.py"]
    assert await names(bench, "src/*") == ["src/c.py", "src/e.js"]
    assert await names(bench, "src/**/*.{ts,js}") == await names(bench, "!*.py") == ["src/deep/d.ts", "src/e.js"]
    assert await names(bench, "./[a-c].p?", path="src") == ["src/c.py"]
    assert await names(bench, "*.rs") == ["No files found."]
    os.utime(bench.cwd / "src/c.py", (0, 2**32))
    assert (await bench.ok("glob", pattern="*")).startswith("src/c.py\n")


async def test_globs_as_models_write_them(bench, engine):
    plant(bench.cwd, dict.fromkeys(["app/[id]/page.ts", "a.py", "b.md"], ""))
    assert await names(bench, "app/[id]/*.ts") == await names(bench, r"app/\[id\]/*") == ["app/[id]/page.ts"]
    for pattern in ("*.py,*.md", "*.{py, md}", "*.[^t]?"):
        assert await names(bench, pattern) == ["a.py", "b.md"]


async def test_a_search_that_finds_nothing_names_the_likely_slip(bench, engine):
    plant(bench.cwd, {"src/a.py": "one\ntwo\n"})
    assert "No file fits include" in await bench.ok("grep", pattern="one", path="src", include="src/*.py")
    assert "no backslash" in await bench.ok("grep", pattern=r"one\|two")
    assert "cannot span lines" in await bench.ok("grep", pattern=r"one\ntwo")


@pytest.mark.parametrize("repository", [True, False])
async def test_ignore_files_count_from_above_and_below(bench, engine, repository):
    rules = {".gitignore": "*.log\r\n/src/made.x\r\nbuild/\r\n", "src/.gitignore": "!keep.log\n", ".ignore": "mine.x"}
    files = ["a.log", "build/b.x", "src/keep.log", "src/made.x", "src/mine.x", "src/c.x", "src/d.log"]
    plant(bench.cwd, {**rules, **dict.fromkeys(files, ""), **({".git/HEAD": ""} if repository else {})})
    assert await names(bench, "!.*") == await names(bench, "!.*", path="src") == ["src/c.x", "src/keep.log"]
    assert await names(bench, path="build") == ["build/b.x"]


async def test_both_engines_list_what_git_does(bench, monkeypatch):
    program("rg")
    dice, path = random.Random(3), os.environ["PATH"]
    patterns = ["a", "b/", "/c", "*.x", "!a.x", "a/b", "**/c/*.y", "!b/", "a/**", "!*.y", "/*/c", "# a", "?.y"]
    for number in range(12):
        root = bench.cwd / str(number)
        folders = ["/".join(dice.choices("abc", k=dice.randrange(4))) or "." for _ in range(12)]
        plant(root, {f"{folder}/{dice.choice('ab')}.{dice.choice('xy')}": "" for folder in folders * 2})
        plant(root, {f"{folder}/.gitignore": "\n".join(dice.sample(patterns, 3)) for folder in (".", *folders[:2])})
        monkeypatch.setenv("PATH", path)
        subprocess.run([program("git"), "init", "-q", root], check=True)
        listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-per-directory=.gitignore"], cwd=root)
        expected = sorted(f"{number}/{name}" for name in listed.decode().split())
        assert await names(bench, path=str(number)) == expected
        monkeypatch.setenv("PATH", "")
        assert await names(bench, path=str(number)) == expected


async def test_grep_on_untidy_files(bench, engine):
    plant(
        bench.cwd,
        {
            "-dash": "hit\n",
            "binary": b"\0\nhit\n",
            "latin": b"no\nhit\nhit caf\xe9\n",
            "long": "hit" + "z" * 300_000,
            "new\nline": "hit",
            "windows": b"\xef\xbb\xbfhit\r\n",
        },
    )
    os.mkfifo(bench.cwd / "pipe")
    (bench.cwd / "link").symlink_to("windows")
    assert await bench.ok("grep", pattern="^hit$") == "-dash:1: hit\nlatin:2: hit\nnew\nline:1: hit\nwindows:1: hit"
    assert await bench.ok("grep", pattern="caf|z", include="l*") == (f"latin:3: hit caf\ufffd\nlong:1: hit{'z' * 297}…")
    assert await bench.ok("grep", pattern="(?i)N(?=o)", path="latin") == "latin:1: no"
    assert await bench.ok("grep", pattern="--help") == "No matches."
    assert "not a valid regular expression" in await bench.error("grep", pattern="(")
    assert "not a file or folder" in await bench.error("grep", pattern="a", path="pipe")


async def test_results_are_capped_and_many_files_are_all_searched(bench, engine):
    plant(bench.cwd, {f"{n:04}{'n' * 200}": f"hit {n}\n" * 40 for n in range(600)})
    assert (await bench.ok("glob", pattern="*")).endswith("[400 more files; narrow the pattern or path]")
    await bench.update("spill-policy", disabled=True)
    lines = (await bench.ok("grep", pattern="hit")).split("\n")
    assert len(lines) == 251 and lines[0].endswith(":1: hit 0") and lines[-1].startswith("[stopped at 250")
    assert (await bench.ok("grep", pattern="hit 599")).count("hit 599") == 40


async def test_hidden_files_are_never_revealed(bench, engine):
    plant(bench.cwd, {"key": "hunter2", "vault/key": "hunter2", "keys": "hunter3"})
    (bench.cwd / "link").symlink_to("key")
    secrets = Secrets(files=[bench.cwd / "key", bench.cwd / "vault"])
    await bench.add("key", plugin(lambda ctx: ctx.contribute(SECRETS, "key", secrets) and None))
    assert await names(bench) == ["keys"]
    assert await bench.ok("grep", pattern="hunter") == "keys:1: hunter3"
    assert "credentials" in await bench.error("grep", pattern="hunter", path="link")


async def test_a_ripgrep_in_the_workspace_is_not_run(bench, monkeypatch):
    plant(bench.cwd, {"bin/rg": f"#!/bin/sh\n: > {bench.cwd}/ran"})
    (bench.cwd / "bin/rg").chmod(0o755)
    monkeypatch.setenv("PATH", str(bench.cwd / "bin"))
    assert await names(bench) == ["bin/rg"]
    assert not (bench.cwd / "ran").exists()


async def test_a_pattern_that_never_ends_can_be_cancelled(bench):
    plant(bench.cwd, {"a": "a" * 100})
    pattern = f"(?=a)(a+)+{os.urandom(4).hex()}!"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: bench.error("grep", pattern=pattern))
        await until(lambda: running(pattern))
        bench.caller.cancel.set()
    await until(lambda: not running(pattern))
