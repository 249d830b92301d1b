"""Why dsh reads its own entry points directly: the CPU that each way of listing them costs a fresh process.

python benchmarks/discovery.py
"""

import subprocess
import sys
from statistics import median

WAYS = {
    "the fast path": "entry_points.installed(entry_points.PLUGINS)",
    "importlib.metadata": "entry_points._discover(entry_points.COMPOSITIONS)",
    "stevedore": "entry_points._discover(entry_points.PLUGINS)",
}
SCRIPT = """
import time
from dsh_core._code import entry_points
began = time.process_time()
assert {}
print(time.process_time() - began)
"""


def milliseconds(expression: str) -> float:
    command = [sys.executable, "-c", SCRIPT.format(expression)]
    return 1000 * median(float(subprocess.check_output(command)) for _ in range(5))


if __name__ == "__main__":
    for way, expression in WAYS.items():
        print(f"{way}: {milliseconds(expression):.1f} ms")
