"""The three agents, each with its default prompt and tools, pointed at one model."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .meter import Meter
from .tasks import Task

WINDOW = 16384
MODEL = {"id": "granite", "contextWindow": WINDOW, "maxTokens": 256}
HOUR_MS = 3_600_000

Launcher = Callable[[Path, str], list[str]]
"""Given a home folder and the model's URL, writes the agent's settings and returns its command, less the request."""


@dataclass(frozen=True)
class Outcome:
    task: str
    solved: bool
    tokens: int
    steps: int
    answer: str
    messages: list[Any]


def harness(program: str, *rows: dict[str, Any]) -> Launcher:
    """dsh or DSH, which read the same patch."""

    def launch(home: Path, url: str) -> list[str]:
        local = {"api": "openai-completions", "baseURL": url, "apiKeyEnv": "LOCAL_KEY", "models": [MODEL]}
        patient = {"timeoutMs": HOUR_MS, "streamIdleTimeoutMs": HOUR_MS}
        patch = [
            {"id": "llm-pi-ai", "config": {"providers": {"local": local | patient}}},
            {"id": "agent-default-model", "config": {"provider": "local", "model": "granite"}},
            *rows,
        ]
        (home / "local.yml").write_text(json.dumps(patch))
        return [program, "--profile", "headless", "--patch", str(home / "local.yml")]

    return launch


def ours() -> Launcher:
    return harness(str(Path(sys.executable).with_name("dsh")))


def deepseek() -> Launcher:
    locate = "from deepseek_harness_runtime import bundled_runtime_path as path; print(path())"
    program = subprocess.check_output([os.environ["DSH_SDK_PYTHON"], "-c", locate], text=True).strip()
    # Its request for a title is no part of the task, so it is neither made nor counted.
    return harness(program, {"id": "session-title-llm", "disabled": True})


def pi() -> Launcher:
    def launch(home: Path, url: str) -> list[str]:
        folder = home / ".pi" / "agent"
        folder.mkdir(parents=True)
        local = {"api": "openai-completions", "baseUrl": url, "apiKey": "unused", "models": [MODEL]}
        (folder / "models.json").write_text(json.dumps({"providers": {"local": local}}))
        # Pi reserves more tokens than this window holds, and would compact after every step.
        (folder / "settings.json").write_text(json.dumps({"compaction": {"enabled": False}}))
        return ["pi", "--offline", "-ne", "--provider", "local", "--model", "granite", "-p"]

    return launch


AGENTS = {"dsh": ours, "DSH": deepseek, "Pi": pi}


def attempts(launch: Launcher, meter: Meter, tasks: Sequence[Task], scratch: Path | None = None) -> Iterator[Outcome]:
    """Run each task once, in a fresh project. All are at one short path, so that the server can reuse the prompt."""
    root = scratch or Path(tempfile.gettempdir())
    home, project = root / "home", root / "shop"
    home.mkdir()
    command = launch(home, meter.url)
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "DSH_HOME": str(home / ".dsh")}
    env |= {"DSH_TELEMETRY_DISABLED": "1", "LOCAL_KEY": "unused"}
    for task in tasks:
        task.lay_out(project)
        meter.reset()
        run = subprocess.run(
            [*command, task.request], cwd=project, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if not meter.steps:
            raise RuntimeError(f"{command[0]} never asked the model:\n{run.stderr}")
        answer = run.stdout.strip()
        yield Outcome(task.name, task.solved(project, answer), meter.tokens, meter.steps, answer, meter.messages)
        shutil.rmtree(project)
    shutil.rmtree(home)
