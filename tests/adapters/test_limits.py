"""What window a model is taken to have, and how much of it an answer may use."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from dsh_llm.seam import ROUTES, Message, probe_model
from tests.adapters.wires import APIS, Answer, at, saying, seam

CHAT, MESSAGES, RESPONSES, GOOGLE, BEDROCK = APIS


def described(llm, provider, model):
    with llm.tree.lease() as gen:
        return gen.contributions(ROUTES)[provider].model(model)


@pytest.mark.parametrize(("api", "entry"), [(CHAT, {"maxTokens": 32768}), (MESSAGES, {})])
@pytest.mark.parametrize("prompt", ["hi", "word " * 12_000, "word " * 21_000, "語" * 20_000], ids=len)
async def test_the_output_limit_leaves_room_for_the_prompt_and_for_an_answer(api, entry, prompt, server):
    server.will(saying(api, "Hi"))
    async with at(server, api, models=[{"id": "m", "contextWindow": 32768, **entry}]) as llm:
        await llm.ask(Message.user(prompt))
    (seen,) = server.seen
    assert 2000 < seen.body["max_tokens"] <= 32768 - len(seen.raw) // 4


@pytest.mark.parametrize(
    "words",
    [
        "holds more than max tokens allowed",
        "Prompt exceeds max length",
        "token limit exceeded",
        "Too many tokens",
        "exceeds the maximum allowed input length of 9 tokens",
    ],
)
async def test_an_overflow_is_known_in_other_words(words, server):
    server.will(Answer(json.dumps({"error": {"message": words}}).encode(), 400))
    async with at(server, CHAT) as llm:
        assert (await llm.ask()).error.code == "CONTEXT_WINDOW_EXCEEDED"


@pytest.mark.parametrize(
    "words",
    [
        "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it",
        "This model's maximum context length is 8,192 tokens. However, you requested 9000",
        "prompt is too long: 9000 tokens > 8192 maximum",
        "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
        "Prompt contains 9000 tokens, too large for model with 8192 maximum context length",
        "length of prompt_tokens (9000) must be less than max_seq_len (8192).",
    ],
)
async def test_an_overflow_that_names_the_window_teaches_it(words, server):
    server.will(Answer(json.dumps({"error": {"message": words}}).encode(), 400))
    async with at(server, CHAT) as llm:
        await llm.ask()
        assert described(llm, "test", "m").context_window == 8192


@pytest.mark.parametrize(
    ("provider", "model", "maker", "relative"),
    [
        ("google-vertex", "claude-haiku-4-5@20251001", "anthropic", "claude-haiku-4-5"),
        ("anthropic", "claude-opus-9", "anthropic", "claude-opus-5-5"),
        ("amazon-bedrock", "ca.anthropic.claude-haiku-4-5-v2:0", "anthropic", "claude-haiku-4-5"),
        ("azure", "prod-gpt-4o-eu", "openai", "gpt-4o"),
        ("google", "gemini-9-flash", "google", "gemini-3.8-flash"),
    ],
)
async def test_an_unlisted_model_takes_after_its_family(provider, model, maker, relative):
    async with seam({}) as llm:
        guess, known = described(llm, provider, model), described(llm, maker, relative)
    assert (guess.context_window, guess.vision, guess.prices.input) == (known.context_window, True, 0)


async def test_a_rows_defaults_beat_a_family_and_an_open_model_has_none():
    async with seam({"anthropic": {"defaultContextWindow": 9000, "defaultInput": ["text"]}}) as llm:
        told, open_model = described(llm, "anthropic", "claude-opus-9"), described(llm, "vllm", "gpt-oss-20b")
    assert (told.context_window, told.vision, open_model.vision) == (9000, False, False)


class Local:
    """A server that has these pages of JSON. Like Ollama, it loads a model when it is asked to generate."""

    def __init__(self, pages):
        self.pages, self.asked = pages, []

    async def handle(self, request):
        self.asked.append(request.path_qs)
        if request.path == "/api/generate" and "/api/ps" in self.pages:
            self.pages["/api/ps"] = {"models": [{"name": "m:latest", "context_length": 32768}]}
        page = self.pages.get(request.path_qs)
        return web.json_response(page, status=404 if page is None else 200)


PROPS = {"default_generation_settings": {"n_ctx": 8192}, "modalities": {"vision": True}}
TRAINED = {"model_info": {"general.architecture": "q", "q.context_length": 131072}}
SERVERS = [
    ("llama.cpp", {"/props": PROPS}, 8192, True),
    ("llama.cpp", {"/props": {"default_generation_settings": {"n_ctx": 0}}, "/props?model=m": PROPS}, 8192, True),
    ("vllm", {"/v1/models": {"data": [{"id": "m", "max_model_len": 16384}]}}, 16384, False),
    ("vllm", {"/v1/models": {"data": [{"id": "m", "parent": "b"}, {"id": "b", "max_model_len": 9}]}}, 9, False),
    ("my-lm-studio", {"/api/v0/models": {"data": [{"id": "m", "loaded_context_length": 4000}]}}, 4000, False),
    ("ollama", {"/api/show": TRAINED, "/api/ps": {"models": [{"name": "m", "context_length": 2048}]}}, 2048, False),
    ("ollama", {"/api/show": {**TRAINED, "capabilities": ["vision"]}, "/api/ps": {"models": []}}, 32768, True),
    ("ollama", {"/api/show": {**TRAINED, "parameters": "stop x\nnum_ctx   12000"}}, 12000, False),
    ("ollama", {"/api/show": {**TRAINED, "remote_host": "elsewhere"}}, 131072, False),
    ("ollama", {"/api/show": TRAINED}, 4096, False),
    ("ollama", {}, 262144, False),
    ("vllm", {"/v1/models": ["not", "vLLM"]}, 262144, False),
]


@pytest.mark.parametrize(("provider", "pages", "window", "vision"), SERVERS)
async def test_a_local_server_is_asked_for_the_window(provider, pages, window, vision):
    local = Local(dict(pages))
    async with RawTestServer(local.handle) as server, seam({provider: {"baseURL": str(server.make_url("/v1"))}}) as llm:
        with llm.tree.lease() as gen:
            await probe_model(gen, provider, "m")
        model = described(llm, provider, "m")
    assert (model.context_window, model.vision) == (window, vision)


async def test_a_server_is_asked_once_and_only_if_it_is_local_and_the_row_does_not_say():
    local = Local({"/props": PROPS})
    async with RawTestServer(local.handle) as server:
        where = {"baseURL": str(server.make_url("/v1"))}
        rows = {"llama.cpp": {**where, "models": [{"id": "told", "contextWindow": 5}]}, "gateway": where}
        async with seam(rows) as llm:
            with llm.tree.lease() as gen:
                for target in [("llama.cpp", "told"), ("gateway", "m"), ("llama.cpp", "m"), ("llama.cpp", "m")]:
                    await probe_model(gen, *target)
    assert local.asked == ["/props"]


async def test_a_prompt_that_ollama_would_truncate_is_refused_with_the_fix():
    local = Local({"/api/show": {"parameters": "num_ctx 4096"}})
    async with RawTestServer(local.handle) as server, seam({"ollama": {"baseURL": str(server.make_url("/v1"))}}) as llm:
        with llm.tree.lease() as gen:
            await probe_model(gen, "ollama", "m")
        error = (await llm.ask(Message.user("word " * 5000), provider="ollama")).error
    assert (error.code, local.asked) == ("CONTEXT_WINDOW_EXCEEDED", ["/api/show"])
    assert "OLLAMA_CONTEXT_LENGTH" in str(error)
