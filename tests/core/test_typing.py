"""What a type checker makes of the kernel: each marked line is an error, and no other line is."""

import subprocess
import sys
from pathlib import Path

from tests.support.parts import ROOT


def test_typed_keys_check_writes_as_well_as_reads():
    """`--strict` reports an ignore that nothing needs, so a missed error fails as surely as a false one."""
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--follow-imports=silent",
        Path(__file__).with_name("typed.py"),
    ]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
