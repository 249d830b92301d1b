"""Carrying a trace from a client to the worker that runs its turn. Without the row `otel`, nothing is imported."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def client_span(tracer: Any, session_id: str) -> Iterator[None]:
    if tracer is None:
        yield
        return
    from opentelemetry.trace import SpanKind

    facts = {"gen_ai.conversation.id": session_id}
    # An error's text may quote a prompt, so none is recorded.
    quiet = {"record_exception": False, "set_status_on_exception": False}
    with tracer.start_as_current_span("dsh.fleet.run", kind=SpanKind.CLIENT, attributes=facts, **quiet):
        yield


def traceparent(tracer: Any) -> str | None:
    if tracer is None:
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return carrier.get("traceparent")


@contextmanager
def continued(tracer: Any, parent: str | None) -> Iterator[None]:
    """Make the spans that begin in this block children of the client's."""
    if tracer is None or parent is None:
        yield
        return
    from opentelemetry import context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    token = context.attach(TraceContextTextMapPropagator().extract({"traceparent": parent}))
    try:
        yield
    finally:
        context.detach(token)
