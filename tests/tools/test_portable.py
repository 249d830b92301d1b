"""As near to Windows as Linux gets: what only POSIX has is taken away before anything of ours is imported."""

import subprocess
import sys

SCRIPT = """
import asyncio, os, signal, subprocess, sys, anyio, pydantic, yaml

for name in ("fcntl", "termios", "pty", "tty", "pwd", "grp", "resource"):
    sys.modules[name] = None
for name in "O_PATH O_DIRECTORY O_NOFOLLOW O_NONBLOCK O_CLOEXEC killpg fork getuid openpty setsid fchown".split():
    delattr(os, name)
for name in "SIGKILL SIGHUP SIGUSR1 SIGUSR2 SIGWINCH SIGCHLD SIGPIPE".split():
    delattr(signal, name)

from dsh_agent.harness import Harness

ROWS = [
    {"id": "script", "name": "llm-scripted", "config": {"replies": ["Hello."]}},
    {"id": "agent-default-model", "config": {"provider": "scripted", "model": "script"}},
]

async def main():
    async with Harness.open("bare", ROWS) as harness:
        print((await harness.run("Hi.")).text)

anyio.run(main)
"""


def test_the_kernel_and_the_bare_profile_need_nothing_of_posix(tmp_path):
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "Hello.\n", done.stderr
