"""A typed agent inside a program, beside pydantic-ai on one loopback model."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from statistics import median
from time import perf_counter

from common import ROOT, WORKERS, Figure, python

METHOD = """
The peer is `pydantic-ai-slim[openai]`, on its default settings; dsh runs the profile `bare`. Both speak chat
completions to one loopback model, which calls a function tool and then gives a typed result. dsh streams, and the
peer does not. A run's cost is the process's CPU time over 200 runs, after 20 to warm up. The time to a first result
is the wall time from starting the interpreter to that result being printed. Processes alternate, and each figure is
the median of seven.
"""
ROUNDS = int(os.environ.get("DSH_BENCH_ROUNDS", 7))


def first_result(command: list, environment: dict[str, str]) -> float:
    began = perf_counter()
    with subprocess.Popen([*command, "0"], stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout.readline() == b"first\n"
        return (perf_counter() - began) * 1e3


def typed_run(command: list, environment: dict[str, str]) -> float:
    return json.loads(subprocess.check_output([*command, "200"], env=environment).splitlines()[-1])


def figures() -> Iterator[Figure]:
    serving = [sys.executable, WORKERS / "embedding_server.py"]
    with (
        tempfile.TemporaryDirectory() as home,
        subprocess.Popen(serving, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT) as server,
    ):
        url, environment = server.stdout.readline().strip(), {"PATH": os.environ["PATH"], "HOME": home}
        worker = WORKERS / "embedding_run.py"
        commands = [[sys.executable, worker, "dsh", url], [python("pydantic-ai"), worker, "pydantic-ai", url]]
        for command in commands:
            first_result(command, environment)  # this writes the bytecode
        for work, measure, target in (
            ("A typed run with one tool call, CPU", typed_run, 0.25),
            ("Import to first typed result", first_result, 0.5),
        ):
            rounds = [[measure(command, environment) for command in commands] for _ in range(ROUNDS)]
            ours, theirs = map(median, zip(*rounds, strict=True))
            yield Figure(work, "ms", ours, "pydantic-ai", theirs, target)
