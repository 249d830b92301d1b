"""Saving a file, in each of the ways that files are saved."""

import os
import shutil
import sys

import anyio
import pytest

from dsh_core import BEFORE_RELOAD, Tree, plugin
from tests.support.code import get, provider, rows, watched, write


@pytest.fixture
def app(tmp_path):
    write(tmp_path, {"src/a.py": provider("a", 1), "b.py": provider("b", 1), "app.yml": rows(a="src/a.py", b="./b.py")})
    return tmp_path / "app.yml"


def in_place(path, text):
    path.write_text(text)


def by_rename(path, text):
    path.with_suffix(".tmp").write_text(text)
    path.with_suffix(".tmp").replace(path)


def with_backup(path, text):
    path.replace(path.with_suffix(".bak"))
    path.write_text(text)


def with_its_folder(path, text):
    shutil.rmtree(path.parent)
    write(path.parent, {path.name: text})


@pytest.mark.parametrize("save", [in_place, by_rename, with_backup, with_its_folder])
async def test_each_save_is_one_reload_of_its_own_rows(app, save):
    async with watched(app) as (tree, report):
        for value in (2, 3, 1):
            save(app.parent / "src/a.py", provider("a", value))
            assert (await report()).started == ("a",)
            assert get(tree, "a") == value


async def test_a_burst_across_files_is_one_reload_of_the_last_content(app):
    async with watched(app) as (tree, report):
        for value in range(2, 9):
            write(app.parent, {"src/a.py": provider("a", value), "b.py": provider("b", value)})
        assert (await report()).started == ("a", "b")
        assert (get(tree, "a"), get(tree, "b")) == (8, 8)


@pytest.mark.parametrize("linked", ["src/a.py", "app.yml", "src"])
async def test_a_link_is_followed_and_can_be_pointed_elsewhere(app, linked):
    link = app.parent / linked
    (store := app.parent / "store").mkdir()
    first, second = link.replace(store / f"1{link.suffix}"), store / f"2{link.suffix}"
    (shutil.copytree if first.is_dir() else shutil.copy)(first, second)
    link.symlink_to(first)

    def save(target, value):
        write(app.parent, {f"v{value}.py": provider("a", value)})
        text = rows(a=app.parent / f"v{value}.py") if linked == "app.yml" else provider("a", value)
        by_rename(target / "a.py" if target.is_dir() else target, text)

    async with watched(app) as (tree, report):
        save(first, 2)
        await report()
        assert get(tree, "a") == 2
        save(second, 3)
        link.with_name("new").symlink_to(second)
        link.with_name("new").replace(link)
        await report()
        assert get(tree, "a") == 3
        save(second, 4)
        await report()
        assert get(tree, "a") == 4


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says whether a file is still being written")
async def test_a_slow_writer_is_waited_for_though_its_first_half_parses(app):
    async with watched(app) as (tree, report):
        with app.open("w") as file:
            for part in ("", rows(a="src/a.py"), rows(b="./b.py"), "# done\n"):
                file.write(part)
                file.flush()
                await anyio.sleep(0.15)
        assert (await report()).stopped == ()
        assert get(tree, "b") == 1


@pytest.mark.parametrize(
    ("name", "bad"),
    [
        ("b.py", ""),
        ("b.py", "from dsh_core import plugin\n"),
        ("b.py", None),
        ("app.yml", ""),
        ("app.yml", "- {id: [1,"),
        pytest.param("app.yml", f"- include: ./{'a' * 300}/b.yml\n", id="a path that the system refuses"),
    ],
)
async def test_a_bad_save_is_reported_once_and_the_next_good_one_recovers(app, name, bad):
    async with watched(app) as (tree, report):
        good = (path := app.parent / name).read_text()
        path.unlink() if bad is None else path.write_text(bad)
        refused = await report()
        assert refused.kind == "refused" and name in refused.message
        assert (get(tree, "a"), get(tree, "b")) == (1, 1)
        write(app.parent, {name: good, "src/a.py": provider("a", 2)})
        assert (await report()).started == ("a",)


async def test_creating_the_module_that_was_missing_recovers(app):
    async with watched(app) as (tree, report):
        write(app.parent, {"b.py": provider("b", "WORD", "from new_words import WORD")})
        assert (await report()).kind == "refused"
        write(app.parent, {"new_words.py": "WORD = 2"})
        await report()
        assert get(tree, "b") == 2


@pytest.mark.parametrize(("module", "file"), [(".words", "grove/words.py"), ("new_words", "new_words.py")])
async def test_a_module_written_after_its_lazy_import_is_loaded(app, module, file):
    source = provider("a", "later", f"def later():\n    from {module} import WORD\n    return WORD")
    write(app.parent, {"grove/__init__.py": "", "grove/a.py": source, "app.yml": rows(a="grove/a.py")})
    async with watched(app) as (tree, report):
        write(app.parent, {"app.yml": rows(a="./grove/a.py")})
        assert (await report()).started == ()
        write(app.parent, {file: "WORD = 2"})
        assert ((await report()).started, get(tree, "a")()) == (("a",), 2)


