"""The `dsh` command, as a real process."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.support.parts import DSH

APP = '''
import argparse, json, time
import anyio
from pydantic import BaseModel, SecretStr
from dsh_core import MAIN, plugin

class Login(BaseModel):
    phrase: SecretStr | None = None

class Config(BaseModel):
    greeting: str = "hello"
    logins: list[Login] = []
    extra: dict = {}

@plugin(provides=["greeting"], config=Config)
def greeter(ctx, config):
    """Says hello."""
    ctx.provide("greeting", config.greeting)
    ctx.effect(lambda: open("disposed", "w").close())

@plugin
def idle(ctx):
    print("ready", flush=True)

@plugin
async def slow(ctx):
    print("ready", flush=True)
    await anyio.sleep_forever()

@plugin(provides=[MAIN], uses=["greeting"])
def app(ctx):
    async def main(argv):
        match argv:
            case ["wait" | "stubborn" as how]:
                try:
                    print("ready", flush=True)
                    await anyio.sleep_forever()
                finally:
                    with anyio.CancelScope(shield=True):
                        await anyio.sleep(0)
                        print("saved", flush=True)
                        time.sleep(600 * (how == "stubborn"))
            case ["flood"]:
                while True:
                    print("y" * 1000)
            case ["crash"]:
                raise ValueError("no good")
            case ["--help" | "--bogus"]:
                argparse.ArgumentParser("the-app").parse_args(argv)
        with ctx.lease() as gen:
            print(json.dumps([gen["greeting"], *argv]))
        return 3 if argv == ["fail"] else 0

    ctx.provide(MAIN, main)
'''
ROWS = "- id: greeter\n  name: kit_app:greeter\n- id: app\n  name: kit_app:app\n"
POINTS = """
[dsh.compositions]
greet = kit_files
[dsh.plugins]
kit-greeter = kit_app:greeter
kit-broken = kit_missing:plugin
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A working folder, and an installed package that adds the command `dsh greet`."""
    files = {
        "site/kit_app.py": APP,
        "site/kit_files/__init__.py": "",
        "site/kit_files/greet.yml": ROWS,
        "site/kit-1.2.dist-info/entry_points.txt": POINTS,
        "app.yml": ROWS,
        "howdy.yml": "- id: greeter\n  config: {greeting: howdy}\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))


def dsh(*words, code=0):
    done = subprocess.run([DSH, *words], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
    return done


@contextmanager
def running(*words, stdin=subprocess.DEVNULL):
    with subprocess.Popen(
        [DSH, *words], stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            yield child
        finally:
            child.kill()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--profile app.yml --patch=howdy.yml a -- --patch b", "howdy a -- --patch b"),
        ("greet --json --patch howdy.yml a", "howdy --json a"),
        ("a --profile app.yml b --patch=howdy.yml", "howdy a b"),
        ("--patch howdy.yml greet check", "howdy check"),
        ("--profile greet check llm", "hello check llm"),
    ],
)
def test_the_launcher_takes_its_options_and_passes_on_the_rest(words, expected):
    done = dsh(*words.split())
    assert (json.loads(done.stdout), done.stderr) == (expected.split(), "")


def test_what_a_plugin_prints_as_a_command_starts_stays_out_of_its_output():
    Path("noisy.yml").write_text("- name: kit_app:idle")
    done = dsh("greet", "--patch", "noisy.yml")
    assert (done.stdout, done.stderr) == ('["hello"]\n', "ready\n")


def test_bad_usage_exits_2():
    assert "no composition named ''" in dsh("--profile", "", "a task", code=2).stderr
    assert "in quotes" in dsh("check", "the", "logs", code=2).stderr
    assert "Did you mean 'plugins'?" in dsh("plugin", "add", "x", code=2).stderr
    assert "each name a composition" in dsh("greet", "--profile", "app.yml", code=2).stderr


def test_the_app_decides_the_exit_code():
    dsh("greet", "fail", code=3)
    assert "usage: the-app" in dsh("greet", "--help").stdout
    assert "unrecognized" in dsh("greet", "--bogus", code=2).stderr
    assert "dsh: ValueError: no good" in dsh("greet", "crash", code=1).stderr


def test_a_bad_composition_exits_2_with_its_line():
    Path("typo.yml").write_text("\n- id: greter\n  disabled: true\n")
    done = dsh("greet", "--patch", "typo.yml", code=2)
    expected = f"dsh: {Path.cwd()}/typo.yml:2: there is no row 'greter' to patch. Did you mean 'greeter'?\n"
    assert (done.stdout, done.stderr) == ("", expected)


@pytest.mark.parametrize(("option", "expected"), [("--help", "greet"), ("--version", "dsh 0.")])
def test_help_and_version_import_nothing_heavy(option, expected, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = dsh(option)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert expected in done.stdout and "argparse" in imported
    assert not imported & {"anyio", "asyncio", "pydantic", "yaml", "stevedore"}


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_lets_the_app_save_and_the_tree_close(number, code):
    with running("greet", "wait") as child:
        child.send_signal(number)
        assert (child.communicate(), child.returncode) == (("saved\n", ""), code)
    assert Path("disposed").exists()


def test_a_second_signal_exits_at_once_even_if_the_loop_is_blocked():
    with running("greet", "stubborn") as child:
        child.send_signal(signal.SIGINT)
        assert child.stdout.readline() == "saved\n"
        child.send_signal(signal.SIGINT)
        assert child.wait() == 130


@pytest.mark.parametrize("name", ["idle", "slow"])
def test_without_an_app_it_runs_until_a_signal_which_also_ends_a_slow_start(name):
    Path("app.yml").write_text(f"- name: kit_app:greeter\n- name: kit_app:{name}")
    with running("--profile", "app.yml") as child:
        child.terminate()
        assert (child.communicate(), child.returncode) == (("", ""), 143)
    assert Path("disposed").exists()


def test_without_an_app_there_are_no_arguments():
    Path("app.yml").write_text("[]")
    assert "takes no arguments" in dsh("--profile", "app.yml", "x", code=2).stderr


def test_sighup_reloads_and_survives_a_bad_edit():
    with running("greet", "--patch", "howdy.yml", "wait") as child:
        Path("howdy.yml").write_text("- {id: greeter, config: {greeting: [")
        child.send_signal(signal.SIGHUP)
        assert child.stderr.readline() == "dsh: change refused, generation 1 still serves:\n"
        assert "howdy.yml:1: not valid YAML" in child.stderr.readline()
        Path("howdy.yml").write_text("- {id: greeter, config: {greeting: salut}}")
        child.send_signal(signal.SIGHUP)
        assert child.stderr.readline().startswith("dsh: generation 2: restarted greeter (")


def test_sighup_goes_on_reloading_after_a_reload_that_crashed():
    body = "ctx.on(BEFORE_RELOAD, lambda: 1 / 0, once=True)"
    Path("faulty.py").write_text(f"from dsh_core import *\nmain = plugin(lambda ctx: {body})\n")
    Path("howdy.yml").write_text("- name: ./faulty.py\n")
    with running("greet", "--patch", "howdy.yml", "wait") as child:
        child.send_signal(signal.SIGHUP)
        assert "the reload failed: ZeroDivisionError" in child.stderr.readline()
        child.send_signal(signal.SIGHUP)
        assert any("no row restarted" in line for line in child.stderr)


def test_sighup_from_a_closed_terminal_stops_it():
    outer, inner = pty.openpty()
    with running("greet", "wait", stdin=inner) as child:
        os.close(inner)
        os.close(outer)
        child.send_signal(signal.SIGHUP)
        assert (child.communicate()[0], child.returncode) == ("saved\n", 129)


def test_watch_reports_the_start_and_each_save():
    with running("greet", "--watch", "--patch", "howdy.yml", "wait") as child:
        assert child.stderr.readline().startswith("dsh: generation 1: started greeter, app (")
        Path("howdy.yml").write_text("- {id: greeter, config: {greeting: a longer greeting}}")
        assert child.stderr.readline().startswith("dsh: generation 2: restarted greeter (")


@pytest.mark.parametrize("words", [("greet", "flood"), ("greet", "once"), ("tree", "greet")])
def test_a_closed_pipe_is_quiet(words):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([DSH, *words], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("words", [["schema"], ["models"]])
def test_a_full_disk_is_one_line(words):
    with open("/dev/full", "w") as full:
        done = subprocess.run([DSH, *words], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, b"dsh: [Errno 28] No space left on device\n")


def test_check_finds_every_error_and_starts_nothing():
    assert dsh("check", "greet").stdout == "greet: no errors; 2 enabled, 0 disabled\n"
    Path("bad.yml").write_text("- {id: nope}\n- {id: greeter, config: {greting: x}}\n- {id: b, name: kit-broken}\n")
    errors = dsh("check", "--profile", "app.yml", "--patch", "bad.yml", code=2).stderr
    assert all(f"bad.yml:{line}: " in errors for line in (1, 2, 3))
    assert not Path("disposed").exists()


def test_tree_in_each_format():
    Path("more.yml").write_text(
        "- {id: 'a \"group\"', group: true, config: [{id: off, name: nothing, disabled: true}]}"
    )
    words = ["tree", "--profile", "app.yml", "--patch", "howdy.yml", "--patch", "more.yml"]
    assert dsh(*words).stdout.splitlines() == [
        "|- greeter (kit_app:greeter)  provides greeting  [app.yml:1, howdy.yml:2]",
        "|- app (kit_app:app)  provides main  uses greeting  [app.yml:3]",
        '`- a "group"  [more.yml:1]',
        "   `- off (nothing)  disabled  [more.yml:1]",
    ]
    app = json.loads(dsh(*words, "--json").stdout)["rows"][1]
    assert (app["id"], app["state"], app["providers"]) == ("app", "enabled", ["greeter"])
    chart = dsh(*words, "--mermaid").stdout
    assert 'n1 -.->|"greeting"| n0' in chart and 'subgraph n2["a #34;group#34;"]' in chart


def test_dump_config_gives_each_values_line_and_loads_as_the_same_rows():
    Path("more.yml").write_text(
        """- {id: g, group: true, isolate: {token: true}, config: [{id: x, name: nothing, disabled: true}]}
