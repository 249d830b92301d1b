"""Each save is taken in the cheapest way that is whole: a swap, neighbours too, or only by a new process."""

import importlib
import logging
import os
import py_compile
import re
import shutil
import sys
from textwrap import dedent

import blinker
import pytest

from dsh_core import CompositionError
from tests.support.code import get, provider, rows, watched, write
from tests.support.waiting import until


async def restart_for(tree):
    """The names of the files for which a reload asks for a new process. It must change nothing."""
    generation = tree.lease().number
    with pytest.raises(CompositionError, match="restart needed") as caught:
        await tree.reload()
    assert tree.lease().number == generation
    return [problem.restart_for.name for problem in caught.value.problems]


async def broken(tree):
    with pytest.raises(CompositionError) as caught:
        await tree.reload()
    assert [problem.restart_for for problem in caught.value.problems] == [None]


# Each is a neighbour whose `names()` lists what has registered, and a way to register NAME with it.
REGISTERING = {
    "decorator": (
        "found = []\ndef route(f): found.append(f.__name__)\ndef names(): return found",
        "@shared.route\ndef NAME(): ...",
    ),
    "decorator with arguments, through a helper": (
        "found = {}\ndef _put(k): found[k] = 1\ndef route(k):\n    return lambda f: _put(k)\nnames = found.keys",
        "@shared.route('NAME')\ndef view(): ...",
    ),
    "method": ("class R(list): ...\nrouter = R()\nnames = router.copy", "shared.router.append('NAME')"),
    "alias": ("found = []\nnames = found.copy", "mine = shared.found\nmine.append('NAME')"),
    "item": ("found = {}\nnames = found.keys", "from shared import found\nfound['NAME'] = 1"),
    "star": ("found = set()\nnames = found.copy", "from shared import *\nfound.add('NAME')"),
    "star, beside a library's": (
        "found = set()\nnames = found.copy",
        "from json import *\nfrom shared import *\nfrom math import *\nfound.add('NAME')",
    ),
    "virtual subclass": (
        "import abc\nclass Base(abc.ABC): ...\nkinds = {k: type(k, (), {}) for k in ('one', 'two', 'bad')}\n"
        "def names(): return [k for k in kinds if issubclass(kinds[k], Base)]",
        "shared.Base.register(dict(shared.kinds)['NAME'])",
    ),
    "argument": ("found = []\nnames = found.copy", "import bisect\nbisect.insort(shared.found, 'NAME')"),
    "global": (
        "found = ()\ndef add(k):\n    global found\n    found += (k,)\ndef names(): return found",
        "shared.add('NAME')",
    ),
    "attribute": ("found = []\ndef names(): return found", "shared.found = ['NAME']"),
    "__init_subclass__": (
        "found = []\nclass Base:\n    def __init_subclass__(cls): found.append(cls.__name__)\nnames = found.copy",
        "class NAME(shared.Base): ...",
    ),
    "__subclasses__": (
        "class Base: ...\ndef names(): return [c.__name__ for c in Base.__subclasses__()]",
        "class NAME(shared.Base): ...",
    ),
    "namespace": (
        "import types\nstate = types.SimpleNamespace(found=[])\nnames = state.found.copy",
        "shared.state.found.append('NAME')",
    ),
    "constructor": (
        "class Flag:\n    every = []\n    def __init__(self, k): self.every.append(k)\nnames = Flag.every.copy",
        "shared.Flag('NAME')",
    ),
    "singledispatch": (
        "import functools\n@functools.singledispatch\ndef show(x): ...\n"
        "def names(): return [c.__name__ for c in show.registry if c is not object]",
        "class NAME: ...\nshared.show.register(NAME, str)",
    ),
    "static method": (
        "found = {}\nclass R:\n    @staticmethod\n    def add(k): found[k] = 1\nnames = found.keys",
        "shared.R.add('NAME')",
    ),
    "inherited constructor, through a method": (
        "found = []\nclass B:\n    def __init__(self, k): self.put(k)\n    def put(self, k): found.append(k)\n"
        "class R(B): ...\nnames = found.copy",
        "shared.R('NAME')",
    ),
    "singleton": (
        "class R:\n    one = None\n    @classmethod\n    def get(cls):\n        cls.one = cls.one or []\n"
        "        return cls.one\ndef names(): return R.one",
        "shared.R.get().append('NAME')",
    ),
    "local alias": (
        "found = {'x': []}\ndef on(k):\n    mine = found.get('x')\n    mine.append(k)\nnames = found['x'].copy",
        "shared.on('NAME')",
    ),
    "loop": ("found = []\nnames = found.copy", "for each in (shared.found,): each.append('NAME')"),
    "descriptor": (
        "found = []\nclass Field:\n    def __set_name__(self, owner, k): found.append(k)\nnames = found.copy",
        "class Form:\n    NAME = shared.Field()",
    ),
    "annotated alias": ("found = []\nnames = found.copy", "mine: list = shared.found\nmine.append('NAME')"),
    "unpacking": ("found = []\nnames = found.copy", "mine, size = shared.found, 1\nmine.append('NAME')"),
    "values": ("found = {1: []}\nnames = found[1].copy", "for _, each in shared.found.items(): each.append('NAME')"),
    "with": (
        "import contextlib\nfound = []\ngroup = contextlib.nullcontext(found)\nnames = found.copy",
        "with shared.group as mine: mine.append('NAME')",
    ),
    "operator": (
        "class Steps(list):\n    __rshift__ = list.append\nsteps = Steps()\nnames = steps.copy",
        "shared.steps >> 'NAME'",
    ),
    "map": ("found = []\ndef add(k): found.append(k)\nnames = found.copy", "list(map(shared.add, ['NAME']))"),
    "partial": (
        "found = []\ndef add(k): found.append(k)\nnames = found.copy",
        "import functools\nadd = functools.partial(shared.add, 'NAME')\nadd()",
    ),
    "default argument": (
        "def add(k, found=[]): found.append(k)\nnames = add.__defaults__[0].copy",
        "shared.add('NAME')",
    ),
    "wrapper": (
        "found = []\ndef noted(f): return lambda k: found.append(f(k))\n@noted\ndef add(k): return k\n"
        "names = found.copy",
        "shared.add('NAME')",
    ),
    "type()": (
        "found = []\nclass Base:\n    def __init_subclass__(cls): found.append(cls.__name__)\nnames = found.copy",
        "type('NAME', (shared.Base,), {})",
    ),
    "pydantic's hook": (
        "import pydantic\nfound = []\nclass Base(pydantic.BaseModel):\n    @classmethod\n"
        "    def __pydantic_init_subclass__(cls): found.append(cls.__name__)\nnames = found.copy",
        "class NAME(shared.Base): ...",
    ),
}


