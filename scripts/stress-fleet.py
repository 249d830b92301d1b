#!/usr/bin/env python
"""Run sessions on a real fleet while its workers are killed and frozen, its engines restart and its code changes.

Then check the logs against what the clients, the model and the tools saw. The seed fixes the order of the faults and
the shape of each turn. It needs PostgreSQL's and Temporal's programs on PATH, and starts both on loopback.
"""

import argparse
import json
import logging
import os
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from random import Random

import anyio
from anyio.to_thread import run_sync

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from dsh_agent.harness import Approver, Harness, Options
from dsh_llm.seam import Message
from dsh_sessions.seam import SESSIONS, History, SessionError
from tests.support.engines import Postgres, Temporal
from tests.support.fleet import Fleet
from tests.support.model_server import ModelServer, Say, call

FAULTS = ("kill", "freeze", "drain", "postgres", "temporal", "recompose")
PROMPTS = 2
FROZEN_SECONDS = 12
"""Long enough for Temporal to give the worker's sessions to another."""
TAKEOVER_SECONDS = 15
TOOLS = """\
import os

import anyio

from dsh_core import plugin
from dsh_tools.seam import Invocation, add_tool

async def mark(call: Invocation) -> str:
    with open({ledger!r}, "a") as ledger:
        ledger.write(f"{{call.call_id}} {{os.getpid()}}\\n")
    await anyio.sleep(0.4)
    return "Marked by version {version}."

@plugin
def tools(ctx):
    add_tool(ctx, mark, parallel=True)
    add_tool(ctx, mark, name="mark_if_allowed", confirm="It leaves a mark.")
"""


def unanswered_or_stray(messages):
    """What is wrong with a history, given as (role, ids of its calls or of the call that it answers)."""
    waiting = []
    for role, ids in messages:
        if role == "tool" and ids[0] not in waiting:
            return f"a stray result for {ids[0]}"
        if role != "tool" and waiting:
            break
        waiting = [id for id in waiting if id not in ids] if role == "tool" else list(ids)
    return f"no result for {waiting}" if waiting else None


