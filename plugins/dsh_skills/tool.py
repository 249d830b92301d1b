"""Row `tool-skill`: tells the model which skills there are, and loads one when it asks."""

from dsh_agent.seam import BEFORE_STEP
from dsh_core import Context, Generation, plugin
from dsh_tools.seam import Caller, Invocation, ToolError, add_tool

from ._reminders import digest, in_view, remind
from .seam import SKILLS, Skill

_KIND = "skill-catalog"


async def _offered(gen: Generation, caller: Caller) -> dict[str, Skill]:
    skills = gen.get(SKILLS)
    if skills is None or (caller.tools is not None and "skill" not in caller.tools):
        return {}
    return {name: found for name, found in (await skills.list(gen, caller.cwd)).items() if found.model_invocable}


async def _announce(gen: Generation, caller: Caller) -> None:
    offered = (await _offered(gen, caller)).values()
    listing = "\n".join(f"- {s.name}: {s.description}{s.when_to_use and f' When: {s.when_to_use}'}" for s in offered)
    shown, current = in_view(caller, _KIND).get("skills", ""), listing and digest(listing)
    if shown != current:
        instead = " This list replaces the earlier one." if shown else ""
        text = f"When a task fits one of these skills, load it with the skill tool first.{instead}\n{listing}"
        remind(caller, _KIND, text if listing else "The skills listed earlier are gone.", {"skills": current})


async def _load(name: str, call: Invocation) -> str:
    """Load the instructions of a listed skill."""
    offered = await _offered(call.gen, call.caller)
    if name not in offered:
        raise ToolError(f"There is no skill {name!r} to load. The skills are: {', '.join(offered) or 'none'}.")
    return offered[name].render()


@plugin
def skill(ctx: Context) -> None:
    """List the skills for the model, and give it the `skill` tool."""
    add_tool(ctx, _load, name="skill", kind="read", parallel=True, subject="name")
    ctx.on(BEFORE_STEP, _announce)
