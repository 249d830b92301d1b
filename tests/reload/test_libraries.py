"""Hot reload on code that is written the way that its libraries teach, and with no thought of dsh."""

import sys
import threading
from contextlib import asynccontextmanager

import anyio
import pytest

from dsh_core import CompositionError
from tests.reload.layouts import IN_THE_PROCESS, PROMETHEUS
from tests.support.code import get, provider, rows, serving, watched, write
from tests.support.parts import DSH

FIRST = {"apples": "old", "pears": "old"}
EDITED = {"apples": "new", "pears": "new"}
DELETED = {"apples": "new"}
BROKEN = {"apples": "broken", "plums": "broken"}


@pytest.fixture(autouse=True)
def forget_shop():
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
        del sys.modules[name]


@asynccontextmanager
async def callers(tree):
    """Threads that keep calling. Gives each generation's answers, and a way to wait for one more of them."""
    answers, stop = [], threading.Event()

    def call():
        while not stop.wait(0.02):
            with tree.lease() as gen:
                try:
                    answers.append((gen.number, gen["ask"]()))
                except Exception as error:
                    answers.append((gen.number, error))

    async def answered():
        known, generation = len(answers), tree.lease().number
        while generation not in [number for number, _ in answers[known:]]:
            await anyio.sleep(0.01)

    async with anyio.create_task_group() as threads:
        for _ in range(2):
            threads.start_soon(anyio.to_thread.run_sync, call)
        try:
            yield answers, answered
        finally:
            stop.set()


@pytest.mark.parametrize("name", ["./site/shop/main.py", "shop.main"])
@pytest.mark.parametrize("layout", IN_THE_PROCESS.values(), ids=IN_THE_PROCESS)
async def test_under_load_every_save_is_taken_whole_or_not_at_all(site, tmp_path, layout, name):
    write(site, {**layout.files, **layout.saved(FIRST)})
    write(tmp_path, {"app.yml": rows(shop=name)})
    async with watched(tmp_path / "app.yml") as (tree, report), callers(tree) as (answers, answered):

        async def save(served, tail=""):
            await answered()
            write(site, layout.saved(served, tail))
            return await report()

        with tree.lease() as in_flight:
            assert (await save(EDITED)).started == ("shop",)
            assert (in_flight["ask"](), get(tree, "ask")()) == (FIRST, EDITED)
        refused = await save(BROKEN, layout.mistake)
        assert (refused.kind, refused.restart_for, get(tree, "ask")()) == ("refused", (), EDITED)
        assert (await save(DELETED)).kind == "reload"
        await answered()
    expected = {1: FIRST, 2: EDITED, 3: DELETED}
    assert [(number, answer) for number, answer in answers if answer != expected[number]] == []


@pytest.fixture
def registry():
    from prometheus_client import REGISTRY

    yield REGISTRY
    for collector, names in list(REGISTRY._collector_to_names.items()):
        if any(name.startswith("shop_") for name in names):
            REGISTRY.unregister(collector)


async def test_module_level_metrics_need_a_new_process_and_the_code_around_them_does_not(app, tmp_path, registry):
    async with app({**PROMETHEUS.files, **PROMETHEUS.saved(FIRST)}, shop="./shop/main.py") as tree:
        for served, tail in ((EDITED, ""), (DELETED, ""), ({"plums": "first", **FIRST}, PROMETHEUS.mistake)):
            write(tmp_path, PROMETHEUS.saved(served, tail))
            with pytest.raises(CompositionError, match=r"metrics\.py changed.*prometheus_client\.Counter"):
                await tree.reload()
            assert get(tree, "ask")() == FIRST
        write(tmp_path, {**PROMETHEUS.saved(FIRST), "shop/main.py": PROMETHEUS.files["shop/main.py"] + "# edited\n"})
        await tree.reload()
        assert (tree.history[-1].started, get(tree, "ask")()) == (("shop",), FIRST)


async def test_a_first_metric_in_a_broken_edit_is_taken_out_again(app, tmp_path, registry):
    async with app({**PROMETHEUS.files, **PROMETHEUS.saved({})}, shop="./shop/main.py") as tree:
        write(tmp_path, PROMETHEUS.saved(BROKEN, PROMETHEUS.mistake))
        with pytest.raises(CompositionError, match="a mistake"):
            await tree.reload()
        assert get(tree, "ask")() == {}
        write(tmp_path, PROMETHEUS.saved(FIRST))
        await tree.reload()
        assert get(tree, "ask")() == FIRST


async def test_a_model_whose_base_is_in_a_seam_cannot_spoil_it(app, tmp_path):
    layout = IN_THE_PROCESS["SQLAlchemy"]
    files = {name.replace("db.py", "seam.py"): text.replace(".db", ".seam") for name, text in layout.files.items()}

    def models(served, tail=""):
        return {name: text.replace(".db", ".seam") for name, text in layout.saved(served, tail).items()}

    async with app({**files, **models({})}, shop="./shop/main.py") as tree:
        write(tmp_path, models(BROKEN, "1 / 0\n"))
        with pytest.raises(CompositionError, match="ZeroDivisionError"):
            await tree.reload()
        assert get(tree, "ask")() == {}
        write(tmp_path, models(FIRST))
        await tree.reload()
        write(tmp_path, models(EDITED, layout.mistake))
        with pytest.raises(CompositionError, match=r"restart needed: .*models\.py"):
            await tree.reload()
        assert get(tree, "ask")() == FIRST


