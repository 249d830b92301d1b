"""Code means the same whether or not it can be reloaded, and old code keeps meaning what it did."""

import builtins
import importlib
import logging
import pickle
import sys
import threading
import warnings

import anyio
import pytest

from dsh_core import CompositionError
from tests.support.code import get, provider, write


async def test_a_seam_and_its_consumer_share_one_class(kit):
    files = {
        "kit/errors.py": "class OutOfStock(Exception): ...",
        "kit/seam.py": "from .errors import OutOfStock",
        "kit/shop.py": provider("shop", "OutOfStock", "from .errors import OutOfStock"),
        "kit/user.py": provider("user", "OutOfStock", "from kit.seam import OutOfStock"),
    }
    async with kit(files, "shop", "user") as tree:
        assert get(tree, "shop") is get(tree, "user") is importlib.import_module("kit.seam").OutOfStock


async def test_a_package_runs_once_though_it_has_a_seam(kit, site):
    write(site, {"kit_runs.py": "count = 0\ndef bump():\n    global count\n    count += 1"})
    files = {
        "kit/__init__.py": "from . import metrics",
        "kit/metrics.py": "import kit_runs\nkit_runs.bump()",
        "kit/seam.py": "",
        "kit/a.py": provider("a", 1, "from . import seam"),
    }
    async with kit(files, "a") as tree:
        write(kit.folder, {"kit/a.py": provider("a", 2, "from . import seam")})
        await tree.reload()
        assert (get(tree, "a"), sys.modules["kit_runs"].count) == (2 if kit.reloads else 1, 1)


FACTS = """
import importlib, importlib.util, json, logging, pickle, sys, typing
from . import cfg, shapes
cfg.backend = json
def facts():
    from .cfg import backend
    return {
        "names": (__name__, __package__, __spec__.name, shapes.Point.__module__),
        "log level": logging.getLogger(__name__).getEffectiveLevel(),
        "a module set on a package": backend is json,
        "import_module": importlib.import_module("kit.shapes") is shapes is sys.modules["kit.shapes"],
        "__import__": __import__("kit.shapes").shapes is shapes,
        "own module": vars(sys.modules[__name__]) is globals(),
        "plain module": type(shapes) is type(sys),
        "find_spec": [bool(importlib.util.find_spec(name, __package__)) for name in (".unused", ".absent")],
        "hints": typing.get_type_hints(shapes.Line) == {"end": shapes.Point},
        "builtins": kit_translate("word"),
        "pickle": pickle.dumps(shapes.Point, protocol=0).splitlines()[0],
    }
"""
SHAPES = "class Line:\n    end: 'Point'\nclass Point:\n    version = {}\n"


async def test_names_logging_imports_and_builtins_are_pythons_own(kit, monkeypatch, caplog):
    files = {"kit/cfg/__init__.py": "", "kit/shapes.py": SHAPES.format(1), "kit/unused.py": "1 / 0"}
    async with kit({**files, "kit/a.py": provider("a", "facts", FACTS)}, "a") as tree:
        monkeypatch.setitem(vars(builtins), "kit_translate", str.upper)  # as `gettext.install` does
        caplog.set_level(logging.DEBUG, "kit")
        assert get(tree, "a")() == {
            "names": ("kit.a", "kit", "kit.a", "kit.shapes"),
            "log level": logging.DEBUG,
            "a module set on a package": True,
            "import_module": True,
            "__import__": True,
            "own module": True,
            "plain module": True,
            "find_spec": [True, False],
            "hints": True,
            "builtins": "WORD",
            "pickle": b"ckit.shapes",
        }


@pytest.mark.parametrize(
    "way",
    [
        "importlib.import_module('kit.shapes').Point",
        "importlib.import_module('kit.' + 'shapes'.lower()).Point",
        "pkgutil.resolve_name('kit.shapes:Point')",
        "__import__('kit.shapes').shapes.Point",
        "kit.shapes.Point",
        "sys.modules['kit.shapes'].Point",
        "pickle.loads(pickle.dumps(shapes.Point()))",
        "typing.get_type_hints(shapes.Line)['end']",
    ],
)
async def test_an_old_call_reaches_its_own_version_by_any_road(app, tmp_path, way):
    head = "import importlib, pickle, pkgutil, sys, typing, kit.shapes\nfrom . import shapes"
    files = {"kit/__init__.py": "", "kit/a.py": provider("a", f"lambda: {way}.version", head)}
    async with app({**files, "kit/shapes.py": SHAPES.format(1)}, a="./kit/a.py") as tree:
        with tree.lease() as old:
            write(tmp_path, {"kit/shapes.py": SHAPES.format(2)})
            await tree.reload()
            assert (old["a"](), get(tree, "a")()) == (1, 2)
        await tree.drained()
        assert type(sys.modules["kit"]) is type(sys.modules["kit.shapes"]) is type(sys)


async def test_what_one_version_pickled_the_next_one_loads(app, tmp_path):
    files = {"a.py": provider("a", "shapes.Point()", "import shapes"), "shapes.py": SHAPES.format(1)}
    async with app(files, a="./a.py") as tree:
        stored = pickle.dumps(get(tree, "a"))
        write(tmp_path, {"shapes.py": SHAPES.format(2)})
        await tree.reload()
        assert type(pickle.loads(stored)) is type(get(tree, "a"))


async def test_new_code_does_not_find_a_deleted_module_that_an_old_call_still_uses(app, tmp_path):
    source = provider("a", "lambda: gone.N", "from . import gone")
    async with app({"kit/__init__.py": "", "kit/gone.py": "N = 1", "kit/a.py": source}, a="./kit/a.py") as tree:
        (tmp_path / "kit/gone.py").unlink()
        write(tmp_path, {"kit/a.py": source + "# edited\n"})
        with pytest.raises(CompositionError, match="cannot import name 'gone'"):
            await tree.reload()
        assert get(tree, "a")() == 1


