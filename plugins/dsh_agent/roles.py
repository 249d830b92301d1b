"""Row `agent-role`: a kind of agent, with its own system prompt, model, tools and limits. Mount one row for each."""

from __future__ import annotations

from typing import Any

from pydantic import Field, field_validator

from dsh_core import CHECKS, Context, plugin
from dsh_llm.seam import Effort
from dsh_sandbox.seam import Mode

from .checks import unknown_names
from .config import Settings
from .seam import ROLES, Limits, Role, TurnSpec


class Config(Settings):
    name: str | None = Field(None, description="What it is called; by default the row's id.")
    description: str = Field("", description="What it is for. With one, the model can pick it as a subagent.")
    system: str = Field("", description="Takes the place of dsh's identity in the system prompt.")
    model: str | None = Field(None, description="PROVIDER/MODEL, unless the user names one.")
    reasoning_effort: Effort | None = None
    """How hard its model thinks."""
    tools: list[str] | None = Field(None, description="The only tools that it gets.")
    sandbox: Mode | None = Field(None, description="The loosest mode that it gets.")
    max_steps: int | None = Field(None, ge=1)
    """Model requests in one turn. Like the next two, it can only lower the composition's limit."""
    max_turn_tokens: int | None = Field(None, ge=1)
    """Tokens sent and received in one turn."""
    max_turn_cost: float | None = Field(None, gt=0)
    """US dollars in one turn."""
    output_schema: dict[str, Any] | None = Field(None, description="A JSON Schema that its answers must fit.")
    default: bool = Field(False, description="Whether the main agent has this role when none is named.")

    @field_validator("output_schema")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        TurnSpec(output_schema=schema)
        return schema


@plugin(config=Config)
def role(ctx: Context, config: Config) -> None:
    """Define a role, for the main agent, for subagents and for programs."""
    defined = Role(
        description=config.description,
        system=config.system,
        model=config.model,
        reasoning_effort=config.reasoning_effort,
        tools=config.tools,
        sandbox=config.sandbox,
        limits=Limits(steps=config.max_steps, tokens=config.max_turn_tokens, cost=config.max_turn_cost),
        output_schema=config.output_schema,
        default=config.default,
    )
    ctx.contribute(ROLES, config.name or ctx.id, defined)
    ctx.contribute(CHECKS, ctx.id, lambda gen: unknown_names(gen, config.tools, config.model))