async def test_a_template_that_flask_has_compiled_on_first_use_is_reloaded(app, tmp_path):
    layout = IN_THE_PROCESS["Flask blueprints"]
    async with app({**layout.files, **layout.saved(DELETED)}, shop="./shop/main.py") as tree:
        assert get(tree, "ask")() == {"apples": "new"}
        with tree.lease() as old:
            write(tmp_path, {"shop/templates/page.html": "very {{ word }}"})
            await tree.reload()
            assert (old["ask"](), get(tree, "ask")()) == ({"apples": "new"}, {"apples": "very new"})


async def test_looking_at_a_librarys_objects_wakes_no_lazy_proxy(app, site, tmp_path):
    lazy = """
        woken = []
        class Lazy:
            __class__ = property(woken.append)
            def configure(self): ...
        settings = Lazy()
    """
    write(site, {"kit_lib.py": lazy})
    head = "import kit_lib\nkit_lib.settings.configure()"
    async with app({"a.py": provider("a", "kit_lib.woken", head)}, a="./a.py:main") as tree:
        assert len(get(tree, "a")) == 0


HARMLESS = {
    "aiohttp": "from aiohttp import web\nroutes = web.RouteTableDef()\n@routes.get('/')\nasync def index(request): ...",
    "attrs": "import attrs\n@attrs.define\nclass Point:\n    x: int = attrs.field(default=1)",
    "dependency-injector": "from dependency_injector import containers, providers\n"
    "class Box(containers.DeclarativeContainer):\n    part = providers.Factory(dict)",
    "httpx": "import httpx\nclient = httpx.Client(timeout=httpx.Timeout(1), verify=False)\nclass Mine(httpx.Auth): ...",
    "jsonschema": "import jsonschema\nvalidator = jsonschema.Draft202012Validator({})",
    "opentelemetry": "from opentelemetry import metrics, trace\ntracer = trace.get_tracer(__name__)\n"
    "calls = metrics.get_meter(__name__).create_counter('calls')",
    "pydantic": "import pydantic\nclass A(pydantic.RootModel[int]): ...\nadapter = pydantic.TypeAdapter(A)\n"
    "@pydantic.validate_call\ndef f(a: A): ...\n@pydantic.dataclasses.dataclass\nclass B: ...",
    "rich": "from rich.console import Console\nfrom rich.style import Style\nc, b = Console(), Style.parse('bold')",
    "SQLAlchemy": "import sqlalchemy as sa\nfrom sqlalchemy.orm import declarative_base, sessionmaker\n"
    "engine = sa.create_engine('sqlite://')\nSession, Base = sessionmaker(engine), declarative_base()\n"
    "class Money(sa.TypeDecorator):\n    impl = sa.Integer\n"
    "table = sa.Table('t', sa.MetaData(), sa.Column('id', Money))\n"
    "@sa.event.listens_for(engine, 'connect')\ndef on_connect(*_): ...",
    "yaml": "import yaml\nDEFAULTS = yaml.safe_load('a: 1')\nclass Loader(yaml.SafeLoader): ...",
}
REGISTERS = {
    "yaml": "import yaml\nclass Tagged(yaml.YAMLObject):\n    yaml_tag = '!kit'",
    "blinker": "import flask\n@flask.request_tearing_down.connect\ndef torn_down(*_, **__): ...",
    "SQLAlchemy": "from sqlalchemy import event\nfrom sqlalchemy.engine import Engine\n"
    "@event.listens_for(Engine, 'engine_disposed')\ndef disposed(*_): ...",
}


@pytest.mark.parametrize("head", HARMLESS.values(), ids=HARMLESS)
async def test_ordinary_use_of_a_real_library_is_swapped_in_the_process(app, tmp_path, head):
    async with app({"a.py": provider("a", 1, head)}, a="./a.py:main") as tree:
        for value in (2, 3):
            write(tmp_path, {"a.py": provider("a", value, head)})
            await tree.reload()
            assert get(tree, "a") == value


@pytest.mark.parametrize("head", REGISTERS.values(), ids=REGISTERS)
async def test_registering_with_a_real_library_needs_a_new_process(app, tmp_path, head):
    async with app({"a.py": provider("a", 1, head)}, a="./a.py") as tree:
        write(tmp_path, {"a.py": provider("a", 2, head)})
        with pytest.raises(CompositionError, match="cannot be imported twice"):
            await tree.reload()


def test_under_dsh_watch_a_successor_takes_what_happens_to_module_level_metrics(tmp_path):
    says = provider("says", "ctx.spawn(say, ctx['ask'])", "async def say(ask):\n    print('serves', ask(), flush=True)")
    says = says.replace("provides=", "inject=['ask'], provides=")
    write(tmp_path, {**PROMETHEUS.files, **PROMETHEUS.saved(FIRST), "says.py": says})
    write(tmp_path, {"app.yml": rows(shop="./shop/main.py", says="./says.py")})
    with serving([DSH, "--profile", "app.yml", "--watch"], cwd=tmp_path) as until:
        assert str(FIRST) in until("serves {")
        write(tmp_path, PROMETHEUS.saved(BROKEN, PROMETHEUS.mistake))
        until("RuntimeError: a mistake")
        write(tmp_path, PROMETHEUS.saved(DELETED))
        assert str(DELETED) in until("serves {")
