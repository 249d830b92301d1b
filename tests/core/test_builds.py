"""A team's own build: its command, what the shipped commands see of it, and its checks, options and pins."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.code import write
from tests.support.parts import DSH

ACME = """
import argparse
from dsh_agent.seam import AGENTS
from dsh_core import MAIN, add_option, main, parse_options, plugin
from dsh_credentials.seam import CREDENTIALS
from dsh_llm import seam as llm
from dsh_tools.seam import add_tool

class Route(llm.Route):
    key_name = "ACME_KEY"
    def model(self, id):
        return llm.ModelInfo("acme", id, context_window=32_000)
    def models(self):
        return [self.model("one")]
    async def stream(self, request, model, gen):
        yield llm.BlockStart(0, "text")
        yield llm.TextDelta(0, f"ticket {self.ticket()}")
        yield llm.Finish("stop")

@plugin(inject=[CREDENTIALS, llm.LLM])
def adapter(ctx):
    route = Route()
    route.ticket = add_option(ctx, "--ticket", type=int, default=0, help="the ticket to work on")
    ctx.contribute(llm.ROUTES, "acme", route)

@plugin(uses=[AGENTS])
def tool(ctx):
    open("started", "w").close()
    def deploy() -> str:
        "Deploy."
    add_tool(ctx, deploy)

def cli():
    return main(profile="acme", name="acme", version="1.2.0", description="The Acme agent.")
