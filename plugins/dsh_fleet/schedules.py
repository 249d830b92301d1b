"""Row `tool-schedule`: prompts that the model sets for later. The log has each prompt, and Temporal its times."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any
from uuid import uuid4
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field

from dsh_agent.seam import Runner
from dsh_core import Context, plugin
from dsh_llm.seam import Json, Message
from dsh_sessions.seam import EventType, Fold, Session, SessionError, flush
from dsh_tools.seam import Invocation, ToolError, add_tool

from .temporal import DELIVERY_WORKFLOW, TEMPORAL, Settings, Temporal

if TYPE_CHECKING:
    from temporalio.client import Schedule, ScheduleHandle, ScheduleSpec

SET = EventType[Json]("schedule/set")
DELETED = EventType[Json]("schedule/deleted")
SCHEDULES = Fold(dict[str, Json], rewinds=False)
SCHEDULES.on(SET)(lambda schedules, data: schedules.update({data["id"]: data}))
SCHEDULES.on(DELETED)(lambda schedules, data: schedules.pop(data["id"], None))

_END_OF_SCHEDULES = datetime(2100, 1, 1, tzinfo=UTC).timestamp()
_LONGEST_INTERVAL = 366 * 24 * 3600
_NOT_REGISTERED = "never, since Temporal does not have it. Give its time again with schedule_update"


class Config(Settings):
    max_schedules: int = Field(20, ge=1, description="In one session.")
    min_interval_seconds: int = Field(60, ge=1, description="The least that every_seconds may be.")


class Daily(BaseModel):
    time: str = Field(pattern=r"^([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d)?$", description="HH:MM or HH:MM:SS")
    time_zone: str = Field(description="Such as Europe/Paris")


class Weekly(Daily):
    weekdays: list[Annotated[int, Field(ge=1, le=7)]] = Field(min_length=1, description="1 is Monday, 7 is Sunday")


class Cron(BaseModel):
    expression: str = Field(
        pattern=r"^ *[\w*,/-]+( +[\w*,/-]+){4} *$", description="Five fields. A day must match both of its fields"
    )
    time_zone: str


async def deliver(temporal: Temporal, runner: Runner, id: str, run: str) -> None:
    """Queue a schedule's prompt, unless it has been deleted or an earlier run still waits."""
    schedule = _own(runner.session).get(id)
    if not schedule:  # Temporal has outlived it, and would go on waking the session
        await unregister(temporal, runner.id, id)
        return
    if not any(waiting.startswith(f"{id}/") for waiting in runner.state.queue):
        message = Message.user(f"The schedule {schedule['title']!r} is due.\n\n{schedule['prompt']}")
        await runner.submit(replace(message, id=f"{id}/{run}"))
    if "at" in schedule["when"]:
        DELETED.append(runner.session, {"id": id})


async def unregister(temporal: Temporal, session_id: str, id: str) -> None:
    from temporalio.service import RPCError, RPCStatusCode

    async with temporal.calling() as client:
        try:
            await client.get_schedule_handle(_name(session_id, id)).delete()
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise


async def _register(temporal: Temporal, session_id: str, id: str, when: Json) -> str:
    """Create or replace the Temporal Schedule, and say when it runs next."""
    from temporalio.client import ScheduleAlreadyRunningError, ScheduleUpdate

    schedule = _schedule(temporal, session_id, id, when)
    async with temporal.calling() as client:
        handle = client.get_schedule_handle(_name(session_id, id))
        try:
            await client.create_schedule(handle.id, schedule)
        except ScheduleAlreadyRunningError:
            await handle.update(lambda _: ScheduleUpdate(schedule))
        upcoming = await _next_run(handle)
        if upcoming == "never" and "at" in when:
            await handle.trigger()  # its moment passed on the way. If it has run after all, `deliver` ignores this
            return "now"
        return upcoming


async def _next_run(handle: ScheduleHandle) -> str:
    """The log may have a schedule that Temporal lacks: it was imported, or its worker died between the two."""
    from temporalio.service import RPCError, RPCStatusCode

    try:
        upcoming = (await handle.describe()).info.next_action_times
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return _NOT_REGISTERED
    return upcoming[0].isoformat(timespec="seconds") if upcoming else "never"


def _name(session_id: str, id: str) -> str:
    return f"dsh/{session_id}/{id}"


def _schedule(temporal: Temporal, session_id: str, id: str, when: Json) -> Schedule:
    """While one delivery waits for a worker, Temporal skips the next, so missed runs come as one."""
    from temporalio.client import Schedule, ScheduleActionStartWorkflow

    start = ScheduleActionStartWorkflow(
        DELIVERY_WORKFLOW, args=[session_id, id], id=_name(session_id, id), task_queue=temporal.queue
    )
    return Schedule(start, _times(when))


def _times(when: Json) -> ScheduleSpec:
    from temporalio.client import ScheduleIntervalSpec, ScheduleSpec

    if "at" in when:
        at = datetime.fromisoformat(when["at"]).astimezone(UTC)
        return ScheduleSpec(cron_expressions=[f"{at.second} {at.minute} {at.hour} {at.day} {at.month} * {at.year}"])
    if seconds := when.get("every_seconds"):
        from_now = timedelta(seconds=int(time.time()) % seconds)
        return ScheduleSpec(intervals=[ScheduleIntervalSpec(timedelta(seconds=seconds), from_now)])
    [rule] = when.values()
    if not (expression := rule.get("expression")):
        hour, minute, second, *_ = map(int, f"{rule['time']}:0".split(":"))
        days = ",".join(str(day % 7) for day in rule.get("weekdays", ())) or "*"
        expression = f"{second} {minute} {hour} * * {days} *"
    return ScheduleSpec(cron_expressions=[expression], time_zone_name=rule["time_zone"])