@pytest.mark.parametrize(("shared", "registers"), REGISTERING.values(), ids=REGISTERING)
async def test_a_neighbour_that_a_module_registers_with_is_loaded_afresh_too(app, tmp_path, shared, registers):
    def part(name):
        return {"part.py": "import shared\n" + registers.replace("NAME", name) + "\n"}

    files = {"shared.py": shared, "a.py": provider("a", "shared.names", "import shared"), "c.py": provider("c", 0)}
    files |= {"b.py": provider("b", 0, "import part"), **part("one")}
    async with app(files, a="./a.py", b="./b.py", c="./c.py") as tree:
        write(tmp_path, {"part.py": part("bad")["part.py"] + "1 / 0\n"})
        await broken(tree)
        assert list(get(tree, "a")()) == ["one"]
        with tree.lease() as old:
            write(tmp_path, part("two"))
            await tree.reload()
            assert (list(old["a"]()), list(get(tree, "a")())) == (["one"], ["two"])
        assert set(tree.history[-1].started) == {"a", "b"}


@pytest.mark.parametrize(
    ("between", "registers"),
    [
        ("class Base:\n    def __init_subclass__(cls): found.append(cls.__name__)", "class NAME(Base): ..."),
        (
            "class Meta(type):\n    def __init__(cls, k, bases, _): found.extend([k] if bases else [])\n"
            "class Base(metaclass=Meta): ...",
            "class NAME(Base): ...",
        ),
        ("class App:\n    def add(self, k): found.append(k)\napp = App()", "app.add('NAME')"),
    ],
)
async def test_so_is_a_module_that_the_neighbour_keeps_its_registry_in(app, tmp_path, between, registers):
    def part(name):
        return {"part.py": "from between import *\n" + registers.replace("NAME", name) + "\n"}

    files = {"state.py": "found = []", "between.py": f"from state import found\n{between}\n", **part("one")}
    async with app({**files, "a.py": provider("a", "state.found", "import part, state")}, a="./a.py") as tree:
        before = get(tree, "a")
        write(tmp_path, part("two"))
        await tree.reload()
        assert (before, get(tree, "a")) == (["one"], ["two"])


