"""What the user chooses for an agent, and what a program asks of one turn."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

from dsh_approval.seam import Answer, Answerer, ApprovalRequest, Question
from dsh_core import Generation, Point
from dsh_llm.seam import Effort, Json, LlmError
from dsh_sandbox.seam import MODES, Mode
from dsh_tools.seam import Tool


class _Later:
    """The runner knows this answerer, and never calls it. To anything else it is a person who is away."""

    async def approve(self, request: ApprovalRequest) -> Answer:
        return "deny"

    async def ask(self, questions: Sequence[Question]) -> None:
        return None

    def __repr__(self) -> str:
        return "LATER"


LATER: Answerer = _Later()
"""The answerer for questions that stay in the log until `Runner.answer` is called, in any process."""


@dataclass(frozen=True, slots=True)
class Options:
    """What one agent does differently from the composition's defaults."""

    cwd: Path = field(default_factory=Path.cwd)
    """Where tools work; by default the current folder. A session belongs to one folder."""
    model: str | None = None
    """`PROVIDER/MODEL`."""
    reasoning_effort: Effort | None = None
    max_tokens: int | None = None
    sandbox: Mode | None = None
    """The sandbox mode; by default the composition's."""
    ceiling: Mode | None = None
    """The loosest mode that it may have or ask for."""
    tools: Collection[str] | None = None
    """The names of the composition's tools that it may call; by default all."""
    answerer: Answerer | None = None
    """Who answers approvals and questions. With none, whatever needs approval is denied."""
    plan: bool = False
    """Read-only until the user approves a plan. It is logged, so a resumed session stays in plan mode."""
    parent: str | None = None
    """The session of the agent whose running turn this one works for, within its permissions and limits."""
    _: KW_ONLY
    folders: Sequence[Path] = ()
    """Further folders in which `workspace-write` may write."""
    role: str | None = None
    """The key of a contribution to `ROLES`."""
    background: bool = False
    """With `parent`: it outlasts that turn, so it has the same permissions but counts its limits apart."""

    def __post_init__(self) -> None:
        if not (isinstance(self.cwd, Path) and self.cwd.is_absolute()):
            object.__setattr__(self, "cwd", Path(self.cwd).absolute())
        for mode in (self.sandbox, self.ceiling):
            if mode is not None and mode not in MODES:
                raise ValueError(f"{mode!r} is not a sandbox mode. The modes are: {', '.join(MODES)}.")
        if isinstance(self.tools, str):
            raise TypeError(f"tools takes a list of names, such as [{self.tools!r}].")
        for tool in self._listed_tools or ():
            if not isinstance(tool, str):
                name = getattr(tool, "__name__", "my_function")
                raise TypeError(
                    f"Options(tools=...) takes the names of the composition's tools, and got {tool!r}. "
                    f"To offer a function, write harness.run(..., tools=[{name}])."
                )
        if isinstance(self.folders, str | Path):
            raise TypeError(f"folders takes a list of paths, such as [{str(self.folders)!r}].")
        object.__setattr__(self, "folders", tuple(self.cwd / Path(folder).expanduser() for folder in self.folders))

    @property
    def _listed_tools(self) -> Collection[str] | None:
        """Any other collection may be a live view, which is left as it is and never logged."""
        return self.tools if isinstance(self.tools, list | tuple | set | frozenset) else None

    def to_json(self) -> dict[str, Any]:
        """What was chosen, as it is logged. The folder, the answerer, the parent and plan mode are not part of it."""
        chosen = {
            "model": self.model,
            "reasoningEffort": self.reasoning_effort,
            "maxTokens": self.max_tokens,
            "sandbox": self.sandbox,
            "ceiling": self.ceiling,
            "tools": None if self._listed_tools is None else sorted(self._listed_tools),
            "folders": [str(folder) for folder in self.folders] or None,
            "role": self.role,
        }
        return {key: value for key, value in chosen.items() if value is not None}

    def with_json(self, chosen: Json) -> Options:
        """A copy in which all that `to_json` covers is as *chosen* has it."""
        tools = chosen.get("tools")
        if self.tools is not None and self._listed_tools is None:
            tools = self.tools if tools is None else [name for name in tools if name in self.tools]
        return replace(
            self,
            model=chosen.get("model"),
            reasoning_effort=chosen.get("reasoningEffort"),
            max_tokens=chosen.get("maxTokens"),
            sandbox=chosen.get("sandbox"),
            ceiling=chosen.get("ceiling"),
            tools=tools,
            folders=chosen.get("folders", ()),
            role=chosen.get("role"),
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """The most that one turn may use, its subagents and compactions included."""

    steps: int | None = None
    """Model requests."""
    tokens: int | None = None
    cost: float | None = None
    """US dollars."""

    def __post_init__(self) -> None:
        for name, limit in self.to_json().items():
            if isinstance(limit, bool) or not isinstance(limit, int | float):
                raise TypeError(f"Limits({name}=...) takes a number, and got {limit!r}.")
            if not limit > 0:
                raise ValueError(f"Limits({name}=...) must be above 0. For no limit, leave it out.")

    def to_json(self) -> dict[str, Any]:
        limits = {"steps": self.steps, "tokens": self.tokens, "cost": self.cost}
        return {name: limit for name, limit in limits.items() if limit is not None}


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnSpec:
    """What is asked of one turn, beside its prompt. The data in it is logged; the code and `deps` are not."""

    instructions: str = ""
    """Added to the system prompt."""
    output_schema: Json | None = None
    """A JSON Schema. The turn completes only with a value that fits it, which is `TurnResult.output`."""
    output_retries: int = 2
    """How often a value that does not fit goes back to the model."""
    limits: Limits = Limits()
    tools: Sequence[Tool] = ()
    """Offered in this turn, beside the composition's."""
    deps: Any = None
    """What the turn's tools find in `call.caller.deps`."""
    validate: Callable[[Any], object] | None = None
    """Used in place of the schema. It takes a JSON value, and raises `ValueError` to send it back to the model.

    It may be async.
    """

    def __post_init__(self) -> None:
        if self.output_schema is not None and self.validate is None:
            _check_schema(self.output_schema)

    def to_json(self) -> dict[str, Any]:
        spec: dict[str, Any] = {"instructions": self.instructions, "limits": self.limits.to_json()}
        spec["tools"] = [tool.spec.name for tool in self.tools]
        spec = {key: value for key, value in spec.items() if value}
        if self.output_schema is not None:
            spec |= {"outputSchema": self.output_schema, "outputRetries": self.output_retries}
        return spec

    def with_json(self, logged: Json) -> TurnSpec:
        """A copy with the data of *logged*, its own `deps` and `validate`, and those of its tools that are named."""
        return replace(
            self,
            instructions=logged.get("instructions", ""),
            output_schema=logged.get("outputSchema"),
            output_retries=logged.get("outputRetries", 2),
            limits=Limits(**logged.get("limits", {})),
            tools=[tool for tool in self.tools if tool.spec.name in logged.get("tools", ())],
        )


def _check_schema(schema: object) -> None:
    from jsonschema import SchemaError
    from jsonschema.validators import validator_for

    if not isinstance(schema, dict):
        raise ValueError(f'A JSON Schema is an object, such as {{"type": "string"}}, and this is {schema!r}.')
    try:
        validator_for(schema).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"This is not a JSON Schema: {error.message}, at {error.json_path}.") from None
    for reference in _references(schema):
        if not reference.startswith("#"):
            raise ValueError(f"A model is sent one schema, whole, so it cannot refer to {reference!r}. Use $defs.")


