"""The kernel, beside cordis, cordis-python and pluggy."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from statistics import median
from time import monotonic

from common import PEERS, WORKERS, Figure, node, python

METHOD = """
Each figure is the median of five fresh processes, or one where that takes over five seconds. A peer's mount is stopped
after 60 s. Every plugin provides a service, adds a listener and registers an effect; in a chain it also injects the one
before. From YAML, dsh also parses the file and imports the plugins, while cordis still mounts from code. Replacing
includes disposing of the old instance. The look-up for the peers is an injected service read from a plugin's context.
pluggy's waterfall is ten hook wrappers around one implementation. Both watchers run on their default settings, which
for cordis include a 100 ms debounce. The FastAPI rows are CPU time, for apps that are called directly and in turn, with
no server; each is the median of 500 batches of 20 requests.
"""
SVCS = "svcs==26.2.0"
LIMIT = 60
SCALE = {"ms": 1e3, "µs": 1e6}


@cache
def seconds(who: str, job: str, count: int) -> float:
    if who == "cordis":
        command = node("kernel_cordis.mjs")
    elif who == "cordis-python":
        command = [python("py"), WORKERS / "kernel_cordis_py.py"]
    else:
        command = [sys.executable, WORKERS / "kernel_dsh.py"]
    times: list[float] = []
    began = monotonic()
    while len(times) < 5 and (len(times) != 1 or monotonic() - began < 5):
        with tempfile.TemporaryDirectory() as folder:
            try:
                limit = LIMIT if job in ("mount", "chain") else None  # the others mount first, untimed
                output = subprocess.check_output([*command, job, str(count)], cwd=folder, timeout=limit)
            except subprocess.TimeoutExpired:
                return LIMIT
        times.append(float(output.split()[-1]))
    return median(times)


def beside(work: str, unit: str, job: str, count: int, peer: str, target: float | None, as_job: str = "") -> Figure:
    ours, theirs = seconds("dsh", job, count), seconds(peer, as_job or job, count)
    return Figure(work, unit, ours * SCALE[unit], peer, theirs * SCALE[unit], target, theirs == LIMIT)


def fastapi_figures() -> Iterator[Figure]:
    folder = PEERS / "svcs"  # beside this environment, so that all three apps run on one FastAPI
    if not folder.exists():
        subprocess.run(["uv", "pip", "install", "-q", "-p", sys.executable, "--target", folder, SVCS], check=True)
    command = [sys.executable, WORKERS / "kernel_asgi.py", "500"]
    cpu = json.loads(subprocess.check_output(command, env={**os.environ, "PYTHONPATH": str(folder)}))
    work, ours = "A FastAPI request with a lease and one service", cpu["dsh"] * 1e6
    yield Figure(work, "µs", ours, "a constant in Depends", cpu["constant"] * 1e6, 1.05)
    yield Figure(work, "µs", ours, "svcs", cpu["svcs"] * 1e6, 1)


def figures() -> Iterator[Figure]:
    yield beside("Mount 1,000 plugins from YAML", "ms", "mount_yaml", 1000, "cordis", None, "mount")
    for work, unit, job, count, target in [
        ("Mount 1,000 plugins", "ms", "mount", 1000, 0.1),
        ("Replace one leaf among 10,000", "ms", "replace", 10_000, 0.1),
        ("Lease, look up, release", "µs", "lookup", 10, 1),
    ]:
        yield beside(work, unit, job, count, "cordis", target)
        if job != "replace":
            yield beside(work, unit, job, count, "cordis-python", None)
    for work, job in [("Mount 10,000 plugins", "mount"), ("Mount a chain 10,000 deep", "chain")]:
        yield beside(work, "ms", job, 10_000, "cordis", None)
        yield Figure(work, "ms", seconds("dsh", job, 10_000) * 1e3, "dsh at 1,000", seconds("dsh", job, 1000) * 1e3, 13)
    yield beside("Emit to 10 listeners", "µs", "emit", 10, "pluggy", 1, "pluggy")
    yield beside("Waterfall through 10", "µs", "waterfall", 10, "pluggy", 1, "pluggy_wrappers")
    yield beside("File saved to new code serving", "ms", "save", 9, "cordis", 0.5)
    yield from fastapi_figures()
