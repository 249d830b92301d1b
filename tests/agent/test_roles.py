"""Roles, as the main agent, as subagents and from code."""

import json
import subprocess

import pytest

from dsh_agent.harness import Harness, Options
from dsh_core import CompositionError
from dsh_llm.seam import LlmError
from tests.support.model_server import call
from tests.support.parts import DSH

VERDICT = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
REVIEWER = {
    "description": "Judges a change",
    "system": "You review code.",
    "model": "mock/m",
    "tools": ["read", "write"],
    "sandbox": "read-only",
    "maxSteps": 2,
}


def reviewer(**more):
    return [{"id": "reviewer", "name": "agent-role", "config": REVIEWER | more}]


async def test_a_role_holds_for_one_run(model, work):
    model.will(*[call("write", file_path="a", content="x")] * 2, "Back.")
    async with Harness.open("base", model.rows(), reviewer()) as harness:
        assert (await harness.run("Look", "a", role="reviewer")).error.code == "STEP_LIMIT"
        await harness.run("Go", "a")
        with pytest.raises(LlmError, match="The roles are: reviewer"):
            await harness.run("Look", role="reveiwer")
        assert (await harness.run("Look", options=Options(role="gone"))).error.code == "NO_ROLE"

    in_role, _, after = model.requests
    assert in_role.system.startswith("You review code.") and after.system.startswith("You are dsh")
    assert (in_role.tools, "bash" in after.tools, (work / "a").exists()) == (["read", "write"], True, False)


async def test_a_default_role_is_the_main_agents_unless_the_user_names_a_model(model, work):
    model.will("One.", "Two.")
    async with Harness.open("bare", model.rows(), reviewer(default=True, model="mock/small", tools=None)) as harness:
        await harness.run("Look")
        await harness.run("Look", model="mock/big")
    assert [(r.system, r.body["model"]) for r in model.requests] == [("You review code.", m) for m in ("small", "big")]


async def test_the_model_picks_a_role_for_a_subagent_and_gets_its_typed_output(harness, model):
    def roles_offered(request):
        (tool,) = (tool["function"] for tool in request.body["tools"] if tool["function"]["name"] == "subagent")
        return tool["parameters"]["properties"].get("role", {}).get("enum")

    model.will("None yet.")
    await harness.run("Go")
    async with harness.tree.edit() as edit:
        edit.add("reviewer", "agent-role", config=REVIEWER | {"outputSchema": VERDICT})
    task = {"description": "review", "prompt": "Look"}
    model.will(call("subagent", role="boss", **task), call("subagent", role="reviewer", **task))
    model.will(call("final_result", ok="maybe"), call("final_result", ok=True), "Approved.")
    assert (await harness.run("Go")).text == "Approved."

    assert [roles_offered(request) for request in model.requests[:2]] == [None, ["reviewer"]]
    assert model.requests[3].system.startswith("You review code.")
    refused, verdict = model.requests[-1].results
    assert ("no role 'boss'" in refused, json.loads(verdict)) == (True, {"ok": True})


async def test_a_role_with_a_bad_schema_is_refused(model, work):
    with pytest.raises(CompositionError, match="not a JSON Schema"):
        async with Harness.open("bare", reviewer(outputSchema={"type": "objet"})):
            pass


def test_check_names_the_line_of_each_unknown_name(tmp_path):
    (path := tmp_path / "app.yml").write_text(
        "- include: base\n"
        "- id: tool-subagent\n  config:\n    tools: [raed]\n    model: nosuch/model\n    role: reveiwer\n"
        "- id: reviewer\n  name: agent-role\n  config:\n    tools: [mcp__a__b]\n    model: anthropic/clod\n"
    )
    done = subprocess.run([DSH, "check", "--start", path], capture_output=True, text=True)
    said = done.stdout + done.stderr
    for line, words in (4, "Did you mean 'read'?"), (5, "'nosuch'"), (6, "'reviewer'"), (11, "no model 'clod'"):
        assert any(f"app.yml:{line}:" in text and words in text for text in said.splitlines()), said
    assert (done.returncode, "mcp__" in said) == (2, False)


def test_check_reports_tools_that_no_row_runs(tmp_path):
    (path := tmp_path / "app.yml").write_text("- include: base\n- {id: tools, disabled: true}\n")
    done = subprocess.run([DSH, "check", "--start", path], capture_output=True, text=True)
    assert done.returncode == 2 and "none runs tools" in done.stdout + done.stderr