@pytest.mark.parametrize("how", ["its import", "its row", "disabling"])
async def test_what_a_module_registered_comes_and_goes_with(app, tmp_path, how):
    registers = provider("b", 0, "import shared\nshared.found.append('b')")
    files = {"shared.py": "found = []", "a.py": provider("a", "shared.found", "import shared"), "b.py": registers}
    async with app({**files, "c.py": provider("c", 0)}, a="./a.py", c="./c.py") as tree:
        without = {name: (tmp_path / name).read_text() for name in ("app.yml", "c.py")}
        added = {"app.yml": rows(a="./a.py", c="./c.py", b="./b.py")}
        write(tmp_path, {"c.py": provider("c", 0, "import b")} if how == "its import" else added)
        before = get(tree, "a")
        await tree.reload()
        assert (before, get(tree, "a")) == ([], ["b"])
        write(tmp_path, {"app.yml": added["app.yml"] + "  disabled: true\n"} if how == "disabling" else without)
        await tree.reload()
        assert get(tree, "a") == []


async def test_using_a_neighbour_without_changing_it_reloads_one_row(app, tmp_path):
    shared = """
        import dataclasses, enum, functools, logging, pydantic, re
        LIMITS, WORD, log = {"size": 1}, re.compile("a"), logging.getLogger("kit")
        class Model(pydantic.BaseModel):
            model_config = {"frozen": True}
        class Colour(enum.Enum):
            RED = 1
        class Error(Exception): ...
        def logged(f):
            return functools.wraps(f)(lambda: log.info("called") or f())
    """
    head = """
        from shared import *
        class Mine(Model):
            colour: Colour = Colour(1)
        class Worse(Error): ...
        @logged
        def f(size=LIMITS.get("size"), many=len(LIMITS)): ...
        WORD.match("a")
        max(0, LIMITS.get("size"))
    """
    files = {"shared.py": shared, "a.py": provider("a", 1, head), "b.py": provider("b", 1, "import shared")}
    async with app(files, a="./a.py", b="./b.py") as tree:
        write(tmp_path, {"a.py": provider("a", 2, head)})
        await tree.reload()
        assert tree.history[-1].started == ("a",)


async def test_a_seam_edit_is_refused_whole_until_its_bytes_are_back(kit):
    seam = "import dataclasses\n@dataclasses.dataclass\nclass Item:\n    name: str\n"
    files = {"kit/seam.py": seam, "kit/a.py": provider("a", "lambda: Item('x').name", "from .seam import Item")}
    async with kit(files, "a") as tree:
        write(
            kit.folder,
            {"kit/seam.py": seam + "    price: int\n", "kit/a.py": files["kit/a.py"].replace("'x'", "'y', 1")},
        )
        assert "seam.py" in await restart_for(tree)
        assert "seam.py" in await restart_for(tree)
        assert get(tree, "a")() == "x"
        write(kit.folder, {**files, "kit/a.py": files["kit/a.py"].replace("'x'", "'z'")})
        await tree.reload()
        assert get(tree, "a")() == ("z" if kit.reloads else "x")
        assert not [report for report in tree.history if report.kind == "warning" and "seam.py" in report.message]


async def test_an_edited_library_refuses_the_config_that_came_with_it(kit, site, tmp_path):
    write(site, {"kit_lib/__init__.py": "from .deep import N", "kit_lib/deep.py": "N = 1"})
    async with kit({"kit/a.py": provider("a", "N", "from kit_lib import N")}, "a") as tree:
        while os.stat(site / "kit_lib/deep.py").st_ctime <= tree.history[0].time:  # the file system's clock is coarse
            write(site, {"kit_lib/deep.py": "N = 2"})
        write(tmp_path, {"app.yml": "[]"})
        assert (await restart_for(tree), get(tree, "a")) == (["deep.py"], 1)


async def test_without_watch_new_config_is_not_run_on_an_installed_plugins_old_code(app, site, tmp_path):
    write(site, {"kit.py": provider("a", 1)})
    async with app({}, a="kit:main") as tree:
        write(tmp_path, {"site/kit.py": provider("a", 22), "app.yml": rows(renamed="kit:main")})
        assert await restart_for(tree) == ["kit.py"]


@pytest.mark.parametrize("lazy", [False, True])
async def test_the_watcher_sees_a_library_change_and_change_back(site, tmp_path, lazy):
    head = "def n():\n    from kit_lib import N\n    return N" + ("" if lazy else "\nn()")
    write(tmp_path, {"site/kit_lib.py": "N = 1", "a.py": provider("a", "n", head), "app.yml": rows(a="./a.py")})
    async with watched(tmp_path / "app.yml") as (tree, report):
        assert get(tree, "a")() == 1
        write(tmp_path, {"site/kit_lib.py": "N = 2"})
        refused = await report()
        assert (refused.kind, refused.problems[0].restart_for) == ("refused", site / "kit_lib.py")
        write(tmp_path, {"site/kit_lib.py": "N = 1"})
        assert (await report()).kind == "reload"


