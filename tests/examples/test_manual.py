"""The README's examples work as it says, and the manual agrees with the code. `mkdocs build` checks the site."""

import ast
import importlib
import json
import re
import subprocess
import sys
import time
from importlib.metadata import distribution

import pytest

from tests.support.model_server import ModelServer, call
from tests.support.parts import DSH, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]


def test_the_readmes_plugin_is_called_and_reloaded_between_steps(tmp_path):
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", (ROOT / "README.md").read_text(), re.S):
        (tmp_path / name).write_text(text)
    dice, deadline = tmp_path / "dice.py", time.monotonic() + 60

    def reply(request):
        if request.results == ["1"]:
            dice.write_text(dice.read_text().replace("random.randint(1, sides)", "7"))
        if "7" in request.results or time.monotonic() > deadline:
            return "Done."
        time.sleep(0.05)
        return call("roll", sides=1)

    with ModelServer(reply) as model:
        command = [DSH, "--watch", "--patch", model.patch(tmp_path), "--patch", "mine.yml", "Roll"]
        done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    last = model.requests[-1]
    assert (done.returncode, done.stdout) == (0, "Done.\n"), done.stderr
    assert (last.results[0], last.results[-1]) == ("1", "7")
    assert "roll" in last.tools and "web_fetch" not in last.tools


def test_the_readmes_program_gets_a_typed_answer(tmp_path):
    dice, program = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    (tmp_path / "dice.py").write_text(dice)

    def reply(request):
        return call("final_result", value=[int(request.results[0]), 4]) if request.results else call("roll", sides=1)

    with ModelServer(reply) as model:
        program = program.replace('"bare"', f'"bare", {str(model.patch(tmp_path))!r}')
        assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "5\n"


def test_the_sdk_pages_client_prints_the_answer_and_ends(tmp_path):
    (client,) = re.findall(r'```python title="client.py"\n(.*?)```', (ROOT / "docs/sdk.md").read_text(), re.S)

    with ModelServer(lambda request: "Hello.") as model:
        client = client.replace('"dsh"', f'{str(DSH)!r}, "--patch", {str(model.patch(tmp_path))!r}')
        assert subprocess.check_output([sys.executable, "-c", client], cwd=tmp_path, text=True) == "Hello."


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\((docs/[^)#]*)", (ROOT / "README.md").read_text()))
    assert {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")} - linked == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_code_parses_and_imports_only_public_names(page):
    for source in re.findall(r"(?ms)^```py.*?\n(.*?)^```", page.read_text()):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("dsh_"):
                names = {alias.name for alias in node.names} - {"seam"}
                assert names <= set(getattr(importlib.import_module(node.module), "__all__", ())), node.module


def test_every_shipped_plugin_and_config_key_is_described():
    shipped = distribution("dsh-py").entry_points.select(group="dsh.plugins").names
    bare = []
    for plugin in json.loads(subprocess.check_output([DSH, "plugins", "--json", *shipped]))["plugins"]:
        assert plugin.get("about"), plugin
        for model in (plugin["config"], *plugin["config"].get("$defs", {}).values()):
            fields = model.get("properties", {})
            bare += [(plugin["name"], key) for key, field in fields.items() if "description" not in field]
    assert bare == [], "put a string under each of these fields"


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in re.findall("(?m)^#+ (.*)", prose(page))}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    for link, path, anchor in re.findall(r"\]\((?!https?:)(([^)#]*)#?([^)]*))\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link
