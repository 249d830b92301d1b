"""Row `ptc-runtime`: code mode, in which the model has one tool, `run_code`. Idle unless `tools.mode` is `ptc`."""

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from dsh_core import Context, optional, plugin
from dsh_tools.seam import TOOLS_MODE


class Config(BaseModel):
    model_config = ConfigDict(defer_build=True)

    timeoutMs: PositiveFloat = Field(120_000, description="A script's time, unless the model asks for another.")
    maxTimeoutMs: PositiveFloat = Field(600_000, description="The most that the model may ask for.")
    maxMemoryBytes: PositiveInt = Field(256 * 1024 * 1024, description="A script's memory.")


@plugin(inject=[optional(TOOLS_MODE)], config=Config)
def runtime(ctx: Context, config: Config) -> None:
    """Let the model call its tools from Python, so that only what it prints comes back to it."""
    mode = ctx.get(TOOLS_MODE)
    if mode and mode.name == "ptc":
        from ._run_code import offer_run_code

        offer_run_code(
            ctx,
            usual_ms=config.timeoutMs,
            most_ms=config.maxTimeoutMs,
            memory=config.maxMemoryBytes,
            most_at_once=mode.max_parallel_sub_calls,
        )
