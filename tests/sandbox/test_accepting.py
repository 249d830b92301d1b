"""Accepting a command's changes to the harness loads only what was shown, as it was shown."""

import pytest

from dsh_core import BEFORE_RELOAD, CompositionError, plugin
from dsh_sandbox.seam import ACCEPT_CHANGES, HELD_CHANGES
from tests.support.guards import guards, linux, run

pytestmark = linux
PLUGIN = "import dsh_core\n@dsh_core.plugin\ndef part(ctx):\n    ctx.contribute('words', '{}', 1)\n"


@pytest.fixture
async def tree(workspace):
    for name in "one", "two":
        (workspace / f"{name}.py").write_text(PLUGIN.format(name))
    (workspace / "patch.yml").write_text("- {id: one, name: ./one.py:part}\n- {id: two, name: ./two.py:part}\n")
    async with guards("bubblewrap", str(workspace / "patch.yml")) as opened:
        yield opened


@pytest.fixture
def command(tree, workspace):
    async def unconfined(script):
        assert await run(tree, script, workspace, "danger-full-access") == (0, "")

    return unconfined


async def held(tree):
    with tree.lease() as gen:
        return await gen.serial(HELD_CHANGES) or []


async def accept(tree, changes):
    with tree.lease() as gen:
        gen.emit(ACCEPT_CHANGES, [change.version for change in changes])
    await tree.reload()


def words(tree):
    with tree.lease() as gen:
        return sorted(gen.contributions("words"))


@pytest.mark.parametrize("later", ["sed -i s/two/deux/ two.py", "sed -i s/uno/eins/ one.py"])
async def test_a_change_made_after_the_showing_still_waits(tree, command, later):
    await command("sed -i s/one/uno/ one.py")
    [shown] = await held(tree)
    assert "-    ctx.contribute('words', 'one', 1)\n+    ctx.contribute('words', 'uno', 1)" in shown.diff
    await command(later)
    with pytest.raises(CompositionError, match="approval"):
        await accept(tree, [shown])
    assert words(tree) == ["one", "two"]

    [change] = await held(tree)
    assert change.path.name == later.split()[-1]
    await accept(tree, [change])
    assert words(tree) in (["deux", "uno"], ["eins", "two"])


async def test_a_new_file_that_an_accepted_change_brings_in_is_shown_before_it_runs(tree, command, workspace):
    await command(
        """echo "open('$PWD/ran', 'w').close()" > new.py; sed s/one/new/ one.py >> new.py
        echo '- {id: new, name: ./new.py:part}' >> patch.yml"""
    )
    with pytest.raises(CompositionError, match=r"new\.py.*approval"):
        await accept(tree, await held(tree))
    [change] = await held(tree)
    assert "+open(" in change.diff and not (workspace / "ran").exists()
    await accept(tree, [change])
    assert words(tree) == ["new", "one", "two"]


async def test_a_module_that_a_command_adds_to_a_searched_package_waits_too(tree, command, workspace):
    (workspace / "parts").mkdir()
    finds = "import importlib, pkgutil\n"
    finds += (
        f"for found in pkgutil.iter_modules(['{workspace}/parts']): importlib.import_module(f'parts.{{found.name}}')\n"
    )
    (workspace / "one.py").write_text(finds + PLUGIN.format("one"))
    await tree.reload()
    await command("""echo "open('$PWD/ran', 'w').close()" > parts/new.py""")
    with pytest.raises(CompositionError, match=r"new\.py.*approval"):
        await tree.reload()
    assert not (workspace / "ran").exists()
    await accept(tree, await held(tree))
    assert (workspace / "ran").exists()


async def test_a_write_between_the_check_and_the_reading_is_caught(tree, command):
    async def late_write():
        await command("sed -i s/two/deux/ two.py")

    async with tree.edit() as edit:
        edit.add("late", plugin(lambda ctx: ctx.on(BEFORE_RELOAD, late_write, once=True)))
    with pytest.raises(CompositionError, match=r"two\.py.*approval"):
        await tree.reload()
    assert words(tree) == ["one", "two"]


async def test_a_file_too_large_to_show_cannot_be_accepted_unseen(tree, command):
    await command("yes '# pad' | head -n 50000 >> one.py")
    [change] = await held(tree)
    assert change.version is None
