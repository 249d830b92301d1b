"""What one layer may do to another's lists, what a composition requires, and what plugins find wrong with it."""

from pathlib import Path
from typing import Annotated

import pytest
from pydantic import BaseModel

from dsh_core import CHECKS, CompositionError, Finding, Restriction, Tree, plugin
from tests.support.code import write


class Zone(BaseModel):
    closed: Annotated[list[str], Restriction()] | None = None


class Config(BaseModel):
    deny: Annotated[list[str], Restriction()] = []
    likes: list[str] = ["tea"]
    zones: dict[str, Zone] = {}


@plugin(provides=["guard"], config=Config)
def guard(ctx, config):
    def check(gen):
        for index, name in enumerate(config.deny):
            if name == "crash":
                raise SystemExit(1)
            if name == "wirte":
                yield Finding("no tool is named 'wirte'.", ("deny", index))

    ctx.provide("guard", (config, [ctx.path(each, "deny") for each in config.deny]))
    ctx.contribute(CHECKS, ctx.id, check)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def layers(*configs):
    """A file for each config, `0/p.yml` and so on, above the row itself."""
    write(Path(), {f"{n}/p.yml": f"- id: guard\n  config: {config}\n" for n, config in enumerate(configs)})
    return [[{"id": "guard", "name": guard}], *(f"{n}/p.yml" for n in range(len(configs)))]


def warnings(tree):
    return [report.message.replace(f"{Path.cwd()}/", "") for report in tree.history if report.kind == "warning"]


async def load(*layers):
    async with Tree.open(*layers) as tree:
        with tree.lease() as gen:
            return gen.get("guard"), warnings(tree)


async def test_append_adds_to_earlier_layers_or_to_the_default_and_each_path_keeps_its_folder():
    (config, paths), said = await load(*layers("{deny: [a], likes: !append [jam]}", "{deny: !append [b]}"))
    assert (config.deny, config.likes, said) == (["a", "b"], ["tea", "jam"], [])
    assert paths == [Path("0/a").absolute(), Path("1/b").absolute()]


async def test_append_on_a_group_adds_rows():
    Path("a.yml").write_text("- {id: g, group: true, config: [{id: a, group: true}]}\n")
    Path("b.yml").write_text("- {id: g, config: !append [{id: b, group: true}]}\n")
    async with Tree.open("a.yml", "b.yml") as tree:
        assert [row.id for row in tree.rows()] == ["g", "a", "b"]


@pytest.mark.parametrize(
    ("configs", "error"),
    [
        (["{deny: !append a}"], r"0/p.yml:2: what follows !append must be a list"),
        (["{deny: a}", "{deny: !append [b]}"], r"0/p.yml:2: the value that .*1/p.yml:2 appends to must be a list"),
        (["{likes: !append [\n\n    5]}"], r"0/p.yml:4: 'guard': config.likes.0"),
    ],
)
async def test_a_wrong_append_names_its_line(configs, error):
    with pytest.raises(CompositionError, match=error):
        await load(*layers(*configs))


@pytest.mark.parametrize(
    ("configs", "expected"),
    [
        (["{deny: [a, b]}", "{deny: [b, c]}"], "1/p.yml:2: 'guard': config.deny drops 'a' (0/p.yml:2)."),
        (
            ["{deny: [a]}", "{deny: []}", "{deny: !append [c]}"],
            "1/p.yml:2: 'guard': config.deny drops 'a' (0/p.yml:2).",
        ),
        (["{zones: {x: {closed: [a]}}}", "{zones: {x: {closed: }}}"], "config.zones.x.closed drops 'a' (0/p.yml:2)."),
        (["{deny: [a]}", "{deny: [b]}", "{deny: !append [a]}"], None),
        (["{deny: [a]}", "{deny: [b, a]}"], None),
        (["{deny: [a]}", "{deny: !replace [b]}"], None),
        (["{deny: [a]}", "!replace {deny: [b]}"], None),
        (["{likes: [a]}", "{likes: [b]}"], None),
    ],
)
async def test_dropping_a_restriction_in_silence_is_warned_of_with_both_lines(configs, expected):
    _, said = await load(*layers(*configs))
    assert [expected in warning for warning in said] == ([True] if expected else [])


