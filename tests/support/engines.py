"""A real PostgreSQL and a real Temporal, on free loopback ports.

Import the fixtures that you need into a `conftest.py`. Each engine starts once for a test run.
"""

import atexit
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

import psycopg
import pytest

from .parts import program
from .ports import reserved_port
from .waiting import wait_until

PASSWORD = "s3cret-of-the-test-engine"


class Engine:
    """A server with a folder and a port of its own. It keeps both, and its data, through `stop` and `start`."""

    gentle_signal = signal.SIGINT
    crash_signal = signal.SIGKILL

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="dsh-engine-"))  # pytest's own folders are closed to other users
        self.port = reserved_port()
        self.process = None
        self.account = {}

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *error):
        self.close()

    def start(self):
        """Return once it answers. It does nothing to an engine that runs."""
        if self.process is None:
            with (self.folder / "log").open("ab") as log:
                self.process = subprocess.Popen(
                    self.command(), stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.folder, **self.account
                )
            wait_until(self._is_up, 90)
        return self

    def stop(self, *, crash=False):
        process, self.process = self.process, None
        if process:
            process.send_signal(self.crash_signal if crash else self.gentle_signal)
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _is_up(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return self.answers()
        return False


class Postgres(Engine):
    """Without *durable* it does not wait for the disk, which only a crash of the machine would show."""

    crash_signal = signal.SIGQUIT  # no checkpoint is made, so the next start has to recover

    def __init__(self, *, durable=False):
        initdb = program("initdb")
        super().__init__()
        self._durable = durable
        self._numbers = count(1)
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self.account = {"user": "nobody"}
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, "nobody")
        options = ["-U", "dsh", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--locale=C", "--no-sync"]
        subprocess.run(
            [initdb, "-D", "data", *options], cwd=self.folder, check=True, capture_output=True, **self.account
        )

    def command(self):
        address = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return [program("postgres"), "-D", "data", *address, "-c", f"fsync={self._durable}"]

    def answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True
        return False

    def url(self, database="postgres"):
        return f"postgresql://dsh:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        """The URL of an empty database."""
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)


class Temporal(Engine):
    """The development server. Give each test a task queue and workflow ids of its own."""

    def __init__(self, *options):
        self._program = program("temporal")
        super().__init__()
        self._options = options
        self.address = f"127.0.0.1:{self.port}"

    def command(self):
        address = ["--ip", "127.0.0.1", "--port", str(self.port)]
        return [self._program, "server", "start-dev", "--headless", *address, "--db-filename", "db", *self._options]

    def answers(self):
        asking = [self._program, "operator", "namespace", "describe", "-n", "default", "--address", self.address]
        return subprocess.run(asking, capture_output=True).returncode == 0


@cache
def shared_engine(kind):
    engine = kind()
    atexit.register(engine.close)
    return engine


@pytest.fixture
def postgres():
    """The run's PostgreSQL, started again if an earlier test left it stopped."""
    return shared_engine(Postgres).start()


@pytest.fixture
def postgres_url(postgres, monkeypatch):
    """An empty database, which `DSH_POSTGRES_URL` names too."""
    url = postgres.new_database()
    monkeypatch.setenv("DSH_POSTGRES_URL", url)
    return url


@pytest.fixture
def temporal(monkeypatch):
    """The run's Temporal, which `TEMPORAL_ADDRESS` names too."""
    engine = shared_engine(Temporal).start()
    monkeypatch.setenv("TEMPORAL_ADDRESS", engine.address)
    return engine
