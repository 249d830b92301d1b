"""One turn of LangGraph on PostgreSQL: fleet_langgraph.py MODEL_URL DATABASE_URL.

Its messages are in a `DeltaChannel`, which stores each once rather than the whole list at every step.
"""

import asyncio
import sys
from typing import Annotated, TypedDict

from fleet_pages import look
from langchain_openai import ChatOpenAI
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

model_url, database_url = sys.argv[1:]


def extended(messages, writes):
    return [*messages, *(message for write in writes for message in write)]


class State(TypedDict):
    messages: Annotated[list, DeltaChannel(extended)]


async def main():
    model = ChatOpenAI(model="m", base_url=f"{model_url}/v1", api_key="none").bind_tools([look])

    async def ask(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(State).add_node("model", ask).add_node("tools", ToolNode([look]))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    async with AsyncPostgresSaver.from_conn_string(database_url) as saver:
        await saver.setup()
        config = {"configurable": {"thread_id": "t"}, "recursion_limit": 100_000}
        state = await graph.compile(checkpointer=saver).ainvoke({"messages": [("user", "Look.")]}, config)
    assert state["messages"][-1].content == "Done."


asyncio.run(main())
