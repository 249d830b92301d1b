"""Reaching the engines, and failing to."""

import asyncio
import json
import os
import re
import shlex
import ssl
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import anyio
import pytest
from temporalio.client import Client

from dsh_agent.harness import Harness
from dsh_core import CompositionError, Tree
from dsh_sessions.seam import SessionError
from tests.support import waiting
from tests.support.model_server import call
from tests.support.parts import DSH, program
from tests.support.ports import reserved_port


async def test_with_temporal_down_a_prompt_is_refused_and_never_runs(fleet, model, work, id):
    nowhere = {"id": "temporal", "config": {"address": f"127.0.0.1:{reserved_port()}", "timeoutMs": 500}}
    async with Harness.open("bare", "fleet", [nowhere]) as client:
        with pytest.raises(SessionError, match=r"(?s)Temporal at 127.0.0.1.*not accepted"):
            await client.run("Refused", id)
    model.will("Done.")
    async with Harness.open("bare", "fleet") as client:
        await client.run("Accepted", id)
    assert model.requests[-1].texts() == ["Accepted"]


def test_with_no_temporal_named_a_worker_says_what_to_set(fleet, work, monkeypatch):
    monkeypatch.delenv("TEMPORAL_ADDRESS")
    done = subprocess.run([DSH, "worker"], capture_output=True, text=True)
    assert done.returncode == 1 and "Set TEMPORAL_ADDRESS" in done.stderr and "Traceback" not in done.stderr


