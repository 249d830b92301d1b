"""What a call asks for beyond its sandbox, and what the model is told that it can ask for."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dsh_approval.seam import APPROVAL
from dsh_core import Generation
from dsh_llm.seam import ToolSpec
from dsh_sandbox.seam import MODES, Mode, SandboxError

from .seam import Caller, Invocation, ToolError

_PARAMETERS = ("sandbox_permissions", "justification")


class Wish(NamedTuple):
    mode: Mode | None = None
    folder: Path | None = None
    reason: str = ""


NOTHING = Wish()


def wished_for(call: Invocation) -> Wish:
    """What `sandbox_permissions` asks for that *call* does not have: a looser mode, or one more folder.

    Small models fill the argument unasked. A word that names neither asks for nothing.
    """
    wanted = call.arguments.get("sandbox_permissions")
    if wanted in MODES:
        wish = Wish(wanted) if MODES.index(wanted) > MODES.index(call.policy().mode) else NOTHING
    elif isinstance(wanted, str) and ("/" in wanted or wanted.startswith(("~", "."))):
        wish = _folder_wish(call, Path(os.path.realpath(call.path(wanted))))
    else:
        wish = NOTHING
    if wish is NOTHING:
        return wish
    needed = "danger-full-access" if wish.folder else wish.mode
    if (ceiling := call.caller.ceiling) and MODES.index(needed) > MODES.index(ceiling):
        raise ToolError(f"This agent can have no more than {ceiling} access, so it cannot ask for {wanted}.")
    justification = str(call.arguments.get("justification") or "").strip()
    if not justification:
        raise ToolError(
            "sandbox_permissions needs a justification: one sentence that tells the user why. "
            "Unless the sandbox has refused this, leave both out."
        )
    return wish._replace(reason=f"To write in {wish.folder}: {justification}" if wish.folder else justification)


def _folder_wish(call: Invocation, folder: Path) -> Wish:
    policy, written = call.policy(), call.arguments.get("file_path")
    if (
        isinstance(written, str)
        and folder == Path(os.path.realpath(call.path(written)))
        and folder not in policy.guarded
    ):
        folder = folder.parent  # it named the file, which is replaced by way of its folder
    try:
        policy.for_writing(folder)
    except SandboxError as error:
        if not error.needs:
            raise  # a secret or the harness itself, which no approval opens
        return Wish("workspace-write" if policy.mode == "read-only" else None, folder)
    return NOTHING


def can_ask(gen: Generation, caller: Caller) -> bool:
    """Whether a wish for more access would reach a person."""
    return caller.answerer is not None and getattr(gen.get(APPROVAL), "asks", True)


def drop_useless_parameters(
    gen: Generation, caller: Caller, specs: Sequence[ToolSpec], next: Callable[..., Sequence[ToolSpec]]
) -> Sequence[ToolSpec]:
    """Where a wider sandbox could only be refused, do not show the model how to ask for one."""
    if can_ask(gen, caller) and caller.ceiling != "read-only":
        return next()
    return next(gen, caller, [_without_wishes(spec) for spec in specs])


def _without_wishes(spec: ToolSpec) -> ToolSpec:
    properties = spec.parameters.get("properties", {})
    if not all(name in properties and name not in spec.parameters.get("required", ()) for name in _PARAMETERS):
        return spec
    kept = {name: schema for name, schema in properties.items() if name not in _PARAMETERS}
    return replace(spec, parameters={**spec.parameters, "properties": kept})
