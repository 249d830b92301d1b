"""`dsh pi`: put the extension where the Pi coding agent finds it."""

from __future__ import annotations

import json
import os
import shutil
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from dsh_core import MAIN, Context, command_name, plugin

RECORD = "installed.json"
"""Marks the copy as ours, and tells the extension which dsh made it."""


async def _main(argv: Sequence[str]) -> int:
    parser = ArgumentParser(f"{command_name()} pi", description="Use dsh as a provider of the Pi coding agent.")
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("install", help="copy the extension into Pi's folder, or update it there")
    actions.add_parser("uninstall", help="remove that copy")
    actions.add_parser("path", help="print the extension's own folder, for `pi install` or `pi -e`")
    action = parser.parse_args(argv).action

    source = Path(str(files("dsh_pi_extension")))
    target = Path(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent").expanduser() / "extensions" / "dsh"
    try:
        if action == "path":
            print(source)
        elif target.is_symlink() or (target.exists() and not (target / RECORD).is_file()):
            sys.exit(f"{target} was not made by `{parser.prog} install`, so it was left alone. Move it away first.")
        elif action == "install":
            _install(source, target)
            print(f"Installed in {target}. In Pi, choose the provider dsh with /model.")
        elif target.exists():
            shutil.rmtree(target)
            print(f"Removed {target}.")
        else:
            print(f"There is nothing to remove at {target}.")
    except OSError as error:
        sys.exit(f"cannot change {error.filename or target}: {error.strerror}. PI_CODING_AGENT_DIR names Pi's folder.")
    return 0


def _install(source: Path, target: Path) -> None:
    """Build the copy aside, so that a failure leaves the earlier one working."""
    command = Path(sys.argv[0]).absolute()
    record = {"version": 1, "dshBin": str(command) if command.is_file() and os.access(command, os.X_OK) else "dsh"}
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".dsh-", dir=target.parent) as aside:
        (fresh := Path(aside, "new")).mkdir()
        for file in (source / "package.json", *source.glob("*.ts")):
            shutil.copyfile(file, fresh / file.name)
        (fresh / RECORD).write_text(json.dumps(record) + "\n")
        if target.exists():
            target.rename(Path(aside, "old"))
        fresh.rename(target)


@plugin(provides=[MAIN])
def pi(ctx: Context) -> None:
    """Install the Pi extension."""
    ctx.provide(MAIN, _main)
