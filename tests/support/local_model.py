"""Real models on a loopback port. Import a fixture into a test module or a `conftest.py`."""

import subprocess
import sys
import time
from contextlib import suppress
from http.client import HTTPConnection

import pytest

from tests.support.parts import shared
from tests.support.ports import reserved_port

MODEL = "smollm2"


@pytest.fixture(scope="session")
def local_model(tmp_path_factory):
    """The server's URL, without `/v1`. It speaks chat completions, Messages and Responses, and needs no key."""
    yield from _serve(tmp_path_factory, "--tools")


@pytest.fixture(scope="module")
def granite(tmp_path_factory):
    """Like `local_model`, for a larger model named `granite`, which calls tools with no examples."""
    yield from _serve(tmp_path_factory, "--model", "granite")


def _serve(tmp_path_factory, *options):
    port = reserved_port()
    log = tmp_path_factory.mktemp("local-model") / "log"
    # One thread: llama.cpp's threads spin while they wait for each other, which is very slow on busy cores.
    command = [sys.executable, shared("local-model"), "--port", str(port), *options, "--", "--threads", "1"]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            while not _healthy(port):
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def _healthy(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    with suppress(OSError):
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        finally:
            connection.close()
    return False
