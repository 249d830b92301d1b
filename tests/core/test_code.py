"""From a row's name to a plugin, and from an edit to new code beside the old."""

import gc
import linecache
import os
import shutil
import subprocess
import sys
import traceback
import weakref

import pytest

from dsh_core import CompositionError, Tree
from tests.support.code import get, install, provider, rows, versions, write


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of installed packages, all named kit*."""
    (folder := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(folder)
    yield folder
    for name in [name for name in sys.modules if name.startswith("kit")]:
        del sys.modules[name]


@pytest.fixture
def app(tmp_path):
    def app(files, watch=False, **names):
        write(tmp_path, {**files, "app.yml": rows(**names)})
        return Tree.open(
            tmp_path / "app.yml", watch=watch, report=lambda report: None
        )  # a captured log keeps errors alive

    return app


async def refusal(opening):
    with pytest.raises(CompositionError) as caught:
        async with opening:
            pass
    (problem,) = caught.value.problems
    assert (problem.stage, problem.where.endswith("app.yml:2")) == ("import", True)
    return problem.message


async def reload(tree):
    await tree.reload()
    return set(tree.history[-1].started)


@pytest.mark.parametrize("watch", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "notes",
        "kit.notes:main",
        "kit.notes",
        "./site/kit/notes.py",
        "site/kit/notes.py:main",
        "./site/kit",
        "./a-1.b.py",
    ],
)
async def test_every_form_of_name_finds_the_plugin(app, site, name, watch):
    install(site, "kit", {"notes": "kit.notes:main", "unused": "kit_broken:main"})
    write(
        site, {"kit/__init__.py": "from .notes import main", "kit/notes.py": provider("x", 1), "kit_broken.py": "1/0"}
    )
    async with app({"a-1.b.py": provider("x", 1)}, watch, row=name) as tree:
        assert get(tree, "x") == 1
    assert not versions()


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("llm-retyr", "Did you mean 'llm-retry'?"),
        ("two", "write ./two.py"),
        ("./twoo.py", "Did you mean 'two.py'?"),
        ("./two.py", "Choose one by adding `:first`"),
        ("./two.py:secnd", "Did you mean 'second'?"),
        ("./two.py:plain", "Decorate a function with @plugin"),
        ("./app.yml", "is not a .py file"),
        ("no_such_package.x:y", "No module named 'no_such_package'"),
    ],
)
async def test_a_bad_name_says_what_to_write(app, name, said):
    source = "from dsh_core import plugin\nfirst = plugin(lambda c: 0)\nsecond = plugin(lambda c: 0)\ndef plain(c): ..."
    assert said in await refusal(app({"two.py": source}, row=name))


@pytest.mark.parametrize("watch", [False, True])
@pytest.mark.parametrize("line", ["import not_there", "assert not 'ready'", "raise SystemExit(3)", "def ("])
async def test_an_import_failure_names_the_row_its_package_and_only_its_frames(app, site, line, watch):
    install(site, "kit_weather", {"weather": "kit:main"}, "2.1")
    write(site, {"kit.py": f"\n{line}\n"})
    message = await refusal(app({}, watch, sky="weather"))
    assert "'sky'" in message and "kit-weather 2.1" in message and line in message
    assert [part for part in message.splitlines() if "File " in part and 'kit.py", line 2' not in part] == []


async def test_two_owners_of_a_name_are_both_named(app, site):
    install(site, "kit_b", {"notes": "kit_b:main"})
    install(site, "kit_a", {"notes": "kit_a:main"})
    message = await refusal(app({}, row="notes"))
    assert "kit-a 1.0 and kit-b 1.0" in message and "`name: kit_a:main` or `name: kit_b:main`" in message


PACKAGE = {
    "kit/__init__.py": "",
    "kit/units.py": "UNIT = 'sec'",
    "kit/shared.py": "TOKEN = object()",
    "kit/deep/__init__.py": "",
    "kit/deep/middle.py": "from ..units import UNIT",
    "kit/other.py": provider("other", "TOKEN", "from .shared import TOKEN"),
}
WAYS = [
    "from .units import UNIT; return UNIT",
    "from . import units; return units.UNIT",
    "from kit import units; return units.UNIT",
    "import kit.units; return kit.units.UNIT",
    "import kit.deep.middle as middle; return middle.UNIT",
    "from .deep.middle import UNIT; return UNIT",
    "from importlib import import_module; return import_module('.un' + 'its', __package__).UNIT",
]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("installed", [False, True])
async def test_an_old_call_keeps_its_lazy_imports_and_other_rows_keep_running(app, site, way, installed):
    clock = provider("clock", "(unit, TOKEN)", f"from .shared import TOKEN\ndef unit():\n    {way}")
    write(site, {**PACKAGE, "kit/clock.py": clock})
    names = {name: f"kit.{name}" if installed else f"./site/kit/{name}.py" for name in ("clock", "other")}
    async with app({}, installed, **names) as tree:
        with tree.lease() as old:
            saved = os.stat(site / "kit/units.py")
            write(site, {"kit/units.py": "UNIT = 'min'"})
            os.utime(site / "kit/units.py", ns=(saved.st_atime_ns, saved.st_mtime_ns))
            assert await reload(tree) == {"clock"}
            unit, token = get(tree, "clock")
            assert (unit(), old["clock"][0](), unit()) == ("min", "sec", "min")
            assert token is old["clock"][1] is get(tree, "other")
    assert not versions()


async def test_a_single_file_reloads_with_its_neighbours_which_hide_no_installed_module(app, tmp_path):
    files = {
        "a.py": provider(
            "a", "(words.WORD, more.WORD, yaml.safe_load('1'))", "import words, yaml\nfrom lib import more"
        ),
        "b.py": provider("b", "WORD", "from .words import WORD"),
        "words.py": "WORD = 'one'",
        "lib/more.py": "WORD = 'uno'",
        "yaml.py": "1/0",
    }
    async with app(files, a="./a.py", b="./b.py") as tree:
        write(tmp_path, {"words.py": "WORD = 'two'"})
        assert await reload(tree) == {"a", "b"}
        write(tmp_path, {"lib/more.py": "WORD = 'dos'"})
        assert await reload(tree) == {"a"}
        assert (get(tree, "a"), get(tree, "b")) == (("two", "dos", 1), "two")
        assert await reload(tree) == set()


async def test_ordinary_python_works_in_a_versioned_package(app, site):
    write(site, {"kit-7.dist-info/METADATA": "Name: kit\nVersion: 7\n"})
    head = """
        import dataclasses, pickle, pathlib, pkgutil, importlib.metadata, importlib.resources, pydantic
        from . import *
        from . import ring_a
        @dataclasses.dataclass
        class Point:
            x: "int"
        class Outer(pydantic.BaseModel):
            inner: "Inner"
        class Inner(pydantic.BaseModel):
            n: int
        facts = [
            pickle.loads(pickle.dumps(Point(1))).x,
            Outer(inner={"n": 2}).inner.n,
            int((pathlib.Path(__file__).parent / "data.txt").read_text()),
            int(importlib.resources.files(__package__).joinpath("data.txt").read_text()),
            int(pkgutil.get_data(__package__, "data.txt")),
            thing(), BOUND, ring_a.ring_b.ring_a.N,
            int(importlib.metadata.version(__package__)),
        ]
    """
    files = {
        "kit/__init__.py": "from .thing import thing\nfrom .five import N\nBOUND = five.N",
        "kit/thing.py": "def thing(): return 4",
        "kit/five.py": "N = 5",
        "kit/ring_a.py": "from . import ring_b\nN = 6",
        "kit/ring_b.py": "from . import ring_a",
        "kit/data.txt": "3",
        "kit/main.py": provider("facts", "facts", head),
    }
    async with app(files, row="./kit/main.py") as tree:
        assert get(tree, "facts") == [1, 2, 3, 3, 3, 4, 5, 6, 7]
    assert not versions()


async def test_a_plugin_in_a_namespace_package_reloads_and_its_neighbours_do_not(app, site):
    head = "import kitco.lib\nfrom kitco import lib\nimport kitco.mine.n"
    source = provider("x", "(kitco.mine.n.N, kitco.lib, lib)", head)
    write(site, {"kitco/lib/__init__.py": "", "kitco/mine/__init__.py": source, "kitco/mine/n.py": "N = 1"})
    async with app({}, True, row="kitco.mine:main") as tree:
        write(site, {"kitco/mine/n.py": "N = 2"})
        await tree.reload()
        assert get(tree, "x") == (2, sys.modules["kitco.lib"], sys.modules["kitco.lib"])


@pytest.mark.parametrize("bad", ["def (", "", "import not_there", "WORD = 1 / 0", "WORD=1"])
async def test_a_refused_edit_changes_nothing_and_still_counts_next_time(app, tmp_path, bad):
    files = {
        "a.py": provider("a", 1),
        "b.py": provider("b", "lambda: words.WORD", "import words"),
        "words.py": "WORD=10\n",
    }
    async with app(files, a="./a.py", b="./b.py") as tree:
        before = versions()
        write(tmp_path, {"a.py": provider("a", 2), "words.py": bad})
        with pytest.raises(CompositionError, match=r"words\.py"):
            await tree.reload()
        assert (get(tree, "a"), get(tree, "b")(), versions()) == (1, 10, before)
        write(tmp_path, {"words.py": "WORD=10\n"})
        assert await reload(tree) == {"a"}
        assert get(tree, "a") == 2


async def test_old_code_gets_no_stray_copy_of_a_module_written_since(app, site):
    source = provider("a", "later", "def later():\n    import kit.words")
    write(site, {"kit/__init__.py": "", "kit/a.py": source})
    async with app({}, watch=True, a="kit.a") as tree:
        write(site, {"kit/words.py": ""})
        with pytest.raises(ModuleNotFoundError, match=r"kit\.words"):
            get(tree, "a")()


async def test_a_syntax_error_behind_a_lazy_import_is_refused_at_once(app):
    files = {"a.py": provider("a", "later", "def later():\n    import slow"), "slow.py": "def ("}
    assert "slow.py" in await refusal(app(files, a="./a.py"))


@pytest.mark.parametrize("statement", ["from words import WORD", "from .words import WORD"])
async def test_removing_a_module_behind_a_lazy_import_is_refused_until_its_importer_follows(app, tmp_path, statement):
    source = provider("a", "later", f"def later():\n    {statement}\n    return WORD")
    async with app({"a.py": source, "words.py": "WORD = 1"}, a="./a.py") as tree:
        (tmp_path / "words.py").rename(tmp_path / "terms.py")
        with pytest.raises(CompositionError, match=r"words\.py is gone, and .*a\.py imports it"):
            await tree.reload()
        assert get(tree, "a")() == 1
        write(tmp_path, {"a.py": source.replace("words", "terms")})
        assert (await reload(tree), get(tree, "a")()) == ({"a"}, 1)


@pytest.mark.parametrize("ending", ["drained", "rolled back"])
async def test_old_code_is_collected(app, tmp_path, ending):
    head = "import typing, pydantic\nclass C(pydantic.BaseModel): ...\nA = typing.Optional[C]"
    source = provider("x", "C", head).replace("provides=", "inject=['seen'], provides=") + "    ctx['seen'].add(C)\n"
    files = {"a.py": source, "seen.py": provider("seen", "weakref.WeakSet()", "import weakref")}
    async with app(files, a="./a.py", seen="./seen.py") as tree:
        seen = get(tree, "seen")
        assert isinstance(seen, weakref.WeakSet)
        with tree.lease():
            write(tmp_path, {"a.py": source + ("#" if ending == "drained" else "    1 / 0")})
            try:
                await tree.reload()
            except CompositionError:
                assert ending == "rolled back"
            assert len(seen) == 2
        await tree.drained()
        gc.collect()
        assert list(seen) == [get(tree, "x")]
    assert not [name for name in linecache.cache if str(tmp_path) in name]


async def test_old_modules_do_not_pile_up_waiting_for_pythons_collector(app, tmp_path):
    parts = {f"part{n}.py": "import words" for n in range(50)}
    source = provider("a", "words", "import words, " + ", ".join(name[:-3] for name in parts))
    thresholds = gc.get_threshold()
    async with app({**parts, "a.py": source, "words.py": "N = 0"}, a="./a.py") as tree:
        first = weakref.ref(get(tree, "a"))
        gc.set_threshold(0)
        try:
            for n in range(1, 9):
                write(tmp_path, {"words.py": f"N = {n}"})
                await tree.reload()
        finally:
            left = first()
            gc.set_threshold(*thresholds)
        assert left is None


async def test_a_kept_resource_outlives_its_maker_with_its_lazy_imports(app, tmp_path):
    source = """
        from dsh_core import plugin
        def word():
            from words import Word
            return Word().text
        @plugin(provides=["x"])
        async def main(ctx):
            ctx.provide("x", (await ctx.keep("k", lambda: word), word))
    """
    words = "import dataclasses\n@dataclasses.dataclass\nclass Word:\n    text: 'str' = {!r}"
    async with app({"a.py": source, "words.py": words.format("old")}, a="./a.py") as tree:
        write(tmp_path, {"words.py": words.format("new")})
        await tree.reload()
        await tree.drained()
        assert [word() for word in get(tree, "x")] == ["old", "new"]
    assert not versions()


async def test_a_traceback_shows_the_lines_that_ran(app, tmp_path):
    async with app({"a.py": provider("x", "lambda: int('old')")}, a="./a.py") as tree:
        with tree.lease() as old:
            write(tmp_path, {"a.py": provider("x", "lambda: int('new')")})
            await tree.reload()
            for word, call in (("old", old["x"]), ("new", get(tree, "x"))):
                with pytest.raises(ValueError) as caught:
                    call()
                frame = traceback.extract_tb(caught.tb)[-1]
                assert word in frame.line and os.path.samefile(frame.filename, tmp_path / "a.py")


@pytest.mark.parametrize(
    "way", ["from .seam import Key", "from kit.seam import Key", "from . import seam; Key = seam.Key"]
)
@pytest.mark.parametrize("where", ["installed", "installed, by path", "by path"])
async def test_a_seam_keeps_its_identity_and_an_edit_asks_for_a_restart(app, site, tmp_path, way, where):
    folder = tmp_path if where == "by path" else site
    seam = {"kit/seam/__init__.py": "from .keys import Key", "kit/seam/keys.py": "class Key: ..."}
    write(folder, {"kit/__init__.py": "", **seam, "kit/a.py": provider("x", "Key", way)})
    async with app({}, where == "installed", a="kit.a" if where == "installed" else folder / "kit/a.py") as tree:
        key = get(tree, "x")
        write(folder, {"kit/__init__.py": "#", **seam})
        assert await reload(tree) == {"a"}
        assert get(tree, "x") is key
        assert where == "by path" or key is sys.modules["kit.seam"].Key
        write(folder, {"kit/__init__.py": "##", "kit/seam/keys.py": "class Key: pass  # edited"})
        with pytest.raises(CompositionError, match=r"restart needed: .*keys\.py changed"):
            await tree.reload()
        assert (get(tree, "x"), tree.lease().number) == (key, 2)
    assert not versions()


async def test_without_watch_an_edited_installed_plugin_says_what_it_needs(app, site):
    install(site, "kit", {"notes": "kit:main"})
    write(site, {"kit.py": provider("x", 1)})
    async with app({}, a="notes") as tree:
        write(site, {"kit.py": provider("x", 22)})
        assert await reload(tree) == set()
        assert any("kit.py changed" in report.message and "--watch" in report.message for report in tree.history)


async def test_a_package_is_installed_upgraded_and_removed_while_running(app, site, tmp_path):
    async with app({"a.py": provider("a", 1)}, True, a="./a.py") as tree:
        install(site, "kit", {"notes": "kit.one:main"})
        write(site, {"kit/__init__.py": "", "kit/one.py": provider("x", 1)})
        write(tmp_path, {"app.yml": rows(a="./a.py", b="notes")})
        assert await reload(tree) == {"b"}
        shutil.rmtree(site)
        with pytest.raises(CompositionError, match="no plugin of that name is installed"):
            await tree.reload()
        assert get(tree, "x") == 1
        install(site, "kit", {"notes": "kit.two:main"}, "2.0")
        write(site, {"kit/__init__.py": "", "kit/two.py": provider("x", 2)})
        assert await reload(tree) == {"b"}
        assert get(tree, "x") == 2


async def test_one_reload_finds_a_composition_installed_editable_while_running(app, site, tmp_path, monkeypatch):
    monkeypatch.setattr("site.getusersitepackages", lambda: str(site))
    async with app({"a.py": provider("a", 1)}, a="./a.py") as tree:
        write(tmp_path, {"src/kit/__init__.py": "", "src/kit/quiet.yml": "- {id: a, disabled: true}\n"})
        write(
            site,
            {"kit.pth": f"{tmp_path}/src\n", "kit-1.dist-info/entry_points.txt": "[dsh.compositions]\nquiet = kit"},
        )
        write(tmp_path, {"app.yml": rows(a="./a.py") + "- include: quiet\n"})
        await tree.reload()
        assert get(tree, "a") is None


async def test_a_file_as_windows_saves_it_loads(app, tmp_path):
    (tmp_path / "día.py").write_bytes(b"\xef\xbb\xbf" + provider("x", "'世界'").replace("\n", "\r\n").encode())
    async with app({}, a="./día.py") as tree:
        assert get(tree, "x") == "世界"


def test_an_ordinary_start_imports_neither_the_reloader_nor_stevedore():
    script = """
import anyio, sys
from dsh_core import Tree
async def main():
    async with Tree.open([{"id": "llm", "name": "llm"}]):
        print({"dsh_llm.service", "stevedore", "watchfiles", "dsh_core._code.unit"} & set(sys.modules))
anyio.run(main)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "{'dsh_llm.service'}\n"


async def test_an_edit_to_a_module_that_a_seam_imports_asks_for_a_restart(app, site):
    files = {"kit/seam.py": "from .n import N", "kit/n.py": "N = 1", "kit/__init__.py": ""}
    write(site, {**files, "kit/a.py": provider("x", "N", "from .seam import N")})
    async with app({}, True, a="kit.a") as tree:
        write(site, {"kit/n.py": "N = 22"})
        with pytest.raises(CompositionError, match=r"n\.py changed, and a seam"):
            await tree.reload()
        assert get(tree, "x") == 1
