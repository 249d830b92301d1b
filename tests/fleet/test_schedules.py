import json
import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from temporalio.client import Client, ScheduleBackfill, ScheduleOverlapPolicy
from temporalio.service import RPCError

from dsh_sessions.seam import flush
from tests.support.harness import logged, running, until
from tests.support.model_server import Gate, Say, call


async def handle_of(fleet, agent):
    """Temporal's side of the first schedule that *agent* has set."""
    name = logged(agent, "schedule/set")[0]["id"]
    return (await Client.connect(fleet.env["TEMPORAL_ADDRESS"])).get_schedule_handle(f"dsh/{agent.id}/{name}")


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
        time = f"{datetime.now(ZoneInfo('Asia/Tokyo')) + timedelta(hours=12):%H}:30"  # never due during the test
        weekly = {"time": time, "time_zone": "Asia/Tokyo", "weekdays": [7]}
        said = await use("schedule_create", title="Plan", prompt="Plan the quince", weekly=weekly)
        upcoming = datetime.fromisoformat(said.rpartition(" ")[2].rstrip(".")).astimezone(ZoneInfo("Asia/Tokyo"))
        assert f"{upcoming:%A %H:%M}" == f"Sunday {time}"

        name, handle = logged(agent, "schedule/set")[0]["id"], await handle_of(fleet, agent)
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
        agent.session.append("schedule/deleted", {"id": logged(agent, "schedule/set")[0]["id"]})
        await flush(agent.session)
        types = [event.type for event in agent.session.events]
        earlier = types[: types.index("schedule/deleted")].count("fleet/receipt")
        await until(agent, "fleet/receipt", earlier + 2)  # that of the deletion, and that of the next run
        with pytest.raises(RPCError, match=r"not found|already completed"):
            await (await handle_of(fleet, agent)).describe()
        await agent.drive()


async def test_missed_runs_come_as_one(client, fleet, model, id):
    busy = Gate()
    model.will(call("schedule_create", title="T", prompt="Tick", every_seconds=3600), Say("Set.", busy), "Tock.")
    async with client.agent(id) as agent:
        async with running(agent, "Go"):
            await busy.arrival()
            await until(agent, "schedule/set")
            handle, receipts = await handle_of(fleet, agent), len(logged(agent, "fleet/receipt"))
            now = datetime.now(UTC)
            await handle.backfill(ScheduleBackfill(now - timedelta(hours=5.5), now - timedelta(hours=0.5)))
            await until(agent, "fleet/receipt", receipts + 1)
            caught_up = (await handle.describe()).info  # as after five hours in which Temporal was down
            assert (caught_up.num_actions, caught_up.num_actions_skipped_overlap) == (1, 4)

            await handle.trigger(overlap=ScheduleOverlapPolicy.ALLOW_ALL)  # while that run still waits for its turn
            await until(agent, "fleet/receipt", receipts + 2)
            assert len(agent.state.queue) == 1
            busy.open()
        await agent.drive()
        await handle.delete()
        assert len(logged(agent, "turn/end")) == 2 and model.requests[-1].texts()[-1].endswith("Tick")


async def test_a_subagent_is_neither_offered_schedules_nor_allowed_one(client, model, id):
    making = call("schedule_create", title="Tea", prompt="Pour the tea", after_seconds=3600)
    model.will(call("subagent", description="Plan", prompt="Set a reminder"), making, "I cannot.", "Done.")
    assert (await client.run("Go", id)).text == "Done."
    parent, child, refused, _ = model.requests
    assert "schedule_create" in parent.tools and not [name for name in child.tools if name.startswith("schedule")]
    assert re.search("Error.*schedule_create", refused.results[0])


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