class Trial:
    def __init__(self, folder, seed):
        self.folder, self.seed = folder, seed
        self.ledger = folder / "ledger"
        self.ledger.touch()
        self.version = 0
        self.problems = []
        self.tally = Counter()
        self.accepted = defaultdict(list)
        """By session, the ids of its accepted prompts."""
        self.seen = {}
        """By session, the events that its client was shown."""
        self.results_sent = set()
        """The calls whose results the model was sent, which the store had acknowledged."""
        self.kills = []

    # The model and the tools

    def reply(self, request):
        def ids(message):
            return [message["tool_call_id"]] if message["role"] == "tool" else [c["id"] for c in calls(message)]

        def calls(message):
            return message.get("tool_calls") or ()

        messages = request.messages
        if fault := unanswered_or_stray((message["role"], ids(message)) for message in messages):
            self.problems.append(f"The model was sent {fault}.")
        self.results_sent.update(message["tool_call_id"] for message in messages if message["role"] == "tool")
        asked = max(at for at, message in enumerate(messages) if "Prompt " in str(message.get("content")))
        prompt, step = request.texts()[-1], sum(bool(calls(message)) for message in messages[asked:])
        if step >= Random(f"{self.seed} {prompt}").randint(2, 5):
            return Say("All ", "marked.")
        shape = Random(f"{self.seed} {prompt} {step}").choice([["mark"]] * 4 + [["mark", "mark"], ["mark_if_allowed"]])
        return Say("Marking.", *map(call, shape))

    def rows(self, model):
        self.version += 1
        tools = self.folder / "tools.py"
        tools.write_text(TOOLS.format(ledger=str(self.ledger), version=self.version))
        loop = {"id": "agent-loop", "config": {"maxSteps": 100 + self.version}}
        return [*model.rows(), loop, {"id": "marks", "name": f"{tools}:tools"}]

    def marks(self):
        return [line.split() for line in self.ledger.read_text().splitlines()]

    # The clients

    async def converse(self, harness, id):
        options = Options(self.folder / "work", answerer=Approver(lambda request: True))
        async with harness.agent(id, options) as agent:
            self.seen[id] = agent.session.events
            for number in range(PROMPTS):
                message = Message.user(f"Prompt {number} of {id}")
                while not await self.is_accepted(agent, message):
                    await anyio.sleep(1)
                self.accepted[id].append(message.id)
                result = await agent.run(message)
                if (result.reason, result.text) != ("completed", "All marked."):
                    self.problems.append(f"{id}: a client was told {result.reason}: {result.error or result.text}")

    async def is_accepted(self, agent, message):
        try:
            await agent.submit(message)
        except SessionError as error:
            self.tally["prompts refused while an engine was down"] += 1
            if "Temporal" not in str(error) and "PostgreSQL" not in str(error):
                self.problems.append(f"A refusal names no engine: {error}")
            return False
        return True

    # The faults

    async def worker_in_a_call(self, fleet):
        before = len(self.marks())
        alive = {str(worker.process.pid): worker for worker in fleet.workers if worker.process.poll() is None}
        while len(marks := self.marks()) == before or marks[-1][1] not in alive:
            await anyio.sleep(0.02)
        return alive[marks[-1][1]]

    async def inflict(self, fault, fleet, engines, model):
        victim = await self.worker_in_a_call(fleet)
        self.tally[f"faults: {fault}"] += 1
        match fault:
            case "kill":
                victim.kill()
                self.kills.append((time.time(), victim))
                await run_sync(fleet.start().ready)
                await anyio.sleep(max(0, self.kills[-1][0] + FROZEN_SECONDS - time.time()))  # so that it is timed alone
            case "freeze":
                victim.process.send_signal(signal.SIGSTOP)
                await anyio.sleep(FROZEN_SECONDS)
                victim.process.send_signal(signal.SIGCONT)
            case "drain":
                victim.process.terminate()
                await run_sync(fleet.start().ready)
                if code := await run_sync(victim.process.wait):
                    self.problems.append(f"A drained worker exited with {code}.")
            case "recompose":
                fleet.compose(self.rows(model))
                for worker in fleet.workers:
                    worker.process.send_signal(signal.SIGHUP)
            case _:
                await run_sync(lambda: engines[fault].stop(crash=True))
                await anyio.sleep(2)
                await run_sync(engines[fault].start)

    # The checks

    def check(self, logs):
        started, answered = Counter(), set()
        for id, events in logs.items():
            self.problems += [f"{id}: {problem}" for problem in self.problems_of(id, events)]
            started.update(event.data["callId"] for event in events if event.type == "tool/call")
            results = [event.data for event in events if event.type == "tool/result"]
            answered.update(result["message"]["toolCallId"] for result in results)
            self.tally["calls whose outcome is unknown"] += sum("error" in result for result in results)
        ran = Counter(id for id, _ in self.marks())
        self.problems += [f"The call {id} ran {count} times." for id, count in ran.items() if count > 1]
        self.problems += [f"The call {id} ran, and is logged {started[id]} times." for id in ran if started[id] != 1]
        self.problems += [f"The model saw a result of {id} that is lost." for id in self.results_sent - answered]
        steps = [event.data for events in logs.values() for event in events if event.type == "step/start"]
        compositions = {step["composition"] for step in steps}
        if len(compositions) < 2:
            self.problems.append("No step ran on a changed composition.")
        self.tally.update(sessions=len(logs), steps=len(steps), calls=len(ran), compositions=len(compositions))
        self.tally["workers that ran a step"] = len({step["worker"] for step in steps})

    def problems_of(self, id, events):
        if [event.seq for event in events] != list(range(len(events))):
            yield "its events are not numbered in one line"
        if list(self.seen[id]) != list(events[: len(self.seen[id])]):
            yield "its client was shown events that the log does not have"
        starts = [event.data for event in events if event.type == "turn/start"]
        if [start.get("messageId") for start in starts] != self.accepted[id]:
            yield "its turns are not its accepted prompts, once each and in order"
        bounds = [(event.type, event.data["turn"]) for event in events if event.type in ("turn/start", "turn/end")]
        if bounds != [(type, start["turn"]) for start in starts for type in ("turn/start", "turn/end")]:
            yield f"a turn does not have exactly one end: {bounds}"
        steps = [(event.data["turn"], event.data["step"]) for event in events if event.type == "step/start"]
        if steps != sorted(set(steps)):
            yield f"two workers took the same step: {steps}"
        logged = filter(None, map(History.message, events))  # as it was written, with nothing that `History` repairs
        if fault := unanswered_or_stray(
            (m.role, [m.tool_call_id] if m.role == "tool" else [one.id for one in m.tool_calls]) for m in logged
        ):
            yield f"its history has {fault}"
        self.tally["turns"] += len(starts)

    def takeovers(self, logs):
        """For each turn that a killed worker was in, the seconds until its next step."""
        for killed_at, victim in self.kills:
            for events in logs.values():
                marks = [event for event in events if event.type in ("step/start", "turn/end", "fleet/waiting")]
                before = [event for event in marks if event.time <= killed_at * 1000]
                if before and before[-1].type == "step/start" and victim.ran(before[-1].data):
                    yield marks[len(before)].time / 1000 - killed_at


