"""Typed runs on the profile `bare`."""

import asyncio
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date

import pytest
from pydantic import BaseModel, Field

from dsh_agent.harness import Harness, Limits, Options, ToolFinished, ToolStarted
from dsh_agent.sync import SyncHarness
from dsh_llm.seam import LlmError, TextDelta
from tests.support.model_server import Gate, Say, call
from tests.support.parts import ROOT


class Invoice(BaseModel):
    total: int = Field(gt=0)
    due: date


@dataclass
class Node:
    children: "list[Node]"


def look_up(number: int) -> dict:
    """Find an invoice."""
    return {"total": number * 2}


@pytest.fixture
async def bare(model, work):
    async with Harness.open("bare", model.rows()) as opened:
        yield opened


async def test_bare_sends_only_what_the_program_gave_and_leaves_no_file(bare, model, work, home):
    model.will(call("look_up", number=21), call("final_result", total=42, due="2027-01-31"), "Plain.")
    result = await bare.run("Total?", "a", output=Invoice, tools=[look_up], instructions="Be exact.")
    assert result.output == Invoice(total=42, due=date(2027, 1, 31))
    assert (await bare.run("And now?", "a")).output == "Plain."

    first, second, third = model.requests
    assert (first.tools, first.body["tool_choice"]) == (["look_up", "final_result"], "required")
    assert first.system.startswith("Be exact.")
    assert (second.results, third.system, third.body["tool_choice"]) == (['{"total": 42}'], "", "none")
    assert [*work.iterdir(), *home.iterdir()] == []


async def test_a_model_that_takes_a_schema_is_given_no_tool_for_it(work):
    replies = ['{"total": 0, "due": "soon"}', '{"total": 1, "due": "2027-01-31"}']
    config = {"replies": replies, "structuredOutput": True}
    async with Harness.open("bare", [{"id": "script", "name": "llm-scripted", "config": config}]) as harness:
        assert (await harness.run("Total?", output=Invoice, model="scripted/script")).output.total == 1
        with harness.tree.lease() as gen:
            first, second = gen.contributions("llm/routes")["scripted"].requests
    assert (first.response_schema, first.tools) == (Invoice.model_json_schema(), ())
    assert "total: Input should be greater than 0; due:" in second.messages[-1].text


@pytest.mark.parametrize(
    ("output", "value", "wanted"),
    [
        (list[int], [1, 2], [1, 2]),
        (bool, False, False),
        (int | None, None, None),
        (Node, {"children": [{"children": []}]}, Node([Node([])])),
        ({"type": "array", "items": {"enum": ["a"]}}, ["a"], ["a"]),
    ],
)
async def test_any_type_can_be_the_output(bare, model, output, value, wanted):
    model.will(call("final_result", value="wrong"), call("final_result", value=value))
    assert (await bare.run("Go", output=output)).output == wanted
    assert model.requests[0].body["tools"][0]["function"]["parameters"]["type"] == "object"


async def test_an_answer_in_words_is_taken_if_it_is_the_value(bare, model):
    model.will("It is 42.", Say("It is, it is, it", cut_off=True), '```json\n{"total": 42, "due": "2027-01-31"}\n```')
    assert (await bare.run("Total?", output=Invoice, tools=[look_up])).output.total == 42
    assert "as JSON" in model.requests[1].texts()[-1]
    assert [request.tools for request in model.requests] == [["look_up", "final_result"], *[["final_result"]] * 2]


async def test_invalid_output_goes_back_only_so_often(bare, model):
    model.reply = lambda request: call("final_result", total=-1)
    result = await bare.run("Total?", output=Invoice, retries=1)
    assert (result.reason, len(model.requests), result.value) == ("error", 2, None)
    with pytest.raises(LlmError, match=r"2 tries.*greater than 0"):
        assert result.output


async def test_limits_hold_for_one_run(bare, model):
    model.reply = lambda request: call("look_up", number=1)
    result = await bare.run("Go", tools=[look_up], limits=Limits(tokens=20))
    assert (result.error.code, len(model.requests)) == ("SPEND_LIMIT", 2)