async def test_a_compiled_extension_in_a_plugin_loads_and_replacing_it_needs_a_restart(app, tmp_path):
    original = importlib.import_module("markupsafe._speedups").__file__
    source = provider("a", "_speedups", "from . import _speedups")
    write(tmp_path, {"kit_fast/__init__.py": "", "kit_fast/a.py": source})
    extension = shutil.copy(original, tmp_path / "kit_fast")
    try:
        async with app({}, True, a="./kit_fast/a.py") as tree:
            assert get(tree, "a").__file__ == extension
            os.unlink(extension)
            with open(shutil.copy(original, extension), "ab") as file:
                file.write(b"rebuilt")
            assert await restart_for(tree) == [os.path.basename(extension)]
    finally:
        sys.modules.pop("kit_fast._speedups", None)


LIBRARY = """
found, hooks, level, default = {}, [], 0, None
class Log:
    def __init__(self):
        self.sinks = ()
    def add(self, sink):
        self.sinks += (sink,)
log = Log()
def set_default(value):
    global default
    default = value
def command(f):
    found[f.__name__] = f
def register(name):
    hooks.append(name)
class Base:
    kinds = []
    def __init_subclass__(cls):
        cls.kinds.append(cls.__name__)
def state():
    return list(found), list(hooks), list(Base.kinds), level, log.sinks, default
"""
LASTING = [
    "@kit_lib.command\ndef hello(): ...",
    "kit_lib.register('hello')",
    "kit_lib.hooks.append(lambda: 1)",
    "kit_lib.found['hello'] = lambda: 1",
    "class Hello(kit_lib.Base): ...",
    "def set_up():\n    kit_lib.register('hello')\nset_up()",
    "kit_lib.level = lambda: 1",
    "kit_lib.Base.kinds = [lambda: 1]",
    "kit_lib.log.add('file.log')",
    "kit_lib.set_default(lambda: 1)",
]


@pytest.mark.parametrize("statement", LASTING)
async def test_a_module_that_registers_with_a_library_is_never_imported_twice(app, site, tmp_path, statement):
    write(site, {"kit_lib.py": LIBRARY})
    files = {"part.py": f"import kit_lib\n{statement}\n", "a.py": provider("a", 1, "import part")}
    async with app(files, a="./a.py") as tree:
        state = sys.modules["kit_lib"].state
        before = state()
        for edit in ({"part.py": files["part.py"] + "# edited\n"}, {"part.py": "# gone\n"}, {"a.py": provider("a", 1)}):
            write(tmp_path, {**files, **edit})
            assert (await restart_for(tree), state()) == (["part.py"], before)
        write(tmp_path, {**files, "a.py": provider("a", 2, "import part")})
        await tree.reload()
        for names in ({"other": "./other.py"}, {"a": "./a.py"}):  # its row is removed, and comes back
            write(tmp_path, {"other.py": provider("other", 0), "app.yml": rows(**names)})
            await tree.reload()
        assert (get(tree, "a"), state()) == (2, before)


@pytest.mark.parametrize("statement", [*LASTING, "kit_lib.level = 5"])
@pytest.mark.parametrize("failure", ["import", "body"])
async def test_a_refused_edit_leaves_nothing_in_a_librarys_registry(app, site, tmp_path, statement, failure):
    write(site, {"kit_lib.py": LIBRARY})
    async with app({"a.py": provider("a", 1)}, a="./a.py") as tree:
        part = f"import kit_lib\n{statement}\n" + ("1 / 0" if failure == "import" else "")
        write(tmp_path, {"part.py": part, "a.py": provider("a", "1 / 0", "import part")})
        await broken(tree)
        assert sys.modules["kit_lib"].state() == ([], [], [], 0, (), None)


@pytest.mark.parametrize(
    "statement",
    [
        "import atexit\natexit.register(exit)",
        "import threading\nthreading.Thread(target=exit).start()",
        "import logging\nlogging.getLogger('kit').addHandler(logging.StreamHandler())",
        "import threading\nfor _ in 'ab':\n    threading.Thread(target=exit).start()",
        "class Worker:\n    def __init__(self):\n        self.thread.start()\nWorker()",
        "def logger_for(log):\n    log.addHandler(1)\nlogger_for(0)",
        "import json\njson.dumps = exit",
        "import os\nos.environ['KIT_MODE'] = 'new'",
        "import os\nos.environ.setdefault('KIT_MODE', 'new')",
        "import warnings\nwarnings.simplefilter('error')",
        "from socket import setdefaulttimeout\nsetdefaulttimeout(1)",
    ],
)
async def test_an_edit_that_adds_a_lasting_effect_is_not_even_tried(app, tmp_path, statement):
    async with app({"a.py": provider("a", 1)}, a="./a.py") as tree:
        write(tmp_path, {"a.py": provider("a", 2, f"raise AssertionError('it ran')\n{statement}")})
        assert await restart_for(tree) == ["a.py"]


