"""A schema for the answer, a choice of tool, and tools whose schemas a provider would refuse."""

import json
from datetime import date

import jsonschema
import pytest
from pydantic import BaseModel, Field

from dsh_llm.seam import ROUTES, ToolSpec
from tests.adapters.wires import APIS, at, saying, seam

CHAT, MESSAGES, RESPONSES, GOOGLE, BEDROCK = APIS
OBJECT = {"type": "object", "properties": {"a": {"type": "string"}}}
CLOSED = {**OBJECT, "required": ["a"], "additionalProperties": False}
READ, WRITE = ToolSpec("read", "Read.", OBJECT), ToolSpec("write", "Write.", OBJECT)
MODELS = {
    CHAT: "gpt-5",
    MESSAGES: "claude-sonnet-4-5",
    RESPONSES: "gpt-5",
    GOOGLE: "gemini-3-pro",
    BEDROCK: "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
}


async def sent(server, api, provider="test", model=None, **options):
    server.will(saying(api, "Hi"))
    async with seam({provider: {"api": api, "baseURL": server.url, "apiKeyEnv": "TEST_KEY"}}) as llm:
        assert (await llm.ask(provider=provider, model=model or MODELS[api], **options)).error is None
    return server.seen[-1].body


async def test_each_protocol_has_its_own_place_for_a_schema(server):
    chat, messages, responses, google, bedrock = [await sent(server, api, response_schema=OBJECT) for api in APIS]
    form = {"name": "answer", "schema": CLOSED, "strict": True}
    assert chat["response_format"] == {"type": "json_schema", "json_schema": form}
    assert responses["text"] == {"format": {"type": "json_schema", **form}}
    assert messages["output_config"] == {"format": {"type": "json_schema", "schema": CLOSED}}
    assert google["generationConfig"] == {"responseMimeType": "application/json", "responseJsonSchema": OBJECT}
    assert json.loads(bedrock["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]) == CLOSED


class Line(BaseModel):
    count: int = Field(1, ge=1, description="How many.")
    due: date | None = None


class Invoice(BaseModel):
    first: Line = Field(description="The first.")
    lines: list[Line]


class Counts(BaseModel):
    by_name: dict[str, int]


class Folder(BaseModel):
    inside: list["Folder"]


class Disk(BaseModel):
    root: Folder


async def test_a_strict_schema_keeps_its_limits_as_words_and_still_fits_the_type(server):
    body = await sent(server, MESSAGES, response_schema=Invoice.model_json_schema())
    schema = body["output_config"]["format"]["schema"]
    line = {"count": 2, "due": None}
    jsonschema.validate({"first": line, "lines": [line]}, schema)
    assert schema["properties"]["first"] == {"$ref": "#/$defs/Line"}
    count = schema["$defs"]["Line"]["properties"]["count"]
    assert count == {"type": "integer", "description": 'How many. {"default": 1, "minimum": 1}'}


@pytest.mark.parametrize(("kind", "strict_for_openai"), [(Counts, False), (Disk, True)])
async def test_a_schema_that_cannot_be_enforced_is_still_asked_for(kind, strict_for_openai, server):
    schema = kind.model_json_schema()
    assert (await sent(server, RESPONSES, response_schema=schema))["text"]["format"]["strict"] == strict_for_openai
    body = await sent(server, MESSAGES, "anthropic", response_schema=schema)
    assert "output_config" not in body and json.dumps(schema) in body["system"][0]["text"]


async def test_a_model_says_whether_it_takes_a_schema():
    expected = {
        ("openai", "gpt-6.2-sol"): "with-tools",
        ("anthropic", "claude-sonnet-5-5"): "with-tools",
        ("anthropic", "claude-3-5-haiku"): "none",
        ("google", "gemini-2.5-pro"): "without-tools",
        ("llama.cpp", "any"): "without-tools",
        ("deepseek-official", "deepseek-flash"): "none",
        ("github-copilot", "claude-sonnet-5.5"): "none",
        ("together", "told"): "with-tools",
    }
    async with seam({"together": {"compat": {"structuredOutput": "with-tools"}}}) as llm:
        with llm.tree.lease() as gen:
            routes = gen.contributions(ROUTES)
    assert {(name, id): routes[name].model(id).structured_output for name, id in expected} == expected


CHOICES = {
    CHAT: (
        lambda body: body.get("tool_choice"),
        "none",
        "required",
        {"type": "function", "function": {"name": "read"}},
    ),
    RESPONSES: (lambda body: body.get("tool_choice"), "none", "required", {"type": "function", "name": "read"}),
    MESSAGES: (
        lambda body: body.get("tool_choice"),
        {"type": "none"},
        {"type": "any"},
        {"type": "tool", "name": "read"},
    ),
    GOOGLE: (
        lambda body: body.get("toolConfig", {}).get("functionCallingConfig"),
        {"mode": "NONE"},
        {"mode": "ANY"},
        {"mode": "ANY", "allowedFunctionNames": ["read"]},
    ),
    BEDROCK: (
        lambda body: body["toolConfig"].get("toolChoice") or body["additionalModelRequestFields"].get("tool_choice"),
        {"type": "none"},
        {"any": {}},
        {"tool": {"name": "read"}},
    ),
}


@pytest.mark.parametrize("api", APIS)
async def test_each_protocol_spells_a_choice_of_tool(api, server):
    find, *expected = CHOICES[api]
    choices = ("auto", "none", "required", READ)
    assert [find(await sent(server, api, tools=(READ, WRITE), tool_choice=c)) for c in choices] == [None, *expected]


@pytest.mark.parametrize(
    ("api", "provider", "model", "effort"),
    [
        (MESSAGES, "anthropic", "claude-sonnet-5-5", None),
        (MESSAGES, "anthropic", "claude-haiku-4-5", "low"),
        (CHAT, "deepseek", "deepseek-flash", None),
        (CHAT, "moonshotai", "kimi-k3", None),
    ],
)
async def test_a_model_that_refuses_to_be_forced_is_asked(api, provider, model, effort, server):
    body = await sent(server, api, provider, model, tools=(READ,), tool_choice=READ, reasoning_effort=effort)
    assert "tool_choice" not in body and "Reply by calling the tool read." in json.dumps(body)


def within(schema):
    return {"type": "object", "properties": {"a": schema}}


STRING, NUMBER = {"type": "string"}, {"type": "number"}
NOTHING = {"type": "object", "properties": {}}
ODD_SCHEMAS = [
    ({**OBJECT, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, OBJECT),
    ({"oneOf": [within(STRING), within(NUMBER)]}, within({"anyOf": [STRING, NUMBER]})),
    ({"allOf": [OBJECT, {"required": ["a"]}]}, {**OBJECT, "required": ["a"]}),
    ({"$ref": "#/$defs/In", "$defs": {"In": OBJECT}}, {**OBJECT, "$defs": {"In": OBJECT}}),
    ({"$ref": "#"}, NOTHING),
    ({}, NOTHING),
    ({"type": "object", "properties": [], "required": None}, NOTHING),
    ({"type": ["object", "null"], "required": ["a", "a"]}, {**within({}), "required": ["a"]}),
    (within({"type": "array"}), within({"type": "array", "items": {}})),
    (within({"type": "array", "items": [STRING]}), within({"type": "array", "items": {"anyOf": [STRING]}})),
    (within({"type": "String", "required": True, "enum": [], "description": None}), OBJECT),
    (within({"type": "any", "$ref": "#/$defs/Gone"}), within({})),
    (within({**NUMBER, "exclusiveMinimum": True}), within(NUMBER)),
    (within({**STRING, "pattern": r"^\p{L}+$"}), OBJECT),
    ({"type": "object", "properties": {"anyOf": STRING, "type": STRING}},) * 2,
    (Invoice.model_json_schema(),) * 2,
    (within({"type": ["string", "String"], "multipleOf": "2", "uniqueItems": "yes"}), within({"type": ["string"]})),
    (
        {**within({"anyOf": ["string", None]}), "$defs": {"x": None}},
        {**within({"anyOf": [STRING, {}]}), "$defs": {"x": {}}},
    ),
    (
        {"oneOf": [OBJECT, {"properties": {"b": {"$ref": "#/oneOf/0/properties/a"}}}]},
        {
            "type": "object",
            "properties": {"a": STRING, "b": {"$ref": "#/$defs/oneOf_0_properties_a"}},
            "$defs": {"oneOf_0_properties_a": STRING},
        },
    ),
]


def schemas_in(value):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from (
                [item] if key in ("parameters", "input_schema", "parametersJsonSchema", "json") else schemas_in(item)
            )
    elif isinstance(value, list):
        for item in value:
            yield from schemas_in(item)


@pytest.mark.parametrize("api", APIS)
async def test_a_schema_that_would_fail_the_request_is_reshaped(api, server):
    tools = tuple(ToolSpec(f"t{place}", "Odd.", odd) for place, (odd, _) in enumerate(ODD_SCHEMAS))
    found = list(schemas_in(await sent(server, api, tools=tools)))
    assert found == [expected for _, expected in ODD_SCHEMAS]
    for schema in found:
        jsonschema.Draft202012Validator.check_schema(schema)
    assert rb"{\"anyOf\": [{\"required\": [\"a\"]}" in server.seen[-1].raw  # what was taken out is said in words


async def test_a_tool_that_cannot_be_reshaped_is_left_out_by_name_once(server, caplog):
    odd = {"type": "object", "properties": {"filter[a]": STRING}}
    tools = (READ, ToolSpec("optional", "", odd), ToolSpec("needs_it", "", {**odd, "required": ["filter[a]"]}))
    server.will(saying(MESSAGES, "Hi"))
    async with at(server, MESSAGES) as llm:
        for _ in range(2):
            await llm.ask(model="claude-opus-5", tools=tools)
    assert list(schemas_in(server.seen[-1].body)) == [OBJECT, NOTHING]
    assert ["needs_it" in message and "filter[a]" in message for message in caplog.messages] == [True]
