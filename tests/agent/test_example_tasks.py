"""Three tasks that pydantic-ai's manual uses as examples, done with dsh: bank support, the weather, and writing SQL."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass

from pydantic import BaseModel, Field

from dsh_agent.harness import Harness, Limits
from dsh_agent.sync import SyncHarness
from dsh_tools.seam import Deps, ToolError
from tests.support.harness import model
from tests.support.local_model import granite
from tests.support.model_server import Say, call

__all__ = ["granite", "model"]


@dataclass
class Customer:
    name: str
    cents: int


class Support(BaseModel):
    balance: float = Field(description="In dollars")
    freeze_card: bool


def test_bank_support_on_a_real_model(granite):
    looked_up = []

    def get_balance(customer: Deps[Customer]) -> str:
        """Get the balance of the customer's account."""
        looked_up.append(customer.name)
        return f"${customer.cents / 100:.2f}"

    rows = [
        {"id": "llm-providers", "config": {"providers": {"llama.cpp": {"baseURL": f"{granite}/v1"}}}},
        {"id": "agent-default-model", "config": {"provider": "llama.cpp", "model": "granite", "temperature": 0}},
        {"id": "agent-default-model", "config": {"maxTokens": 50}},
    ]
    with SyncHarness.open("bare", rows) as harness:
        result = harness.run(
            "What is my balance?",
            output=Support,
            tools=[get_balance],
            deps=Customer("Ada", 73125),
            instructions="You are a bank's support agent. Look facts up before you answer.",
            limits=Limits(steps=5),
        )
    assert (looked_up[:1], result.output.balance) == (["Ada"], 731.25)


class Place(BaseModel):
    north: float
    east: float


async def test_the_weather_in_two_towns_takes_a_chain_of_tools(model):
    async def locate(town: str, atlas: Deps[dict]) -> Place:
        """Where a town is."""
        if town not in atlas:
            raise ToolError(f"The towns are {', '.join(atlas)}.")
        return atlas[town]

    async def forecast(place: Place) -> dict:
        """The weather at a place."""
        return {"celsius": 70 - place.north}

    atlas = {"Oslo": Place(north=60, east=11), "Rome": Place(north=42, east=12)}
    model.will(
        Say(call("locate", town="Oslo"), call("locate", town="Roma")),
        call("locate", town="Rome"),
        Say(*(call("forecast", place=place.model_dump()) for place in atlas.values())),
        "Cool in Oslo, warm in Rome.",
    )
    async with Harness.open("bare", model.rows()) as harness:
        result = await harness.run("The weather in Oslo and Rome?", tools=[locate, forecast], deps=atlas)

    assert result.output == "Cool in Oslo, warm in Rome."
    assert model.requests[-1].results == [
        '{"north": 60.0, "east": 11.0}',
        "Error: The towns are Oslo, Rome.",
        '{"north": 42.0, "east": 12.0}',
        '{"celsius": 10.0}',
        '{"celsius": 28.0}',
    ]
    assert list(model.requests[0].body["tools"][0]["function"]["parameters"]["properties"]) == ["town"]


class Query(BaseModel):
    sql: str


class Unclear(BaseModel):
    question: str


async def test_sql_that_the_database_rejects_goes_back_to_the_model(model):
    async def runs(answer: Query | Unclear):
        if isinstance(answer, Query):
            try:
                database.execute(f"EXPLAIN {answer.sql}")
            except sqlite3.Error as error:
                raise ValueError(error) from error

    queries = "SELECT * FROM log WHERE level = 'error'", "SELECT * FROM logs WHERE level = 'error'"
    model.will(*(call("final_result", value={"sql": sql}) for sql in queries))
    model.will(call("final_result", value={"question": "Which stuff?"}))
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(schema := "CREATE TABLE logs (level, message)")
        async with Harness.open("bare", model.rows()) as harness:
            errors, stuff = [
                await harness.run(prompt, output=Query | Unclear, check=runs, instructions=f"Write SQL for: {schema}")
                for prompt in ("Show the errors", "Show stuff")
            ]
    assert (errors.output, stuff.output) == (Query(sql=queries[1]), Unclear(question="Which stuff?"))
    assert "no such table: log" in model.requests[1].results[0]
