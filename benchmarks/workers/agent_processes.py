"""Run dsh, DSH and Pi in turn, as whole processes. Prints {figure: [ours, DSH's, Pi's]}.

agent_processes.py DSH SDK_PYTHON PI
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median
from time import perf_counter

from tests.support.model_server import ModelServer, call

RUNS, STEPS = 7, 50
WARM_TURNS = """
import statistics, sys, time
from deepseek_harness import DeepSeekHarness
with DeepSeekHarness(dsh_bin=sys.argv[1]) as harness:
    session, times = harness.start_session(), []
    for turn in range(35):
        began = time.perf_counter()
        assert session.run(f"Turn {turn}.").final_response == "Done."
        times.append(time.perf_counter() - began)
print(statistics.median(times[5:]))
"""


class Subject:
    def __init__(self, program: str, folder: Path, model: ModelServer) -> None:
        self.program, self.model, self.work = program, model, folder / "work"
        self.work.mkdir(parents=True)
        for step in range(STEPS):
            (self.work / f"{step}.txt").write_text(f"marker {step}\n" * 20)
        homes = {"HOME": str(folder), "DSH_HOME": str(folder / ".dsh")}
        self.env = {"PATH": os.environ["PATH"], "DSH_TELEMETRY_DISABLED": "1", **homes, **model.env}

    def script(self, calls: list) -> list:
        """Have the model make the calls and finish. Gives the list that fills with (time, request)."""
        seen = []

        def reply(request):
            if not request.tools:
                return "A title"
            seen.append((perf_counter(), request))
            return calls[len(seen) - 1] if len(seen) <= len(calls) else "Done."

        self.model.reply = reply
        return seen

    @property
    def command(self) -> list[str]:
        return [self.program, "--profile", "headless", "Go."]

    def run(self) -> dict[str, float]:
        began = perf_counter()
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(self.command, cwd=self.work, env=self.env, **pipes) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0 and output.endswith(b"Done.\n"), (self.program, status, output)
        return {
            "One-shot task, wall time": (perf_counter() - began) * 1e3,
            "One-shot task, CPU": (usage.ru_utime + usage.ru_stime) * 1e3,
            "One-shot task, peak memory": usage.ru_maxrss / 1024,
        }

    def one_shot(self) -> dict[str, float]:
        seen = self.script([])
        costs = self.run()
        parts = [seen[0][1].body[name] for name in ("system", "tools", "messages")]
        return costs | {"First request": len(json.dumps(parts, separators=(",", ":"))) / 1000}

    def steps(self) -> dict[str, float]:
        times = {}
        for name, make in {
            "read": lambda step: call("read", file_path=f"{step}.txt"),
            "sandboxed shell": lambda step: call("bash", description="Print", command=f"echo marker {step}"),
        }.items():
            seen = self.script([make(step) for step in range(STEPS)])
            self.run()
            assert [f"marker {step}" in text for step, text in enumerate(seen[-1][1].results)] == [True] * STEPS
            times[f"Tool step: {name}"] = (seen[-1][0] - seen[0][0]) / STEPS * 1e3
        return times

    def warm(self) -> dict[str, float]:
        self.script([])
        output = subprocess.check_output([SDK, "-c", WARM_TURNS, self.program], cwd=self.work, env=self.env)
        return {"Warm pooled turn": float(output) * 1e3}


class Pi(Subject):
    def __init__(self, program: str, folder: Path, model: ModelServer) -> None:
        super().__init__(program, folder, model)
        provider = {"api": "anthropic-messages", "baseUrl": model.url, "apiKey": "unused", "models": [{"id": "m"}]}
        (folder / ".pi" / "agent").mkdir(parents=True)
        (folder / ".pi" / "agent" / "models.json").write_text(json.dumps({"providers": {"mock": provider}}))

    @property
    def command(self) -> list[str]:
        return [self.program, "--offline", "-ne", "--provider", "mock", "--model", "m", "-p", "Go."]


OURS, SDK, PI = sys.argv[1:]
locate = "from deepseek_harness_runtime import bundled_runtime_path as path; print(path())"
programs = [OURS, subprocess.check_output([SDK, "-c", locate], text=True).strip()]
samples = defaultdict(lambda: ([], [], []))
with tempfile.TemporaryDirectory() as root, ModelServer(record=False) as server:
    subjects = [Subject(program, Path(root, str(index)), server) for index, program in enumerate(programs)]
    everyone = [*subjects, Pi(PI, Path(root, "pi"), server)]
    for subject in everyone:
        subject.one_shot()
    # One-shot runs go first: a child's peak memory starts from this process's, which later grows.
    for job in (Subject.one_shot, Subject.steps, Subject.warm):
        for _ in range(RUNS):
            for index, subject in enumerate(everyone if job is Subject.one_shot else subjects):
                for name, value in job(subject).items():
                    samples[name][index].append(value)
print(json.dumps({name: [median(side) for side in sides if side] for name, sides in samples.items()}))
