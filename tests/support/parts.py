"""Real parts that some tests need. A missing one skips the test, and fails it in CI."""

import os
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
DSH = str(Path(sys.executable).with_name("dsh"))


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must install this part: {reason}")
    pytest.skip(reason)


def shared(relative):
    """A path under `../shared`."""
    if not (SHARED / relative).exists():
        missing(f"../shared/{relative} is not there")
    return SHARED / relative


def program(name):
    """The full path of a program on PATH."""
    return shutil.which(name) or missing(f"{name} is not on PATH")
