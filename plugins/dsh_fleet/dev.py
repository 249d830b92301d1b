"""`dsh fleet dev`: both engines and some workers on loopback, as children of this process."""

from __future__ import annotations

import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from glob import glob
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote

import anyio
from anyio.abc import Process

from dsh_core import say
from dsh_sessions.seam import SessionError

_PROGRAMS = ("initdb", "postgres", "pg_isready", "temporal")
_DSH = "import sys; from dsh_core import main; sys.exit(main())"
_START_SECONDS = 90
_INSTALL = """\
Install PostgreSQL and Temporal's command line in one of these ways:
  micromamba install -c conda-forge postgresql temporalio-cli
  brew install postgresql temporal"""


async def run(folder: Path, workers: int, patches: Sequence[str], name: str) -> int:
    """*name* is that of this command, which in a build is not `dsh`."""
    programs = _find_programs()
    folder = folder.absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SessionError(f"Cannot make {folder}: {error.strerror}. Choose another folder with --data.") from None
    async with AsyncExitStack() as running:
        url, postgres = await _start_postgres(running, programs, folder)
        address, temporal = await _start_temporal(running, programs["temporal"], folder)
        variables = {"DSH_POSTGRES_URL": url, "TEMPORAL_ADDRESS": address}
        exports = [f"export {key}={shlex.quote(value)}\n" for key, value in variables.items()]
        # What the user has set for a real Temporal, such as a key, is not for this one.
        _write_private(folder / "env", "".join(["unset TEMPORAL_API_KEY TEMPORAL_NAMESPACE\n", *exports]))
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
        command = [*_own_command(), "worker", "--watch", *(f"--patch={patch}" for patch in patches)]
        children = {
            f"PostgreSQL (see {folder}/postgres.log)": postgres,
            f"Temporal (see {folder}/temporal.log)": temporal,
        }
        for number in range(1, workers + 1):
            worker = _child(command, signal.SIGINT, env=environment | variables)
            children[f"Worker {number}"] = await running.enter_async_context(worker)
        print(f"A fleet with {workers} worker(s) is running, until Ctrl-C. In another terminal:\n")
        print(f"  . {shlex.quote(str(folder / 'env'))}")
        print(f'  {name} --patch fleet "a task"\n  {name} fleet status\n', flush=True)
        return await _watch(children, workers)


def _own_command() -> list[str]:
    """What ran this process, less its arguments, so that a build's workers have the build's rules, roles and tools."""
    arguments = sys.argv[1:]
    if not {"fleet", "dev"} <= set(arguments):  # a program made them up, so running it again could do anything
        return [sys.executable, "-P", "-c", _DSH]
    return [sys.executable, *sys.orig_argv[1 : -len(arguments)]]


async def _watch(children: dict[str, Process], workers: int) -> int:
    """Workers may be killed, to see what happens. It ends with an engine, or with the last of them."""
    while True:
        await anyio.sleep(0.5)
        for name, child in list(children.items()):
            if child.returncode is None:
                continue
            say(f"{name} has stopped, with code {children.pop(name).returncode}.")
            workers -= 1
            if not (workers and name.startswith("Worker")):
                return 1


def _find_programs() -> dict[str, str]:
    if not (find_spec("temporalio") and find_spec("psycopg")):
        raise SessionError("The fleet's libraries are not installed. Install 'dsh-py[fleet]'.")
    debian = sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)  # its packages keep the server off PATH
    path = os.pathsep.join([*os.get_exec_path(), *debian])
    found = {name: program for name in _PROGRAMS if (program := shutil.which(name, path=path))}
    if missing := [name for name in _PROGRAMS if name not in found]:
        raise SessionError(f"Not on PATH: {', '.join(missing)}. {_INSTALL}")
    return found


async def _start_postgres(running: AsyncExitStack, programs: dict[str, str], folder: Path) -> tuple[str, Process]:
    own, log = folder / "postgres", folder / "postgres.log"
    # The address names a passfile, which the store hides from the agent. With the password it could approve its calls.
    data, password_file, passfile = own / "data", own / "password", folder / "pgpass"
    account = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root
    if not (data / "PG_VERSION").exists():
        own.mkdir(0o700, exist_ok=True)
        _write_private(password_file, password := secrets.token_hex(16))
        _write_private(passfile, f"*:*:*:dsh:{password}\n")
        for path in (own, password_file) if account else ():
            shutil.chown(path, "nobody")
        options = ["-U", "dsh", "-A", "scram-sha-256", f"--pwfile={password_file}", "-E", "UTF8", "--locale=C"]
        async with _child([programs["initdb"], "-D", data, *options], signal.SIGINT, log, cwd="/", **account) as making:
            failed = await making.wait()
            password_file.unlink()
            if failed:
                advice = " It runs as the user nobody, who must be able to reach --data." if account else ""
                raise SessionError(f"PostgreSQL could not make its files: {_last_line(log)}{advice}")
    port = _free_port()
    address = ["-h", "127.0.0.1", "-p", str(port)]
    server = _child([programs["postgres"], "-D", data, *address, "-k", ""], signal.SIGINT, log, cwd="/", **account)
    process = await running.enter_async_context(server)
    await _wait_for("PostgreSQL", process, [programs["pg_isready"], *address, "-U", "dsh", "-d", "postgres"], log)
    return f"postgresql://dsh@127.0.0.1:{port}/postgres?passfile={quote(str(passfile))}", process


async def _start_temporal(running: AsyncExitStack, program: str, folder: Path) -> tuple[str, Process]:
    port, log = _free_port(), folder / "temporal.log"
    address = f"127.0.0.1:{port}"
    options = ["--headless", "--ip", "127.0.0.1", "--port", str(port), "--db-filename", str(folder / "temporal.db")]
    process = await running.enter_async_context(_child([program, "server", "start-dev", *options], signal.SIGINT, log))
    asking = [program, "operator", "namespace", "describe", "-n", "default", "--address", address]
    await _wait_for("Temporal", process, asking, log)
    return address, process


async def _wait_for(name: str, server: Process, asking: Sequence[str], log: Path) -> None:
    with anyio.move_on_after(_START_SECONDS):
        while server.returncode is None:
            if not (await anyio.run_process(asking, check=False, env=_plain_environment())).returncode:
                return
            await anyio.sleep(0.2)
    raise SessionError(f"{name} did not start. {log} ends: {_last_line(log)}")


@asynccontextmanager
async def _child(
    command: Sequence[str | Path], stop_with: signal.Signals, log: Path | None = None, **options: Any
) -> AsyncIterator[Process]:
    """It gets a session of its own, so that Ctrl-C stops the children in order: workers first."""
    with open(log or os.devnull, "wb") as file:
        output = file if log else None
        options.setdefault("env", _plain_environment())
        process = await anyio.open_process(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        with anyio.CancelScope(shield=True), suppress(ProcessLookupError):
            process.send_signal(stop_with)
            with anyio.move_on_after(1):  # the launcher allows five seconds for them all
                await process.wait()


def _plain_environment() -> dict[str, str]:
    """The engines get no keys."""
    return {name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH") if name in os.environ}


def _free_port() -> int:
    """It is left in TIME_WAIT, so that while an engine starts, nobody who asks for any free port is given this one."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return int(probe.getsockname()[1])


def _write_private(path: Path, text: str) -> None:
    path.touch(0o600)
    path.write_text(text)


def _last_line(log: Path) -> str:
    return " ".join(log.read_text(errors="replace").strip().splitlines()[-2:])
