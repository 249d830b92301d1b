import json
import threading
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from dsh_core import plugin
from dsh_tools.seam import Invocation, add_tool, make_tool


class Place(BaseModel):
    city: str


@dataclass
class Trip:
    city: str
    day: date


async def offer(bench, *functions):
    await bench.add("mine", plugin(lambda ctx: [add_tool(ctx, function) for function in functions] and None))


def test_plain_annotations_give_a_compact_schema():
    def roll(
        call: Invocation, sides: Annotated[int, "Faces"], tags: list[str] | None = None, hand: Literal["l", "r"] = "l"
    ):
        """Roll a die."""

    spec = make_tool(roll).spec
    assert (spec.name, spec.description) == ("roll", "Roll a die.")
    assert spec.parameters == {
        "type": "object",
        "properties": {
            "sides": {"type": "integer", "description": "Faces"},
            "tags": {"type": "array", "items": {"type": "string"}},
            "hand": {"type": "string", "enum": ["l", "r"], "default": "l"},
        },
        "required": ["sides"],
    }


async def test_rich_types_are_described_validated_and_returned(bench):
    async def plan(place: Place, title: Annotated[date, "When"], nights: int = Field(1, ge=1)) -> Trip:
        assert nights == 1
        return Trip(place.city, title)

    await offer(bench, plan)
    schema = bench.tools["plan"].spec.parameters
    assert schema["properties"]["title"] == {"type": "string", "format": "date", "description": "When"}
    arguments = {"place": {"city": "Zürich"}, "title": "2030-01-02"}
    jsonschema.validate(arguments, schema)
    assert await bench.ok("plan", **arguments) == '{"city": "Zürich", "day": "2030-01-02"}'
    assert "nights: Input should be greater" in await bench.error("plan", **arguments, nights=0)


async def test_a_plain_def_runs_off_the_loop_and_may_take_the_call(bench):
    def where(call: "Invocation", schema: "str" = "default"):
        return [call.name, schema, threading.current_thread() is threading.main_thread()]

    await offer(bench, where)
    assert json.loads(await bench.ok("where", schema=None)) == ["where", "default", False]


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (lambda: 1, {}, "cannot name a tool"),
        (lambda *a: 1, {"name": "x"}, "by name"),
        (lambda a: 1, {"name": "x", "subject": "b"}, "no parameter 'b'"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused_at_once(function, options, words):
    with pytest.raises(TypeError, match=words):
        make_tool(function, **options)


async def test_the_shipped_definitions_are_valid_and_small(bench):
    specs = [tool.spec for tool in bench.tools.values()]
    assert " ".join(spec.name for spec in specs) == (
        "bash job_list job_output job_kill read read_image write edit glob grep todo_write ask_user_question "
        "web_fetch web_search"
    )
    for spec in specs:
        jsonschema.Draft202012Validator.check_schema(spec.parameters)
    assert len(json.dumps([[s.name, s.description, s.parameters] for s in specs], separators=",:")) < 4600
