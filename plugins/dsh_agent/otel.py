"""Row `otel`: OpenTelemetry spans for turns, model calls, tools and reloads, by the GenAI conventions."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

import anyio
from pydantic import Field, HttpUrl, SecretStr, model_validator

from dsh_core import REPORT, Context, Flag, Generation, Report, optional, plugin
from dsh_credentials.seam import SECRETS, Secrets, child_environment
from dsh_llm.seam import (
    RETRY,
    STREAM,
    Finish,
    Json,
    LlmError,
    Message,
    PreparedCall,
    Reasoning,
    Retry,
    Stream,
    Text,
    ToolCall,
    Usage,
)
from dsh_sessions.seam import Events, LogEvent
from dsh_tools.seam import POST_EXECUTE, Invocation, ToolResult

from .config import Settings
from .seam import AGENTS, BEFORE_STEP, TRACER, Agent, Turn

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

LONGEST = 8192
"""Characters kept of each piece of content."""
_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_HEADER_VARIABLES = ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS")
_VALUE = r"""(?m)^[ \t]*(?:(?:export )?["']?[\w./-]+["']?(?: ?=|:(?!\S)))?(.*)"""
"""A line of YAML or of a `.env` file, less its key."""
_PROVIDERS = {
    "amazon-bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "deepseek-official": "deepseek",
    "google": "gcp.gemini",
    "google-vertex": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_FINISHES = {"tool-calls": "tool_call", "max-tokens": "length", "content-filter": "content_filter"}


class Config(Settings):
    endpoint: HttpUrl | None = Field(None, description="The whole OTLP/HTTP URL, which ends in /v1/traces.")
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    """Sent with each export."""
    service_name: str = Field(default_factory=lambda: os.environ.get("OTEL_SERVICE_NAME") or "dsh")
    """The resource's `service.name`; by default `$OTEL_SERVICE_NAME`, or else `dsh`."""
    timeout_ms: float = Field(3000, gt=0, description="For one export, with its retries.")
    capture_content: bool = Field(False, description="Also export prompts, answers, tool arguments and results.")

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if not (self.endpoint or any(map(os.environ.get, _ENDPOINT_VARIABLES))):
            raise ValueError(f"no collector is named. Set endpoint, or the variable {_ENDPOINT_VARIABLES[0]}")
        with suppress(ImportError):
            if find_spec("opentelemetry.sdk") and find_spec("opentelemetry.exporter.otlp.proto.http"):
                return self
        raise ValueError("OpenTelemetry is not installed. Install 'dsh-py[otel]', or disable this row")


@plugin(provides=[TRACER], uses=[optional(AGENTS)], config=Config)
async def otel(ctx: Context, config: Config) -> None:
    """Send traces to an OpenTelemetry collector."""
    key = ("otel", config.endpoint, tuple(config.headers.items()), config.service_name, config.timeout_ms)
    traces: Traces = await ctx.keep(key, lambda: _exporting(config))
    calls: dict[Flag, Span] = {}  # by the request's cancel flag, which its retries and fallbacks share

    async def chat(call: PreparedCall, next: Callable[[], Stream]) -> Stream:
        request, gen, id = call.request, call.gen, call.request.session_id or ""
        if request.purpose == "compaction" and id not in traces.turns and (agents := gen.get(AGENTS)):
            async with agents.open(id, create=False) as agent:  # compaction comes before a turn's first step
                traces.follow(agent)
        turn = traces.turns.get(id)
        span = calls[request.cancel] = traces.start("chat", request.model, turn.span if turn else None, _asked(call))
        began, waiting, finish = time.monotonic(), True, Finish("aborted")
        try:
            async with aclosing(next()) as chunks:
                async for chunk in chunks:
                    if type(chunk) is Finish:
                        finish = chunk
                    elif waiting and type(chunk) is not Usage:
                        waiting = False
                        span.set_attribute("gen_ai.response.time_to_first_chunk", time.monotonic() - began)
                    yield chunk
        except Exception as error:
            finish = Finish("error", error if isinstance(error, LlmError) else None)
            raise
        finally:
            calls.pop(request.cancel, None)
            reply, reason = call.reply, _FINISHES.get(finish.reason, finish.reason)
            answered = {"gen_ai.response.model": reply.message.model, "gen_ai.response.finish_reasons": [reason]}
            span.set_attributes({**answered, **_spent(reply.usage)})
            if config.capture_content:
                span.set_attributes(_conversation(call, reason, _cleaner(gen, config)))
            _end(span, finish.reason == "error" and (finish.error.code if finish.error else "INTERNAL"))

    def retried(retry: Retry) -> None:
        if span := calls.get(retry.request.cancel):
            span.add_event("dsh.retry", _given({"error.type": retry.error.code, "dsh.fallback": retry.fallback}))

    async def ran(call: Invocation, _: ToolResult, next: Callable[[], Awaitable[ToolResult]]) -> ToolResult:
        result = await next()
        if (turn := traces.turns.get(call.caller.session.info.id)) and (span := turn.tools.get(call.call_id)):
            turn.finished[call.call_id] = time.time_ns()
            if config.capture_content:
                clean = _cleaner(call.gen, config)
                span.set_attribute("gen_ai.tool.call.arguments", clean(_json(dict(call.arguments))))
                span.set_attribute("gen_ai.tool.call.result", clean(result.text))
        return result

    ctx.provide(TRACER, traces.tracer)
    ctx.on(BEFORE_STEP, lambda gen, caller: traces.follow(Turn.of(caller).agent))
    ctx.on(STREAM, chat, prepend=True)
    ctx.on(RETRY, retried)
    ctx.on(POST_EXECUTE, ran, prepend=True)
    ctx.on(REPORT, traces.reported)
    ctx.contribute(SECRETS, ctx.id, Secrets(_HEADER_VARIABLES))


@asynccontextmanager
async def _exporting(config: Config) -> AsyncIterator[Traces]:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    headers = {name: value.get_secret_value() for name, value in config.headers.items()}
    endpoint = str(config.endpoint) if config.endpoint else None
    provider = TracerProvider(resource=Resource.create({"service.name": config.service_name}), shutdown_on_exit=False)
    exporter = OTLPSpanExporter(endpoint, headers=headers, timeout=config.timeout_ms / 1000)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    traces = Traces(provider.get_tracer("dsh"))
    try:
        yield traces
    finally:
        for turn in list(traces.turns.values()):
            turn.close()
        await anyio.to_thread.run_sync(provider.shutdown, abandon_on_cancel=True)


class Traces:
    """One exporter and the turns that it has open, which are kept across reloads."""

    def __init__(self, tracer: Tracer) -> None:
        self.turns: dict[str, TurnTrace] = {}
        self.tracer = tracer

    def start(self, operation: str, target: str, parent: Span | None, facts: Json, at: int | None = None) -> Span:
        from opentelemetry.trace import SpanKind, set_span_in_context

        kind = SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL
        attributes = _given({"gen_ai.operation.name": operation, **facts})
        context = set_span_in_context(parent) if parent else None
        return self.tracer.start_span(f"{operation} {target}", context, kind, attributes, start_time=at)

    def follow(self, agent: Agent) -> None:
        """Trace the turn that *agent* is in, if it is in one."""
        start, end = agent.session.last(Events.TURN_START), agent.session.last(Events.TURN_END)
        if (earlier := self.turns.get(agent.id)) and earlier.session is not agent.session:
            earlier.close()  # its turn was set aside, and goes on in a log that was opened afresh
        if agent.id not in self.turns and start and not (end and end.seq > start.seq):
            above = self.turns.get(agent.options.parent or "")
            parent = above.children.get(agent.id, above.span) if above else None
            self.turns[agent.id] = TurnTrace(self, agent, start, parent)

    def reported(self, report: Report) -> None:
        if report.kind in ("reload", "change", "refused"):
            facts = {
                "dsh.generation": report.generation,
                "dsh.rows.started": report.started,
                "dsh.rows.stopped": report.stopped,
                "dsh.rows.refused": tuple(problem.row for problem in report.problems if problem.row),
            }
            began = int((report.time - report.seconds) * 1e9)
            span = self.tracer.start_span("dsh.reload", attributes=_given(facts), start_time=began)
            _end(span, report.kind == "refused" and "REFUSED", int(report.time * 1e9))


class TurnTrace:
    """A turn and its tool calls, read from the log, where a denied or unknown call shows too."""

    def __init__(self, traces: Traces, agent: Agent, start: LogEvent, parent: Span | None) -> None:
        name = "subagent" if agent.options.parent else "dsh"
        facts = {"gen_ai.agent.name": name, "gen_ai.conversation.id": agent.id, "dsh.turn": start.data["turn"]}
        self.span = traces.start("invoke_agent", name, parent, facts, start.time * 1_000_000)
        self.tools: dict[str, Span] = {}
        self.finished: dict[str, int] = {}
        """When each call ended. Parallel calls are logged later, in order."""
        self.children: dict[str, Span] = {}
        """By a subagent's session, the call that it works for."""
        self.session = agent.session
        self._traces = traces
        self._id = agent.id
        self._stop = agent.session.subscribe(self._heard)

    def _heard(self, event: LogEvent) -> None:
        data = event.data
        match event.type:
            case Events.TOOL_CALL:
                facts = {
                    "gen_ai.tool.name": data["name"],
                    "gen_ai.tool.call.id": data["callId"],
                    "gen_ai.tool.type": "function",
                    "gen_ai.conversation.id": self._id,
                }
                self.tools[data["callId"]] = self._traces.start("execute_tool", data["name"], self.span, facts)
            case Events.APPROVAL_DECIDED if span := self.tools.get(data["callId"]):
                span.set_attribute("dsh.approval", data["outcome"])
            case Events.SUBAGENT_START if span := self.tools.get(data["callId"]):
                self.children[data["childSessionId"]] = span
            case Events.TOOL_RESULT if span := self.tools.pop(id := data["message"]["toolCallId"], None):
                _end(span, data["message"]["isError"] and "TOOL_ERROR", self.finished.pop(id, None))
            case Events.TURN_END:
                reason = data["reason"]
                self.span.set_attributes(
                    {"dsh.turn.ending": reason["kind"], **_spent(Usage.from_json(data.get("usage", {})))}
                )
                self.close(reason.get("error", {}).get("code"))

    def close(self, error: str | None = None) -> None:
        self._stop()
        del self._traces.turns[self._id]
        for span in self.tools.values():
            span.end()
        _end(self.span, error)


def _end(span: Span, error: str | bool | None, at: int | None = None) -> None:
    """Only an error's code is exported: its text may quote a prompt, a file or a key."""
    from opentelemetry.trace import StatusCode

    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
    span.end(at)


def _given(facts: Json) -> dict[str, Any]:
    return {name: value for name, value in facts.items() if value not in (None, "", ())}


def _asked(call: PreparedCall) -> Json:
    request = call.request
    return {
        "gen_ai.provider.name": _PROVIDERS.get(request.provider, request.provider),
        "gen_ai.conversation.id": request.session_id,
        "gen_ai.request.model": request.model,
        "gen_ai.request.max_tokens": request.max_tokens,
        "gen_ai.request.temperature": request.temperature,
        "gen_ai.request.stream": True,
        "dsh.purpose": request.purpose,
        "dsh.generation": call.gen.number,
    }


def _spent(usage: Usage) -> Json:
    extras = {
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning,
        "dsh.usage.cost": usage.cost,
    }
    counts = {"gen_ai.usage.input_tokens": usage.prompt, "gen_ai.usage.output_tokens": usage.output}
    return counts | {name: value for name, value in extras.items() if value}


def _conversation(call: PreparedCall, reason: str, clean: Callable[[str], str]) -> Json:
    def parts(message: Message) -> Iterator[Json]:
        if message.role == "tool":
            yield {"type": "tool_call_response", "id": message.tool_call_id, "response": clean(message.text)}
            return
        for block in message.content:
            if isinstance(block, Text | Reasoning):
                yield {"type": "text" if isinstance(block, Text) else "reasoning", "content": clean(block.text)}
            elif isinstance(block, ToolCall):
                yield {"type": "tool_call", "id": block.id, "name": block.name, "arguments": clean(block.arguments)}

    def entry(message: Message) -> Json:
        return {"role": message.role, "parts": list(parts(message))}

    return {
        "gen_ai.system_instructions": _json([{"type": "text", "content": clean(call.request.system)}]),
        "gen_ai.input.messages": _json([entry(message) for message in call.request.messages]),
        "gen_ai.output.messages": _json([{**entry(call.reply.message), "finish_reason": reason}]),
    }


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _cleaner(gen: Generation, config: Config) -> Callable[[str], str]:
    """What makes text fit to export: the secrets that dsh holds are masked, and then it is cut."""
    harmless = child_environment(gen)
    values = [value for name, value in os.environ.items() if name not in harmless]
    values += (value for name in _HEADER_VARIABLES for value in re.findall("=([^,]+)", os.environ.get(name, "")))
    values += (header.get_secret_value() for header in config.headers.values())
    for path in (path for declared in gen.contributions(SECRETS).values() for path in declared.files):
        with suppress(OSError):
            values += re.findall(_VALUE, path.read_text(errors="replace") if path.is_file() else "")
    words = {word for value in values for word in re.findall(r"""[^\s"'\\,{}]{8,}""", value)}
    secrets = sorted(words, key=len, reverse=True)

    def clean(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, "***")
        return text[:LONGEST].encode(errors="replace").decode()

    return clean
