"""The grammar, through a running tree."""

import os
import sys
from contextlib import asynccontextmanager
from textwrap import dedent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from dsh_core import CompositionError, Tree, plugin

PLUGINS = """
from typing import Literal
from pydantic import BaseModel
from dsh_core import plugin

class Anything(BaseModel, extra="allow"):
    pass

class Strict(BaseModel):
    reasoning: Literal["off", "low", "high"] = "low"
    region: str = ""
    revision: str = ""

@plugin(config=Anything)
def any(ctx, config): ...

@plugin(config=Anything)
def other(ctx, config): ...

@plugin(config=Strict)
def strict(ctx, config): ...

@plugin(provides=["clock"])
def clock(ctx):
    ctx.provide("clock", object())
"""
ANY = "./p.py:any"


@pytest.fixture
def anyio_backend():
    """Loading is synchronous, so one backend is enough."""
    return "asyncio"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.py").write_text(PLUGINS)

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").replace("ANY", ANY).encode())
        return path

    return write


async def load(*layers):
    async with Tree.open(*layers) as tree:
        return {row.id: row for row in tree.rows()}


async def problems(*layers):
    with pytest.raises(CompositionError) as caught:
        await load(*layers)
    return [str(problem).replace(os.getcwd() + os.sep, "") for problem in caught.value.problems]


async def config_of(write, text):
    return (await load(write("a.yml", f"- id: a\n  name: ANY\n  config:\n    {text}\n")))["a"].config


async def test_mappings_merge_and_the_rest_replace_and_each_value_keeps_its_place(write):
    base = write("a.yml", "- id: a\n  name: ANY\n  config:\n    map: {x: 1, y: 2}\n    list: [1, 2]\n    whole: {x: 1}")
    patch = write("b.yml", "- id: a\n  config:\n    map: {y: 3}\n    list: [9]\n    whole: !replace {z: 1}\n")

    row = (await load("a.yml", "b.yml"))["a"]

    assert row.config == {"map": {"x": 1, "y": 3}, "list": [9], "whole": {"z": 1}}
    assert row.where == f"{base}:1"
    assert [row.origins["config", "map", key] for key in "xy"] == [f"{base}:4", f"{patch}:3"]


async def test_another_name_swaps_the_plugin_and_starts_its_config_afresh(write):
    write("a.yml", "- {id: a, name: ANY, config: {x: 1}}\n- {id: b, name: ANY, config: {x: 1}}")
    write("sub/b.yml", "- {id: a, name: ../p.py:other, config: {y: 2}}\n- {id: b, name: ../p.py:any, config: {y: 2}}")

    rows = await load("a.yml", "sub/b.yml")

    assert (rows["a"].config, rows["b"].config) == ({"y": 2}, {"x": 1, "y": 2})


async def test_includes_resolve_against_their_file_and_share_one_id_space(write):
    write("a.yml", "- {id: g, group: true, config: [{include: sub/b.yml}]}\n- {id: c, config: {x: 2}}")
    write("sub/b.yml", "- include: c.yml")
    write("sub/c.yml", "- {id: c, name: ../p.py:any, config: {x: 1}}")

    row = (await load("a.yml"))["c"]

    assert (row.parent, row.config) == ("g", {"x": 2})


async def test_insert_appends_and_a_groups_config_replaces(write):
    write(
        "a.yml",
        """
        - {id: g, name: "cordis:group", config: [{id: a, name: ANY}]}
        - {id: h, group: true, config: [{id: old, name: ANY}]}
        - insert: [{id: top, name: ANY}]
        - {id: g, insert: [{id: b, name: ANY}]}
        - {id: h, config: [{id: new, name: ANY}]}
        - {id: b, config: {x: 1}}
        """,
    )
    rows = await load("a.yml")

    assert [(id, row.parent) for id, row in rows.items()] == [
        *[("g", None), ("a", "g"), ("b", "g")],
        *[("h", None), ("new", "h"), ("top", None)],
    ]
    assert rows["b"].config == {"x": 1}


async def test_a_known_id_listed_in_a_group_moves_there(write):
    write("a.yml", "- {id: a, name: ANY, config: {x: 1}}\n- {id: g, group: true, config: [{id: a}]}")
    row = (await load("a.yml"))["a"]
    assert (row.parent, row.config) == ("g", {"x": 1})


async def test_rows_without_an_id_get_a_stable_one(write):
    write("a.yml", "- name: ANY\n- name: ANY\n- {id: g, group: true, config: [{name: ANY}]}")
    assert list(await load("a.yml")) == [ANY, f"{ANY}#2", "g", f"g/{ANY}"]