async def test_a_patch_is_watched_before_its_folder_exists(app):
    patch = app.parent / "not/yet/patch.yml"
    app.write_text(f"{app.read_text()}- home: [patch: {patch}]\n")
    async with watched(app) as (tree, report):
        write(patch.parent, {patch.name: "- {id: b, disabled: true}\n"})
        assert (await report()).stopped == ("b",)
        shutil.rmtree(app.parent / "not")
        assert (await report()).started == ("b",)
        assert get(tree, "b") == 1


@pytest.mark.parametrize("name", ["b.py", "app.yml"])
async def test_a_save_before_the_watcher_starts_is_not_lost(app, name):
    text = provider("b", 2) if name == "b.py" else rows(a="src/a.py")
    saver = plugin(lambda ctx: write(app.parent, {name: text}))
    async with watched(app, [{"id": "saver", "name": saver}]) as (_, report):
        assert (await report()).stopped == ("b",)


async def test_a_row_added_from_code_is_watched_and_starting_reloads_nothing(app):
    write(app.parent, {"late/c.py": provider("c", 1)})
    async with watched(app) as (tree, report):
        async with tree.edit() as edit:
            edit.add("c", str(app.parent / "late/c.py"))
        assert (await report()).kind == "change"
        write(app.parent, {"late/c.py": provider("c", 2)})
        assert (await report()).started == ("c",)
        assert [report.kind for report in tree.history] == ["start", "change", "reload"]


SLOW = """
from dsh_core import plugin
@plugin(inject=["gate"], provides=["b"])
async def main(ctx):
    entered, opened = ctx["gate"]
    entered.set()
    await opened.wait()
    ctx.provide("b", 2)
"""


@pytest.mark.parametrize("then", ["save", "close"])
async def test_during_a_reload_a_save_starts_it_again_and_closing_ends_it(app, then):
    entered, opened = anyio.Event(), anyio.Event()
    gate = plugin(provides=["gate"])(lambda ctx: ctx.provide("gate", (entered, opened)))
    async with watched(app, [{"id": "gate", "name": gate}]) as (tree, report):
        write(app.parent, {"b.py": SLOW})
        await entered.wait()
        if then == "save":
            write(app.parent, {"b.py": provider("b", 3)})
            opened.set()
            assert [(await report()).generation, get(tree, "b")] == [2, 3]
    assert len(tree.history) == (2 if then == "save" else 1)


async def test_a_listener_that_raises_does_not_stop_the_watcher(app):
    faulty = plugin(lambda ctx: ctx.on(BEFORE_RELOAD, lambda: 1 / 0, once=True))
    async with watched(app, [{"id": "faulty", "name": faulty}]) as (tree, report):
        write(app.parent, {"b.py": provider("b", 2)})
        assert "ZeroDivisionError" in (await report()).message
        write(app.parent, {"b.py": provider("b", 3)})
        await report()
        assert get(tree, "b") == 3


async def test_saving_a_seam_asks_for_a_restart(app):
    write(app.parent, {"seam.py": "N = 1", "b.py": provider("b", "N", "from seam import N")})
    async with watched(app) as (tree, report):
        write(app.parent, {"seam.py": "N = 22"})
        assert "restart needed" in (await report()).message
        assert get(tree, "b") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_closing_leaves_no_watch_behind(app):
    def watches():
        links = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
        return sum("inotify" in link for link in links)

    async with Tree.open(app, watch=True):
        assert watches() >= 1
    with anyio.fail_after(20):
        while watches():  # the library's own thread closes it
            await anyio.sleep(0.01)


RAISING = {
    "an import": "mistake()",
    "a body": "@plugin\ndef bad(ctx): mistake()",
    "a section": "@plugin\ndef bad(ctx): ctx.exclusive('key', mistake)",
    "a validator": "class Config(pydantic.BaseModel):\n    check = pydantic.model_validator(mode='before')(mistake)\n"
    "@plugin(config=Config)\ndef bad(ctx, config): ...",
}


@pytest.mark.parametrize("error", ["GeneratorExit", "asyncio.CancelledError"])
@pytest.mark.parametrize("place", RAISING)
async def test_an_error_that_is_no_exception_does_not_stop_the_watcher(tmp_path, place, error):
    head = f"import asyncio, pydantic\nfrom dsh_core import plugin\ndef mistake(data=None): raise {error}('oops')\n"
    write(tmp_path, {"a.py": provider("a", 1), "app.yml": rows(a="./a.py")})
    async with watched(tmp_path / "app.yml") as (tree, report):
        write(tmp_path, {"a.py": head + RAISING[place]})
        assert ("oops" in (await report()).message, get(tree, "a")) == (True, 1)
        write(tmp_path, {"a.py": provider("a", 2)})
        assert ((await report()).kind, get(tree, "a")) == ("reload", 2)
