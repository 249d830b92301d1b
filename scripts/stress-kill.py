#!/usr/bin/env python
"""Kill a working `dsh` with SIGKILL at seeded random instants, and check each resume. Linux only.

A loopback model streams text and asks for shell commands without end, and they run in the real sandbox.
Each process resumes the session of the one killed before it. The seed fixes the replies and the delays.

With --continued the process is `stress_kill_worker.py`, which takes prompts and answers as it works, and carries on
the turn that the one before it left open.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from random import Random

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from dsh_agent.seam import AGENT_STATE
from dsh_sessions.lines import load
from tests.support.model_server import Call, Gate, ModelServer, Say, Think
from tests.support.parts import DSH

KILLS_PER_SESSION = 10
PATIENCE = 60


class Pause(Gate):
    """Notes when the text before it was sent, and holds the stream for a while."""

    def __init__(self, seconds, note):
        super().__init__()
        self.reached, self.seconds, self.note = self, seconds, note

    def set(self):
        self.note()
        threading.Timer(self.seconds, self.open).start()


def results_of(request):
    """Each call's result. Fails unless every call is answered, once, right after it is made."""
    results, waiting = {}, []
    for message in request.messages:
        content = message.get("content")
        blocks = content if isinstance(content, list) else []
        assert content or message.get("tool_calls"), f"an empty {message['role']} message"
        answers = [(block["tool_use_id"], block["content"]) for block in blocks if block["type"] == "tool_result"]
        if message["role"] == "tool":
            answers = [(message["tool_call_id"], content)]
        for id, result in answers:
            assert id in waiting and id not in results, f"a stray result for {id}"
            waiting.remove(id)
            results[id] = json.dumps(result)
        if message["role"] != "tool":
            assert not waiting, f"no result for {waiting}"
            calls = message.get("tool_calls") or [block for block in blocks if block["type"] == "tool_use"]
            waiting = [call["id"] for call in calls]
    assert not waiting and request.messages[-1]["role"] != "assistant", "the request ends with the model's own message"
    return results


def processes_in(folder):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with suppress(OSError):
            if link.readlink() == folder:
                found.append(link.parent.name)
    return found