async def test_nothing_in_a_disabled_row_is_imported_or_resolved(write):
    write(
        "a.yml", "- {id: g, group: true, disabled: true, config: [{id: a, name: no.such:x, config: {x: !env UNSET}}]}"
    )
    assert (await load("a.yml"))["a"].state == "disabled"


async def test_isolate_and_inject_reach_the_kernel(write):
    write(
        "a.yml",
        """
        - {id: outer, name: ./p.py:clock}
        - id: g
          group: true
          isolate: {clock: true}
          intercept: {clock: {zone: utc}}
          config: [{id: inner, name: ./p.py:clock}, {id: user, name: ANY, inject: [clock, "absent?"]}]
        """,
    )
    rows = await load("a.yml")
    assert rows["user"].providers == ("inner",)
    assert rows["g"].options["intercept"] == {"clock": {"zone": "utc"}}


async def test_rows_in_memory_patch_files_and_may_hold_plugins_and_objects(write):
    class Config(BaseModel, arbitrary_types_allowed=True):
        thing: object

    got, thing = [], object()
    made = plugin(config=Config)(lambda ctx, config: got.append(config.thing))
    write("a.yml", "- {id: a, name: ANY, config: {x: 1}}")

    rows = await load("a.yml", [{"id": "a", "config": {"y": 2}}, {"id": "b", "name": made, "config": {"thing": thing}}])

    assert (rows["a"].config, got) == ({"x": 1, "y": 2}, [thing])


async def test_merge_keys_are_not_duplicates(write):
    text = """a: &slow {wait: 9, tries: 2}
    b: &fast {<<: *slow, wait: 1}
    c: {<<: *fast, tries: 5}
    d: {<<: [*fast, *slow]}"""
    config = await config_of(write, text)
    assert (config["c"], config["d"]) == ({"wait": 1, "tries": 5}, {"wait": 1, "tries": 2})


async def test_patching_an_aliased_value_leaves_its_twin(write):
    write("a.yml", "- {id: a, name: ANY, config: &c {m: {x: 1}}}\n- {id: b, name: ANY, config: *c}")
    rows = await load("a.yml", [{"id": "a", "config": {"m": {"x": 2}}}])
    assert rows["b"].config == {"m": {"x": 1}}


async def test_words_keep_their_type(write):
    text = "{on: off, b: no, c: 1e3, d: 012, e: 12:30, f: 2024-01-02, g: '1', h: 0x10, i: ~, j: True, 7: !!str 5}"
    config = await config_of(write, text)
    assert list(config) == ["on", *"bcdefghij7"]
    assert list(config.values()) == ["off", "no", 1000.0, 12, "12:30", "2024-01-02", "1", 16, None, True, "5"]
    write("a.yml", "- id: a\n  name: ./p.py:strict\n  config:\n    reasoning: off\n    region: no\n    revision: 1.10")
    (problem,) = await problems("a.yml")
    assert problem.startswith("a.yml:6: 'a': config.revision") and "quotes" in problem


async def test_env(write, monkeypatch):
    monkeypatch.setenv("SET", "1: [x")
    monkeypatch.setenv("BLANK", "")
    monkeypatch.setenv("OFF", "1")
    write("a.yml", "- {id: a, name: ANY, config: {d: kept, e: !env UNSET}}")
    write(
        "b.yml",
        """
        - {id: a, config: {a: !env SET, b: !env [UNSET, 5], c: !env [BLANK, !env SET], d: !env [UNSET], e: later}}
        - {id: b, name: ANY, disabled: !env [OFF, false]}
        """,
    )
    rows = await load("a.yml", "b.yml")
    assert rows["a"].config == {"a": "1: [x", "b": 5, "c": "1: [x", "d": "kept", "e": "later"}
    assert rows["b"].state == "disabled"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("process.env.X", "7"),
        ("process.env.UNSET", "left out"),
        ("process.env.BLANK ?? 'a'", ""),
        ("process.env.BLANK || 'a'", "a"),
        ("!process.env.UNSET", True),
        ("process.platform !== 'plan9'", True),
        ("!(process.env.UNSET ?? process.env.BLANK) && !false", True),
        ("(process.env.UNSET ?? 'x') === 'y' ? 'p' : 'q'", "q"),
        ("process.env.UNSET === undefined", True),
        ("['7', 'b'].includes(process.env.X)", True),
        ("Number(process.env.X ?? 1000)", 7),
        ("JSON.parse(process.env.JSON)", {"a": [1]}),
        ("`n=${process.env.X}, ${process.env.UNSET ?? 'none'}`", "n=7, none"),
        ("dshHomePath('a', 'b')", "HOME/a/b"),
        ("process.cwd()", "CWD"),
    ],
)
async def test_js_forms(write, monkeypatch, home, source, expected):
    for name, value in {"X": "7", "BLANK": "", "JSON": '{"a": [1]}'}.items():
        monkeypatch.setenv(name, value)
    if isinstance(expected, str):
        expected = expected.replace("HOME", str(home)).replace("CWD", os.getcwd())
    assert (await config_of(write, f"v: !!js >-\n      {source}")).get("v", "left out") == expected


