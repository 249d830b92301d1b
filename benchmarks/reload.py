"""From a save to serving, beside `uvicorn --reload`. `python benchmarks/reload.py [SAVES]` prints the figures alone."""

import http.client
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from common import DSH, Figure

METHOD = """
Both serve one app, which imports FastAPI and SQLAlchemy and queries SQLite, with uvicorn. Four clients each make a
request on a new connection, 10 ms after their last. A save is timed until a client first gets the new answer, and the
figure is the median of five. An edit to the routes is taken in the process, and one to the seam by a successor, which
has imported the kernel beforehand. A broken save is left for three seconds, then mended. A request fails if it is
refused, is not 200, or takes 10 s.
"""
PEER = "uvicorn --reload"
API = """
from fastapi import FastAPI
from sqlalchemy import create_engine, literal, select

from . import seam

app = FastAPI()
engine = create_engine("sqlite://")

@app.get("/")
async def index() -> str:
    with engine.connect() as connection:
        return connection.scalar(select(literal(f"routes VERSION, seam {seam.NUMBER}")))
"""
PLUGIN = """
from dsh_core import plugin

from .api import app

@plugin(provides=["asgi"])
def shop(ctx):
    ctx.provide("asgi", app)
"""
ROWS = "- {id: shop, name: 'shop.plugin:shop'}\n- {id: server, name: asgi-server, config: {port: %d}}\n"


class Clients:
    def __init__(self, port: int) -> None:
        self.port = port
        self.first_seen: dict[str, float] = {}
        self.waits: list[float] = []
        self.failures = 0
        self.done = threading.Event()

    def ask(self) -> None:
        began = time.perf_counter()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=10)
        try:
            connection.request("GET", "/")
            response = connection.getresponse()
            self.first_seen.setdefault(response.read().decode().strip('"'), time.perf_counter())
            self.failures += response.status != 200
        except (OSError, http.client.HTTPException):
            self.failures += 1
        finally:
            connection.close()
        self.waits.append(time.perf_counter() - began)

    def run(self) -> None:
        while not self.done.wait(0.01):
            self.ask()

    def wait_for(self, answer: str) -> float:
        limit = time.monotonic() + 120
        while answer not in self.first_seen:
            if time.monotonic() > limit:
                raise TimeoutError(f"the server never answered {answer!r}")
            time.sleep(0.01)
        return self.first_seen[answer]


class Shop:
    """The app's files."""

    def __init__(self, folder: Path) -> None:
        self.package = folder / "shop"
        self.package.mkdir()
        self.versions = {"routes": 0, "seam": 0}
        (self.package / "__init__.py").touch()
        (self.package / "plugin.py").write_text(PLUGIN)
        self.save("routes")
        self.save("seam")

    @property
    def answer(self) -> str:
        return "routes {routes}, seam {seam}".format(**self.versions)

    def save(self, part: str, mistake: str = "") -> None:
        version = self.versions[part] = self.versions[part] + 1
        text = API.replace("VERSION", str(version)) if part == "routes" else f"NUMBER = {version}\n"
        padding = "#" * version  # Python tells a stale .pyc by the second and the size
        (self.package / ("api.py" if part == "routes" else "seam.py")).write_text(f"{text}{mistake}{padding}\n")


@contextmanager
def under_load(server: str) -> Iterator[tuple[Shop, Clients]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    commands = {
        "dsh": [DSH, "--watch", "--profile", "app.yml"],
        PEER: [sys.executable, "-m", "uvicorn", "shop.api:app", "--reload", "--no-access-log", "--port", str(port)],
    }
    with tempfile.TemporaryDirectory() as folder:
        shop, clients = Shop(Path(folder)), Clients(port)
        Path(folder, "app.yml").write_text(ROWS % port)
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        # With bytecode, as an installed dsh has. Without it, each successor would compile this checkout again.
        environment = {**os.environ, "PYTHONPATH": folder, "PYTHONDONTWRITEBYTECODE": ""}
        with subprocess.Popen(commands[server], cwd=folder, env=environment, **quiet) as child:
            threads = [threading.Thread(target=clients.run) for _ in range(4)]
            try:
                for thread in threads:
                    thread.start()
                clients.wait_for(shop.answer)
                time.sleep(1)
                yield shop, clients
            finally:
                clients.done.set()
                for thread in threads:
                    thread.join()
                child.terminate()


def measure(server: str, saves: int) -> dict[str, float]:
    results = {}
    with under_load(server) as (shop, clients):
        clients.waits, clients.failures = [], 0
        for part in ("routes", "seam"):
            seconds = []
            for _ in range(saves):
                began = time.perf_counter()
                shop.save(part)
                seconds.append(clients.wait_for(shop.answer) - began)
                time.sleep(1)
            results[part] = statistics.median(seconds) * 1e3
        results["wait"] = max(clients.waits) * 1e3
        clients.waits = []
        for part in ("routes", "seam"):
            shop.save(part, "def broken(:\n")
            time.sleep(3)
            shop.save(part)
            clients.wait_for(shop.answer)
            time.sleep(1)
        results["broken"], results["failures"] = max(clients.waits) * 1e3, clients.failures
    return results


def figures(saves: int = 5) -> Iterator[Figure]:
    ours, theirs = measure("dsh", saves), measure(PEER, saves)
    if ours["failures"]:
        raise AssertionError(f"{ours['failures']} requests to dsh failed, and none may")
    for work, key, target in [
        ("Save to serving, in the process", "routes", 0.05),
        ("Save to serving, by a successor", "seam", 1),
        ("Longest wait of a request, across both; none failed", "wait", 0.1),
        ("Longest wait of a request, across broken saves; none failed", "broken", 0.1),
    ]:
        yield Figure(work, "ms", ours[key], PEER, theirs[key], target)


if __name__ == "__main__":
    for figure in figures(*map(int, sys.argv[1:])):
        ratio = figure.ours / figure.theirs
        print(f"{figure.work}: {figure.ours:.0f} ms, {ratio:.3f} of {PEER} (at most {figure.target})")
