"""Each host in examples/hosts serves through good and broken edits without failing a call."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event

import pytest

from tests.support.parts import DSH, ROOT
from tests.support.waiting import wait_until

NOTEBOOK = """
import asyncio, json, sys
first, use, last = ("".join(cell["source"]) for cell in json.load(open("notebook.ipynb"))["cells"])
async def run(cell, names={}):
    exec(cell, names)
async def kernel():  # as in Jupyter, a loop is running, and each cell has a task of its own
    await asyncio.create_task(run(first))
    for _ in sys.stdin:
        await asyncio.create_task(run(use))
    await asyncio.create_task(run(last))
asyncio.run(kernel())
"""
PYTHON = [sys.executable, "-u"]
SERVERS = {
    "flask": [*PYTHON, "-m", "flask", "--app", "flask_app", "run", "--port", "{port}"],
    "django": [*PYTHON, "django_app.py", "runserver", "--noreload", "127.0.0.1:{port}"],
    "fastapi": [*PYTHON, "-m", "uvicorn", "fastapi_app:app", "--no-access-log", "--port", "{port}"],
    "asgi-server": [str(DSH), "--profile", "served.yml", "--watch"],
}
FILTERS = {"click": [*PYTHON, "click_app.py"], "notebook": [*PYTHON, "-c", NOTEBOOK]}


class Example:
    def __init__(self, folder):
        self.folder = shutil.copytree(ROOT / "examples/hosts", folder / "hosts")
        self.log = folder / "log"
        self.answers = []
        self._clients = []

    @contextmanager
    def running(self, command, **options):
        with self.log.open("w") as log, subprocess.Popen(command, cwd=self.folder, stderr=log, **options) as process:
            try:
                yield process
            finally:
                process.terminate()

    @contextmanager
    def under_load(self, askers):
        stop = Event()

        def client(ask):
            while not stop.wait(0.01):
                self.answers.append(ask())

        with ThreadPoolExecutor(len(askers)) as pool:
            self._clients = [pool.submit(client, ask) for ask in askers]
            try:
                yield
            finally:
                stop.set()
        for done in self._clients:
            done.result()

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def serves(self, answer):
        start = len(self.answers)

        def seen():
            for client in self._clients:
                assert not client.done(), (client.exception(), self.log.read_text())
            return self.answers[start:].count(answer) >= 5

        wait_until(seen, 90)

    def take_edits(self):
        self.serves("Hello, Ada, from version 1")
        self.edit("greeter.py", "VERSION = 1", "VERSION = 2")
        self.serves("Hello, Ada, from version 2")
        self.edit("greeter.py", "VERSION = 2", "VERSION = (")
        wait_until(lambda: "SyntaxError" in self.log.read_text())
        self.serves("Hello, Ada, from version 2")
        self.edit("greeter.py", "VERSION = (", "VERSION = 3")
        self.edit("app.yml", "Hello", "Howdy")
        self.serves("Howdy, Ada, from version 3")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def asker(port):
    """It keeps its connection open for as long as the server lets it, and never tries a request twice."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=90)

    def ask():
        connection.request("GET", "/hello/Ada")
        with closing(connection.getresponse()) as response:
            assert response.status == 200
            return json.load(response)["text"]

    return ask


@pytest.mark.parametrize("host", SERVERS)
def test_a_server(host, tmp_path):
    example = Example(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with example.running([word.format(port=port) for word in SERVERS[host]], env={**os.environ, "PORT": str(port)}):
        wait_until(lambda: listening(port), 90)
        with example.under_load([asker(port) for _ in range(4)]):
            example.take_edits()
            if host == "asgi-server":
                example.edit("routes.py", "greet(name)", "greet(name.upper())")
                example.serves("Howdy, ADA, from version 3")
                example.edit("seam.py", "GREETER = ", "NEXT = 4\nGREETER = ")  # which only a new process can take
                example.edit("greeter.py", "import GREETER", "import GREETER, NEXT")
                example.edit("greeter.py", "VERSION = 3", "VERSION = NEXT")
                example.serves("Howdy, ADA, from version 4")


@pytest.mark.parametrize("host", FILTERS)
def test_a_program_that_reads_lines(host, tmp_path):
    example = Example(tmp_path)
    with example.running(FILTERS[host], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask():
            print("Ada", file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        with example.under_load([ask]):
            example.take_edits()
        process.stdin.close()
        assert process.wait() == 0