def _references(part: object) -> Iterator[str]:
    if isinstance(part, dict) and isinstance(part.get("$ref"), str):
        yield part["$ref"]
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _references(inner)


@dataclass(frozen=True, slots=True, kw_only=True)
class Role:
    """A kind of agent. Its tools, sandbox and limits only narrow what the agent would have had."""

    description: str = ""
    """What it is for. A role with a description is offered to the model as a subagent."""
    system: str = ""
    """Takes the place of dsh's identity in the system prompt."""
    model: str | None = None
    reasoning_effort: Effort | None = None
    tools: Collection[str] | None = None
    sandbox: Mode | None = None
    limits: Limits = Limits()
    output_schema: Json | None = None
    default: bool = False
    """Whether a main agent that names no role has this one."""

    @staticmethod
    def of(gen: Generation, options: Options) -> Role:
        """The role of an agent with *options*, which is empty if it has none. Raises `LlmError` for an unknown one."""
        roles = gen.contributions(ROLES)
        if options.role is None:
            defaults = [role for role in roles.values() if role.default and not options.parent]
            return defaults[-1] if defaults else _NO_ROLE
        if options.role not in roles:
            known = ", ".join(roles) or "none. Add a row named 'agent-role'"
            raise LlmError("NO_ROLE", f"There is no role {options.role!r}. The roles are: {known}.")
        return roles[options.role]


_NO_ROLE = Role()


def _is_role(role: object) -> None:
    if not isinstance(role, Role):
        raise TypeError(f"a role is a Role(...), and this is {type(role).__name__}")


ROLES = Point[Role]("agent/roles", check=_is_role)
"""The roles, by name."""
