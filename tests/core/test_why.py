"""A tree says why: each row's state with its cause and line, and each value with its source."""

import json
import logging
import subprocess
from enum import Enum
from pathlib import Path
from typing import Any

import anyio
import pytest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, RootModel, SecretStr

from dsh_core import BEFORE_BUILD, CompositionError, Tree, mask, plugin
from tests.support.parts import DSH

PARTS = """\
import json
from pydantic import BaseModel, SecretStr
from dsh_core import plugin

class Config(BaseModel):
    port: int = 80
    hosts: list[str] = ["a"]
    knock: SecretStr | None = None
    name: str = "box"

@plugin(config=Config)
def server(ctx, config):
    ctx.contribute("routes", "home", 1)
    ctx.on("ping", print)
    if config.name == "down":
        ctx.degraded("Nobody answers.", "name")

@plugin
def crasher(ctx):
    async def work():
        json.loads("{")
    ctx.spawn(work)

@plugin
def owner(ctx):
    ctx.plugin(plugin(inject=["absent"])(lambda ctx: None))
"""


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("parts.py").write_text(PARTS)

    def open_tree(text):
        Path("app.yml").write_text(text)
        return Tree.open(tmp_path / "app.yml", report=lambda report: None)

    return open_tree


def short(where):
    return where.rpartition("/")[2]


def causes(tree, id):
    row = next(row for row in tree.rows() if row.id == id)
    return row.state, [(short(cause.where), cause.message.partition("\n")[0]) for cause in row.causes]


def values(tree, id):
    return {
        ".".join(map(str, each.path[1:])): (each.value, each.source, short(each.where)) for each in tree.settings(id)
    }


async def test_a_row_in_disabled_groups_names_each_line_that_keeps_it_off(opened):
    text = """\
- id: outer
  group: true
  config:
    - {id: inner, group: true, config: [{id: server, name: ./parts.py:server}]}
- id: outer
  disabled: true
- {id: server, disabled: true}
"""
    async with opened(text) as tree:
        group = ("app.yml:6", "Its group 'outer' is disabled.")
        assert causes(tree, "inner") == ("disabled", [group])
        assert causes(tree, "server") == ("disabled", [("app.yml:7", "It is disabled."), group])


async def test_a_crashed_task_names_the_plugins_line_and_not_the_librarys(opened):
    async with opened("- {id: crasher, name: ./parts.py:crasher}") as tree:
        await anyio.wait_all_tasks_blocked()
        state, [(where, message)] = causes(tree, "crasher")
        assert (state, where) == ("failed", "parts.py:21") and "JSONDecodeError" in message
        assert (tree.history[-1].row, short(tree.history[-1].raised_at)) == ("crasher", "parts.py:21")


async def test_a_degraded_row_and_a_pending_one_say_why(opened):
    text = "- id: server\n  name: ./parts.py:server\n  config:\n    name: down\n- {id: owner, name: ./parts.py:owner}\n"
    async with opened(text) as tree:
        assert causes(tree, "server") == ("active", [("app.yml:4", "Nobody answers.")])
        assert (tree.rows()[0].contributions, tree.rows()[0].events) == ({"routes": ("home",)}, ("ping",))
        state, [(_, message)] = causes(tree, tree.rows()[-1].id)
        assert state == "pending" and "'absent'" in message


async def test_a_row_can_take_back_that_it_is_degraded():
    undo = []
    async with Tree.open([{"id": "a", "name": plugin(lambda ctx: undo.append(ctx.degraded("Down.")))}]) as tree:
        assert causes(tree, "a") == ("active", [("", "Down.")])
        undo[0]()
        assert causes(tree, "a") == ("active", [])


@pytest.mark.parametrize(("broken", "line"), [("json.nope", 1), ("def f(:", 1), ("x = 1\nraise KeyError", 2)])
async def test_a_refusal_keeps_its_python_line_in_the_history(opened, broken, line):
    async with opened("- {id: server, name: ./parts.py:server}") as tree:
        Path("parts.py").write_text(f"{broken}\n{PARTS}")
        with pytest.raises(CompositionError):
            await tree.reload()
        assert short(tree.history[-1].problems[0].raised_at) == f"parts.py:{line}"