BOMB = "- a: &l0 [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"- a: &l{n + 1} [{', '.join([f'*l{n}'] * 10)}]\n" for n in range(9)
)
BAD = [
    ("- id: a\n  config: {retries: [1,", "2: not valid YAML"),
    ("- id: a\n\tname: x", "2: ... not tabs"),
    ("- id: a\n  name: @scope/x", "2: ... quote text"),
    ("- id: a\n  config: {limit: 5}\n  name: ANY\n\n  config: {x: 1}", "5: the key 'config' is here and on line 2"),
    ("- id:\xa0a\n  name: x", "2: ... no-break space"),
    ("```yaml\n[]\n```", "1: ... Markdown fence"),
    ('- include: "C:\\0.yml"', "1: `include` holds a NUL"),
    ("id: a", "1: a composition must be a list"),
    ("- just text", "1: an item must be a mapping"),
    ("# nothing\n", "1: the file is empty"),
    ("[]\n---\n[]", "3: a second YAML document"),
    ("- {id: alpha, name: ANY}\n- {id: alhpa, disabled: true}", "2: there is no row 'alhpa' ... Did you mean 'alpha'?"),
    ("- id: a\n  name: ANY\n  confg: {}", "3: a row has no key 'confg'. Did you mean 'config'?"),
    ("- inculde: x.yml", "1: ... Did you mean 'include'?"),
    ("- config: {}", "1: this item has no `id`"),
    ("- {id: 5, name: ANY}", "1: `id` must be text"),
    ("- {id: a, name: [x]}", "1: `name` of 'a' must be a plugin's name"),
    ("- {id: a, name: ANY, disabled: maybe}", "1: `disabled` of 'a' must be true or false"),
    ("- {id: a, name: ANY, inject: clock}", "1: `inject` of 'a' must be a list"),
    ("- {id: a, name: ANY, isolate: {clock: 3}}", "1: 'clock' in `isolate`"),
    ("- {id: a, name: ANY, intercept: {clock: 3}}", "1: 'clock' in `intercept`"),
    ("- {id: a, name: ANY}\n- {id: a, insert: []}", "2: 'a' is not a group"),
    ("- {id: g, group: true}\n- {id: g, name: ANY}", "2: 'g' is a group"),
    ("- {id: g, group: true, config: {a: 1}}", "1: ... must be a list of rows"),
    ("- {id: g, group: true, config: [{id: g}]}", "1: the group 'g' would be inside itself"),
    ("- {id: a, name: ANY, config: {x: !env UNSET}}", "1: the environment variable UNSET is not set"),
    ("- {id: a, name: ANY, config: {x: !evn X}}", "1: unknown tag !evn. Did you mean '!env'?"),
    ("- {id: a, name: ANY, config: {x: !!python/name:os.getcwd ''}}", "1: unknown tag !!python"),
    ("- {id: a, name: ANY, config: {x: !!js 'require(1)'}}", "1: ... YAML runs no code"),
    ("- {id: a, name: ANY, config: &c {x: *c}}", "1: *c names no anchor"),
    ("- include: ./b.yml", "1: cannot read b.yml ... Did you mean 'a.yml'?"),
    ("- include: headles", "1: ... Did you mean 'headless'?"),
    ("- home: [x]", "1: a home layer must be"),
    ("- compat: {idz: {}}", "1: ... Did you mean 'ids'?"),
    (b"- id: a\n  name: caf\xe9", "2: this is not UTF-8"),
    (b"- id: a\n  name: \x07", "2: YAML cannot hold this control character"),
    ("[" * 100, "1: ... more than 64 deep"),
    ("[" * 100_000, "1: ... "),
    ("- &l0 [x]\n" + "".join(f"- &l{n + 1} [*l{n}]\n" for n in range(70)), "63: ... more than 64 deep"),
    (BOMB, "5: aliases expand to more than 100,000"),
    ("#" * (4 * 2**20 + 1), "1: the file is larger than 4 MiB"),
]


