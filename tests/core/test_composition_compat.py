"""Files written for DSH, read by the shipped compositions."""

import json
import shutil
import subprocess

import pytest
import yaml

from dsh_core import CompositionError, Tree
from dsh_core._cli import _catalog
from dsh_core._code import Code
from dsh_core._model.row import Row
from tests.support.parts import DSH, ROOT, shared

COMPAT = yaml.safe_load((ROOT / "compositions/base/dsh-compat.yml").read_text())[0]["compat"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def load(*layers):
    async with Tree.open("headless", *layers) as tree:
        return {row.id: row for row in tree.rows()}, [r.message for r in tree.history if r.kind == "warning"]


def test_an_existing_home_works_as_it_is_and_is_not_rewritten(home):
    (home / "profiles/headless").mkdir(parents=True)
    copies = {
        "settings.yaml": "settings.yaml",
        "provider.patch.yml": "profiles/headless/cordis.patch.yml",
        "locked-down.patch.yml": "cordis.patch.yml",
    }
    for sample, name in copies.items():
        shutil.copy(shared(f"dsh/samples/{sample}"), home / name)
    before = {path: path.is_file() and path.read_bytes() for path in home.rglob("*")}

    done = subprocess.run([DSH, "tree", "--json"], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    rows = {row["id"]: row for row in json.loads(done.stdout)["rows"]}
    assert rows["bash-sandbox"]["config"]["timeoutMs"] == 30000
    assert rows["agent-default-model"]["config"] == {"provider": "local", "model": "local-coder"}
    assert rows["llm-providers"]["config"]["providers"]["local"]["models"][0]["contextWindow"] == 131072
    assert rows["llm-deepseek"]["config"]["reasoningEffort"] == "off"
    assert (rows["sandbox-policy"]["config"]["mode"], rows["tool-web"]["state"]) == ("read-only", "disabled")
    assert "cordis.patch.yml:13: DSH's row 'session-log-deepseek' does not exist here" in done.stderr
    assert before == {path: path.is_file() and path.read_bytes() for path in home.rglob("*")}


async def test_an_inserted_dsh_plugin_becomes_ours(monkeypatch, home):
    patch = shared("dsh/samples/mcp-and-skills.patch.yml")
    rows, warnings = await load(patch)
    assert (rows["mcp-notes"].state, warnings) == ("disabled", [])
    assert rows["skill-filesystem"].config["customSkillDirs"] == [str(home / "team-skills")]

    monkeypatch.setenv("NOTES_MCP", "notes.py")
    row = (await load(patch))[0]["mcp-notes"]
    assert (row.name, row.parent, row.state, row.config["args"]) == ("mcp-client", "team-tools", "active", ["notes.py"])


async def test_settings_as_dsh_imports_them_patch_and_do_not_swap():
    rows, warnings = await load(
        [
            {"id": "bash-sandbox", "config": {"maxTimeoutMs": 70000}},
            {"id": "bash-sandbox", "name": "@deepseek-ai/dsh-bash-sandbox", "config": {"timeoutMs": 5, "graceMs": 1}},
            {"id": "tool-subagent-fork", "name": "@deepseek-ai/dsh-tool-subagent", "config": {"maxDepth": 1}},
            {"id": "ui-theme", "name": "@deepseek-ai/dsh-client-ui-theme", "config": {"preference": "dark"}},
        ]
    )
    assert rows["bash-sandbox"].config == {"maxTimeoutMs": 70000, "timeoutMs": 5}
    assert len(warnings) == 3
    assert all(name in "".join(warnings) for name in ("config.graceMs", "'tool-subagent-fork'", "'ui-theme'"))


async def test_a_key_that_we_lack_is_dropped_at_any_depth_and_its_neighbours_stay():
    compat = {"supportsStore": True, "vllmPriority": 1}
    local = {"baseURL": "http://127.0.0.1:1/v1", "models": [{"id": "m-1.5", "compat": compat}]}
    rows, (warning,) = await load([{"id": "llm-pi-ai", "config": {"providers": {"local": local}}}])
    assert rows["llm-providers"].config["providers"]["local"]["models"][0]["compat"] == {"supportsStore": True}
    assert "config.providers.local.models.0.compat.vllmPriority" in warning


async def test_disabling_a_part_that_we_fold_into_another_row_disables_that_row():
    rows, (warning,) = await load([{"id": "web-fetch-http", "disabled": True}])
    assert rows["tool-web"].state == "disabled" and "'web-fetch-http'" in warning


HOOKS = {"id": "hooks", "name": "@deepseek-ai/dsh-hooks-codex", "config": {"configPath": "hooks.json"}}


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ({"insert": [HOOKS]}, "could loosen a restriction"),
        ({"id": "tool-bash", "config": {"enableRunInBackground": False}}, "could loosen a restriction"),
        ({"id": "tool-bash", "config": {"enableRunInBakground": False}}, "'tool-bash'"),
        ({"id": "subagent", "config": {"maxDepth": 0}}, "could loosen a restriction"),
        ({"id": "web", "config": {"searchProvider": "in-house"}}, "could loosen a restriction"),
        ({"id": "agent-preset-registry", "config": {"selectedDefault": "minimal"}}, "could loosen a restriction"),
        ({"id": "llm-pi-ai", "config": {"providers": {"openai": {"transport": "wesbocket"}}}}, "transport"),
        ({"id": "llm-pi-ia", "config": {}}, "Did you mean 'llm-pi-ai'"),
        ({"id": "notes", "name": "@deepseek-ai/dsh-mcp-clinet"}, "Did you mean 'mcp-client'"),
    ],
)
async def test_a_restriction_or_a_typo_is_an_error(item, expected):
    with pytest.raises(CompositionError, match=expected):
        await load([item])