POOL = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dsh_core import plugin
from kit.work import work

@plugin(provides=["a"])
def main(ctx):
    pool = ctx.enter(ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")))
    ctx.provide("a", lambda: pool.submit(work).result(60))
"""


async def test_a_spawned_worker_runs_a_plugins_function_also_for_an_old_call(kit):
    async with kit({"kit/a.py": POOL, "kit/work.py": "def work(): return 1"}, "a") as tree:
        with tree.lease() as old:
            assert old["a"]() == 1
            if kit.reloads:
                write(kit.folder, {"kit/work.py": "def work(): return 22"})
                await tree.reload()
                assert (old["a"](), get(tree, "a")()) == (1, 22)


@pytest.mark.parametrize("file", ["a.py", "json.py"])
async def test_a_spawned_worker_runs_a_loose_file_and_returns_its_classes(app, file):
    own = "from . import helper\nclass Result:\n    n = helper.N\ndef work(): return Result()"
    source = POOL.replace("from kit.work import work", own).replace("result(60)", "result(60).__class__ is Result")
    async with app({file: source, "helper.py": "N = 1"}, a=f"./{file}") as tree:
        assert get(tree, "a")() is True


async def test_threads_that_a_module_waits_for_can_import_its_neighbours(kit):
    head = """
        from concurrent.futures import ThreadPoolExecutor
        def work(_):
            from . import helper
            return helper.TOKEN
        with ThreadPoolExecutor(4) as pool:
            tokens = set(pool.map(work, range(8), timeout=60))
    """
    files = {
        "kit/a.py": provider("a", "tokens", head),
        "kit/helper.py": "import time\ntime.sleep(0.02)\nTOKEN = object()",
    }
    async with kit(files, "a") as tree:
        assert len(get(tree, "a")) == 1


async def test_a_slow_lazy_import_on_a_thread_holds_up_nothing_else(kit, site):
    write(site, {"kit_gate.py": "import threading\nentered, opened = threading.Event(), threading.Event()"})
    head = "def slow():\n    from . import slow\ndef quick():\n    from .quick import N\n    return N"
    files = {
        "kit/slow.py": "import kit_gate\nkit_gate.entered.set()\nkit_gate.in_time = kit_gate.opened.wait(30)",
        "kit/quick.py": "N = 1",
        "kit/a.py": provider("a", "(slow, quick)", head),
        "kit/b.py": provider("b", 1),
    }
    gate = importlib.import_module("kit_gate")
    async with kit(files, "a", "b") as tree:
        slow, quick = get(tree, "a")
        (thread := threading.Thread(target=slow)).start()
        await anyio.to_thread.run_sync(gate.entered.wait)
        write(kit.folder, {"kit/b.py": provider("b", 2)})
        await tree.reload()
        assert (quick(), get(tree, "b")) == (1, 2 if kit.reloads else 1)
        gate.opened.set()
        thread.join()
        assert gate.in_time


async def test_a_librarys_warning_points_at_the_line_that_imported_it(kit, site):
    write(site, {"kit_old.py": "import warnings\nwarnings.warn('old', stacklevel=2)"})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        async with kit({"kit/a.py": provider("a", 1, "import kit_old")}, "a"):
            assert [warning.filename[-8:] for warning in caught if str(warning.message) == "old"] == ["kit/a.py"]


async def test_the_host_and_a_plugin_share_the_module_that_the_host_imported_first(app, site):
    write(site, {"kit/__init__.py": "", "kit/shapes.py": SHAPES.format(1)})
    write(site, {"kit/a.py": provider("a", "Point", "from .shapes import Point")})
    shapes = importlib.import_module("kit.shapes")
    async with app({}, True, a="kit.a") as tree:
        assert get(tree, "a") is shapes.Point
    assert sys.modules["kit.shapes"] is shapes


async def test_one_plugin_package_reloads_with_another_that_it_imports(app, site):
    lazily = "def word():\n    from kit_words.words import WORD\n    return WORD"
    files = {"kit_words/__init__.py": "", "kit_words/words.py": "WORD = 1", "kit_words/b.py": provider("b", 0)}
    write(site, {**files, "kit.py": provider("a", "word", lazily)})
    async with app({}, True, a="kit:main", b="kit_words.b") as tree:
        with tree.lease() as old:
            write(site, {"kit_words/words.py": "WORD = 2"})
            await tree.reload()
            assert (get(tree, "a")(), old["a"](), tree.history[-1].started) == (2, 1, ("a",))


async def test_two_folders_may_use_the_same_module_names(app):
    head = "import helper, pickle\nclass C: ...\nfacts = lambda: (helper.N, pickle.loads(pickle.dumps(C)) is C)"
    files = {f"{name}/plugin.py": provider(name, "facts", head) for name in "ab"}
    async with app({**files, "a/helper.py": "N = 1", "b/helper.py": "N = 2"}, a="a/plugin.py", b="b/plugin.py") as tree:
        assert (get(tree, "a")(), get(tree, "b")()) == ((1, True), (2, True))


async def test_a_plugin_named_like_a_library_hides_it_from_nobody(app):
    import json

    async with app({"json.py": provider("a", "json.dumps(1)", "import json")}, a="./json.py") as tree:
        assert (get(tree, "a"), sys.modules["json"]) == ("1", json)


async def test_a_plugins_folder_is_not_opened_to_other_imports(app):
    before = list(sys.path)
    async with app({"a.py": provider("a", 1), "kit_stray.py": ""}, a="./a.py"):
        assert importlib.util.find_spec("kit_stray") is None
    assert sys.path == before
