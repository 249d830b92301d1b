"""One turn of pydantic-ai on Temporal: fleet_pydantic_ai.py MODEL_URL TEMPORAL_ADDRESS FOLDER.

Large payloads go to files in FOLDER, by Temporal's external storage, which pydantic-ai advises for long runs.
"""

import asyncio
import sys
from hashlib import sha256
from pathlib import Path

from fleet_pages import look
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, PydanticAIWorkflow, TemporalDurability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import DataConverter, ExternalStorage, StorageDriver, StorageDriverClaim
from temporalio.worker import Worker

model_url, address, folder = sys.argv[1:]
model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=f"{model_url}/v1", api_key="none"))
agent = Agent(model, name="looker", tools=[look], capabilities=[TemporalDurability()])


class Files(StorageDriver):
    def name(self):
        return "files"

    async def store(self, context, payloads):
        claims = []
        for payload in payloads:
            data = payload.SerializeToString()
            Path(folder, key := sha256(data).hexdigest()).write_bytes(data)
            claims.append(StorageDriverClaim(claim_data={"key": key}))
        return claims

    async def retrieve(self, context, claims):
        return [Payload.FromString(Path(folder, claim.claim_data["key"]).read_bytes()) for claim in claims]


@workflow.defn(sandboxed=False)
class Turn(PydanticAIWorkflow):
    __pydantic_ai_agents__ = [agent]

    @workflow.run
    async def run(self) -> str:
        return (await agent.run("Look.", usage_limits=UsageLimits(request_limit=None))).output


async def main():
    converter = DataConverter(external_storage=ExternalStorage(drivers=[Files()], payload_size_threshold=32_000))
    client = await Client.connect(address, data_converter=converter, plugins=[PydanticAIPlugin()])
    async with Worker(client, task_queue="peer", workflows=[Turn]):
        assert await client.execute_workflow(Turn.run, id="peer", task_queue="peer") == "Done."


asyncio.run(main())
