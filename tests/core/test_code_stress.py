import json
import subprocess
import sys

import pytest

from tests.support.parts import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_reloads_under_load_fail_mix_and_leak_nothing(backend):
    command = [sys.executable, ROOT / "scripts/stress-reload.py", "--reloads", "40", "--backend", backend]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout)
    assert (result["reloads"], result["refused"]) == (40, 4)
    assert result["calls_across_a_reload"] >= 100