"""
ROWS = """
- requires: [acme>=1.2]
- include: headless
- {id: acme-llm, name: 'acme:adapter'}
- {id: acme-tool, name: 'acme:tool'}
- {id: agent-default-model, config: {provider: acme, model: one}}
- {id: session-title, disabled: true}
- {id: session-persistence-jsonl, disabled: true}
- {id: acme-store, name: session-persistence-jsonl, inject: [credentials], config: {root: STORE}}
- {id: approval, config: {deny: [write]}}
"""


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    files = {
        "acme/__init__.py": ACME,
        "acme/acme.yml": ROWS.replace("STORE", str(tmp_path / "store")),
        "acme-1.2.0.dist-info/METADATA": "Name: acme\nVersion: 1.2.0\nRequires-Dist: pexpect\n",
        "acme-1.2.0.dist-info/entry_points.txt": "[dsh.compositions]\nacme = acme\nlost = acme\n",
    }
    write(tmp_path / "site", files)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))


def run(*words, code=0, input=""):
    command = [sys.executable, "-c", "import acme; raise SystemExit(acme.cli())"] if words[0] == "acme" else [DSH]
    done = subprocess.run([*command, *words[1:]], capture_output=True, text=True, input=input)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
    return done


def test_it_has_its_own_name_version_and_help():
    assert run("acme", "-V").stdout == "acme 1.2.0\n"
    assert run("acme", "--help").stdout.startswith("usage: acme [TASK]")
    assert run("acme", "--patch", "none.yml", "hi", code=2).stderr.startswith("acme: cannot read")
    usage = run("acme", "headless", "--help").stdout
    assert usage.startswith("usage: acme") and "--ticket TICKET" in usage


def test_its_advice_names_its_own_command():
    Path("lost.yml").write_text("- {id: lost, name: zzzzzz}")
    assert "`acme plugins` lists" in run("acme", "--patch", "lost.yml", "hi", code=2).stderr
    assert "Use: acme --profile headless" in run("acme", "chat", code=2).stderr
    assert "as in: acme --profile headless" in run("acme", "headless", code=2).stderr
    for command in ("sessions", "pi", "demo"):
        assert run("acme", command, "--help").stdout.startswith(f"usage: acme {command}")


def test_the_shipped_commands_see_its_store_adapter_and_keys(home):
    assert run("acme", "--ticket", "7", "--session-id", "first", "hello").stdout == "ticket 7\n"
    assert "first" in run("acme", "sessions", "list").stdout
    missing = run("acme", "sessions", "show", "second", code=1).stderr
    assert missing.startswith("acme: There is no session") and "`acme sessions list --all`" in missing
    assert "first" in run("dsh", "sessions", "--patch", "acme", "list").stdout
    assert "first" not in run("dsh", "sessions", "list").stdout
    assert "acme/one" in run("acme", "models", "acme").stdout
    run("acme", "login", "acme", input="a-key-for-acme")
    assert "ACME_KEY" in (home / ".credentials.yaml").read_text()


@pytest.mark.parametrize("command", [("sessions", "list"), ("login",)])
def test_a_command_that_leaves_the_tools_out_does_not_warn_of_a_roles_tools(tmp_path, command):
    rows = """
        - include: headless
        - {id: acme-tool, name: 'plain:tool'}
        - {id: reviewer, name: agent-role, config: {tools: [read, deploy], model: anthropic/claude-sonnet-4-6}}
    """
    plain = ACME.replace("@plugin(uses=[AGENTS])", "@plugin")  # with no need, it starts for every command
    write(tmp_path / "site", {"acme/acme.yml": rows, "plain.py": plain})
    assert "warning" not in run("acme", *command).stderr


def test_a_home_patch_comes_after_build_and_command_and_is_warned_if_it_drops_a_rule(home):
    (home / "cordis.patch.yml").write_text(
        "- {id: approval, config: {deny: ['bash(rm *)']}}\n- {id: acme-tool, disabled: true}\n"
    )
    done = run("acme", "tree", "sdk")
    assert "acme-tool (acme:tool)  disabled" in done.stdout and "app-headless  disabled" in done.stdout
    assert (
        "cordis.patch.yml:1: 'approval': config.deny drops 'write' (" in done.stderr and "acme.yml:10)" in done.stderr
    )


def test_check_reports_an_unknown_tool_and_starts_a_third_partys_row_only_when_asked():
    Path("typo.yml").write_text("- {id: approval, config: {deny: !append [wirte, deploy]}}\n")
    assert "typo.yml:1" in run("dsh", "check", "--patch", "typo.yml", code=2).stderr
    unsure = run("acme", "check", "--patch", "typo.yml").stderr
    assert "wirte" in unsure and "acme-tool" in unsure and not Path("started").exists()
    sure = run("acme", "check", "--patch", "typo.yml", "--start", code=2).stderr
    assert "wirte" in sure and "deploy" not in sure


def test_check_reports_a_roles_tool_that_is_in_the_wrong_case(tmp_path):
    (tmp_path / "role.yml").write_text("- {id: reader, name: agent-role, config: {tools: [Read, grep]}}")
    done = subprocess.run([DSH, "check", "--patch", tmp_path / "role.yml"], capture_output=True, text=True)
    assert done.returncode == 2 and "write 'read' for 'Read'" in done.stderr and "grep" not in done.stderr


def test_freeze_pins_what_the_build_uses_and_what_that_needs():
    pins = dict(line.split("==") for line in run("acme", "freeze").stdout.splitlines())
    assert pins["acme"] == "1.2.0" and {"dsh-py", "pydantic-core", "pexpect", "ptyprocess"} <= pins.keys()
    assert not {"pytest", "fastapi"} & pins.keys()


def test_a_wheel_without_its_yaml_is_told_of_package_data():
    assert '"acme" = ["*.yml"]' in run("dsh", "lost", code=2).stderr


NEEDS_AN_ENGINE = """
from dsh_core import MAIN, plugin

@plugin(provides=["db"])
def db(ctx):
    raise ConnectionError("the engine is down")

@plugin
def guard(ctx):
    raise ValueError("no rules")

@plugin(provides=[MAIN], inject=["db"])
def app(ctx):
    async def main(argv):
        print("usage: mine" if argv == ["--help"] else ctx["db"].query())

    ctx.provide(MAIN, main)
"""


@pytest.mark.parametrize(
    ("broken", "words", "code", "said"),
    [
        (["db"], ["--help"], 0, "usage: mine"),
        (["db"], ["-h", "host"], 2, "the engine is down"),
        (["db"], ["--", "--help"], 2, "the engine is down"),
        (["db", "guard"], ["--help"], 2, "failed to start"),
    ],
)
def test_only_help_does_without_a_service_that_cannot_start(tmp_path, broken, words, code, said):
    (tmp_path / "mine.py").write_text(NEEDS_AN_ENGINE)
    (tmp_path / "app.yml").write_text("".join(f"- {{id: {id}, name: ./mine.py:{id}}}\n" for id in [*broken, "app"]))
    done = subprocess.run([DSH, "--profile", tmp_path / "app.yml", *words], capture_output=True, text=True)
    assert done.returncode == code and said in done.stdout + done.stderr
