"""Names in this package's configs that only the whole composition can vouch for."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from dsh_core import Finding, Generation
from dsh_llm.seam import LLM, ROUTES
from dsh_tools.seam import PIPELINE, TOOLS, unknown_tool

from .seam import ROLES


def unknown_names(
    gen: Generation, tools: Sequence[str] | None, model: str | None, role: str | None = None
) -> Iterator[Finding]:
    """A command such as `sessions` leaves the tools or the models out, and then their names cannot be judged."""
    if gen.get(PIPELINE) is None:
        tools = None
    if gen.get(LLM) is None:
        model = None
    known = gen.contributions(TOOLS)
    for index, name in enumerate(tools or ()):
        if fault := unknown_tool(gen, name):
            yield Finding(fault, ("tools", index))
        elif "*" in name:
            yield Finding(f"this list takes whole names, so {name!r} matches no tool.", ("tools", index))
        elif name not in known and (meant := next((tool for tool in known if tool.lower() == name.lower()), None)):
            yield Finding(f"case matters in this list, so write {meant!r} for {name!r}.", ("tools", index))
    if model and (fault := _model_fault(gen, model)):
        yield Finding(fault, ("model",))
    if role and role not in (roles := gen.contributions(ROLES)):
        yield Finding(f"no role is named {role!r}.{_hint(role, roles)}", ("role",))


def tools_that_cannot_run(gen: Generation) -> Iterator[Finding]:
    if gen.get(PIPELINE) is None and (tools := gen.contributions(TOOLS)):
        yield Finding(
            f"rows offer the tools {', '.join(tools)}, but none runs tools, so a call ends its turn as UNAVAILABLE. "
            "Enable the row 'tools' (in the group 'base-tools'). For an agent with no tools, use the profile 'bare'."
        )


def _model_fault(gen: Generation, spec: str) -> str:
    routes = gen.contributions(ROUTES)
    provider, slash, id = spec.partition("/")
    if not slash:  # a provider's default model, or a model of the default provider
        return ""
    if provider not in routes:
        return f"no provider is named {provider!r}.{_hint(provider, routes)}"
    listed = [model.id for model in routes[provider].models()]
    if id and listed and id not in listed:
        return f"{provider!r} lists no model {id!r}.{_hint(id, listed)} If it has one, add that to its `models`."
    return ""


def _hint(word: str, choices: Collection[str]) -> str:
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