async def test_an_assignment_into_a_library_that_stays_the_same_is_no_obstacle(app, site, tmp_path):
    write(site, {"kit_lib.py": LIBRARY})
    head = "import kit_lib\nkit_lib.level = 3"
    async with app({"a.py": provider("a", 1, head)}, a="./a.py") as tree:
        write(tmp_path, {"a.py": provider("a", 2, head)})
        await tree.reload()
        assert get(tree, "a") == 2


@pytest.mark.parametrize("function", ["configure", "set_option", "add_constructor", "register_dialect", "init"])
async def test_a_call_that_sets_a_library_up_can_be_repeated_but_not_changed_or_removed(app, site, tmp_path, function):
    write(site, {"kit_lib.py": f"def {function}(value): ...\ndef describe(value): ..."})

    def source(value, sets):
        return {"a.py": provider("a", value, f"import kit_lib\nkit_lib.describe({value})\n{sets}")}

    async with app(source(1, f"kit_lib.{function}(1)"), a="./a.py") as tree:
        write(tmp_path, source(2, f"kit_lib.{function}(1)"))
        await tree.reload()
        for sets in (f"kit_lib.{function}(2)", ""):
            write(tmp_path, source(3, sets))
            assert (await restart_for(tree), get(tree, "a")) == (["a.py"], 2)


@pytest.mark.parametrize("sets", ["kit_lib.level = LEVEL", "os.environ.setdefault('KIT_LEVEL', str(LEVEL))"])
async def test_a_setting_whose_value_changes_elsewhere_asks_for_a_restart(app, site, tmp_path, monkeypatch, sets):
    monkeypatch.setenv("KIT_LEVEL", "3")
    write(site, {"kit_lib.py": LIBRARY})
    head = f"import kit_lib, os\nfrom options import LEVEL\n{sets}"
    options = "BASE = {}\nLEVEL = BASE + 1\nOTHER = {}\n"
    async with app({"a.py": provider("a", 1, head), "options.py": options.format(2, 0)}, a="./a.py") as tree:
        write(tmp_path, {"options.py": options.format(2, 1)})
        await tree.reload()
        write(tmp_path, {"options.py": options.format(5, 1)})
        assert (await restart_for(tree), sys.modules["kit_lib"].level != 6) == (["options.py"], True)


@pytest.fixture
def logger_state(monkeypatch):
    logger = logging.Logger("kit")
    logger.manager = logging.root.manager
    monkeypatch.setitem(logging.root.manager.loggerDict, "kit", logger)
    return lambda: (logger.level, logger.propagate, [*logger.handlers], [*logger.filters])


CONFIGURING = [
    "log.setLevel(logging.DEBUG)",
    "logging.getLogger('kit').setLevel('DEBUG')",
    "def set_up(logger):\n    logger.setLevel(10)\nset_up(log)",
    "log.propagate = False",
    "log.addHandler(logging.StreamHandler())",
    "if not log.handlers:\n    log.addHandler(logging.StreamHandler())",
    "log.addFilter(lambda record: True)",
]
LOG = "import logging\nlog = logging.getLogger('kit')\n"


@pytest.mark.parametrize("statement", CONFIGURING)
async def test_a_refused_edit_leaves_a_logger_as_it_was(app, tmp_path, logger_state, statement):
    before = logger_state()
    async with app({"a.py": provider("a", 1)}, a="./a.py") as tree:
        files = {"part.py": LOG + statement, "later.py": f"{LOG}log.setLevel(50)"}
        write(tmp_path, {**files, "a.py": provider("a", "1 / 0", "import part\nimport later")})
        await broken(tree)
        assert logger_state() == before


@pytest.mark.parametrize("statement", CONFIGURING)
async def test_a_loggers_setting_is_not_left_behind_by_its_deletion(app, tmp_path, logger_state, statement):
    files = {"part.py": LOG + statement, "a.py": provider("a", 1, "import part")}
    async with app(files, a="./a.py") as tree:
        for edit in ({"part.py": f"{LOG}# gone\n"}, {"a.py": provider("a", 1)}):
            write(tmp_path, {**files, **edit})
            assert await restart_for(tree) == ["part.py"]


async def test_a_level_that_is_added_or_stays_the_same_is_no_obstacle(app, tmp_path, logger_state):
    async with app({"a.py": provider("a", 1, LOG)}, a="./a.py") as tree:
        for value in (2, 3):
            write(tmp_path, {"a.py": provider("a", value, f"{LOG}log.setLevel(10)")})
            await tree.reload()
        write(tmp_path, {"v2/a.py": provider("a", 4, f"{LOG}log.setLevel(10)"), "app.yml": rows(a="./v2/a.py")})
        await tree.reload()
        assert (get(tree, "a"), logger_state()[0]) == (4, 10)