def test_a_worker_that_is_also_a_client_is_refused(fleet, work):
    done = subprocess.run([DSH, "worker", "--patch", "fleet"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 2 and "give it to the clients alone" in done.stderr


@pytest.mark.parametrize("command", [["worker"], ["web", "--patch", "fleet"]])
def test_help_needs_no_engine(command, work, monkeypatch):
    monkeypatch.delenv("DSH_POSTGRES_URL", raising=False)
    monkeypatch.delenv("TEMPORAL_ADDRESS", raising=False)
    done = subprocess.run([DSH, *command, "--help"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "") and done.stdout.startswith(f"usage: dsh {command[0]}")


async def test_a_certificate_that_cannot_be_read_is_named_with_no_stack_frame(tmp_path):
    with pytest.raises(CompositionError, match=r"Cannot read caFile, .*ca\.pem") as refusal:
        async with Tree.open([{"id": "t", "name": "temporal", "config": {"caFile": str(tmp_path / "ca.pem")}}]):
            pass
    assert "temporal.py" not in str(refusal.value)


@pytest.fixture
def behind_tls(tmp_path):
    """The context of a server that wants a client's certificate, and the config that satisfies it."""
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    subject = ["-subj", "/CN=temporal.test", "-addext", "subjectAltName=DNS:temporal.test"]
    making = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", cert]
    subprocess.run([*making, *subject, "-addext", "basicConstraints=CA:FALSE"], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    context.load_cert_chain(cert, key)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    return context, {"caFile": str(cert), "certFile": str(cert), "keyFile": str(key), "serverName": "temporal.test"}


@asynccontextmanager
async def tls_proxy(context, fleet):
    """Gives its address, and all that has been sent to the fleet's Temporal through it."""
    sent = bytearray()
    host, port = fleet.env["TEMPORAL_ADDRESS"].split(":")

    async def pump(reader, writer, copy):
        with suppress(OSError), closing(writer):
            while data := await reader.read(65536):
                copy += data
                writer.write(data)

    async def relay(reader, writer):
        from_engine, to_engine = await asyncio.open_connection(host, int(port))
        await asyncio.gather(pump(reader, to_engine, sent), pump(from_engine, writer, bytearray()))

    with closing(await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)) as proxy:
        yield f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}", sent


async def test_mutual_tls(fleet, behind_tls, model, work, id):
    context, files = behind_tls

    async def run(**config):
        row = {"id": "temporal", "config": {"address": address, **config}}
        async with Harness.open("bare", "fleet", [row]) as client:
            return await client.run("Go", id)

    async with tls_proxy(context, fleet) as (address, sent):
        with pytest.raises(SessionError, match="Temporal at") as refusal:  # the proxy's certificate is not trusted
            await run(apiKey="key-of-the-tests", timeoutMs=2000)
        assert not sent and "key-of-the-tests" not in str(refusal.value)

        model.will("Done.")
        assert (await run(**files)).text == "Done."


async def test_a_worker_polls_and_finishes_a_turn_over_mutual_tls(new_fleet, behind_tls, model, work, id):
    context, files = behind_tls
    fleet = new_fleet({"id": "temporal", "config": files})
    model.will("Done.")
    async with tls_proxy(context, fleet) as (address, _), Harness.open("bare", "fleet") as client:
        worker = fleet.start(TEMPORAL_ADDRESS=address)
        await anyio.to_thread.run_sync(worker.ready)
        assert (await client.run("Go", id)).text == "Done."
        temporal = await Client.connect(fleet.env["TEMPORAL_ADDRESS"])
        await temporal.get_workflow_handle(f"dsh/{id}").result()  # so the worker's reports got through too
        worker.process.terminate()
        assert await anyio.to_thread.run_sync(worker.process.wait) == 0


REFUSES_EVERY_KEY = """
const pem = (path) => require("fs").readFileSync(path);
const server = require("http2").createSecureServer({ cert: pem(process.argv[1]), key: pem(process.argv[2]) });
server.on("stream", (stream, headers) => {
  console.log(JSON.stringify(headers));
  const refusal = { "grpc-status": "16", "grpc-message": encodeURI(`Unknown: ${headers.authorization}`) };
  stream.respond({ "content-type": "application/grpc", ...refusal }, { endStream: true });
});
server.listen(0, "127.0.0.1", () => console.log(String(server.address().port)));
"""


def test_an_api_key_is_sent_over_tls_and_its_refusal_does_not_show_it(fleet, behind_tls, work, monkeypatch):
    _, files = behind_tls
    trusting = {"id": "temporal", "config": {"caFile": files["caFile"], "serverName": files["serverName"]}}
    (work / "tls.yml").write_text(json.dumps([trusting]))
    command = [program("node"), "-e", REFUSES_EVERY_KEY, files["certFile"], files["keyFile"]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{server.stdout.readline().strip()}")
            monkeypatch.setenv("TEMPORAL_API_KEY", "key-of-the-tests\n")  # as from a mounted file
            done = subprocess.run([DSH, "worker", "--patch", "tls.yml"], capture_output=True, text=True, timeout=60)
        finally:
            server.kill()
        headers = json.loads(server.stdout.readline())
    assert headers["authorization"] == "Bearer key-of-the-tests"
    assert done.returncode == 1 and "(Unknown: Bearer ***). Check TEMPORAL_API_KEY" in done.stderr


@pytest.mark.parametrize("arguments", [["worker"], ["headless", "--patch", "fleet"]])
def test_freeze_pins_the_engines_libraries(arguments, work):
    pins = subprocess.run([DSH, "freeze", *arguments], capture_output=True, text=True).stdout
    assert "psycopg-binary==" in pins and "temporalio==" in pins


async def test_half_a_certificate_is_refused():
    with pytest.raises(CompositionError, match="certFile and keyFile go together"):
        async with Tree.open([{"name": "temporal", "config": {"certFile": "cert.pem"}}]):
            pass


def test_dev_says_how_to_install_the_engines(work):
    done = subprocess.run([DSH, "fleet", "dev"], env={**os.environ, "PATH": str(work)}, capture_output=True, text=True)
    assert done.returncode == 1 and "temporalio-cli" in done.stderr


def test_dev_runs_a_task_with_a_builds_own_rows_and_leaves_nothing_running(model, work, tmp_path):
    program("postgres"), program("temporal")
    role = {"id": "builder", "name": "agent-role", "config": {"default": True, "system": "You work for Acme."}}
    build = tmp_path / "acme.yml"
    build.write_text(json.dumps([{"include": "headless"}, role]))
    acme = [sys.executable, "-c", f"from dsh_core import main; exit(main(profile={str(build)!r}, name='acme'))"]
    with tempfile.TemporaryDirectory() as data:
        model.will(call("read", file_path=f"{data}/pgpass"), "From the dev fleet.")
        os.chmod(data, 0o755)  # under root, PostgreSQL runs as nobody
        command = [*acme, "fleet", "dev", "--data", data, "--workers", "1", "--worker-patch", model.patch(tmp_path)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as dev:
            try:
                assert "is running" in dev.stdout.readline()
                script = f"export TEMPORAL_API_KEY=of-a-real-fleet; . {data}/env; {DSH} --patch fleet Go"
                task = subprocess.run(["sh", "-c", script], input="", capture_output=True, text=True)
                assert task.stdout == "From the dev fleet.\n", task.stderr
                assert "You work for Acme." in model.requests[-1].system
                password = Path(data, "pgpass").read_text().strip().rpartition(":")[2]
                assert password not in model.requests[-1].results[-1] + Path(data, "env").read_text()
                status = ["sh", "-c", f". {data}/env; {shlex.join(acme)} fleet status"]
                assert "serving" in subprocess.run(status, stdout=subprocess.PIPE, text=True).stdout
                children = {pid for pid, parent in _parents().items() if parent == dev.pid}
            finally:
                dev.terminate()
        assert len(children) == 3
        waiting.wait_until(lambda: not children & _parents().keys(), 60)  # an engine writes after closing its port


def _parents():
    """The parent of each process that has not ended."""
    parents = {}
    for file in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, parent, *_ = (file / "stat").read_text(errors="replace").rpartition(")")[2].split()
            if state != "Z":
                parents[int(file.name)] = int(parent)
    return parents


def test_one_machine_imports_none_of_it(model, work, tmp_path):
    model.will("Local.")
    command = [sys.executable, "-X", "importtime", DSH, "--patch", model.patch(tmp_path), "Go"]
    done = subprocess.run(command, input="", capture_output=True, text=True)
    assert done.stdout == "Local.\n" and "dsh_core" in done.stderr
    assert not re.search("dsh_fleet|dsh_postgres|temporalio|psycopg", done.stderr)
