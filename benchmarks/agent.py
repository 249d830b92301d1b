"""The agent, beside the real DeepSeek Harness on one scripted loopback model."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator

from common import DSH, ROOT, WORKERS, Figure, npm_program, python

METHOD = """
The peer is DSH 0.2.1-rc.2, as the executable inside `deepseek-harness-sdk`, started without its Python launcher. Both
run their default profile with telemetry off, a used home folder and bubblewrap, and speak Messages to one scripted
model that answers at once. Runs alternate, and each figure is the median of seven. A step's overhead is the mean time
from one request to the next over 50 steps. The first request is its `system`, `tools` and `messages` as compact JSON.
A warm turn is the median of turns 6 to 35 of one session, through the official client. Resuming is CPU time from
opening the log to the end of one more turn, with compaction off. The 200 sessions each run three turns with a tool
step, in one process, while the model route, the prompt and the tools are rebuilt; there the model takes up to three
seconds to answer, and every answer is checked. Pi is 1.10.0, offline and with no extensions, on the same model.
"""
TARGETS = {
    "One-shot task, CPU": ("ms", 0.2),
    "One-shot task, wall time": ("ms", 0.3),
    "One-shot task, peak memory": ("MiB", 0.25),
    "First request": ("kB", 0.35),
    "Tool step: read": ("ms", 0.2),
    "Tool step: sandboxed shell": ("ms", 0.25),
    "Warm pooled turn": ("ms", 0.2),
}
BESIDE_PI = {"One-shot task, CPU": 0.6, "One-shot task, wall time": None, "One-shot task, peak memory": None}
# A network of its own keeps the peer on loopback.
PRIVATE = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--unshare-pid", "--proc", "/proc", "--die-with-parent"]


def work(script: str, *arguments: object) -> dict[str, list[float]]:
    command = [*PRIVATE, sys.executable, WORKERS / script, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env={"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT)}))


def figures() -> Iterator[Figure]:
    both = work("agent_processes.py", DSH, python("dsh-real"), npm_program("pi"))
    for name, (unit, target) in TARGETS.items():
        yield Figure(name, unit, both[name][0], "DSH", both[name][1], target)
    for name, target in BESIDE_PI.items():
        yield Figure(name, TARGETS[name][0], both[name][0], "Pi", both[name][2], target)
    own = work("agent_embedded.py")
    yield Figure("Resume 10,000 steps", "ms", own["resume"][0], "dsh at 1,000", own["resume"][1], 12)
    still, reloading, rate = own["crowd"]
    yield Figure(f"200 sessions, {rate:.1f} reloads a second", "ms", reloading, "dsh, no reloads", still)
