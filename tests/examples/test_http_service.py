import os
import re
import shutil
import time
from contextlib import closing
from http.client import HTTPConnection

import aiohttp
import anyio

from tests.support.code import serving
from tests.support.parts import DSH, ROOT


async def test_it_reloads_under_load_without_dropping_a_request_or_a_connection(tmp_path):
    app = shutil.copytree(ROOT / "examples/http-service", tmp_path / "app")
    answers, sockets = [], set()

    async def hammer(url):
        async with aiohttp.ClientSession() as session:
            while True:
                async with session.get(url) as response:
                    assert response.status == 200
                    answers.append(await response.text())
                (connections,) = session.connector._conns.values()
                sockets.add(connections[0][0].transport.get_extra_info("sockname"))

    async def edit(name, old, new, said):
        (app / name).write_text((app / name).read_text().replace(old, new))
        await anyio.to_thread.run_sync(until, said)
        served = len(answers)
        while len(answers) < served + 40:
            await anyio.sleep(0.01)

    with serving([DSH, "--profile", app / "app.yml", "--watch"], env={**os.environ, "PORT": "0"}) as until:
        url = until("listening on").split()[-1]
        until("generation 1")
        async with anyio.create_task_group() as tasks:
            for _ in range(20):
                tasks.start_soon(hammer, url)
            for version in range(1, 5):
                await edit("hello.py", f"VERSION = {version}", f"VERSION = {version + 1}", "restarted hello")
                await edit("server.py", "No such", "Sorry. No such", "restarted server")
            await edit("hello.py", "def hello(", "def hello((", "refused")
            await edit("hello.py", "def hello((", "def hello(", "no row restarted")
            await edit("app.yml", "Hello", "Howdy", "restarted hello")
            tasks.cancel_scope.cancel()
    assert all(len(set(re.findall(r"\d+", answer))) == 1 for answer in answers)
    assert "Howdy: began on version 5, ended on version 5\n" in answers
    assert len(sockets) == 20


def test_a_successor_sees_off_a_client_that_keeps_its_connection(tmp_path):
    app = shutil.copytree(ROOT / "examples/http-service", tmp_path / "app")

    def ask():
        client.request("GET", "/")
        with client.getresponse() as response:
            assert b"Hello" in response.read()
            return response.will_close

    with serving([DSH, "--profile", app / "app.yml", "--watch"], env={**os.environ, "PORT": "0"}) as until:
        address = until("listening on").split("//")[-1].strip()
        with closing(HTTPConnection(address, timeout=60)) as client:
            until("generation 1")
            ask()
            (app / "seam.py").write_text((app / "seam.py").read_text() + "EDITED = True\n")
            while not ask():
                time.sleep(0.2)  # so that the connection is idle when the successor takes over
            until("has taken over")
            assert not ask()