async def test_a_finding_is_warned_of_once_with_its_line_and_again_if_it_returns():
    async with Tree.open(*layers("{deny: [a,\n    wirte]}")) as tree:
        await tree.reload()
        assert warnings(tree) == ["0/p.yml:3: 'guard': no tool is named 'wirte'."]
        for config in ("{deny: [write]}", "{deny: [a,\n    wirte]}", "{deny: [crash]}"):
            layers(config)
            await tree.reload()
        first, again, crashed = warnings(tree)
        assert first == again and "its check failed: SystemExit" in crashed


@pytest.mark.parametrize(
    ("requirement", "error"),
    [
        ("no-such-thing>=1.2", "needs no-such-thing, which is not installed. Run: pip install 'no-such-thing>=1.2'"),
        ("PyYAML>=999", r"needs PyYAML>=999, and version \d.* is installed"),
        ("'kit[more]'", r"lacks no-such-thing. Run: pip install 'kit\[more\]'"),
        ("two words", "is not a requirement"),
        ("5", "must be a requirement"),
    ],
)
async def test_an_unmet_requirement_is_the_only_error_and_says_what_to_install(requirement, error, monkeypatch):
    metadata = "Name: kit\nVersion: 1.0\nRequires-Dist: no-such-thing; extra == 'more'\n"
    write(Path(), {"site/kit-1.0.dist-info/METADATA": metadata})
    monkeypatch.syspath_prepend("site")
    Path("a.yml").write_text(f"- include: its-rows\n- name: its-plugin\n- requires: [kit, {requirement}]\n")
    with pytest.raises(CompositionError, match=f"a.yml:3: .*{error}") as raised:
        await load("a.yml")
    assert len(raised.value.problems) == 1


async def test_a_requirement_that_is_met_or_is_for_another_machine_passes():
    Path("a.yml").write_text("""- requires: [pyyaml>=6, "no-such-thing; python_version < '3'"]\n""")
    assert await load("a.yml") == (None, [])


async def test_a_settings_section_for_another_program_is_a_warning_that_suggests_only_real_rows(home):
    Path("a.yml").write_text(
        "- home: [{settings: settings.yaml}]\n- compat: {absent: [pty, plugin-*]}\n- {id: guards, group: true}\n"
    )
    (home / "settings.yaml").write_text("pet: {visible: true}\nplugins: 5\ngaurds: {}\n")
    pet, plugins, typo = (await load("a.yml"))[1]
    assert pet.endswith("settings.yaml:1: no row is named 'pet', so this is ignored.")
    assert "Did you mean" not in plugins and "Did you mean 'guards'?" in typo


async def test_another_products_plugin_or_its_row_is_an_error_whose_advice_works(home):
    Path("a.yml").write_text(
        "- compat: {product: DSH, language: JavaScript, prefixes: [dsh/], scripts: ['@*', '*.js']}\n"
        "- home: [{patch: theirs.yml}]\n"
    )
    (home / "theirs.yml").write_text(
        "- insert: [{id: skin, name: '@someone/dsh-skin', config: {a: !!js b()}}, {name: ./pet.js}, {name: dsh/new}]\n"
        "- {id: from-a-bundle, config: {}}\n"
    )
    with pytest.raises(CompositionError) as raised:
        await load("a.yml")
    problems = raised.value.problems
    assert len(problems) == 4 and all("DSH's JavaScript plugins" in problem.message for problem in problems)
    Path("off.yml").write_text("".join(problem.message.split("`")[-2] + "\n" for problem in problems))
    assert await load("a.yml", "off.yml") == (None, [])