- {id: greeter, config: {extra: {"1e3": ["012", 1.0e+30, "a\\nb: #c", {k: []}, "true", null, "名"], "<<": .inf}}}"""
    )
    words = ["--profile", "app.yml", "--patch", "howdy.yml", "--patch", "more.yml"]
    dumped = dsh(*words, "--dump-config").stdout
    assert f"    greeting: howdy  # {Path.cwd()}/howdy.yml:2\n" in dumped

    Path("dumped.yml").write_text(dumped)
    first, second = (json.loads(dsh("tree", "--json", *each).stdout)["rows"] for each in (words, ["dumped.yml"]))
    assert [{**row, "where": 0, "layers": 0} for row in first] == [{**row, "where": 0, "layers": 0} for row in second]


def test_secrets_are_masked_and_their_neighbours_are_not(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "hunter2")
    Path("secret.yml").write_text(
        """
- id: greeter
  config:
    greeting: !env SERVICE_TOKEN
    logins: [{phrase: hunter2}]
    extra:
      hidden:
        apiKey: hunter2
        db_password: [hunter2]
        headers: {X-Anything: hunter2}
        env: {ANY: hunter2}
        a: postgres://me:hunter2@db/x
        b: https://host/x?a=1&api_key=hunter2
        c: !!js "`v ${process.env.SERVICE_TOKEN}`"
        d: [run, --token, hunter2, --api-key=hunter2, "--url=https://h/?token=hunter2"]
        e: "run --verbose --password hunter2 -H 'Authorization: Bearer hunter2hunter2'"
      shown: {apiKeyEnv: MY_KEY, maxTokens: 5, maxTokensField: max_tokens, baseURL: "http://h:1/v1?a=b"}
