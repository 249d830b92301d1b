import json
import re
import signal
import subprocess
import sys

import pexpect
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from anyio import to_thread

from tests.support.parts import DSH, ROOT, shared


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def patch(*rows, file="patch.yml"):
    with open(file, "w") as out:
        json.dump(rows, out)
    return "--patch", str(file)


def script(*replies, **options):
    config = {"replies": replies, "retryPolicy": {"backoff": {"initialDelayMs": 1}}}
    return patch({"id": "script", "name": "llm-scripted", "config": config}, **options)


def dsh(*words, stdin=""):
    return subprocess.run([DSH, *words], input=stdin, capture_output=True, text=True)


def test_the_answer_alone_goes_to_standard_output():
    done = dsh("llm", *script({"error": "SERVER"}, {"reasoning": "Hm.", "text": "Two words"}), stdin="Hello")
    assert (done.returncode, done.stdout) == (0, "Two words\n")
    assert re.fullmatch(
        r"dsh: using scripted/.*\ndsh: SERVER: .*retry 1.*\nHm.\ndsh: scripted/script: stop.*\n", done.stderr
    )


def test_the_answer_is_utf8_in_any_locale_and_cannot_drive_a_terminal(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    words = ["llm", *script("café \x1b[2J"), "Hello"]
    assert dsh(*words).stdout == "café \x1b[2J\n"
    assert "café \\x1b[2J" in pexpect.spawn(DSH, words, timeout=None).read().decode()


def test_json_describes_a_failure_too():
    calls = [{"id": "a", "name": "f", "arguments": {"x": 1}}, {"id": "b", "name": "f", "arguments": '{"x'}]
    done = dsh("llm", *script({"text": "Half", "toolCalls": calls}), "--json", "Hello")
    assert done.returncode == 1
    assert json.loads(done.stdout) == {
        "blocks": [
            {"type": "text", "text": "Half"},
            {"type": "tool-call", "id": "a", "name": "f", "arguments": {"x": 1}},
            {"type": "tool-call", "id": "b", "name": "f", "arguments": None, "rawArguments": '{"x'},
        ],
        "finish": "error",
        "usage": {"input": 2, "output": 4, "cacheRead": 0, "cacheWrite": 0},
        "error": "MALFORMED_RESPONSE",
        "replay": [],
    }


@pytest.mark.parametrize(
    "name", ["google-generative-ai/signed-tool-call", "openai-responses/encrypted-reasoning-tool-call"]
)
async def test_json_of_a_recording_is_what_it_expects(name):
    recording = shared(f"providers/recordings/{name}")
    case = json.loads((recording / "case.json").read_text())

    async def replay(request):
        return web.Response(body=(recording / "body").read_bytes(), headers=case["headers"])

    async with RawTestServer(replay) as server:
        provider = {"api": case["protocol"], "baseURL": str(server.make_url("/v1"))}
        layer = patch({"id": "llm-providers", "config": {"providers": {"tape": provider}}})
        done = await to_thread.run_sync(dsh, "llm", *layer, "--model", f"tape/{case['model']}", "--json", "Hello")
    assert json.loads(done.stdout) == case["expect"]


def test_no_retry_no_model_and_no_prompt():
    once = dsh("llm", *script({"error": "SERVER"}, "Unused."), "--no-retry", "Hello")
    assert (once.returncode, once.stdout) == (1, "")
    nowhere = dsh("llm", "--json", "--model", "nowhere/m", "Hello")
    assert (nowhere.returncode, json.loads(nowhere.stdout)["error"]) == (1, "NO_ADAPTER")
    assert dsh("llm").returncode == dsh("llm", *script("Unused."), "--temperature", "nan", "Hello").returncode == 2


def test_an_interrupt_keeps_what_was_said():
    words = [DSH, "llm", *script({"text": "word " * 10_000, "delayMs": 20}), "Hello"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.read(5) == "word "
        process.send_signal(signal.SIGINT)
        assert (process.wait(), "aborted" in process.stderr.read()) == (130, True)


def test_models_are_filtered(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    found = json.loads(dsh("models", "HAIKU", "--ready", "--vision", "--min-context", "1000", "--json").stdout)
    assert {(model["provider"], "haiku" in model["id"]) for model in found} == {("anthropic", True)}
    assert re.search(
        r"^deepseek/deepseek-flash +[\d,]+ .* reasoning$", dsh("models", "--provider", "deepseek").stdout, re.M
    )
    assert dsh("models", "no-such-model").returncode == 1


async def test_an_endpoint_is_asked_what_it_serves():
    async def listing(request):
        return web.json_response({"data": [{"id": "tiny"}, {"id": "odd\x1b[2J"}]})

    async with RawTestServer(listing) as server:
        row = {"id": "llm-providers", "config": {"providers": {"mine": {"baseURL": str(server.make_url("/v1"))}}}}
        done = await to_thread.run_sync(dsh, "models", *patch(row), "--ask", "mine")
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["MODEL", "mine/tiny", r"'mine/odd\x1b[2J'"]


def test_the_documented_program_runs(home):
    program = re.search(r"```python\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.S)[1]
    script("Because of scattering.", file=home / "cordis.patch.yml")
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.startswith("Because of scattering."), done.stderr