@pytest.mark.parametrize(("text", "expected"), BAD, ids=[expected for _, expected in BAD])
async def test_bad_input_gets_one_error_with_its_line(write, text, expected):
    write("a.yml", text)
    (problem,) = await problems("a.yml")
    start, _, rest = expected.partition(" ... ")
    assert problem.startswith(f"a.yml:{start}") and rest in problem


async def test_every_error_is_found_in_one_pass(write):
    write("a.yml", "- {id: nope}\n- {id: a, name: ./p.py:strict, colour: red}\n- {id: a, config: {regoin: x}}")
    write("b.yml", "- {id: b, name: ANY, inject: [absent]}")
    found = await problems("a.yml", "b.yml")
    assert sorted(problem.partition(": ")[0] for problem in found) == ["a.yml:1", "a.yml:2", "a.yml:3", "b.yml:1"]


async def test_a_file_that_does_not_parse_causes_no_false_errors_after_it(write):
    write("a.yml", "- {id: a, name: ANY")
    write("b.yml", "- {id: a, disabled: true}")
    assert len(await problems("a.yml", "b.yml")) == 1


async def test_an_include_cycle_names_both_places(write, tmp_path):
    write("a.yml", "- include: b.yml")
    write("b.yml", "\n- {id: a, name: ANY}\n- include: link.yml")
    (tmp_path / "link.yml").symlink_to("a.yml")
    (problem,) = await problems("a.yml")
    assert "cycle: a.yml:1 -> b.yml:2 -> link.yml" in problem


async def test_includes_that_multiply_are_refused(write):
    for n in range(20):
        write(f"{n}.yml", f"- include: {n + 1}.yml\n" * 5)
    write("20.yml", "[]")
    assert all("1000" in problem for problem in await problems("0.yml"))


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "---\n\n" + text + "\n\n---\n",
        str.rstrip,
    ],
)
async def test_files_as_people_save_them(write, saved):
    write("a.yml", saved(f"- id: a\n  name: {ANY}\n  config:\n    名前: |-\n      één\n      два\n").encode())
    assert (await load("a.yml"))["a"].config == {"名前": "één\nдва"}


WORDS = st.sampled_from(["id", "name", "config", "group", "insert", "disabled", "inject", "isolate", "home", "compat"])
SHAPES = st.recursive(
    st.sampled_from([None, True, 1, "a", "b", "cordis:group", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.dictionaries(WORDS, SHAPES, max_size=4), max_size=3))
async def test_any_shape_loads_or_is_refused_in_words(rows):
    try:
        loaded = await load(rows)
    except CompositionError as error:
        assert error.problems
    else:
        assert all(row.state in ("group", "disabled") for row in loaded.values())


THREE = "".join(f"- id: {id}\n  name: ANY\n  config:\n    retries: 100\n" for id in "abc")


@asynccontextmanager
async def three_rows_survive(path):
    async with Tree.open(path) as tree:
        yield tree
        assert [(row.state, row.generation) for row in tree.rows()] == [("active", 1)] * 3


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("", "now empty"),
        ("# soon\n", "now empty"),
        (THREE[:-2], "part-way"),
        (THREE + "- config: {x: [1,", "not valid"),
    ],
)
async def test_a_bad_save_changes_nothing_and_the_next_good_one_counts(write, saved, cause):
    async with three_rows_survive(write("a.yml", THREE)) as tree:
        write("a.yml", saved)
        with pytest.raises(CompositionError, match=cause):
            await tree.reload()
        write("a.yml", THREE + "- {id: c, config: {retries: 100}}")
        await tree.reload()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says whether a file is open for writing")
async def test_a_writer_that_pauses_between_rows_unmounts_nothing(write):
    path = write("a.yml", THREE)
    lines = path.read_text().splitlines(keepends=True)
    async with three_rows_survive(path) as tree:
        with path.open("w") as file:
            file.writelines(lines[:4])
            file.flush()
            with pytest.raises(CompositionError, match="open for writing"):
                await tree.reload()
            file.writelines(lines[4:])
        await tree.reload()


async def test_removing_the_last_row_or_a_patch_takes_effect(write, monkeypatch, home):
    write("a.yml", THREE)
    write("b.yml", "- {id: a, config: {retries: 1}}")
    async with Tree.open("a.yml", "b.yml") as tree:
        monkeypatch.chdir(home)
        write("a.yml", THREE[: THREE.index("- id: c")])
        write("b.yml", "[]")
        await tree.reload()
        assert [(row.config["retries"], row.generation) for row in tree.rows()] == [(100, 2), (100, 1)]