async def test_a_restriction_that_is_not_in_force_only_warns():
    background = {"id": "tool-bash", "config": {"enableRunInBackground": True}}
    assert len((await load([{"insert": [{**HOOKS, "disabled": True}]}, background]))[1]) == 2


async def test_a_value_that_we_lack_or_that_restricts_nothing_only_warns():
    theirs = {"transport": "websocket-cached", "compat": {"thinkingFormat": "baseten"}}
    ours = {"transport": "sse", "compat": {"thinkingFormat": "zai"}}
    rows, warnings = await load(
        [
            {"id": "llm-pi-ai", "config": {"providers": {"openai": theirs, "zai": ours}}},
            {"id": "subagent", "config": {"maxDepth": 3}},
            {"id": "agent-preset-registry", "config": {"selectedDefault": "standard"}},
        ]
    )
    assert rows["llm-providers"].config["providers"] == {"openai": {"compat": {}}, "zai": ours}
    assert len(warnings) == 4 and "transport=websocket-cached" in "".join(warnings)


async def test_a_switch_that_cannot_be_worked_out_is_not_taken_as_on(home):
    (home / "cordis.patch.yml").write_text("- id: web-fetch-http\n  disabled: !!js ctx.offline\n")
    with pytest.raises(CompositionError, match=r"cordis.patch.yml:2: .*not one of the forms"):
        await load()


@pytest.mark.parametrize(
    ("config", "mode"),
    [
        ("{workspaceRoot: .}", "read-only"),
        ("{}", "read-only"),
        ("{workspaceRoot: ., mode: workspace-write}", "workspace-write"),
        ("{network: false}", None),
    ],
)
async def test_a_sandbox_patch_in_dshs_form_with_no_mode_is_read_only_as_it_is_there(home, config, mode):
    (home / "cordis.patch.yml").write_text(f"- {{id: sandbox-policy, config: {config}}}")
    rows, warnings = await load()
    assert (rows["sandbox-policy"].config["mode"], len(warnings)) == (mode, int(mode == "read-only"))


async def test_the_lists_match_the_plugins():
    """A key that a plugin has gained must leave the list, or the user's value would be dropped."""
    rows, _ = await load()
    assert {*COMPAT["ids"].values(), *COMPAT["switches"].values()} <= rows.keys()
    assert not {*COMPAT["absent"], *COMPAT["switches"]} & rows.keys()
    assert COMPAT["keys"].keys() <= {*(row.name for row in rows.values()), *COMPAT["names"].values()}

    code = Code(False)
    for name in {*COMPAT["names"].values(), *COMPAT["keys"]}:
        schema = _catalog._config(code.resolve(Row(name, name)))
        declared = set(paths(schema, schema.get("$defs", {})))
        assert not declared & set(COMPAT["keys"].get(name, ())), name
    code.close()


def paths(schema, definitions, prefix=""):
    if not isinstance(schema, dict):
        return
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], schema)
    for choice in schema.get("anyOf", ()):
        yield from paths(choice, definitions, prefix)
    yield from paths(schema.get("items") or schema.get("additionalProperties"), definitions, f"{prefix}*.")
    for key, inner in schema.get("properties", {}).items():
        yield prefix + key
        yield from paths(inner, definitions, f"{prefix}{key}.")
