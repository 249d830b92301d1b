"""Real workers, on engines that the caller has started."""

import json
import os
import signal
import subprocess
from uuid import uuid4

from .parts import DSH
from .waiting import wait_until


class Worker:
    def __init__(self, command, log, env):
        self._log = log
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=env, cwd=log.parent
            )

    @property
    def said(self):
        return self._log.read_text()

    def ready(self):
        wait_until(lambda: "is taking turns" in self.said or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.said
        return self

    def ran(self, step):
        """Whether *step*, the data of a `step/start`, was this worker's."""
        return f"worker {step['worker']} " in self.said

    def kill(self):
        self.process.kill()
        self.process.wait()


class Fleet:
    """A task queue of its own, whose workers have the patch *rows*."""

    def __init__(self, folder, url, address, rows):
        self.folder, self.workers = folder, []
        self.home, self.patch = folder / "home", folder / "worker.yml"
        self.home.mkdir()
        self.env = {"DSH_POSTGRES_URL": url, "TEMPORAL_ADDRESS": address, "DSH_TASK_QUEUE": f"queue-{uuid4().hex}"}
        """What a client needs."""
        self.compose(rows)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for worker in self.workers:
            worker.process.send_signal(signal.SIGCONT)
            worker.kill()

    def compose(self, rows):
        (self.folder / "next.yml").write_text(json.dumps(rows))
        (self.folder / "next.yml").replace(self.patch)

    def start(self, *flags, **variables):
        inherited = {name: os.environ[name] for name in ("PATH", "LANG", "TMPDIR") if name in os.environ}
        env = {**inherited, **self.env, "HOME": str(self.folder), "DSH_HOME": str(self.home), **variables}
        log = self.folder / f"worker-{len(self.workers)}.log"
        self.workers.append(Worker([DSH, "worker", "--patch", self.patch, *flags], log, env))
        return self.workers[-1]
