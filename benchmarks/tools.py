"""The tools and the sandbox on inputs that once cost more than their size: each at one size, and at ten times that."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator

from common import ROOT, WORKERS, Figure

METHOD = """
Each job goes through the real pipeline, at one size and at ten times that size, and is the least CPU time of three
runs, its child processes included. Search is measured without ripgrep. While the larger job runs, a second session
keeps writing a small file, and its slowest write is set beside the job's own wall time: a job that blocked it would
have a ratio of 1. Memory is the peak of the search's process.
"""
GROWTH, BLOCKING = 12, 0.5


def figures() -> Iterator[Figure]:
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT)}
    shrink = os.environ.get("DSH_BENCH_SHRINK", "1")
    results = json.loads(subprocess.check_output([sys.executable, WORKERS / "tools_growth.py", shrink], env=env))
    for name, result in results.items():
        yield Figure(name, result["unit"], result["large"], "dsh at a tenth", result["small"], GROWTH)
        if "slowest_write" in result:
            beside = f"Another session's write beside: {name[0].lower()}{name[1:]}"
            yield Figure(beside, "ms", result["slowest_write"], "dsh, that job", result["wall"], BLOCKING)


if __name__ == "__main__":
    for figure in figures():
        print(f"{figure.work}: {figure.ours:.1f} / {figure.theirs:.1f} {figure.unit}, target {figure.target}")
