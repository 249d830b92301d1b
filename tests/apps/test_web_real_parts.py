"""The page in real Chromium, as its server comes and goes, and with a real model, MCP server and sandbox."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.browser import button, page, send, window
from tests.support.harness import model, work
from tests.support.local_model import local_model
from tests.support.model_server import call
from tests.support.parts import program
from tests.support.ports import reserved_port
from tests.support.web import serving

__all__ = ["local_model", "model", "page", "window", "work"]


@pytest.mark.timeout(420)  # the model's start counts too
def test_a_real_model_answers_and_its_overflow_is_explained(page, local_model, work, tmp_path):
    models = [{"id": "smollm2", "contextWindow": 8192}]
    route = {"api": "openai-completions", "baseURL": f"{local_model}/v1", "models": models}
    choice = {"provider": "local", "model": "smollm2", "temperature": 0, "maxTokens": 24}
    rows = [
        {"id": "llm-providers", "config": {"providers": {"local": route}}},
        {"id": "agent-default-model", "config": choice},
        {"id": "base-tools", "disabled": True},
    ]
    (patch := tmp_path / "local.yml").write_text(json.dumps(rows))
    with serving("web", "--patch", patch, cwd=work) as served:
        page.goto(served.url)
        expect(page.get_by_label("Model")).to_have_value("local/smollm2")
        send(page, "What is the capital of France?")
        expect(page.locator("#items .prose")).to_contain_text("Paris", timeout=150_000)
        expect(page.locator("#usage")).to_contain_text("% of context")
        page.get_by_role("link", name="New session").click()
        send(page, "cat " * 9000)
        expect(page.locator(".error")).to_contain_text("CONTEXT")


def test_a_real_mcp_server_and_bubblewrap(page, model, work, tmp_path):
    program("bwrap")
    server = {"serverName": "s", "transport": "stdio", "command": program("mcp-server-everything")}
    rows = [
        {"id": "mcp", "name": "mcp-client", "config": {**server, "startupTimeoutMs": 120_000}},
        {"id": "sandbox", "config": {"backend": "bubblewrap"}},
    ]
    wider = {"sandbox_permissions": "workspace-write", "justification": "It must write."}
    model.will(
        call("mcp__s__get-tiny-image"),
        call("mcp__s__trigger-elicitation-request"),
        call("bash", command="touch made"),
        call("bash", command="touch made", **wider),
        "Done.",
    )
    patch = model.patch(tmp_path, *rows, models=[{"id": "m", "input": ["text", "image"]}])
    with serving("web", "--patch", patch, "--sandbox", "read-only", cwd=work) as served:
        page.goto(served.url)
        expect(page.get_by_label("Sandbox")).to_have_value("read-only")
        send(page, "/mcp")
        expect(page.get_by_role("log").get_by_role("table")).to_contain_text("connected")
        send(page, "Go")
        asks = page.locator("#asks")
        expect(asks).to_contain_text("trigger-elicitation-request")
        button(page, "Allow once").click()
        page.get_by_label("Decline").check()
        button(page, "Answer").click()
        expect(asks).to_contain_text("asks for workspace-write")
        expect(page.locator(".call img")).to_have_js_property("complete", True)
        expect(page.locator(".call", has_text="failed")).to_contain_text("Read-only file system")
        assert not (work / "made").exists()
        button(page, "Allow once").click()
        expect(page.get_by_role("log")).to_contain_text("Done.")
    assert (work / "made").exists()


def test_with_no_key_a_message_is_kept_and_one_click_sends_it_once_there_is_one(page, model, work, home):
    model.will("Here now.")
    with serving("web", "--patch", model.patch(work, apiKeyEnv="MOCK_KEY"), cwd=work) as served:
        page.goto(served.url)
        expect(page.get_by_label("Model")).to_have_value("mock/m")
        send(page, "Anyone?")
        expect(page.locator(".error")).to_contain_text("MOCK_KEY")
        (home / ".env").write_text("MOCK_KEY=a-new-key\n")
        button(page, "Retry").click()
        expect(page.get_by_role("log")).to_contain_text("Here now.")
    assert (model.requests[0].key, model.requests[0].texts()) == ("a-new-key", ["Anyone?"])


def test_a_tab_says_why_it_is_out_of_date_and_returns_when_it_can(page, window, model, work, tmp_path):
    model.will("Back.")
    alert, health = page.get_by_role("alert"), page.get_by_role("status")
    web = "web", "--patch", model.patch(tmp_path), "--port", str(reserved_port())
    with serving(*web, "--watch", "--sandbox", "read-only", cwd=work) as first:
        page.goto(first.url)
        expect(health).to_contain_text("generation 1")
        model.patch(tmp_path, {"id": "web-ui", "disabled": True})
        expect(alert).to_contain_text("the row 'inspector' is not running")
        page.reload()
        expect(alert).to_contain_text("the row 'inspector' is not running")
        model.patch(tmp_path)
        expect(alert).to_be_hidden()
        send(page, "Are you there?")
        expect(page.get_by_role("log")).to_contain_text("Back.")
        page.get_by_role("link", name="New session").click()
        expect(page.get_by_role("log")).to_be_empty()
        expect(page.get_by_label("Sandbox")).to_have_value("read-only")

    expect(health).to_have_text("out of date")
    with serving(*web, cwd=work) as second:
        expect(alert).to_contain_text("dsh has restarted")
        with window.new_page() as other:
            other.goto(second.url)
            expect(alert).to_be_hidden()
        expect(health).to_contain_text("generation 1")
