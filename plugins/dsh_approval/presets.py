"""Row `permission`: a named pair of sandbox mode and approval policy, as DSH has them."""

from __future__ import annotations

from pydantic import BaseModel

from dsh_core import Context, plugin

from .seam import PRESET, Preset

_SHIPPED = {
    "read-only": Preset("read-only"),
    "workspace-write": Preset(),
    "danger-full-access": Preset("danger-full-access", "never"),
}


class Config(BaseModel):
    presets: dict[str, Preset] = {}
    """More presets, by name. The shipped ones are named after the sandbox's modes."""
    defaultPreset: str = "workspace-write"
    """The preset in force."""


@plugin(provides=[PRESET], config=Config)
def presets(ctx: Context, config: Config) -> None:
    """Choose the sandbox mode and approval policy by one name."""
    known = _SHIPPED | config.presets
    if config.defaultPreset not in known:
        raise ValueError(f"defaultPreset: there is no preset {config.defaultPreset!r}. Choose from {', '.join(known)}.")
    ctx.provide(PRESET, known[config.defaultPreset])
