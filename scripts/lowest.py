#!/usr/bin/env python3
"""Install the lowest versions that pyproject.toml allows, and use dsh on them. It needs uv.

    scripts/lowest.py                 the core, then each of its extras together
    scripts/lowest.py --keep FOLDER   leave the environments there, to look into a failure

The core gets an environment of its own, because an extra's requirements would lift it above its floors.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from tests.support.model_server import ModelServer, call  # noqa: E402

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = [name for name in PROJECT["optional-dependencies"] if name not in ("test", "lint")]
# Most modules are imported only when they are needed, so a run alone would leave most of them untried.
IMPORT_EVERYTHING = """
import importlib, pkgutil, sys
from importlib.metadata import packages_distributions

may_lack_extras = sys.argv[1] == "core"
for top, distributions in packages_distributions().items():
    if "dsh-py" in distributions:
        for module in pkgutil.walk_packages(importlib.import_module(top).__path__, f"{top}."):
            if module.name.endswith("__main__"):
                continue
            try:
                importlib.import_module(module.name)
            except ImportError as error:
                missing = error if isinstance(error, ModuleNotFoundError) else error.__cause__ or error.__context__
                whole_package = isinstance(missing, ModuleNotFoundError) and "." not in missing.name
                if not (whole_package and (may_lack_extras or missing.name == "pytest")):
                    raise
"""


def run(what, *command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **{"input": "", **options})
    if done.returncode or "Traceback" in done.stdout + done.stderr:
        sys.exit(f"{done.stdout}{done.stderr}\nFailed at the lowest versions: {what}")
    print(f"ok: {what}", flush=True)
    return done.stdout


def require_floors():
    optional = (requirement for name in EXTRAS for requirement in PROJECT["optional-dependencies"][name])
    requirements = [*PROJECT["dependencies"], *optional]
    if loose := [each for each in requirements if not re.search(r"[>=~]=|^dsh-py\[", each)]:
        sys.exit(f"Give each of these a lowest version in pyproject.toml: {', '.join(loose)}")


def install(folder, extras):
    # A constraint file would pin what is meant to sink.
    env = {name: value for name, value in os.environ.items() if name not in ("UV_CONSTRAINT", "PIP_CONSTRAINT")}
    run("an environment", "uv", "venv", "--clear", "--python", sys.executable, folder)
    project = f"{ROOT}[{','.join(extras)}]" if extras else str(ROOT)
    options = ("--python", folder / "bin/python", "--resolution", "lowest-direct")
    run(f"installing {', '.join(extras) or 'the core'}", "uv", "pip", "install", *options, "-e", project, env=env)


def use(folder, work):
    """What a new user does first: store a key, have a task done over two protocols, and watch the demo."""
    (work / "notes.txt").write_text("plum\n")
    options = {"cwd": work, "env": {"PATH": os.environ["PATH"], "HOME": str(work), "DSH_HOME": str(work / ".dsh")}}
    dsh = folder / "bin/dsh"
    run("dsh login", dsh, "login", "LOWEST_KEY", input="sk-lowest", **options)
    for api in ("openai-completions", "anthropic-messages"):
        with ModelServer() as model:
            model.will(call("read", file_path="notes.txt"), lambda request: f"It says {request.results[0]}")
            patch = model.patch(work, {"id": "session-title", "disabled": True}, api=api, apiKeyEnv="LOWEST_KEY")
            answer = run(f"a task over {api}", dsh, "--patch", patch, "Read notes.txt", **options)
        if "plum" not in answer or model.requests[0].key != "sk-lowest":
            sys.exit(f"The task over {api} went wrong at the lowest versions. Its answer was: {answer}")
    run("dsh demo", dsh, "demo", **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    require_floors()
    with tempfile.TemporaryDirectory() as scratch:
        for name, extras in (("core", []), ("extras", EXTRAS)):
            folder = (args.keep or Path(scratch)).resolve() / name
            install(folder, extras)
            run("importing every module", folder / "bin/python", "-c", IMPORT_EVERYTHING, name, cwd=scratch)
            if not extras:
                use(folder, Path(tempfile.mkdtemp(dir=scratch)))


if __name__ == "__main__":
    main()
