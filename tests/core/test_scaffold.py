"""`dsh new-plugin`, and packages that real pip installs into a running tree."""

import subprocess

import pytest

from tests.support.code import environment, serving, shell, write
from tests.support.parts import DSH

CALLER = """
from dsh_core import optional, plugin
@plugin(inject=[optional("my-kit")])
def caller(ctx):
    if greeter := ctx.get("my-kit"):
        print(greeter.greet("Ada"), flush=True)
"""


def test_a_new_plugin_installs_while_running_passes_its_tests_reloads_and_uninstalls(tmp_path):
    env = environment(tmp_path / "venv")
    assert "pip install -e" in shell("dsh new-plugin my-kit", tmp_path, env)
    package, app = tmp_path / "my-kit", "- {id: caller, name: ./caller.py}\n"
    write(tmp_path, {"caller.py": CALLER, "app.yml": app})
    with serving(["dsh", "--profile", "app.yml", "--watch"], cwd=tmp_path, env=env) as until:
        until("generation 1")
        write(tmp_path, {"app.yml": f"{app}- include: my-kit/app.yml\n"})
        until("no plugin of that name is installed")
        shell("pip install -e '.[test]'", package, env)
        until("Hello, Ada!")
        assert " passed" in shell("pytest -q -k asyncio", package, env)
        source = package / "src/my_kit/plugin.py"
        source.write_text(source.read_text().replace("{who}!", "{who}?"))
        until("Hello, Ada?")
        shell("pip uninstall -y my-kit", package, env)
        until("no plugin of that name is installed")


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("My Plugin", "lower-case"),
        ("a/b", "lower-case"),
        ("json", "taken in Python"),
        ("class", "taken in Python"),
        ("llm", "already has a plugin"),
        ("mine", "already exists"),
    ],
)
def test_a_bad_name_is_refused_and_nothing_is_written(tmp_path, name, said):
    write(tmp_path, {"mine/notes.txt": "precious"})
    done = subprocess.run([DSH, "new-plugin", name], cwd=tmp_path, text=True, capture_output=True)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["mine", "notes.txt"]
