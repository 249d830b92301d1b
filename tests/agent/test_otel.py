"""Traces, as a collector on loopback receives them."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import anyio
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from dsh_agent.harness import Harness
from dsh_core import CompositionError
from tests.support.harness import configure, offer, running
from tests.support.model_server import Fail, Gate, Say, Think, call
from tests.support.parts import DSH

CLIENT, ERROR = 3, 2


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.status, self.posts = 200, []

    def row(self, **config):
        endpoint = f"http://127.0.0.1:{self.server_port}/v1/traces"
        return {"id": "otel", "name": "otel", "config": {"endpoint": endpoint, **config}}

    @property
    def raw(self):
        return b"".join(body for _, body in self.posts).decode(errors="replace")

    def spans(self, prefix=""):
        """In the order that they started, each with its `parent`."""
        batches = [
            batch for _, body in self.posts for batch in ExportTraceServiceRequest.FromString(body).resource_spans
        ]
        found = {
            span.span_id: SimpleNamespace(raw=span, name=span.name, facts=facts(span), resource=facts(batch.resource))
            for batch in batches
            for scope in batch.scope_spans
            for span in scope.spans
        }
        for span in found.values():
            span.parent = found[span.raw.parent_span_id] if span.raw.parent_span_id else None
            assert not span.parent or span.parent.raw.trace_id == span.raw.trace_id
        wanted = [span for span in found.values() if span.name.startswith(prefix)]
        return sorted(wanted, key=lambda span: span.raw.start_time_unix_nano)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass


def facts(holder):
    def plain(value):
        inner = getattr(value, value.WhichOneof("value"))
        return [plain(each) for each in inner.values] if value.HasField("array_value") else inner

    return {pair.key: plain(pair.value) for pair in holder.attributes}


def path(span):
    return f"{path(span.parent)} > {span.name}" if span.parent else span.name


@pytest.fixture(autouse=True)
def collector(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def traced(model, work, collector):
    return lambda *rows, **config: Harness.open("base", [*model.rows(), collector.row(**config), *rows])


def headless(patch, *before):
    command = [*(before or [DSH]), "--profile", "headless", "--patch", patch, "Read the plum file"]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def test_a_headless_run_is_one_trace_with_no_content_and_is_flushed_at_exit(model, work, tmp_path, collector):
    (work / "plum.txt").write_text("plum stone")
    read = call("read", file_path="plum.txt")
    model.will(Say(Think("plum?"), read, tokens=(100, 7)), call("subagent", description="plum", prompt="plum"))
    model.will("A plum.", "Plum it is.")

    done = headless(model.patch(tmp_path, collector.row(headers={"x-key": "collector-key"})))

    assert (done.returncode, done.stdout) == (0, "Plum it is.\n")
    spans = collector.spans()
    assert [path(span).removeprefix("invoke_agent dsh") for span in spans] == [
        "",
        " > chat m",
        " > execute_tool read",
        " > chat m",
        " > execute_tool subagent",
        " > execute_tool subagent > invoke_agent subagent",
        " > execute_tool subagent > invoke_agent subagent > chat m",
        " > chat m",
    ]
    turn, chat, tool = spans[:3]
    assert chat.raw.kind == CLIENT and chat.facts.pop("gen_ai.response.time_to_first_chunk") > 0
    assert chat.facts == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "mock",
        "gen_ai.conversation.id": turn.facts["gen_ai.conversation.id"],
        "gen_ai.request.model": "m",
        "gen_ai.request.stream": True,
        "gen_ai.response.model": "m",
        "gen_ai.response.finish_reasons": ["tool_call"],
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 7,
        "dsh.generation": 1,
    }
    assert (tool.facts["gen_ai.tool.name"], tool.facts["gen_ai.tool.call.id"]) == ("read", read.id)
    assert (turn.facts["dsh.turn.ending"], turn.facts["gen_ai.usage.input_tokens"]) == ("completed", 130)
    assert (turn.resource["service.name"], collector.posts[0][0]["x-key"]) == ("dsh", "collector-key")
    assert "plum" not in collector.raw.lower()


async def test_content_is_exported_when_asked_for_but_no_secret_is(traced, model, work, home, collector, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "hush-from-the-environment")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=hush-from-otel")
    (home / ".env").write_text('OTHER="hush-from-dotenv"\n')
    (home / ".credentials.yaml").write_text("version: 1\nrefs:\n  STORED:\n    hush-from-the-store\n")
    (home / ".credentials.yaml").chmod(0o600)
    secrets = "hush-from-the-environment hush-from-dotenv hush-from-the-store hush-from-a-header hush-from-otel"
    (work / "a.txt").write_text(f"clé {secrets}")
    model.will(Say(call("read", file_path="a.txt"), call("bash", command="env")), Say(Think("Hm."), secrets))

    async with traced(captureContent=True, headers={"authorization": "Bearer hush-from-a-header"}) as harness:
        await harness.run("x" * 8185 + secrets)

    assert "hush" not in collector.raw and "hush" not in model.requests[1].results[1]
    tool, last = collector.spans("execute_tool read")[0].facts, collector.spans("chat")[-1].facts
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"file_path": "a.txt"}
    assert "clé *** *** *** *** ***" in tool["gen_ai.tool.call.result"]
    sent = json.loads(last["gen_ai.input.messages"])
    assert [message["parts"][0]["type"] for message in sent] == ["text", "tool_call", *["tool_call_response"] * 2]
    assert len(sent[0]["parts"][0]["content"]) == 8192
    parts = [{"type": "reasoning", "content": "Hm."}, {"type": "text", "content": "*** *** *** *** ***"}]
    assert json.loads(last["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": parts, "finish_reason": "stop"}
    ]


async def test_failures_show_by_code_alone(traced, model, collector):
    quick = model.rows(retryPolicy={"backoff": {"initialDelayMs": 0}})[0]
    model.will(Fail(500, "plum"), Say(call("bash", command="plum"), call("nope")), Fail(401, "bad key plum"))
    async with traced(quick, {"id": "approval", "config": {"deny": ["bash"]}}) as harness:
        await harness.run("Go")

    turn, retried, denied, _, _ = spans = collector.spans()
    assert [span.facts.get("error.type") for span in spans] == ["AUTH", None, "TOOL_ERROR", "TOOL_ERROR", "AUTH"]
    assert [(event.name, facts(event)) for event in retried.raw.events] == [("dsh.retry", {"error.type": "SERVER"})]
    assert (turn.raw.status.code, denied.facts["dsh.approval"]) == (ERROR, "rejected")
    assert "plum" not in collector.raw


async def test_a_turn_stays_one_trace_while_the_row_itself_is_rebuilt(traced, model, collector):
    model.will(Say("Wait", gate := Gate(), call("todo_write", todos=[])), "Done.")
    async with traced() as harness, harness.agent() as agent, running(agent, "Go"):
        await gate.arrival()
        await configure(harness, "otel", **collector.row(captureContent=True)["config"])
        with pytest.raises(CompositionError):
            await configure(harness, "agent-loop", maxSteps="plum")
        gate.open()

    (turn,), chats = collector.spans("invoke_agent"), collector.spans("chat")
    assert turn.facts["dsh.turn.ending"] == "completed" and all(chat.parent.raw == turn.raw for chat in chats)
    assert ["gen_ai.input.messages" in chat.facts for chat in chats] == [False, True]
    assert [span.facts for span in collector.spans("dsh.reload")] == [
        {"dsh.generation": 2, "dsh.rows.started": ["otel"], "dsh.rows.stopped": ["otel"]},
        {"dsh.generation": 2, "dsh.rows.refused": ["agent-loop"], "error.type": "REFUSED"},
    ]
    assert "plum" not in collector.raw


async def test_disabling_the_row_in_mid_turn_sends_what_it_had_and_no_more(traced, model, collector):
    model.will(Say("Wait", gate := Gate()), "Again.")
    async with traced() as harness, harness.agent() as agent:
        async with running(agent, "Go") as turn:
            await gate.arrival()
            async with harness.tree.edit() as edit:
                edit.update("otel", disabled=True)
            agent.cancel()
        await harness.tree.drained()
        sent = [path(span) for span in collector.spans()]
        await agent.run("Again")
    gate.open()

    assert turn.result.reason == "aborted"
    assert sent == [path(span) for span in collector.spans()] == ["invoke_agent dsh", "invoke_agent dsh > chat m"]
    assert collector.spans("chat")[0].facts["gen_ai.response.finish_reasons"] == ["aborted"]


async def test_a_parallel_call_ends_when_it_ends_and_not_when_it_is_logged(traced, model, collector):
    over = anyio.Event()

    async def slow() -> None:
        await over.wait()
        await anyio.wait_all_tasks_blocked()

    async def quick() -> None:
        over.set()

    model.will(Say(call("slow"), call("quick")), "Done.")
    async with traced() as harness:
        for tool in (slow, quick):
            await offer(harness, tool, description="A tool.", parallel=True)
        await harness.run("Go")

    first, second = collector.spans("execute_tool")
    assert first.name == "execute_tool slow" and second.raw.end_time_unix_nano < first.raw.end_time_unix_nano


async def test_compaction_belongs_to_the_turn_that_needed_it(traced, model, collector):
    model.reply = lambda request: "Short."
    model.will(Say("word " * 30_000, tokens=(110_000, 5)))
    async with traced() as harness, harness.agent() as agent:
        await agent.run("One")
        await agent.run("Two")

    calls = [(span.parent.facts["dsh.turn"], span.facts.get("dsh.purpose")) for span in collector.spans("chat")]
    assert calls == [(1, None), (2, "compaction"), (2, None)]


def test_a_failing_collector_does_not_fail_the_run(model, work, tmp_path, collector):
    collector.status = 503
    model.will("Fine.")
    done = headless(model.patch(tmp_path, collector.row(timeoutMs=500)))
    assert (done.returncode, done.stdout) == (0, "Fine.\n")
    assert "Failed to export" in done.stderr and "Traceback" not in done.stderr


def launcher(prelude):
    return sys.executable, "-c", f"import sys\n{prelude}\nfrom dsh_core._cli import main\nsys.exit(main())"


def test_without_the_extra_the_error_says_what_to_install(model, work, tmp_path, collector):
    done = headless(model.patch(tmp_path, collector.row()), *launcher("sys.modules['opentelemetry'] = None"))
    assert done.returncode == 2 and not model.requests
    assert "Install 'dsh-py[otel]'" in done.stderr and "model.patch.yml:" in done.stderr
    assert "Traceback" not in done.stderr


def test_there_is_no_default_collector(model, tmp_path):
    patch = model.patch(tmp_path, {"id": "otel", "name": "otel"})
    done = subprocess.run([DSH, "check", "--patch", patch], capture_output=True, text=True)
    assert done.returncode == 2 and "no collector is named" in done.stderr


WATCH = """
def watch(event, args):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg") and args[1]:
        print("REACHED", *args[1][:2], file=sys.stderr)
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "subprocess.Popen"):
        print("REACHED", *args[:2], file=sys.stderr)
sys.addaudithook(watch)
"""


@pytest.mark.parametrize("on", [False, True])
def test_only_the_row_makes_a_run_reach_anything_but_the_model(on, model, work, tmp_path, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{collector.server_port}")
    (work / "a.txt").write_text("a")
    model.will(call("read", file_path="a.txt"), "Done.")

    done = headless(model.patch(tmp_path, *[{"id": "otel", "name": "otel"}] * on), *launcher(WATCH))

    reached = {line for line in done.stderr.splitlines() if line.startswith("REACHED")}
    assert reached == {f"REACHED 127.0.0.1 {server.server_port}" for server in (model, *[collector] * on)}
    assert (done.stdout, bool(collector.posts)) == ("Done.\n", on)
