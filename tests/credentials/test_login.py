import json
import re
import subprocess
from base64 import urlsafe_b64encode
from hashlib import sha256

import aiohttp
import anyio
import pexpect
import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from anyio.streams.buffered import BufferedByteReceiveStream

from tests.support.parts import DSH


@pytest.fixture
def stored(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = home / ".credentials.yaml"
    return lambda: yaml.safe_load(file.read_text()) if file.exists() else None


def login(*words, stdin=""):
    return subprocess.run([DSH, "login", *words], input=stdin, capture_output=True, text=True)


def pointed_at(server, provider):
    urls = {"authorizeURL": str(server.make_url("/authorize")), "tokenURL": str(server.make_url("/token"))}
    with open("patch.yml", "w") as file:
        json.dump([{"id": "app-login", "config": {"flows": {provider: urls}}}], file)
    return [DSH, "login", "--patch", "patch.yml", provider]


def test_a_piped_key_is_stored_listed_and_forgotten(stored):
    done = login("anthropic", stdin="sk-hush\r\n")
    assert (done.returncode, stored()["refs"]) == (0, {"ANTHROPIC_API_KEY": "sk-hush"})
    listing = login().stdout
    assert re.search(r"^anthropic +set up +ANTHROPIC_API_KEY$", listing, re.M)
    assert "hush" not in listing + done.stdout + done.stderr
    login("anthropic", "--forget")
    assert stored() == {"version": 1}


def test_a_typed_key_is_not_shown(stored):
    terminal = pexpect.spawn(DSH, ["login", "MY_KEY"], encoding="utf-8", timeout=120)
    terminal.expect("MY_KEY:")
    terminal.sendline("sk-hush")
    terminal.expect(pexpect.EOF)
    assert "hush" not in terminal.before
    assert stored()["refs"] == {"MY_KEY": "sk-hush"}


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["sk-hush"], 2, "one of these providers"),
        (["openai", "sk-hush"], 2, "never an argument"),
        (["MY_KEY"], 1, "empty"),
    ],
)
def test_a_mistake_stores_and_echoes_nothing(stored, words, code, message):
    done = login(*words)
    assert (done.returncode, message in done.stderr, "hush" in done.stderr, stored()) == (code, True, False, None)


@pytest.mark.parametrize("last", [{"access_token": "gho_hush"}, {"error": "access_denied"}])
async def test_the_device_code_flow(stored, last):
    offer = {"device_code": "dev", "user_code": "AB-12", "verification_uri": "http://127.0.0.1/x", "interval": 0.01}
    answers = [offer, {"error": "authorization_pending"}, {"error": "slow_down", "interval": 0.02}, last]
    forms = []

    async def github(request):
        forms.append(dict(await request.post()))
        return web.json_response(answers.pop(0))

    async with RawTestServer(github) as server:
        words = pointed_at(server, "github-copilot")
        nameless = await anyio.run_process(words, check=False)
        assert (nameless.returncode, b"--client-id" in nameless.stderr, forms) == (1, True, [])
        done = await anyio.run_process([*words, "--client-id", "mine"], check=False)
    assert forms[0] == {"client_id": "mine", "scope": "read:user"}
    assert [form["device_code"] for form in forms[1:]] == ["dev"] * 3
    assert b"AB-12" in done.stderr and b"hush" not in done.stderr
    if "error" in last:
        assert (done.returncode, b"access_denied" in done.stderr, stored()) == (1, True, None)
    else:
        assert stored()["records"]["llm-pi-ai/github-copilot"]["payload"]["refresh"] == "gho_hush"


async def test_the_pkce_flow(stored):
    asked = {}

    async def openrouter(request):
        if request.path == "/authorize":
            asked.update(request.query)
            return web.Response()
        body = await request.json()
        proof = urlsafe_b64encode(sha256(body["code_verifier"].encode()).digest()).rstrip(b"=").decode()
        return web.json_response({"key": "sk-or"} if (proof, body["code"]) == (asked["code_challenge"], "c") else {})

    async with (
        RawTestServer(openrouter) as server,
        aiohttp.ClientSession() as browser,
        await anyio.open_process(pointed_at(server, "openrouter")) as process,
    ):
        line = await BufferedByteReceiveStream(process.stderr).receive_until(b"\n", 1000)
        await browser.get(line.split()[-1].decode())
        assert (await browser.get(asked["callback_url"] + "x", params={"code": "forged"})).status == 404
        await browser.get(asked["callback_url"], params={"code": "c"})
        assert await process.wait() == 0
    assert stored()["refs"] == {"OPENROUTER_API_KEY": "sk-or"}
