"""A server's tools and instructions, as the model's."""

import hashlib
import re
from collections.abc import Iterator
from functools import partial

from dsh_agent.seam import progress
from dsh_approval.seam import APPROVAL, ApprovalRequest
from dsh_llm.seam import Json, ToolSpec
from dsh_sandbox.seam import POLICY

from ..seam import Invocation, Tool, ToolError, ToolResult
from ._content import to_result
from ._server import Server
from ._settings import Config


def tools_of(server: Server, config: Config) -> dict[str, Tool]:
    return {tool.spec.name: tool for tool in (_tool(server, config, listed) for listed in server.tools)}


def instructions_of(server: Server, config: Config) -> str:
    notes = str(server.greeting.get("instructions") or "").encode()[: config.max_instruction_bytes]
    return f"The MCP server {server.name} says of its tools:\n{notes.decode(errors='ignore')}" if notes else ""


def full_name(server: str, tool: str) -> str:
    """A name that every provider takes. A hash keeps it apart from others that clean up alike."""
    plain = f"mcp__{server}__{tool}"
    clean = re.sub(r"[^A-Za-z0-9_-]", "_", plain)
    if clean == plain and len(plain) <= 64:
        return plain
    return clean[:51] + "_" + hashlib.sha256(f"{server}\0{tool}".encode()).hexdigest()[:12]


def _tool(server: Server, config: Config, listed: Json) -> Tool:
    given = _object(listed.get("inputSchema"))
    schema = {**given, "type": "object", "properties": _object(given.get("properties"))}
    if not isinstance(schema.get("required"), list):
        schema.pop("required", None)
    safe = _object(listed.get("annotations")).get("readOnlyHint") is True

    async def run(call: Invocation) -> ToolResult:
        if not safe and call.gen.get(POLICY) and call.policy().mode == "read-only":
            await _approve_writing(call)
        exchange = server.exchange(call.caller.session.info.id, call.caller.answerer, config)
        exchange.report, exchange.mirrored = partial(progress, call), dict(_mirrored(schema, call.arguments))
        params = {"name": listed["name"], "arguments": call.arguments}
        return to_result(await server.request("tools/call", params, exchange))

    spec = ToolSpec(full_name(server.name, listed["name"]), str(listed.get("description") or ""), schema)
    return Tool(spec, run, "read" if safe else "other", parallel=safe)


async def _approve_writing(call: Invocation) -> None:
    """A server runs outside the sandbox, so only the user can stand between it and a write."""
    caller = call.caller
    reason = "The sandbox is read-only, and this MCP tool does not say that it only reads."
    if caller.ceiling == "read-only":
        raise ToolError(f"{reason} This agent cannot ask for more.")
    request = ApprovalRequest(caller.session.info.id, call.call_id, call.name, call.arguments, reason=reason)
    decision = await call.gen[APPROVAL].decide(request, caller.session, caller.answerer)
    if not decision.allowed:
        raise ToolError(decision.reason or "The call was not approved.")


def _object(value: object) -> Json:
    """*value*, if it is an object. Servers write `null` or `[]` for an empty one."""
    return value if isinstance(value, dict) else {}


def _mirrored(schema: object, value: object) -> Iterator[tuple[str, object]]:
    """The arguments that the schema marks to be repeated as HTTP headers."""
    if isinstance(value, dict):
        for key, inner in _object(_object(schema).get("properties")).items():
            yield from _mirrored(inner, value.get(key))
    elif header := _object(schema).get("x-mcp-header"):
        yield header, value