async def test_a_stream_has_typed_tool_events_that_are_still_the_logs(bare, model):
    model.will(call("look_up", number=2), call("final_result", value=4))
    async with bare.stream("Go", output=int, tools=[look_up]) as turn:
        started, finished = [event async for event in turn if isinstance(event, ToolStarted | ToolFinished)]
    assert (started.name, started.arguments, finished.name) == ("look_up", {"number": 2}, "look_up")
    assert (finished.result.text, turn.result.output) == ('{"total": 4}', 4)
    assert started in turn.agent.session.events


class Opaque:
    pass


def takes_opaque(thing: Opaque):
    pass


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"output": Opaque}, "pydantic model"),
        ({"output": [Invoice, int]}, r"A \| B"),
        ({"output": {"type": "objet"}}, "not a JSON Schema"),
        ({"output": {"$ref": "other.json"}}, r"Use \$defs"),
        ({"tools": ["read"]}, r"Options\(tools=\['read'\]\)"),
        ({"tools": look_up}, "list of functions"),
        ({"tools": [lambda: 1]}, "name="),
        ({"tools": [takes_opaque]}, "Deps"),
        ({"limits": 3}, r"Limits\(steps"),
        ({"output_type": Invoice}, "output, "),
        ({"check": print}, "output="),
        ({"session": Options()}, "options=Options"),
        ({"prompt": [{"role": "user"}]}, "A prompt is text"),
    ],
)
async def test_a_wrong_argument_says_what_to_write(bare, model, arguments, advice):
    with pytest.raises(TypeError, match=advice):
        await bare.run(**{"prompt": "Go", **arguments})
    assert not model.requests


def test_a_function_among_tool_names_says_where_it_goes():
    with pytest.raises(TypeError, match=r"tools=\[look_up\]"):
        Options(tools=["read", look_up])


def test_the_synchronous_form_serves_many_threads_and_works_inside_a_loop(model, work):
    async def notebook_cell():
        return harness.run("7", output=int).output

    model.reply = lambda request: call("final_result", value=int(request.texts()[0]))
    with SyncHarness.open("bare", model.rows()) as harness, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: harness.run(str(n), output=int).output, range(8))) == list(range(8))
        assert asyncio.run(notebook_cell()) == 7
        model.will(Say("One", gate := Gate(), "Two"))
        with harness.stream("Go") as turn:
            assert [gate.open() or event.text for event in turn if isinstance(event, TextDelta)] == ["One", "Two"]
        assert turn.result.text == "OneTwo"
        with pytest.raises(TypeError, match="list of functions"):
            harness.run("Go", tools="read")


REFUNDS = """
import json, sys
from dsh_agent.harness import LATER, Options, make_tool
from dsh_agent.sync import SyncHarness

def refund(amount: int):
    print("refunded", amount)

tools = [make_tool(refund, confirm="It moves money")]
on_disk = [{"id": "session-persistence-memory", "name": "session-persistence-jsonl"}]
with SyncHarness.open("bare", json.loads(sys.argv[1]), on_disk) as harness:
    if sys.argv[2] == "ask":
        later = Options(answerer=LATER)
        print(harness.run("Refund me", "a", later, output=set[int], tools=tools, instructions="Be kind.").reason)
    else:
        answers = {question.id: True for question in harness.questions("a")}
        try:
            harness.resume("a", answers)
        except TypeError as error:
            print(error)
        print(harness.resume("a", answers, output=set[int], tools=tools).output)
"""


def test_the_manuals_first_program_runs(model, work, capsys):
    source = re.search(r"```python\n(.*?)```", (ROOT / "docs/embedding.md").read_text(), re.S)[1]
    model.will(call("look_up", number=21), call("final_result", customer="Ada", total=42))
    exec(source.replace('"bare"', f'"bare", {model.rows()}'), {})
    assert capsys.readouterr().out == "42\n"


def test_an_approval_is_answered_from_another_process(model, work):
    model.will(call("refund", amount=5), call("final_result", value=[5]))
    asked, answered = (
        subprocess.check_output([sys.executable, "-c", REFUNDS, json.dumps(model.rows()), step], text=True)
        for step in ("ask", "answer")
    )
    assert (asked, answered.splitlines()[1:]) == ("waiting\n", ["refunded 5", "{5}"])
    assert "tools=[refund]" in answered and model.requests[1].system.startswith("Be kind.")