class Trial:
    """One session, killed again and again."""

    def __init__(self, folder, seed, last_seconds):
        self.folder, self.project = folder, folder / "project"
        self.seed, self.last_seconds = seed, last_seconds
        self.project.mkdir()
        self.asked = threading.Event()
        self.faults = []
        self.results = {}
        self.sent = {}
        self.owed = set()
        self.tally = Counter()
        self.numbers = count()
        self.finish = False

    def reply(self, request):
        try:
            results = results_of(request)
            assert self.results.items() <= results.items(), "a completed step was lost or changed"
            said = "".join(request.texts("assistant"))
            assert not (lost := [word for word in self.owed if word not in said]), f"streamed text was lost: {lost}"
            self.results = results
        except AssertionError as fault:
            self.faults.append(fault)
        self.asked.set()
        return "Done." if self.finish else self.step()

    def step(self):
        number = next(self.numbers)
        random, sent, pieces = Random(f"{self.seed} {number}"), self.sent, [Think("Go on.")]
        for index in range(random.randint(1, 3)):
            word, stall = f"<{number}.{index}>", random.random() < 0.06
            pieces += [
                word,
                Pause(2 if stall else random.uniform(0, 0.02), lambda w=word: sent.update({w: time.time()})),
            ]
        for index in range(random.randint(1, 3)):
            id = f"call_{number}_{index}"
            rest = random.choice(["true", "sleep 0.05", "sleep 0.1", "setsid sleep 90 & sleep 0.05"])
            arguments = {"description": "Work", "command": f"echo {id} >> ran; {rest}; echo finished"}
            pieces.append(Call("bash", json.dumps(arguments), id))
        return Say(*pieces)

    def run(self, kills, api):
        random, start_up = Random(self.seed), 0.3
        with ModelServer(self.reply, record=False) as model:
            patch = model.patch(self.folder, {"id": "session-title", "disabled": True}, api=api, window=10**7)
            command = [DSH, "--profile", "headless", "--patch", patch, "--session-id", "s", "Go on."]
            options = {"cwd": self.project, "stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
            options["env"] = {**os.environ, "DSH_HOME": str(self.folder / "home"), "DSH_AGENTS_HOME": str(self.folder)}
            for _ in range(kills):
                self.asked.clear()
                self.sent, began = {}, time.time()
                with (self.folder / "stderr").open("w+") as errors:
                    process = subprocess.Popen(command, stderr=errors, **options)
                    try:
                        if random.random() < 0.15:  # while it starts, opens the log and repairs it
                            time.sleep(start_up * random.uniform(0.5, 1))
                        else:
                            while not self.asked.wait(0.1) and process.poll() is None:
                                assert time.time() < began + PATIENCE, "the resumed process made no request"
                            start_up = time.time() - began
                            time.sleep(random.uniform(0, 1.8))
                    finally:
                        killed = time.time()
                        process.kill()
                        code = process.wait()
                    assert code == -9, f"it ended by itself, with {code}: {Path(errors.name).read_text()}"
                self.after_kill(killed)
            self.finish = True
            done = subprocess.run(command, stderr=subprocess.PIPE, text=True, timeout=PATIENCE, **options)
            assert done.returncode == 0, done.stderr
        self.check_calls()
        return self.tally

    def after_kill(self, killed):
        self.owed = self.owed | {word for word, when in dict(self.sent).items() if when < killed - self.last_seconds}
        while left := processes_in(self.project):
            assert time.time() < killed + 10, f"processes were left behind: {left}"
            time.sleep(0.02)
        assert not self.faults, self.faults[0]
        self.tally["kills"] += 1

    def check_calls(self):
        assert not self.faults, self.faults[0]
        ran = Counter((self.project / "ran").read_text().split() if (self.project / "ran").exists() else ())
        for id, times in ran.items():
            assert times == 1, f"{id} ran {times} times"
            assert "did not run" not in self.results.get(id, "did not run"), f"{id} ran, and the model is not told so"
        for id, result in self.results.items():
            kind = "finished" if "finished" in result else "not started" if "did not run" in result else "interrupted"
            assert kind in result or kind == "not started", f"{id} failed: {result}"
            assert kind != "finished" or id in ran, f"{id} has a result and never ran"
            self.tally[f"calls {kind}"] += 1
        (log,) = self.folder.glob("home/sessions/*/s/events.jsonl")
        events = [json.loads(line) for line in log.read_bytes().splitlines()[1:]]
        assert [event["seq"] for event in events] == list(range(len(events))), "the log has a gap"
        self.tally["partial answers recovered"] += sum("interrupted" in event["data"] for event in events)


class ContinuedTrial:
    """One session whose turns are carried on after each kill. Whatever a worker had acknowledged must be in the log."""

    def __init__(self, folder, seed, last_seconds):
        self.folder, self.seed = folder, seed
        self.faults = []
        self.acknowledged = {"prompt": [], "option": [], "question": [], "answer": []}
        self.tally = Counter()
        self.numbers = count()

    def reply(self, request):
        try:
            results_of(request)
            prompt = request.texts()[-1]
            assert request.body["model"] == prompt, f"{prompt} lost the options that it came with"
        except AssertionError as fault:
            self.faults.append(fault)
        if prompt not in str(request.messages[-1]):  # it ends with results
            return Say("All", Pause(0.02, lambda: None), " done.")
        calls = [(name, f"call_{next(self.numbers)}") for name in ("work", "pay", "work")]
        return Say(*(Call(name, json.dumps({"id": id}), id) for name, id in calls))

    def run(self, kills, api):
        random = Random(self.seed)
        with ModelServer(self.reply, record=False) as model:
            worker = Path(__file__).with_name("stress_kill_worker.py")
            command = [sys.executable, worker, json.dumps(model.rows(api, 10**7))]
            options = {"cwd": self.folder, "env": {**os.environ, "DSH_HOME": str(self.folder / "home")}, "text": True}
            for number in range(kills):
                with subprocess.Popen([*command, str(number)], stdout=subprocess.PIPE, **options) as process:
                    lines = [process.stdout.readline() for _ in range(random.randint(1, 8))]
                    time.sleep(random.uniform(0, 0.05))
                    process.kill()
                    assert process.wait() == -9, "it ended by itself"
                    self.after_kill([*lines, *process.stdout])
            subprocess.run([*command, "finish"], check=True, stdout=subprocess.DEVNULL, timeout=PATIENCE, **options)
        self.check_turns()
        return self.tally

    def events(self):
        (log,) = self.folder.glob("home/sessions/*/s/events.jsonl")
        return load(log).events

    def after_kill(self, lines):
        for kind, value in (line.split() for line in lines if line.endswith("\n")):
            self.acknowledged[kind].append(value)
        events = self.events()
        state = AGENT_STATE.over(events)
        answered = {event.data["id"] for event in events if event.type == "question/answered"}
        assert answered >= set(self.acknowledged["answer"]), "an answer was lost"
        assert answered | state.questions.keys() >= set(self.acknowledged["question"]), "a question was lost"
        newest = max(map(int, self.acknowledged["option"]), default=0)
        assert state.options.get("maxTokens", 0) >= newest, "an option was lost"
        self.tally["kills"] += 1
        self.tally["with a question open"] += bool(state.questions)
        self.tally["with a turn open"] += bool(state.turn)

    def check_turns(self):
        assert not self.faults, self.faults[0]
        events = self.events()
        given = Counter(event.data["content"][0]["text"] for event in events if event.type == "user/message")
        assert set(given.values()) == {1} and given.keys() >= set(self.acknowledged["prompt"]), f"prompts: {given}"
        endings = [event.data["reason"]["kind"] for event in events if event.type == "turn/end"]
        assert endings == ["completed"] * len(given), f"{len(given)} prompts ended as {endings}"
        ran = Counter((self.folder / "ran").read_text().split())
        assert set(ran.values()) == {1}, f"a call ran twice: {ran.most_common(1)}"
        self.tally.update({"turns": len(endings), "calls": len(ran)})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2, help="sessions at once")
    parser.add_argument("--last-seconds", type=float, default=1, help="how much streamed text may be lost")
    parser.add_argument("--continued", action="store_true", help="carry each turn on, with prompts and questions")
    args = parser.parse_args()

    def session(number):
        kills = min(KILLS_PER_SESSION, args.kills - number * KILLS_PER_SESSION)
        with tempfile.TemporaryDirectory(prefix="dsh-kill-") as folder:
            kind = ContinuedTrial if args.continued else Trial
            trial = kind(Path(folder).resolve(), f"{args.seed}/{number}", args.last_seconds)
            try:
                return trial.run(kills, ("anthropic-messages", "openai-completions")[number % 2])
            except AssertionError as fault:
                print(f"seed {args.seed}, session {number}: {fault}", file=sys.stderr)
                return trial.tally + Counter(faults=1)

    with ThreadPoolExecutor(args.jobs) as pool:
        tally = sum(pool.map(session, range(-(-args.kills // KILLS_PER_SESSION))), Counter())
    print(json.dumps({"faults": 0, **tally}))
    return 1 if tally["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
