"""The doctor's own checks. Each goes through the seam that an agent would use, and none calls a provider."""

import shutil
from pathlib import Path

import anyio

from dsh_core import Generation, command_name
from dsh_credentials.seam import CredentialError, child_environment
from dsh_llm.seam import DEFAULT_MODEL, ROUTES, LlmError
from dsh_sandbox.seam import POLICY, SANDBOX, SandboxError

from .seam import Diagnosis

_PROGRAMS = {
    "rg": ("ripgrep", "Searches use a slower fallback.", "Install the package ripgrep."),
    "git": ("git", "There will be no checkpoints to undo to.", "Install the package git."),
}


async def keys(gen: Generation, cwd: Path) -> list[Diagnosis]:
    if (default := gen.get(DEFAULT_MODEL)) is None:
        return []
    try:
        ready = [name for name, route in gen.contributions(ROUTES).items() if await route.configured(gen)]
        if not ready:
            return [
                Diagnosis(
                    "keys",
                    "broken",
                    "No provider is set up.",
                    f"Run `{command_name()} login`, or set a provider's key.",
                )
            ]
        found = [Diagnosis("keys", "ok", f"set up for {', '.join(ready)}")]
        choice = await default.choose(gen)
    except (CredentialError, LlmError) as error:
        return [Diagnosis("keys", "broken", str(error))]
    name = f"{choice.provider}/{choice.model}"
    if choice.provider in ready:
        return [*found, Diagnosis("model", "ok", f"{name} is the default. `{command_name()} models --check` tries it.")]
    fix = f"Run `{command_name()} login {choice.provider}`, or choose another with --model."
    return [*found, Diagnosis("model", "broken", f"{name} is the default, and its provider is not set up.", fix)]


async def sandbox(gen: Generation, cwd: Path) -> list[Diagnosis]:
    backend, policies = gen.get(SANDBOX), gen.get(POLICY)
    if backend is None or policies is None:
        return [Diagnosis("sandbox", "warning", "No command can run.", "Enable the rows sandbox and sandbox-policy.")]
    policy = policies.resolve(gen, cwd)
    if policy.mode == "danger-full-access":
        return [Diagnosis("sandbox", "warning", "Commands run unconfined.", "Use the mode workspace-write.")]
    try:
        process = await backend.spawn(["bash", "-c", "true"], policy, cwd, child_environment(gen))
        try:
            status = await process.wait()
            output = await process.read() if status else b""
        finally:
            await process.aclose()
    except SandboxError as error:
        return [Diagnosis("sandbox", "broken", str(error))]
    if status:
        detail = f"A trial command exited with {status}: {output.decode(errors='replace').strip()}"
        return [Diagnosis("sandbox", "broken", detail, "Install bash and, on Linux, the package bubblewrap.")]
    return [Diagnosis("sandbox", "ok", f"a command ran in {policy.mode}")]


async def programs(gen: Generation, cwd: Path) -> list[Diagnosis]:
    return [await _program(command, *words) for command, words in _PROGRAMS.items()]


async def _program(command: str, name: str, loss: str, fix: str) -> Diagnosis:
    if (path := shutil.which(command)) is None:
        return Diagnosis(name, "warning", f"It is not on PATH. {loss}", fix)
    ran = await anyio.run_process([path, "--version"], check=False)
    if ran.returncode:
        return Diagnosis(name, "warning", f"{path} exits with {ran.returncode}. {loss}", fix)
    return Diagnosis(name, "ok", ran.stdout.decode(errors="replace").partition("\n")[0])