async def test_each_value_in_force_has_its_source(opened, monkeypatch):
    monkeypatch.setenv("BOX_PORT", "8080")
    text = """\
- id: server
  name: ./parts.py:server
  config:
    port: !env BOX_PORT
    hosts: !append
      - b
    name: !env [BOX_NAME, spare]
"""
    async with opened(text) as tree:
        assert values(tree, "server") == {
            "port": (8080, "env", "app.yml:4"),
            "hosts.0": ("a", "default", ""),
            "hosts.1": ("b", "file", "app.yml:6"),
            "knock": (None, "default", ""),
            "name": ("spare", "file", "app.yml:7"),
        }
        assert [each.variables for each in tree.settings("server") if each.variables] == [("BOX_PORT",), ("BOX_NAME",)]
        async with tree.edit() as edit:
            edit.update("server", config={"port": 1})
        assert values(tree, "server")["port"] == (1, "code", "")
        with pytest.raises(KeyError):
            tree.settings("nobody")


async def test_values_of_any_type_become_plain_data_with_no_secret():
    class Colour(Enum):
        RED = "red"

    class Login(BaseModel):
        phrase: SecretStr = SecretStr("hush-default")
        password: str = ""

    class Config(BaseModel):
        model_config = ConfigDict(extra="allow", arbitrary_types_allowed=True)
        folder: Path = Field(validation_alias=AliasChoices("dir", "directory"))
        colour: Colour = Colour.RED
        login: Login = Login()
        tags: frozenset[str] = frozenset()
        names: RootModel[list[str]] = RootModel[list[str]](["n"])
        thing: Any = None

    config = {"directory": "/srv", "tags": ["t"], "thing": object(), "apiKey:hush-glued": None, "env": {"A": "hush"}}
    async with Tree.open(
        [{"id": "a", "name": plugin(config=Config)(lambda ctx, config: None), "config": config}]
    ) as tree:
        assert {key: value for key, (value, *_) in values(tree, "a").items()} == {
            "directory": "/srv",
            "colour": "red",
            "login.phrase": "***",
            "login.password": "",
            "tags.0": "t",
            "names.0": "n",
            "thing": "<object>",
            "apiKey:***": None,
            "env.A": "***",
        }


async def test_a_secret_in_config_is_masked_in_every_log_record_while_its_tree_is_open(caplog):
    class Config(BaseModel):
        knock: SecretStr

    @plugin(config=Config)
    def noisy(ctx, config):
        secret = config.knock.get_secret_value()
        ctx.logger.warning("trying %s", secret)
        logging.getLogger("dsh").warning("failed", exc_info=ValueError(secret))

    secret = "hush-" + "logged"
    async with Tree.open([{"id": "a", "name": noisy, "config": {"knock": secret}}]):
        assert mask(secret) == "***"
    assert "trying ***" in caplog.text and "ValueError: ***" in caplog.text and secret not in caplog.text
    assert mask(secret) == secret


async def test_a_reload_can_be_refused_once_its_files_are_read_and_before_they_run(opened):
    async with opened("[]") as tree:
        async with tree.edit() as edit:
            edit.add("guard", plugin(lambda ctx: ctx.on(BEFORE_BUILD, lambda: f"{sorted(map(str, tree.sources))}")))
        Path("new.py").write_text("open('ran', 'w').close()")
        Path("app.yml").write_text("- {id: new, name: ./new.py:new}")
        with pytest.raises(CompositionError, match=r"new\.py"):
            await tree.reload()
    assert not Path("ran").exists()


def test_dsh_tree_lists_contributions(tmp_path):
    def tree(*words):
        return subprocess.run([DSH, "tree", *words], cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    rows = {row["id"]: row for row in json.loads(tree("--json"))["rows"]}
    assert {"read", "write", "edit"} <= set(rows["tool-fs"]["contributions"]["tools"])

    (tmp_path / "parts.py").write_text(PARTS)
    (tmp_path / "app.yml").write_text("- {id: server, name: ./parts.py:server}")
    assert "adds to" not in tree("app.yml")  # nobody's own plugin is run unasked
    assert "adds to routes: home" in tree("app.yml", "--start")


def test_a_key_that_a_plugin_read_from_dotenv_is_masked_on_the_terminal(tmp_path):
    (tmp_path / ".env").write_text("ACME_KEY_BACKUP=hush-dotenv\nACME_REGION=north-west-1\n")
    (tmp_path / "own.py").write_text(
        "import dsh_core\n@dsh_core.plugin\ndef own(ctx):\n    raise ValueError(open('.env').read().split())\n"
    )
    (tmp_path / "app.yml").write_text("- {id: credentials, name: credentials}\n- {id: own, name: ./own.py:own}\n")
    errors = subprocess.run([DSH, "--profile", "app.yml"], cwd=tmp_path, capture_output=True, text=True).stderr
    assert "ACME_KEY_BACKUP=***" in errors and "north-west-1" in errors and "hush" not in errors
