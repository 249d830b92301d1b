import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.parts import program

SCRIPT = Path(__file__).parents[2] / "scripts/stress-fleet.py"


@pytest.mark.timeout(420)
def test_every_turn_is_finished_once_through_each_kind_of_fault():
    program("postgres"), program("temporal")
    short = ["--sessions", "14", "--workers", "2", "--rounds", "1", "--timeout", "300"]
    done = subprocess.run([sys.executable, SCRIPT, *short], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    tally = json.loads(done.stdout)
    assert tally["turns"] == 28 and tally["calls whose outcome is unknown"] > 0