@pytest.mark.parametrize(
    "connects",
    [
        "from blinker import signal\n@signal('kit').connect\ndef heard(sender): return WORD",
        "import blinker\nsaved = blinker.signal('kit')\ndef heard(sender): return WORD\nsaved.connect(heard)",
        "from signals import saved\n@saved.connect\ndef heard(sender): return WORD",
        "import signals\nclass A:\n    def hear(self, sender): return WORD\na = A()\nsignals.saved.connect(a.hear)",
    ],
)
async def test_a_receiver_that_a_library_holds_weakly_is_never_doubled(app, tmp_path, connects):
    def answers():
        return [answer for _, answer in blinker.signal("kit").send()]

    def part(word):
        return {"part.py": connects.replace("WORD", repr(word))}

    signals = "from blinker import signal\nsaved = signal('kit')"
    try:
        async with app({"signals.py": signals, "a.py": provider("a", 1, "import signals")}, a="./a.py") as tree:
            write(tmp_path, {**part("refused"), "a.py": provider("a", "1 / 0", "import part, signals")})
            await broken(tree)
            assert answers() == []
            write(tmp_path, {**part("old"), "a.py": provider("a", 2, "import part, signals")})
            await tree.reload()
            write(tmp_path, part("new"))
            assert (await restart_for(tree), answers()) == (["part.py"], ["old"])
    finally:
        del blinker.default_namespace["kit"]


async def test_an_error_behind_a_lazy_import_shows_at_the_call_and_the_next_save_mends_it(app, tmp_path):
    files = {"late.py": "N = 1", "a.py": provider("a", "call", "def call():\n    import late\n    return late.N")}
    async with app(files, a="./a.py") as tree:
        write(tmp_path, {"late.py": "N = 1 / 0"})
        await tree.reload()
        with pytest.raises(ZeroDivisionError):
            get(tree, "a")()
        write(tmp_path, {"late.py": "N = 2"})
        await tree.reload()
        assert get(tree, "a")() == 2


async def test_a_module_that_a_library_imports_by_name_and_keeps_is_not_swapped_behind_it(kit, site):
    """As Django does with the modules that hold its URLs, and so with the views."""
    write(
        site,
        {"kit_lib.py": "import functools, importlib\nurls = functools.cache(lambda n: importlib.import_module(n))"},
    )
    files = {"kit/urls.py": "from .views import N", "kit/views.py": "N = 1"}
    files["kit/a.py"] = provider("a", "lambda: kit_lib.urls('kit.urls').N", "import kit_lib")
    async with kit(files, "a") as tree:
        assert get(tree, "a")() == 1
        if kit.reloads:
            write(kit.folder, {"kit/a.py": files["kit/a.py"] + "# edited\n"})
            await tree.reload()
            write(kit.folder, {"kit/views.py": "N = 2"})
            assert await restart_for(tree) == ["views.py"]


@pytest.mark.parametrize(
    ("makes", "renders"),
    [
        ("import jinja2\nweb = jinja2.Environment(loader=jinja2.PackageLoader('kit', 'pages'))", "web"),
        ("import jinja2\nweb = jinja2.Environment(loader=jinja2.PackageLoader(__name__, 'pages'))", "web"),
        ("import flask\nweb = flask.Flask('kit', template_folder='pages')", "web.jinja_env"),
    ],
)
async def test_a_template_that_calls_compile_is_refused_if_broken_and_old_calls_keep_theirs(
    site, tmp_path, makes, renders
):
    source = provider("a", f"lambda: {renders}.get_template('a.html').render()", "from .web import web")
    write(site, {"kit/__init__.py": "", "kit/web.py": makes, "kit/a.py": source, "kit/pages/a.html": "one"})
    write(tmp_path, {"app.yml": rows(a="kit.a")})
    async with watched(tmp_path / "app.yml") as (tree, report):
        with tree.lease() as old:
            assert old["a"]() == "one"
            write(site, {"kit/pages/a.html": "two\n{% if %}"})
            (problem,) = (await report()).problems
            assert (problem.where, get(tree, "a")()) == (f"{site}/kit/pages/a.html:2", "one")
            write(site, {"kit/pages/a.html": "two"})
            assert ((await report()).kind, get(tree, "a")(), old["a"]()) == ("reload", "two", "one")


async def test_the_watcher_does_not_log_its_events_to_a_programs_log(tmp_path, caplog):
    caplog.set_level("DEBUG")
    write(tmp_path, {"a.py": provider("a", 1), "app.yml": rows(a="./a.py")})
    async with watched(tmp_path / "app.yml") as (_, report):
        write(tmp_path, {"a.py": provider("a", 2)})
        await report()
    assert [record for record in caplog.records if record.name.startswith("watchfiles")] == []


