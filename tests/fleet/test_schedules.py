import json
from datetime import datetime
from zoneinfo import ZoneInfo

import anyio
import pytest
from temporalio.client import Client
from temporalio.service import RPCError

from dsh_sessions.seam import flush
from tests.support.harness import logged, until
from tests.support.model_server import call


async def test_a_prompt_comes_later_with_no_client_asking(client, model, id):
    model.will(call("schedule_create", title="Tea", prompt="Pour the tea", after_seconds=1), "Set.", "Poured.")
    async with client.agent(id) as agent:
        await agent.run("Remind me")
        await until(agent, "assistant/message", 3)
        assert "Pour the tea" in model.requests[-1].texts()[-1] and logged(agent, "schedule/deleted")


async def test_a_schedule_is_temporals_and_can_be_changed_and_deleted(client, fleet, model, id):
    async def use(tool, **arguments):
        model.will(call(tool, **arguments), "Done.")
        await agent.run("Go")
        return model.requests[-1].results[-1]

    async with client.agent(id) as agent:
        weekly = {"time": "07:30", "time_zone": "Asia/Tokyo", "weekdays": [7]}
        said = await use("schedule_create", title="Plan", prompt="Plan the quince", weekly=weekly)
        upcoming = datetime.fromisoformat(said.rpartition(" ")[2].rstrip(".")).astimezone(ZoneInfo("Asia/Tokyo"))
        assert f"{upcoming:%A %H:%M}" == "Sunday 07:30"

        name = logged(agent, "schedule/set")[0]["id"]
        handle = (await Client.connect(fleet.env["TEMPORAL_ADDRESS"])).get_schedule_handle(f"dsh/{id}/{name}")
        assert b"quince" not in (await handle.describe()).raw_description.SerializeToString()

        assert "Error" in await use("schedule_update", id=name, cron={"expression": "61 * * * *", "time_zone": "UTC"})
        assert "Tokyo" in await use("schedule_list")
        await use("schedule_update", id=name, every_seconds=3600)
        assert (await handle.describe()).schedule.spec.intervals[0].every.total_seconds() == 3600

        await handle.delete()  # as if its worker had died before Temporal heard of it
        assert "Temporal does not have it" in await use("schedule_list")
        upcoming = (await use("schedule_update", id=name, every_seconds=3600)).rpartition(" ")[2].rstrip(".")
        assert json.loads(await use("schedule_list"))[0]["next_run"] == upcoming

        await use("schedule_delete", id=name)
        assert await use("schedule_list") == "[]"
        with pytest.raises(RPCError):
            await handle.describe()


async def test_a_schedule_repeats_until_the_log_no_longer_has_it(client, fleet, model, id):
    model.will(call("schedule_create", title="Tick", prompt="Tick", every_seconds=1), "Set.", *["Tock."] * 60)
    async with client.agent(id) as agent:
        await agent.run("Go")
        await until(agent, "turn/end", 3)
        name = logged(agent, "schedule/set")[0]["id"]
        handle = (await Client.connect(fleet.env["TEMPORAL_ADDRESS"])).get_schedule_handle(f"dsh/{id}/{name}")
        agent.session.append("schedule/deleted", {"id": name})
        await flush(agent.session)
        with anyio.fail_after(30), pytest.raises(RPCError, match=r"not found|already completed"):
            while await handle.describe():
                await anyio.sleep(0.1)
        await agent.drive()


async def test_a_bad_time_is_explained(client, model, id):
    faults = {
        "Say when": {},
        "only one": {"after_seconds": 5, "every_seconds": 60},
        "in the future": {"at": "2001-01-01T00:00:00Z"},
        "before 2100": {"after_seconds": 10**400},
        "at most a year": {"every_seconds": 10**20},
        "expression": {"cron": {"expression": "@every 1s # a b", "time_zone": "UTC"}},
        "prompt is empty": {"after_seconds": 5, "prompt": " "},
        "its offset": {"at": "2091-01-01T00:00:00"},
        "no time zone": {"daily": {"time": "09:00", "time_zone": "Mars/Olympus"}},
    }
    model.will(*(call("schedule_create", **{"title": "T", "prompt": "P", **given}) for given in faults.values()), "No.")
    await client.run("Go", id)
    assert all(fault in result for fault, result in zip(faults, model.requests[-1].results, strict=True))
