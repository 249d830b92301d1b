"""Every provider's requests, beside those that the real pi-ai makes for the same tool conversation.

One model stands for each dialect that a provider has. Both clients talk to one loopback server.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import anyio
import pytest

from dsh_adapters import catalog
from dsh_adapters.vendors import vendors
from dsh_llm.seam import ROUTES, Message, Text, ToolSpec
from tests.adapters.any_provider import STEPS, any_provider
from tests.adapters.wires import seam, stored
from tests.support.parts import program

PROVIDERS = sorted(catalog.providers())
TOOL = {
    "name": "read",
    "description": "Read a file.",
    "parameters": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
}
TALK = {"system": "Be brief.", "prompt": "Read a, b and c.", "result": "plum", "key": "gho_test_key", "session": "s1"}
# Each client names itself, and its HTTP library adds what it likes.
OWN_HEADERS = r"accept|connection|content-|host|sec-|user-agent|x-stainless|x-goog-api-client|x-amz|amz-|anthropic-[bd]"

ANY = ".*"
MEANT = [
    (ANY, r"path: (\S+)\" \| \1\?(beta=true|api-version=v1)", "The query changes nothing at these endpoints."),
    (ANY, r"body\.(inferenceConfig\.maxTokens|max_\w*tokens): near", "Both fit it to the window, by other estimates."),
    (ANY, r"body\.store: null \| false", "Only OpenAI stores completions, and some hosts refuse the field."),
    (ANY, r"body\.tools\[\]\.function\.strict: null \| false", "That is the default."),
    (ANY, r"body\.messages\[\]\.content\[\]\.is_error: null \| false", "That is the default."),
    (ANY, r"body\..*thinking\.display: null", "Models that take a budget summarise by default."),
    (ANY, r"body\.input\[\]\.type: \"message\" \| null", "That is the default."),
    (ANY, r"body\.systemInstruction\.role: null", "Gemini ignores it."),
    (ANY, r"header\.(session[-_]id|x-client-request-id): null", "One header or the cache key pins a session."),
    (ANY, r"body\.messages\[\]\.content\[\]\.cache_control: \{", "We keep the last request's mark, for long turns."),
    (ANY, r"beta\.(mid-conversation-output-config|inline-tools).*: null", "We state effort and tools up front."),
    (ANY, r"beta\.thinking-binding.*: null", "We leave it out where thinking is off, and its field with it."),
    (ANY, r"body\.(output_config|reasoning)\.effort: \"high\" \| \"(low|medium)\"", "pi-ai raises it in the history."),
    ("anthropic", r"beta\.(message-threads|server-side-fallback)|body\.(thread|fallbacks)", "No state, no stand-ins."),
    ("amazon-bedrock", r"body\.messages\[\]\.content: .*cachePoint[^|]*\| (?!.*cachePoint)", "The same second mark."),
    ("amazon-bedrock", r"beta\.fine-grained.*: true", "Without it a long call is silent until it is whole."),
    ("amazon-bedrock", r"body\.additionalModelRequestFields: .*(reasoning|disabled).* \| null", "The effort is sent."),
    ("azure|openai", r"body\.input\[\]\.id: null", "A recorded history with no ids was accepted; ids can be refused."),
    ("azure", r"header\.(api-key|authorization)", "Azure takes the key in either."),
    (".*-ai-gateway", r"body\.thinking\.block_binding: \{|beta\.thinking-binding", "A reload may change the prompt."),
    ("fireworks|minimax.*|opencode.*|vercel.*", r"beta\.(interleaved|fine-grained).*: null", "Only Claude has these."),
    ("github-copilot", r"header\.(copilot-integration-id|editor-)", "dsh does not pose as another product."),
    ("google", r"body\.contents.*\.id: \"call", "An alias such as gemini-flash-latest is Gemini 3 or later."),
    ("google", r"body\.generationConfig\.thinkingConfig\.thinkingBudget: 16384", "Our budgets leave room above high."),
    ("google", r"body\.generationConfig\.thinkingConfig\.includeThoughts: false", "That is the default."),
    ("mistral", r"body\.messages\[\]\.(prefix|tool_calls\[\]\.index): null", "These are the defaults."),
    ("opencode", r"body\.reasoning: null", "The catalog says that this model takes no effort."),
    (
        "openrouter",
        r"path: .*completions\" \| .*messages",
        "Claude before 5.1 keeps to the protocol in our recordings.",
    ),
    ("openrouter", r"body\.tools\[\]\.cache_control: null", "The system prompt's mark covers the tools before it."),
    ("xai", r"body\.include: null", "With reasoning off there is none to include."),
    ("zai", r"path: .*/api/paas/.*/api/coding/", "The coding plan's address refuses other keys. Give it as baseURL."),
]
"""The differences that we mean: the providers, the difference (`place: ours | theirs`), and why."""


def dialects(provider):
    found = {}
    for model in catalog.listed(provider):
        family = re.search("claude|gpt-oss|nova|gemini-2|gemma", model.id)
        traits = (model.api, str(model.compat), model.reasoning, "off" in model.efforts, family and family[0])
        found.setdefault(traits, model)
    return found.values()


def cases():
    for provider in PROVIDERS:
        for model in dialects(provider):
            case = {"provider": provider, "id": model.id}
            yield {**case, "effort": "high" if model.reasoning else "off", "steps": len(STEPS)}
            if "off" in model.efforts:
                yield {**case, "effort": "off", "steps": 1}


def conversation(client, number, case):
    return f"{client}{number}{'plain' if case['effort'] == 'off' else ''}"


def ask_pi_ai(url, all_cases, home):
    folder = next(
        parent / "@earendil-works/pi-ai"
        for parent in Path(program("pi")).resolve().parents
        if parent.name == "node_modules"
    )
    rooted = [{**case, "root": f"{url}/{conversation('pi', number, case)}"} for number, case in enumerate(all_cases)]
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_BEARER_TOKEN_BEDROCK": TALK["key"],
        "AWS_BEDROCK_FORCE_HTTP1": "1",
        "CLOUDFLARE_ACCOUNT_ID": "account",
        "CLOUDFLARE_GATEWAY_ID": "gateway",
    }
    command = [program("node"), Path(__file__).with_name("pi_ai_conversations.mjs"), folder]
    script = json.dumps({"cases": rooted, "tool": TOOL, **TALK})
    done = subprocess.run(command, input=script, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]


async def ask_dsh(url, all_cases):
    async with seam({}) as llm:
        with llm.tree.lease() as gen:
            routes = gen.contributions(ROUTES)
    for number, case in enumerate(all_cases):
        provider, vendor = case["provider"], vendors()[case["provider"]]
        address = vendor.urls.get(routes[provider].model(case["id"]).api, vendor.base_url)
        base = f"{url}/{conversation('dsh', number, case)}/" + re.sub("https://|[{}]", "", address)
        options = {"system": TALK["system"], "tools": (ToolSpec(**TOOL),), "session_id": TALK["session"]}
        history = [Message.user(TALK["prompt"])]
        async with seam({provider: {"baseURL": base, "apiKeyEnv": "TEST_KEY"}}) as llm:
            for _ in range(case["steps"]):
                target = {"provider": provider, "model": case["id"], "reasoning_effort": case["effort"]}
                reply = await llm.ask(*history, **target, **options)
                assert reply.error is None, case
                history.append(stored(reply.message))
                for call in reply.message.tool_calls:
                    history.append(Message("tool", (Text(TALK["result"]),), tool_call_id=call.id))


@pytest.fixture(scope="module")
def differences(tmp_path_factory):
    """For each provider, every difference, with a model that has it."""
    all_cases, home = list(cases()), tmp_path_factory.mktemp("home")
    with any_provider() as (url, seen), pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_KEY", TALK["key"])
        patch.setenv("DSH_HOME", str(home))
        ask_pi_ai(url, all_cases, home)
        anyio.run(ask_dsh, url, all_cases)
    found = {provider: {} for provider in PROVIDERS}
    for number, case in enumerate(all_cases):
        ours, theirs = (seen[conversation(client, number, case)] for client in ("dsh", "pi"))
        assert len(ours) == len(theirs) == case["steps"], case
        for difference in compare(ours[-1], theirs[-1], case["provider"]):
            found[case["provider"]].setdefault(difference, case["id"])
    return found


def compare(ours, theirs, provider):
    paths = [seen.path for seen in (ours, theirs)]
    if vendors()[provider].host:  # its address comes from the account, so only the protocol's part can be compared
        paths = [re.sub(r".*(?=/(publishers|model|v1/messages|chat/|responses))", "", path) for path in paths]
    yield from differing("path", *paths)
    if len({re.search(r"messages|completions|responses|Content|converse", path)[0] for path in paths}) == 1:
        yield from differing("header", headers(ours), headers(theirs))
        yield from differing("beta", betas(ours), betas(theirs))
        yield from differing("body", plain(ours.body), plain(declared_up_front(theirs.body)))


def headers(seen):
    return {name: value for name, value in seen.headers.items() if not re.match(OWN_HEADERS, name)}


def betas(seen):
    in_body = seen.body.get("additionalModelRequestFields", {}).get("anthropic_beta", [])
    return dict.fromkeys(filter(None, seen.headers.get("anthropic-beta", "").split(",") + in_body), True)


def declared_up_front(body):
    """pi-ai keeps instructions, tools and changes of effort in the history. We have them in fields of their own."""
    if "input" in body:
        items = []
        for item in body["input"]:
            if item.get("type") == "additional_tools":
                body["tools"] = item["tools"]
            elif item.get("role") in ("system", "developer"):
                body["instructions"] = item["content"]
            elif item.get("type") != "configuration_update":
                items.append(item)
        body["input"] = items
    if "messages" in body:
        body["messages"] = [message for message in body["messages"] if "output_config" not in message]
    body["tools"] = [tool for tool in body.get("tools", ()) if not tool.get("defer_loading")]
    return body


def plain(value):
    """With one spelling where a protocol has two: text as a string or as one part, and nothing as `null` or `""`."""
    if isinstance(value, list):
        parts = [plain(item) for item in value]
        if len(parts) == 1 and isinstance(parts[0], dict) and parts[0].keys() == {"type", "text"}:
            return parts[0]["text"] if parts[0]["type"] in ("text", "input_text") else parts
        return parts
    if isinstance(value, dict):
        return {
            key: plain(item)
            for key, item in value.items()
            if item not in (None, "", [], {}) and key != "anthropic_beta"
        }
    return value


def differing(place, ours, theirs):
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours.keys() | theirs.keys():
            yield from differing(f"{place}.{key}", ours.get(key), theirs.get(key))
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for pair in zip(ours, theirs, strict=True):
            yield from differing(f"{place}[]", *pair)
    elif ours != theirs and type(ours) is type(theirs) is int and abs(ours - theirs) < theirs / 20:
        yield f"{place}: near"
    elif ours != theirs:
        yield f"{place}: {json.dumps(ours)} | {json.dumps(theirs)}"


def is_meant(entry, provider, difference):
    return re.fullmatch(entry[0], provider) and re.match(entry[1], difference)


def test_every_provider_that_takes_a_key_is_routed():
    assert len(PROVIDERS) >= 36 and set(PROVIDERS) <= set(vendors())


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_providers_requests_differ_only_where_we_mean_them_to(provider, differences):
    found = differences[provider]
    assert {each: found[each] for each in found if not any(is_meant(entry, provider, each) for entry in MEANT)} == {}


def test_every_difference_that_we_list_is_still_there(differences):
    pairs = [(provider, each) for provider, found in differences.items() for each in found]
    assert [entry for entry in MEANT if not any(is_meant(entry, *pair) for pair in pairs)] == []
