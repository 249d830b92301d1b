"""Streamed model calls, beside pi-ai and LiteLLM."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median
from subprocess import PIPE, Popen

from common import WORKERS, Figure, node, python
from workers.llm_server import deltas

METHOD = """
Each client is one warmed-up process that streams from the same loopback server, through its public streaming call; for
dsh that is the whole seam, with projection, retry and assembly. The figure is the client's CPU time, the median of
five alternating rounds, and every answer is checked by hash. A burst is 3,000 deltas in one write. One at a time is
1,000 deltas 1 ms apart, so it is mostly the cost of waking for each, which aiohttp alone shows: that client only
collects the bytes. That is the floor, so those rows have no target. The tool argument comes in 100-byte deltas. Each of
the 500 streams has 50 deltas, 20 ms apart. The peers are pi-ai 1.10.0 and LiteLLM 1.114.2.
"""
APIS = {"openai-completions": "chat completions", "anthropic-messages": "Messages"}
TARGETS = {"pi-ai": 0.6, "LiteLLM": 0.05}
FLOOR = "aiohttp alone"
ROUNDS = 5


def cpu(client: Popen[str], api: str, kind: str, count: int, pause: float = 0, streams: int = 1) -> float:
    """The client's CPU seconds for these calls, each of whose answers must be exactly what was sent."""
    print(api, streams, kind, count, pause, file=client.stdin, flush=True)
    seconds, *hashes = client.stdout.readline().split()
    if hashes != [hashlib.sha256("".join(deltas(kind, count)).encode()).hexdigest()] * streams:
        raise RuntimeError(f"{client.args} got a wrong answer over {api}.")
    return float(seconds)


def in_turn(clients: dict[str, Popen[str]], *job: object) -> dict[str, float]:
    rounds = [{name: cpu(client, *job) for name, client in clients.items()} for _ in range(ROUNDS)]
    return {name: median(seconds[name] for seconds in rounds) for name in clients}


def compared(clients: dict[str, Popen[str]]) -> Iterator[Figure]:
    dsh, pi = clients["dsh"], clients["pi-ai"]
    for api, name in APIS.items():
        for client in (dsh, pi):
            cpu(client, api, "text", 5000, streams=6)
        for client in clients.values():
            cpu(client, api, "text", 1000, 0.0001)
        for pace, count, pause in [("in a burst", 3000, 0), ("one at a time", 1000, 0.001)]:
            micros = {who: s / count * 1e6 for who, s in in_turn(clients, api, "text", count, pause).items()}
            for peer, target in TARGETS.items():
                work = f"CPU per delta, {name}, {pace}"
                yield Figure(work, "µs", micros["dsh"], peer, micros[peer], None if pause else target)
        yield Figure(f"CPU per delta, {name}, {pace}", "µs", micros["dsh"], FLOOR, micros[FLOOR])
    for api, name in APIS.items():
        small, large = (in_turn({"dsh": dsh}, api, "tool", count)["dsh"] * 1e3 for count in (5000, 50_000))
        yield Figure(f"CPU for a 5 MB tool argument, {name}", "ms", large, "dsh at 0.5 MB", small, 13)
    for api, name in APIS.items():
        seconds = in_turn({"dsh": dsh, "pi-ai": pi}, api, "text", 50, 0.02, 500)
        yield Figure(
            f"CPU for 500 streams at once, {name}", "ms", seconds["dsh"] * 1e3, "pi-ai", seconds["pi-ai"] * 1e3
        )


def figures() -> Iterator[Figure]:
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        env = {"PATH": os.environ["PATH"], "HOME": home}

        def start(*command: object) -> Popen[str]:
            return stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, text=True, cwd=home, env=env))

        url = start(sys.executable, WORKERS / "llm_server.py").stdout.readline().strip()
        yield from compared(
            {
                "dsh": start(sys.executable, WORKERS / "llm_python.py", "dsh", url),
                "pi-ai": start(*node("llm_pi.mjs"), url),
                "LiteLLM": start(python("py"), WORKERS / "llm_python.py", "litellm", url),
                FLOOR: start(sys.executable, WORKERS / "llm_python.py", "aiohttp", url),
            }
        )
