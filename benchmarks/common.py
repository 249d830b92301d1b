"""What the benchmark suites share: the shape of a result, and the peers, installed on first use."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORKERS = ROOT / "benchmarks" / "workers"
PEERS = Path(os.environ.get("DSH_PEERS", "~/.cache/dsh-peers")).expanduser()
DSH = Path(sys.executable).with_name("dsh")

NPM = {
    "@deepseek-ai/cordis": "4.0.4",
    "@deepseek-ai/cordis-plugin-hmr": "1.0.19",
    "@deepseek-ai/cordis-plugin-include": "1.0.9",
    "@deepseek-ai/cordis-plugin-loader": "1.0.5",
    "@deepseek-ai/cordis-plugin-timer": "1.1.6",
    "@earendil-works/pi-ai": "1.10.0",
    "@earendil-works/pi-coding-agent": "1.10.0",
}
# One environment each: cordis-python needs Python 3.12, and the SDK installs a `dsh` command of its own.
PYPI = {
    "py": (">=3.12", "cordis-python==0.9.2", "litellm==1.114.2"),
    "durable": (
        ">=3.11",
        "pydantic-ai-slim[temporal,openai]==2.82.0",
        "langgraph==1.3.6",
        "langgraph-checkpoint-postgres==3.2.0",
        "langchain-openai==1.8.11",
        "psycopg[binary]",
    ),
    "pydantic-ai": (">=3.11", "pydantic-ai-slim[openai]==2.82.0"),
    "dsh-real": (">=3.11", "deepseek-harness-sdk==0.2.1rc2"),
}


@dataclass
class Figure:
    """One comparison, in which less is better. `target` is the most that `ours / theirs` may be."""

    work: str
    unit: str
    ours: float
    peer: str
    theirs: float
    target: float | None = None
    unfinished: bool = False
    """The peer was stopped at `theirs`, so the true ratio is lower still."""


def install_npm_peers() -> None:
    if not all((PEERS / "node_modules" / name).exists() for name in NPM):
        packages = [f"{name}@{version}" for name, version in NPM.items()]
        subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--prefix", PEERS, *packages], check=True)


def npm_program(name: str) -> Path:
    install_npm_peers()
    return PEERS / "node_modules" / ".bin" / name


def node(script: str) -> list[str]:
    """The command for a worker script, which runs beside the npm peers so that it can import them."""
    install_npm_peers()
    return ["node", "--expose-internals", shutil.copy(WORKERS / script, PEERS)]


def python(environment: str) -> Path:
    """The interpreter of one of the `PYPI` environments."""
    folder = PEERS / environment
    if not folder.exists():
        version, *packages = PYPI[environment]
        subprocess.run(["uv", "venv", "-q", "-p", version, folder], check=True)
        subprocess.run(["uv", "pip", "install", "-q", "-p", folder, *packages], check=True)
    return folder / "bin" / "python"
