"""python -m benchmarks.tasks [dsh] [DSH] [Pi] [--only TASK] [--threads N] [--transcripts FOLDER]

Needs `pi` on PATH, DSH_SDK_PYTHON, bubblewrap and `../shared/local-model`. `.ci/run` shows how to get the first three.
"""

import argparse
import dataclasses
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .agents import AGENTS, WINDOW, attempts
from .meter import Meter, metered
from .tasks import TASKS

LOCAL_MODEL = [sys.executable, str(Path(__file__).parents[3] / "shared" / "local-model"), "--model", "granite"]
PORT = 8080


def confine(transcripts: Path | None) -> None:
    """Start again with a private network and /tmp, and all else read-only, since Pi runs what the model says."""
    subprocess.run([*LOCAL_MODEL, "--", "--version"], check=True, capture_output=True)  # downloads what is missing
    command = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    for folder in filter(None, [Path.home() / ".cache" / "local-model", transcripts]):
        folder.mkdir(parents=True, exist_ok=True)
        command += ["--bind", str(folder), str(folder)]
    command += ["--unshare-net", "--unshare-pid", "--die-with-parent"]
    os.execvp("bwrap", [*command, sys.executable, "-m", __package__, "--confined", *sys.argv[1:]])


@contextmanager
def model(threads: int) -> Iterator[Meter]:
    command = [*LOCAL_MODEL, "--port", str(PORT), "--", "--ctx-size", str(WINDOW), "--threads", str(threads)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server, metered(f"127.0.0.1:{PORT}") as meter:
        try:
            while not healthy(meter):
                if server.poll() is not None:
                    sys.exit(f"The model did not start. To see why, run: {' '.join(command)}")
                time.sleep(0.2)
            yield meter
        finally:
            server.kill()


def healthy(meter: Meter) -> bool:
    with suppress(OSError):
        return meter.ask("GET", "/health")[0] == 200
    return False


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("agents", nargs="*", help=f"of {', '.join(AGENTS)}; by default all")
    parser.add_argument("--only", action="append", choices=[task.name for task in TASKS], metavar="TASK")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--transcripts", type=lambda text: Path(text).resolve(), help="keep each conversation here")
    parser.add_argument("--confined", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.agents) - AGENTS.keys():
        parser.error(f"there is no agent {unknown.pop()!r}")
    if not args.confined:
        confine(args.transcripts)

    tasks = [task for task in TASKS if not args.only or task.name in args.only]
    table = ["| Agent | Solved | Tokens | Steps |", "|---|--:|--:|--:|"]
    with model(args.threads) as meter:
        for name in args.agents or AGENTS:
            done = []
            for outcome in attempts(AGENTS[name](), meter, tasks):
                done.append(outcome)
                verdict = "solved" if outcome.solved else "failed"
                print(f"{name}: {outcome.task}: {verdict}, {outcome.tokens:,} tokens, {outcome.steps} steps")
                if args.transcripts:
                    file = args.transcripts / f"{list(AGENTS).index(name)}-{name}-{outcome.task}.json"
                    file.write_text(json.dumps(dataclasses.asdict(outcome), indent=1))
            solved = sum(outcome.solved for outcome in done)
            tokens = sum(outcome.tokens for outcome in done)
            steps = sum(outcome.steps for outcome in done)
            table.append(f"| {name} | {solved} of {len(done)} | {tokens:,} | {steps} |")
    print("", *table, sep="\n")


main()