"""
    )
    dumped = dsh("greet", "--patch", "secret.yml", "--dump-config").stdout
    assert "hunter2" not in dumped + dsh("tree", "greet", "--patch", "secret.yml", "--json").stdout
    extra = yaml.safe_load(dumped)[0]["config"]["extra"]
    assert extra["hidden"]["a"] == "postgres://me:***@db/x"
    assert list(extra["shown"].values()) == ["MY_KEY", 5, "max_tokens", "http://h:1/v1?a=b"]


def test_plugins_lists_packages_and_fields_and_a_broken_one_harms_nothing():
    listed = dsh("plugins").stdout
    assert (
        'kit-greeter  (kit 1.2)\n    Says hello.\n    provides greeting\n    config.greeting: string = "hello"'
        in listed
    )
    assert "kit-broken  (kit 1.2)\n    broken: " in listed and "kit_missing" in listed


def test_the_schema_accepts_good_compositions_and_flags_typos():
    schema = json.loads(dsh("schema", "greet").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    valid = jsonschema.Draft202012Validator(schema).is_valid

    assert valid([{"version": 1}, {"include": "greet"}, {"id": "greeter", "config": {"logins": [{"phrase": "x"}]}}])
    assert not valid([{"id": "greeter", "config": {"logins": [{"frase": "x"}]}}])
    assert not valid([{"group": True, "config": [{"name": "kit-greeter", "config": {"greeting": 1}}]}])
    assert not valid([{"id": "greeter", "confg": {}}])


def test_new_plugin_writes_into_the_working_folder():
    dsh("new-plugin", "dice")
    assert Path("dice/pyproject.toml").is_file()


def test_the_default_profile_is_chat_only_at_a_terminal():
    assert "id: app-headless" in dsh("--dump-config", "a task").stdout
    outer, inner = pty.openpty()
    code = "from dsh_core._cli._arguments import parse; import sys; sys.exit(parse(['a task']).profile)"
    done = subprocess.run([sys.executable, "-c", code], stdin=inner, stdout=inner, stderr=subprocess.PIPE)
    os.close(inner)
    os.close(outer)
    assert done.stderr == b"chat\n"
