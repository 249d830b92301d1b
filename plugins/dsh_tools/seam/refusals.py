"""Telling the model that a failure was the sandbox's, and the narrowest way on.

A program sees only an error number, and blames something else: npm advises `sudo chown`. So its output is searched for
the words of a refusal, and each path beside them is put to the policy.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from dsh_sandbox.seam import Policy, SandboxError, within

from .calls import Caller

_READ_ONLY = r"read-only file system|\berofs\b"
_NOT_A_FILE = r"can only add regular files|unsupported file type"  # Git, on the device that covers a hidden file
_LIKELY = rf"(?i){_READ_ONLY}|\[errno (1|13)\] [a-z ]+$"
_MAKES_FOLDER = r"mkdir|makedirs|director(y|ies) ['`/]"
_REFUSED = rf"(?i){_READ_ONLY}|{_NOT_A_FILE}|permission denied|not permitted|resource busy|\b(?:eacces|eperm|ebusy)\b"
_OFFLINE = r"(?i)could not resolve|name resolution|network is unreachable|\b(?:eai_again|enetunreach)\b"
_QUOTED_OR_BARE = r"""['"`‘]([^'"`’]+)['"`’]|([^\s'"`‘’:,()\[\]]+)"""
_MAX_LINES, _MAX_COLUMNS = 20, 1000


def way_on(caller: Caller, policy: Policy, needs: Path, can_ask: bool) -> str:
    """The narrowest way to write in *needs*, which *policy* has refused."""
    by_mode = policy.mode == "read-only" and needs.is_relative_to(policy.workspace)
    wanted = "workspace-write" if by_mode else needs
    if caller.ceiling == "read-only" or (caller.ceiling == "workspace-write" and not by_mode):
        return "This agent cannot ask for more."
    if not can_ask:
        setting = f"use --sandbox {wanted}" if by_mode else "list it in `writableRoots` on row `sandbox-policy`"
        return f"Nobody can be asked for {wanted} here; the user can {setting}."
    return f'If it is needed, retry with sandbox_permissions="{wanted}" and a justification.'


def sandbox_notes(
    caller: Caller,
    policy: Policy,
    cwd: Path,
    env: Mapping[str, str],
    command: str,
    output: str,
    failed: bool,
    *,
    can_ask: bool = False,
) -> list[str]:
    """What the sandbox had to do with the *output* of a *command* that ran in *cwd* with *env*. Usually nothing.

    With *can_ask*, the model is told to retry with `sandbox_permissions`.
    """
    notes = []
    if policy.mode != "danger-full-access" and re.search(_REFUSED, output):
        advise = partial(way_on, caller, policy, can_ask=can_ask)
        if refusal := _refusal(policy, _after_cd(cwd, command), output, failed, advise):
            notes.append(f"sandbox: {refusal}")
    if failed and policy.mode == "workspace-write" and _misses_tmp(policy, output):
        notes.append("sandbox: /tmp may not be shared with other commands or the user. Keep such files in $TMPDIR.")
    if failed and not policy.network and re.search(_OFFLINE, output):
        notes.append("sandbox: the network is switched off, by `network` on row `sandbox-policy`.")
    withheld = (
        [name for name in os.environ if name not in env and (name in command or name in output)] if failed else []
    )
    if withheld:
        names = ", ".join(withheld)
        notes.append(f"sandbox: secrets are kept from commands: {names}. See `secretPatterns` on row `credentials`.")
    return notes


def _after_cd(cwd: Path, command: str) -> Path:
    """Where relative paths start, in a command that may open with `cd`."""
    move = re.match(r"""\s*cd +(?:'([^']+)'|"([^"$]+)"|([^\s;&|$]+)) *(?:&&|;|\n)""", command)
    return cwd / os.path.expanduser(move[1] or move[2] or move[3]) if move else cwd


def _refusal(policy: Policy, cwd: Path, output: str, failed: bool, advise: Callable[[Path], str]) -> str:
    lines = [line[:_MAX_COLUMNS] for line in output.split("\n")]
    is_likely = False
    for number, line in islice((pair for pair in enumerate(lines) if re.search(_REFUSED, pair[1])), _MAX_LINES):
        paths = list(_paths_in(line, cwd))
        for path in paths:
            try:
                policy.for_writing(path)
            except SandboxError as error:
                if not error.needs:
                    return str(error)
                if not _user_can_write(path):
                    continue
                # For a program that makes its own folder in the home folder, that one is enough.
                said = " ".join(lines[max(0, number - 3) : number + 1]) if "[Errno" in line else line
                own_folder = error.needs == Path.home() and re.search(_MAKES_FOLDER, said)
                return f"{error} {advise(path if own_folder else error.needs)}"
        names_nothing = line.endswith(": Permission denied") and not any(map(os.path.lexists, paths))
        is_likely |= names_nothing or bool(re.search(_LIKELY, line))
    if not (failed and is_likely):
        return ""
    return f"the {policy.mode} sandbox may be what refused this. It also keeps commands from the host's Unix sockets."


def _user_can_write(path: Path) -> bool:
    """If not, it is refused with no sandbox too, and no approval would help."""
    return os.access(next(filter(os.path.exists, (path, *path.parents)), path), os.W_OK)


def _misses_tmp(policy: Policy, output: str) -> bool:
    """Whether a program did not find a file in `/tmp`, which under bubblewrap is each command's own."""
    lines = (line[:_MAX_COLUMNS] for line in output.split("\n") if "/tmp/" in line and "such file" in line)
    paths = (path for line in islice(lines, _MAX_LINES) for path in re.findall(r"""(?<![\w.}/])/tmp/[^:'"’]+""", line))
    return any(not within(path, [*policy.writable, *policy.checkouts]) for path in paths)


def _paths_in(line: str, cwd: Path) -> Iterator[Path]:
    """The paths that an error message may be about. The last comes first, since it opens with the program's own."""
    message = re.sub(r"^\S+: (line \d+: )?", "", line, count=1)
    whole = re.match(r"(/[^:'\"]+): ", message)  # as a shell words it, spaces and all
    quoted_or_bare = [match[1] or match[2] for match in re.finditer(_QUOTED_OR_BARE, message)]
    for word in [*(whole.groups() if whole else ()), *reversed(quoted_or_bare)]:
        is_subject = re.search(rf"{re.escape(word)}\W?: ([A-Z]|{_NOT_A_FILE})|['`‘]{re.escape(word)}", message)
        with suppress(OSError, ValueError):
            if "/" in word or is_subject:
                yield cwd / word