def _when(config: Config, **rules: Any) -> Json | None:
    """The one rule that was given, checked and as it is logged."""
    given = {name: rule for name, rule in rules.items() if rule is not None}
    if len(given) > 1:
        raise ToolError(f"Give only one of {' and '.join(given)}.")
    for name, rule in given.items():
        if name == "every_seconds":
            if not config.min_interval_seconds <= rule <= _LONGEST_INTERVAL:
                raise ToolError(f"every_seconds must be at least {config.min_interval_seconds}, and at most a year.")
            return {name: rule}
        if name in ("at", "after_seconds"):
            return {"at": _moment(rule).isoformat()}
        try:
            ZoneInfo(rule.time_zone)
        except (KeyError, ValueError, OSError):
            raise ToolError(f"There is no time zone {rule.time_zone!r}. Give one such as Europe/Paris.") from None
        return {name: rule.model_dump()}
    return None


def _moment(given: datetime | int) -> datetime:
    if isinstance(given, datetime) and not given.tzinfo:
        raise ToolError("at needs its offset, as in 2031-05-04T09:00:00+02:00.")
    now = math.ceil(time.time())
    seconds = math.ceil(given.timestamp()) if isinstance(given, datetime) else now + given
    if not now < seconds < _END_OF_SCHEDULES:
        raise ToolError(f"Give a time in the future, before 2100. It is now {datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}.")
    return datetime.fromtimestamp(seconds, UTC)


def _own(session: Session) -> dict[str, Json]:
    """A fork's log has its original's schedules too, which do not run for it."""
    return {id: one for id, one in SCHEDULES.of(session).items() if one["session"] == session.info.id}


def _find(session: Session, id: str) -> Json:
    if id not in (own := _own(session)):
        raise ToolError(f"There is no schedule {id!r}. schedule_list shows them.")
    return own[id]


@plugin(inject=[TEMPORAL], config=Config)
def schedules(ctx: Context, config: Config) -> None:
    """Let the model send prompts to its own session later, once or again and again."""
    temporal = ctx[TEMPORAL]

    async def store(session: Session, schedule: Json, *, has_new_time: bool) -> str:
        """The log comes first, so that no run can find its prompt missing."""
        id, before = schedule["id"], _own(session).get(schedule["id"])
        if not schedule["prompt"].strip():
            raise ToolError("The prompt is empty. Say what you should be sent.")
        SET.append(session, schedule)
        await flush(session)
        if not has_new_time:
            return f"Schedule {id} is updated."
        try:
            upcoming = await _register(temporal, session.info.id, id, schedule["when"])
        except SessionError as error:
            session.append(SET if before else DELETED, before or {"id": id})
            raise ToolError(str(error)) from None
        return f"Schedule {id} is set. Its next run: {upcoming}."

    async def schedule_create(
        call: Invocation,
        title: str,
        prompt: Annotated[str, "What you will be sent"],
        after_seconds: int | None = None,
        at: datetime | None = None,
        every_seconds: int | None = None,
        daily: Daily | None = None,
        weekly: Weekly | None = None,
        cron: Cron | None = None,
    ) -> str:
        """Have a prompt sent to this conversation later. Say when with exactly one of the optional parameters."""
        session = call.caller.session
        repeating = {"every_seconds": every_seconds, "daily": daily, "weekly": weekly, "cron": cron}
        if not (when := _when(config, after_seconds=after_seconds, at=at, **repeating)):
            raise ToolError("Say when, with one of after_seconds, at, every_seconds, daily, weekly and cron.")
        if len(_own(session)) >= config.max_schedules:
            raise ToolError(f"This conversation has {config.max_schedules} schedules already. Delete one.")
        id = f"schedule-{uuid4().hex[:8]}"
        schedule = {"id": id, "session": session.info.id, "title": title, "prompt": prompt, "when": when}
        return await store(session, schedule, has_new_time=True)

    async def schedule_update(
        call: Invocation,
        id: str,
        title: str | None = None,
        prompt: str | None = None,
        after_seconds: int | None = None,
        at: datetime | None = None,
        every_seconds: int | None = None,
        daily: Daily | None = None,
        weekly: Weekly | None = None,
        cron: Cron | None = None,
    ) -> str:
        """Change a schedule. What you leave out stays as it is."""
        session = call.caller.session
        repeating = {"every_seconds": every_seconds, "daily": daily, "weekly": weekly, "cron": cron}
        when = _when(config, after_seconds=after_seconds, at=at, **repeating)
        changes = {key: value for key, value in {"title": title, "prompt": prompt, "when": when}.items() if value}
        return await store(session, {**_find(session, id), **changes}, has_new_time=bool(when))

    async def schedule_list(call: Invocation) -> list[Json]:
        """List this conversation's schedules."""
        session, listed = call.caller.session, list[Json]()
        try:
            async with temporal.calling() as client:
                for id, schedule in _own(session).items():
                    upcoming = await _next_run(client.get_schedule_handle(_name(session.info.id, id)))
                    shown = {key: schedule[key] for key in ("id", "title", "prompt", "when")}
                    listed.append({**shown, "next_run": upcoming})
        except SessionError as error:
            raise ToolError(str(error)) from None
        return listed

    async def schedule_delete(call: Invocation, id: str) -> str:
        """Delete a schedule."""
        session = call.caller.session
        _find(session, id)
        try:
            await unregister(temporal, session.info.id, id)
        except SessionError as error:
            raise ToolError(str(error)) from None
        DELETED.append(session, {"id": id})
        return f"Schedule {id} is deleted."

    for tool in (schedule_create, schedule_list, schedule_update, schedule_delete):
        add_tool(ctx, tool, kind="think", offered=lambda gen, caller: not caller.session.info.parent)