async def test_a_start_that_leaves_nothing_running_is_no_obstacle(app, tmp_path):
    head = """
        import threading
        class Stopwatch:
            def start(self): self.running = True
        watch = Stopwatch()
        watch.start()
        def once():
            thread = threading.Thread()
            thread.start()
            thread.join()
        once()
    """
    async with app({"a.py": provider("a", 1, head)}, a="./a.py") as tree:
        write(tmp_path, {"a.py": provider("a", 2, head)})
        await tree.reload()
        assert get(tree, "a") == 2


async def test_an_installed_library_may_be_written_again_with_the_same_bytes(site, tmp_path, monkeypatch):
    library = {"site-packages/kit_lib.py": "N = 1"}
    write(tmp_path, {**library, "a.py": provider("a", "N", "from kit_lib import N"), "app.yml": rows(a="./a.py")})
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    async with watched(tmp_path / "app.yml") as (tree, _):
        await until(lambda: not tree._code.fixed._unread)
        write(tmp_path, library)
        await tree.reload()
        write(tmp_path, {"site-packages/kit_lib.py": "N = 2"})
        assert await restart_for(tree) == ["kit_lib.py"]


async def test_a_refusal_leaves_out_the_way_down_into_a_library(app, tmp_path):
    async with app({"a.py": provider("a", 1)}, a="./a.py") as tree:
        write(tmp_path, {"a.py": provider("a", "yaml.safe_load('[')", "import yaml")})
        with pytest.raises(CompositionError) as caught:
            await tree.reload()
    assert [os.path.basename(file) for file in re.findall('File "(.*)"', str(caught.value))] == ["a.py", "parser.py"]


async def test_a_module_that_fails_only_the_second_time_asks_for_a_restart(app, tmp_path):
    head = "open(__file__ + '.pid', 'x').close()"
    async with app({"a.py": provider("a", 1, head)}, a="./a.py") as tree:
        write(tmp_path, {"a.py": provider("a", 2, head)})
        assert await restart_for(tree) == ["a.py"]
        write(tmp_path, {"a.py": provider("a", 2, "raise ValueError('already')")})
        await broken(tree)


@pytest.mark.parametrize("first", ["host", "tree"])
async def test_a_class_that_the_host_holds_is_not_replaced_under_it(app, site, first):
    files = {"kit/__init__.py": "", "kit/errors.py": "class Error(Exception): ...\n"}
    write(
        site,
        {**files, "kit/a.py": provider("a", 1, "from . import errors"), "kit_host.py": "from kit.errors import Error"},
    )
    if first == "host":
        importlib.import_module("kit_host")
    async with app({}, True, a="kit.a") as tree:
        importlib.import_module("kit_host")
        write(site, {"kit/a.py": provider("a", 2, "from . import errors")})
        await tree.reload()
        write(site, {"kit/errors.py": "class Error(ValueError): ...\n"})
        assert (await restart_for(tree), get(tree, "a")) == (["errors.py"], 2)


async def test_a_file_read_while_loading_is_code_and_one_that_the_plugin_writes_is_not(app, tmp_path):
    source = """
        from pathlib import Path
        from dsh_core import plugin
        HERE = Path(__file__).parent
        GREETING = (HERE / "greeting.txt").read_text()
        @plugin(provides=["a"])
        def main(ctx):
            starts = HERE / "starts.txt"
            starts.write_text(starts.read_text() + "x")
            name = (HERE / "name.txt").read_text()
            ctx.provide("a", lambda: GREETING + name + (HERE / "news.txt").read_text())
    """
    files = {"a.py": dedent(source), "greeting.txt": "a", "name.txt": "b", "news.txt": "c", "starts.txt": ""}
    async with app(files, a="./a.py") as tree:
        assert get(tree, "a")() == "abc"
        for name, restarted in (("greeting.txt", ("a",)), ("name.txt", ("a",)), ("news.txt", ())):
            write(tmp_path, {name: files[name].upper()})
            await tree.reload()
            assert tree.history[-1].started == restarted
        assert (get(tree, "a")(), (tmp_path / "starts.txt").read_text()) == ("ABC", "xxx")


FINDS_FILES = {
    ".sql": "found = {file.stem: file.read_text() for file in HERE.glob('parts/[!.]*.sql')}",
    ".py": "found = {m.name: import_module(f'kit.parts.{m.name}') for m in pkgutil.iter_modules([f'{HERE}/parts'])}",
}
FINDER = (
    "import pathlib, pkgutil, runpy\nfrom importlib import import_module, util\nHERE = pathlib.Path(__file__).parent\n"
)


