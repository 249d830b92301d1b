"""Make the project's virtual environment, with uv if it is there. It needs only the standard library."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = Path(os.environ.get("DSH_VENV", ROOT / ".venv")).absolute()


def prepare(*extras: str) -> Path:
    """Install the project, editable and pinned, unless that is already done. Returns its scripts folder."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"dsh needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    python = VENV / "bin" / "python"
    pins = (ROOT / "pyproject.toml").read_bytes() + (ROOT / "constraints.txt").read_bytes()
    stamp = VENV / "-".join([".installed", *extras, hashlib.sha256(pins).hexdigest()[:12]])
    if not stamp.exists():
        print(f"Installing dsh into {VENV} ...", file=sys.stderr)
        uv = shutil.which("uv")
        if not python.exists():
            run(*([uv, "venv", "-q", "--seed", "-p", sys.executable] if uv else [sys.executable, "-m", "venv"]), VENV)
        pip = [uv, "pip", "install", "-p", python] if uv else [python, "-m", "pip", "install"]
        run(*pip, "-q", "-c", "constraints.txt", "-e", f".[{','.join(extras)}]" if extras else ".")
        stamp.touch()
    return python.parent


def run(*command: object) -> None:
    """Run a command in the project's folder, and exit with its code if it fails."""
    if code := subprocess.run([str(word) for word in command], cwd=ROOT).returncode:
        sys.exit(code)