@pytest.fixture
def kit(write, tmp_path, monkeypatch):
    """Installs a package whose profiles `one` and `two` share a base with home layers."""

    def install(distribution):
        names = "".join(f"{name} = kit_files\n" for name in ("kit", "one", "two"))
        write(f"site/{distribution}-1.0.dist-info/entry_points.txt", f"[dsh.compositions]\n{names}")

    write("site/kit_files/__init__.py", "")
    write("site/kit_files/p.py", PLUGINS)
    write(
        "site/kit_files/kit.yml",
        """
        - {id: a, name: ANY}
        - home: [{settings: settings.yaml}, {patch: "profiles/{profile}.yml"}, {patch: all.yml}]
        """,
    )
    for name in ("one", "two"):
        write(
            f"site/kit_files/{name}.yml", f"- include: kit\n- {{id: app-{name}, name: ANY}}\n- {setting(1, 'profile')}"
        )
    install("kit")
    monkeypatch.syspath_prepend(tmp_path / "site")
    return install


def setting(first, text):
    """Sets the keys from `k{first}` to `k5`, so that each layer's survivors show the order."""
    return f"{{id: a, config: {{{', '.join(f'k{n}: {text}' for n in range(first, 6))}}}}}"


@pytest.mark.parametrize("layers", [("one", "patch.yml"), ("own.yml",), ("one", "own.yml")])
async def test_home_layers_fall_between_the_installed_profile_and_the_users_own_file(write, kit, home, layers):
    write(home / "settings.yaml", "a: {k2: settings, k3: settings, k4: settings, k5: settings}")
    write(home / "profiles/one.yml", f"- {setting(3, 'for-one')}")
    write(home / "profiles/two.yml", "- {id: a, disabled: true}")
    write(home / "all.yml", f"- {setting(4, 'for-all')}")
    write("patch.yml", f"- {setting(5, 'mine')}")
    write("own.yml", f"- include: one\n- {setting(5, 'mine')}")

    assert list((await load(*layers))["a"].config.values()) == ["profile", "settings", "for-one", "for-all", "mine"]


async def test_home_layers_are_opt_in_and_can_be_declined(write, kit, home):
    write(home / "cordis.patch.yml", "- {id: a, disabled: true}")
    write(home / "all.yml", "- {id: a, disabled: true}")
    assert (await load(write("app.yml", "- {id: a, name: ANY}")))["a"].state == "active"
    assert (await load(write("app.yml", "- home: []\n- include: one")))["a"].state == "active"
    assert (await load(write("app.yml", "- home: [patch: all.yml]\n- {id: a, name: ANY}")))["a"].state == "disabled"


async def test_an_absent_home_layer_is_watched_and_picked_up(write, kit, home):
    async with Tree.open("one") as tree:
        assert home / "all.yml" in tree.sources
        write(home / "all.yml", "- {id: a, disabled: true}")
        await tree.reload()
        assert tree.rows()[0].state == "disabled"


async def test_a_home_patch_may_name_another_profiles_row_but_not_a_typo(write, kit, home):
    write(home / "all.yml", "- {id: app-two, config: {x: 1}}")
    assert "app-two" not in await load("one")
    assert (await load("two"))["app-two"].config == {"x": 1}

    write(home / "all.yml", "- {id: app-twoo, config: {x: 1}}")
    (problem,) = await problems("one")
    assert "no row 'app-twoo'" in problem


async def test_two_packages_that_claim_one_composition_are_both_named(kit):
    kit("rival")
    (problem,) = await problems("one")
    assert "kit 1.0" in problem and "rival 1.0" in problem


async def test_a_file_may_state_its_version_and_a_newer_one_is_refused(write):
    assert list(await load(write("a.yml", "- version: 1\n- {id: a, name: ANY}"))) == ["a"]
    assert await problems(write("b.yml", "- version: 2")) == [
        "b.yml:1: this file has format version 2, and this dsh reads 1. Upgrade dsh."
    ]


async def test_a_home_row_is_left_out_only_of_a_profile_that_lacks_its_needs(write, home):
    (home / "cordis.patch.yml").write_text(
        f"- {{id: late, name: '{write('p.py', PLUGINS)}:any', inject: [clock]}}\n"
        f"- {{id: clock, name: '{os.path.abspath('p.py')}:clock', inject: [agents]}}\n"
        "- {id: again, name: llm-retry, inject: [llm]}\n"
    )

    async def states(*layers):
        rows = await load(*layers)
        return [rows[id].state for id in ("late", "clock", "again")]

    assert await states("base") == ["active"] * 3
    assert await states("login") == ["disabled", "disabled", "active"]
    assert await states("sessions") == ["disabled"] * 3
    assert "'clock' needs the service 'agents'" in "".join(
        await problems("base", [{"id": "base-agent", "disabled": True}])
    )
