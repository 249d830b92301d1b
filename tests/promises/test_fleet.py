"""What a fleet of version 1 has left in its engines is taken up by every later release."""

import json
from pathlib import Path

import psycopg
import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from dsh_agent.harness import Harness
from dsh_fleet.workflows import DeliveryWorkflow, SessionWorkflow
from tests.fleet.conftest import id, new_fleet
from tests.support.harness import model, until, work

__all__ = ["id", "model", "new_fleet", "work"]

SAMPLES = Path(__file__).parent / "fleet_v1"


@pytest.mark.parametrize("name", ["session", "delivery"])
async def test_a_workflows_history_replays(name):
    history = WorkflowHistory.from_json("dsh/sample", (SAMPLES / f"{name}.json").read_text())
    replayer = Replayer(workflows=[SessionWorkflow, DeliveryWorkflow], workflow_runner=UnsandboxedWorkflowRunner())
    assert (await replayer.replay_workflow(history)).replay_failure is None


async def test_a_request_that_was_waiting_is_carried_out(new_fleet, model, work, id):
    fleet = new_fleet()
    fleet.start().ready()
    model.will("Taken up.")
    message = {"id": "m1", "role": "user", "content": [{"type": "text", "text": "Stored"}], "source": {"kind": "user"}}
    options = {"cwd": str(work), "plan": False, "attended": False, "maxTokens": 77}
    request = json.dumps({"message": message, "steer": False, "session": options, "prompt": {}})
    async with Harness.open("bare", "fleet") as client, client.agent(id) as agent:
        with psycopg.connect(fleet.env["DSH_POSTGRES_URL"]) as connection:
            adding = "INSERT INTO dsh.fleet_requests (session, id, kind, data) VALUES (%s, 'm1', 'submit', %s)"
            connection.execute(adding, [id, request])
        agent.wake()
        await until(agent, "turn/end")
    assert model.requests[0].texts() == ["Stored"] and 77 in model.requests[0].body.values()
