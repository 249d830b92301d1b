"""Real Chromium. Import `window` and `page` into a test module."""

import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.parts import program

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
OWN_FILE = r"http://127\.0\.0\.1:\d+/(\w+\.(js|css|svg))?"


@pytest.fixture(scope="module")
def window():
    """One for a module, and no longer: while Playwright runs, an async test cannot start its own event loop."""
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
        context = browser.new_context(viewport={"width": 1400, "height": 900}, reduced_motion="reduce")
        context.new_page()  # keeps the window open between tests
        yield context


@pytest.fixture
def page(window):
    """A page that must raise no error, break no content policy, and ask for nothing but dsh's own files."""
    faults = []
    with window.new_page() as page:
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: re.fullmatch(OWN_FILE, request.url) or faults.append(request.url))
        yield page
    assert faults == []


def axe(page):
    """What axe-core finds wrong with the page as it stands, in either theme. Assert that it is `[]`."""
    found = []
    for theme in "dark", "light":
        page.emulate_media(color_scheme=theme)
        results = Axe().run(page, options={"resultTypes": ["violations"], "preload": False})
        for rule in results.response["violations"]:
            found += [f"{theme}: {rule['id']}: {node['target']}: {node['failureSummary']}" for node in rule["nodes"]]
    return found


def send(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def finishes(page, text):
    """An answer shows before its turn has ended, and a message sent in between would be steering."""
    expect(page.get_by_role("log")).to_contain_text(text)
    expect(button(page, "Undo")).to_be_visible()