async def run(args, trial, engines, model, fleet):
    random = Random(args.seed)
    faults = [fault for _ in range(args.rounds) for fault in random.sample(FAULTS, len(FAULTS))]
    ids = [f"s{number}" for number in range(args.sessions)]
    waves = len(faults) + 1
    async with Harness.open("bare", "fleet") as harness:
        with anyio.move_on_after(args.timeout) as patience:
            async with anyio.create_task_group() as clients:
                for wave in range(waves):
                    for id in ids[wave::waves]:
                        clients.start_soon(trial.converse, harness, id)
                    if wave < len(faults):
                        await trial.inflict(faults[wave], fleet, engines, model)
        if patience.cancelled_caught:
            trial.problems.append(f"Some turns had not ended after {args.timeout} s.")
        with harness.tree.lease() as gen:
            logs = {id: await gen[SESSIONS].read(id) for id in trial.seen}
    trial.check(logs)
    return max(trial.takeovers(logs), default=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=200)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=2, help="how often each kind of fault comes")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=900, help="seconds")
    args = parser.parse_args()
    if args.sessions <= args.rounds * len(FAULTS):
        parser.error(f"each fault needs a session to strike, so give more than {args.rounds * len(FAULTS)}")
    logging.getLogger("dsh").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as temporary, Postgres() as postgres, Temporal() as temporal:
        trial = Trial(folder := Path(temporary), args.seed)
        (folder / "work").mkdir()
        with (
            ModelServer(trial.reply, record=False) as model,
            Fleet(folder, postgres.new_database(), temporal.address, trial.rows(model)) as fleet,
        ):
            for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
                del os.environ[name]
            os.environ.update(fleet.env, DSH_HOME=str(fleet.home))
            for worker in [fleet.start() for _ in range(args.workers)]:
                worker.ready()
            slowest = anyio.run(run, args, trial, {"postgres": postgres, "temporal": temporal}, model, fleet)
            if trial.problems:
                print(*(worker.said for worker in fleet.workers), *trial.problems, sep="\n", file=sys.stderr)
    takeover = {"slowest takeover": slowest and round(slowest, 1), "takeover target": TAKEOVER_SECONDS}
    print(json.dumps({**dict(sorted(trial.tally.items())), **takeover, "problems": len(trial.problems)}, indent=1))
    return bool(trial.problems)


if __name__ == "__main__":
    sys.exit(main())
