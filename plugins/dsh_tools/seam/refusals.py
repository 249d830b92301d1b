"""Telling the model that a failure was the sandbox's, and the narrowest way on.

A program sees only an error number, and blames something else: npm advises `sudo chown`. So its output is searched for
the words of a refusal, and each path beside them is put to the policy.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from dsh_sandbox.seam import Policy, SandboxError

from .calls import Caller

_READ_ONLY = r"read-only file system|\berofs\b"
_REFUSED = rf"(?i){_READ_ONLY}|permission denied|not permitted|resource busy|\b(?:eacces|eperm|ebusy)\b"
_OFFLINE = r"(?i)could not resolve|name resolution|network is unreachable|\b(?:eai_again|enetunreach)\b"
_QUOTED_OR_BARE = r"""['"`‘]([^'"`’]+)['"`’]|([^\s'"`‘’:,()\[\]]+)"""
_MAX_LINES, _MAX_COLUMNS = 20, 1000


def way_on(caller: Caller, policy: Policy, needs: Path) -> str:
    """The narrowest way to write in *needs*, which *policy* has refused."""
    by_mode = policy.mode == "read-only" and needs.is_relative_to(policy.workspace)
    wanted = "workspace-write" if by_mode else needs
    if caller.ceiling == "read-only" or (caller.ceiling == "workspace-write" and not by_mode):
        return "This agent cannot ask for more."
    if caller.answerer is None:
        setting = f"use --sandbox {wanted}" if by_mode else "list it in `writableRoots` on row `sandbox-policy`"
        return f"Nobody can be asked for {wanted} here; the user can {setting}."
    return f'If it is needed, retry with sandbox_permissions="{wanted}" and a justification.'


def sandbox_notes(
    caller: Caller, policy: Policy, cwd: Path, env: Mapping[str, str], command: str, output: str, failed: bool
) -> list[str]:
    """What the sandbox had to do with the *output* of a *command* that ran in *cwd* with *env*. Usually nothing."""
    notes = []
    if policy.mode != "danger-full-access" and (refusal := _refusal(caller, policy, cwd, output, failed)):
        notes.append(f"sandbox: {refusal}")
    if failed and not policy.network and re.search(_OFFLINE, output):
        notes.append("sandbox: the network is switched off, by `network` on row `sandbox-policy`.")
    withheld = (
        [name for name in os.environ if name not in env and (name in command or name in output)] if failed else []
    )
    if withheld:
        names = ", ".join(withheld)
        notes.append(f"sandbox: secrets are kept from commands: {names}. See `secretPatterns` on row `credentials`.")
    return notes


def _refusal(caller: Caller, policy: Policy, cwd: Path, output: str, failed: bool) -> str:
    if not re.search(_REFUSED, output):
        return ""
    complaints = (line[:_MAX_COLUMNS] for line in output.split("\n") if re.search(_REFUSED, line))
    for line in islice(complaints, _MAX_LINES):
        for path in _paths_in(line, cwd):
            try:
                policy.for_writing(path)
            except SandboxError as error:
                if not error.needs:
                    return str(error)
                # For a program that makes its own folder in the home folder, that one is enough.
                own_folder = error.needs == Path.home() and re.search(r"mkdir|director(y|ies) ['`/]", line)
                return f"{error} {way_on(caller, policy, path if own_folder else error.needs)}"
    if not failed or not re.search(f"(?i){_READ_ONLY}|\\[errno (1|13)\\] [a-z ]+$", output, re.MULTILINE):
        return ""
    return f"the {policy.mode} sandbox may be what refused this. It also keeps commands from the host's Unix sockets."


def _paths_in(line: str, cwd: Path) -> Iterator[Path]:
    """The paths that an error message may be about. The last comes first, since it opens with the program's own."""
    message = re.sub(r"^\S+: (line \d+: )?", "", line, count=1)
    whole = re.match(r"(/[^:'\"]+): ", message)  # as a shell words it, spaces and all
    quoted_or_bare = [match[1] or match[2] for match in re.finditer(_QUOTED_OR_BARE, message)]
    for word in [*(whole.groups() if whole else ()), *reversed(quoted_or_bare)]:
        is_subject = re.search(rf"{re.escape(word)}\W?: [A-Z]|['`‘]{re.escape(word)}", message)
        with suppress(OSError, ValueError):
            if "/" in word or is_subject:
                yield cwd / word