@pytest.mark.parametrize("suffix", FINDS_FILES)
async def test_a_new_file_in_a_folder_that_a_module_searches_is_a_save(tmp_path, suffix):
    files = {"kit/__init__.py": "", "kit/a.py": provider("a", "sorted(found)", FINDER + FINDS_FILES[suffix])}
    write(tmp_path, {**files, f"kit/parts/one{suffix}": "1", "app.yml": rows(a="./kit/a.py")})
    async with watched(tmp_path / "app.yml") as (tree, report):
        write(tmp_path, {f"kit/parts/{name}": "2" for name in (f"two{suffix}", f".#two{suffix}", f"two{suffix}~")})
        assert ((await report()).started, get(tree, "a")) == (("a",), ["one", "two"])
        write(tmp_path, {f"kit/parts/{name}": "3" for name in (f".#one{suffix}", "4913", "notes.txt")})
        await tree.reload()
        assert tree.history[-1].started == ()


async def test_a_file_that_a_plugin_adds_to_a_folder_that_it_searches_is_not(app, tmp_path):
    source = provider("a", "lambda: (HERE / 'parts/two.sql').write_text('2')", FINDER + FINDS_FILES[".sql"])
    async with app({"a.py": source, "parts/one.sql": "1"}, a="./a.py") as tree:
        get(tree, "a")()
        await tree.reload()
        assert tree.history[-1].started == ()


@pytest.mark.parametrize(
    "runs",
    [
        "N = runpy.run_path(HERE / 'options.py')['N']",
        "import flask\napp = flask.Flask(__name__)\napp.config.from_pyfile('options.py')\nN = app.config['N']",
        "spec = util.spec_from_file_location('options', HERE / 'options.py')\n"
        "spec.loader.exec_module(options := util.module_from_spec(spec))\nN = options.N",
    ],
)
async def test_a_python_file_that_is_run_without_an_import_is_code_too(app, tmp_path, runs):
    write(tmp_path, {"options.py": "N = 1"})
    py_compile.compile(tmp_path / "options.py")
    async with app({"a.py": provider("a", "N", FINDER + runs)}, a="./a.py") as tree:
        write(tmp_path, {"options.py": "N = 22"})
        await tree.reload()
        assert get(tree, "a") == 22


async def test_a_body_that_adds_routes_to_a_neighbours_app_gets_a_fresh_one(app, tmp_path):
    def source(name):
        return (
            provider("a", "app.view_functions", "from web import app") + f"    @app.get('/')\n    def {name}(): ...\n"
        )

    async with app({"web.py": "import flask\napp = flask.Flask(__name__)", "a.py": source("one")}, a="./a.py") as tree:
        before = get(tree, "a")
        write(tmp_path, {"a.py": source("two")})
        await tree.reload()
        assert (set(before), set(get(tree, "a"))) == ({"static", "one"}, {"static", "two"})


async def test_mending_a_library_that_never_imported_is_noticed(site, tmp_path):
    write(tmp_path, {"site/kit_lib.py": "def (", "a.py": provider("a", 1), "app.yml": rows(a="./a.py")})
    async with watched(tmp_path / "app.yml") as (tree, report):
        write(tmp_path, {"a.py": provider("a", "N", "from kit_lib import N")})
        assert (await report()).kind == "refused"
        write(site, {"kit_lib.py": "N = 2"})
        assert ((await report()).kind, get(tree, "a")) == ("reload", 2)


async def test_removing_an_old_release_with_its_seam_asks_for_nothing(app, tmp_path):
    files = {
        f"v{n}/{name}": text
        for n in (1, 2)
        for name, text in (("seam.py", ""), ("a.py", provider("a", n, "import seam")))
    }
    async with app(files, a="./v1/a.py") as tree:
        write(tmp_path, {"app.yml": rows(a="./v2/a.py")})
        await tree.reload()
        shutil.rmtree(tmp_path / "v1")
        await tree.reload()
        assert get(tree, "a") == 2


async def test_a_module_that_a_call_imported_by_a_computed_name_survives_a_refusal(app, tmp_path):
    head = "from importlib import import_module"
    files = {"a.py": provider("a", "lambda name: import_module(name).TOKEN", head), "b.py": provider("b", 1)}
    files |= {"late.py": "from deep import TOKEN", "deep.py": "TOKEN = object()"}
    async with app(files, a="./a.py", b="./b.py") as tree:
        token = get(tree, "a")("late")
        write(tmp_path, {"b.py": "1 / 0"})
        await broken(tree)
        write(tmp_path, {"b.py": provider("b", 2)})
        await tree.reload()
        assert get(tree, "a")("late") is token
        write(tmp_path, {"deep.py": "TOKEN = 5"})
        await tree.reload()
        assert get(tree, "a")("late") == 5
