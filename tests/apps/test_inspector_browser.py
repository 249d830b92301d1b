"""The inspector in real Chromium: a plain composition, then `dsh web` with a real MCP server and bubblewrap."""

import os
import random
import re
import signal
import sys
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.support.browser import axe, finishes, page, window
from tests.support.harness import model, work
from tests.support.model_server import call
from tests.support.parts import program
from tests.support.web import serving

__all__ = ["model", "page", "window", "work"]

APP = """\
- {id: inspector, name: app-web-inspector}
- {id: credentials, name: credentials}
- id: clock
  name: ./parts.py:clock
  config:
    zone: !env CLOCK_ZONE
    label: !env [CLOCK_LABEL, wall]
    knock: hush-first
- {id: greeter, name: ./parts.py:greeter}
- {id: crasher, name: ./parts.py:crasher, disabled: true}
- id: extras
  group: true
  config:
    - {id: spare, name: ./parts.py:clock, config: {knock: hush-disabled}}
- id: extras
  disabled: true
"""
PARTS = """\
from pydantic import BaseModel, SecretStr
from dsh_core import plugin

class Config(BaseModel):
    zone: str
    label: str = ""
    knock: SecretStr | None = None
    retries: int = 3

@plugin(provides=["clock"], config=Config)
def clock(ctx, config):
    if config.label == "broken":
        raise ValueError(f"refused {config.knock.get_secret_value()} and {open('.env').read()}")
    ctx.provide("clock", config.zone)

@plugin(inject=["clock"])
def greeter(ctx):
    pass

@plugin
def crasher(ctx):
    async def tick():
        raise RuntimeError("the spring broke")
    ctx.spawn(tick)

@plugin
def owner(ctx):
    @plugin(inject=["s0"])
    def waiter(ctx):
        pass

    ctx.plugin(waiter)

class Open(BaseModel, extra="allow"):
    fails: bool = False

@plugin(config=Open)
def vendor(ctx, config):
    if config.fails:
        raise ValueError(f"{config.apiKeyProd} was rejected")

def provider(number):
    return plugin(provides=[f"s{number}"])(lambda ctx: ctx.provide(f"s{number}", number))

globals().update({f"p{number}": provider(number) for number in range(30)})
"""
MCP_SERVER = """\
import os
from pathlib import Path
from mcp.server import MCPServer

server = MCPServer("peer")

@server.tool()
def add(a: int, b: int) -> int:
    return a + b

Path("server.pid").write_text(str(os.getpid()))
server.run()
"""


class Inspector:
    def __init__(self, page):
        self.page = page
        self.tree = page.get_by_label("Plugin tree")
        self.graph = page.get_by_label("Dependency graph")
        self.detail = page.get_by_label("Selected row")
        self.entries = page.get_by_label("Generations").get_by_role("listitem")

    def select(self, id):
        self.tree.locator(f'[data-key="{id}"]').click()
        expect(self.detail.get_by_role("heading")).to_have_text(id)

    def value(self, key):
        return self.detail.get_by_role("row").filter(has=self.page.get_by_role("rowheader", name=key, exact=True))

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def reload(self):
        known = self.entries.count()
        self.press("Reload")
        expect(self.entries.nth(known)).to_be_attached()

    def expect_one_serving_generation(self, number):
        expect(self.page.locator("#health")).to_contain_text(f"generation {number}")
        serving = self.entries.filter(has=self.page.get_by_text("serving", exact=True))
        expect(serving.get_by_role("heading")).to_have_text([f"Generation {number}"])


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """A composition with no agent. Its tests share the process, and each begins from `APP`."""
    folder = tmp_path_factory.mktemp("plain")
    (folder / "app.yml").write_text(APP)
    (folder / "parts.py").write_text(PARTS)
    (folder / ".env").write_text("CLOCK_KEY_BACKUP=hush-dotenv")
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CLOCK_ZONE", "UTC")
            patch.setenv("DSH_HOME", str(folder / "home"))
            served = stack.enter_context(serving("--profile", "app.yml", cwd=folder, stream="stderr"))
        yield served, folder


@pytest.fixture
def ui(page, plain):
    """Its `load(text)` makes that the composition. No frame that the page gets may hold a secret."""
    served, folder = plain
    heard, ui = [], Inspector(page)

    def load(text):
        (folder / "app.yml").write_text(text)
        ui.reload()

    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: heard.append(frame)))
    with page.expect_websocket() as opening:
        page.goto(served.url)
    expect(ui.entries.first).to_be_visible()
    ui.load, ui.folder, ui.socket = load, folder, opening.value
    load(APP)
    yield ui
    assert heard and "hush" not in "".join(heard)


def test_each_value_shows_its_source_and_a_long_or_secret_one_stays_readable(ui):
    ui.select("clock")
    expect(ui.value("zone")).to_have_text('zone"UTC"from $CLOCK_ZONEapp.yml:6')
    expect(ui.value("label")).to_have_text('label"wall"$CLOCK_LABEL is not setapp.yml:7')
    expect(ui.value("retries")).to_have_text("retries3default")

    ui.load(APP.replace("hush-first", "hush-second"))
    expect(ui.entries.first).to_contain_text("clock: knockchanged")
    ui.load(APP.replace("wall", "w" * 800))
    expect(ui.value("label")).to_contain_text("w" * 800)
    assert ui.page.evaluate("detail.scrollWidth <= detail.clientWidth")
    assert ui.value("label").get_by_role("rowheader").bounding_box()["width"] > 100


def test_a_state_comes_with_its_cause_and_the_line_responsible(ui):
    ui.select("spare")
    expect(ui.detail).to_contain_text("app.yml:16Its group 'extras' is disabled.")

    ui.load(APP.replace(", disabled: true}", "}"))
    ui.select("crasher")
    expect(ui.detail).to_contain_text(re.compile("failed.*parts.py:23the task .*the spring broke"))
    expect(ui.entries.first).to_contain_text(re.compile(r"Fault[\d:]+parts.py:23"))
    assert axe(ui.page) == []


def test_a_nested_plugin_is_pending_until_its_service_comes(ui):
    owner = APP + "- {id: owner, name: ./parts.py:owner}\n"
    ui.load(owner)
    expect(ui.tree.get_by_role("link").filter(has_text="waiter")).to_contain_text("pending")
    expect(ui.detail).to_have_text(re.compile("^pending.*waiter.*It waits for the service 's0'"))
    ui.detail.get_by_role("link", name="waiter").click()
    expect(ui.detail.get_by_title("Nothing provides it")).to_have_text("s0")

    ui.load(owner + "- {id: p0, name: ./parts.py:p0}\n")
    expect(ui.detail).to_contain_text("active since generation")
    expect(ui.detail.get_by_role("link", name="s0")).to_have_attribute("title", "from p0")
    expect(ui.tree).not_to_contain_text("pending")


def test_a_key_is_masked_under_an_odd_name_and_when_it_is_glued_to_its_name(ui):
    ui.load(APP + "- {id: vendor, name: ./parts.py:vendor, config: {apiKeyProd: hush-prod}}")
    ui.select("vendor")
    expect(ui.value("apiKeyProd")).to_contain_text('"***"')
    ui.load(APP + "- {id: vendor, name: ./parts.py:vendor, config: {apiKeyProd: hush-other, fails: true}}")
    expect(ui.entries.first.locator(".problem")).to_contain_text("*** was rejected")
    ui.load(APP + "- {id: clock, config: {zone: UTC, apiKey:hush-glued}}")
    expect(ui.entries.first.locator(".problem")).to_contain_text("apiKey:***")
    ui.load(APP + "- {id: vendor, name: ./parts.py:vendor, config: {apiKey:hush-taken}}")
    expect(ui.value("apiKey:***")).to_be_visible()


def test_a_click_is_not_lost_if_its_row_changes_between_press_and_release(ui):
    ui.tree.locator('[data-key="crasher"]').hover()
    ui.page.mouse.down()
    (ui.folder / "app.yml").write_text(APP.replace(", disabled: true}", "}"))
    with ui.socket.expect_event("framereceived", lambda frame: '"state": "failed"' in frame):
        ui.page.get_by_role("button", name="Reload").dispatch_event("click")
    ui.page.mouse.up()
    expect(ui.detail).to_contain_text(re.compile("^crasherfailed"))


def test_a_refusal_leads_with_its_python_line_and_the_bar_goes_to_it(ui):
    ui.page.set_viewport_size({"width": 1400, "height": 420})
    for _ in range(3):
        ui.reload()
    ui.load(APP.replace("wall", "broken"))
    problem = ui.entries.first.locator(".problem")
    expect(problem).to_have_text(re.compile(r"^parts.py:13.*refused \*\*\* and \w+=\*\*\*.*app.yml:3", re.DOTALL))

    for _ in range(2):
        ui.entries.last.scroll_into_view_if_needed()
        expect(problem).not_to_be_in_viewport()
        ui.page.get_by_role("link", name="edit refused").click()
        expect(problem).to_be_in_viewport()
        expect(ui.entries.first).to_be_focused()


def test_a_moved_row_begins_a_generation_in_the_bar_and_the_timeline_alike(ui):
    number = int(re.search(r"generation (\d+)", ui.page.locator("#health").inner_text())[1])
    first, second, rest = APP.split("\n", 2)
    ui.load(f"{second}\n{first}\n{rest}")
    ui.expect_one_serving_generation(number + 1)
    expect(ui.entries.first).to_contain_text("Rows moved")


def test_in_a_narrow_window_a_selected_row_comes_into_view(ui):
    ui.page.set_viewport_size({"width": 390, "height": 700})
    ui.select("clock")
    expect(ui.detail.get_by_role("heading")).to_be_in_viewport(ratio=1)
    expect(ui.detail.get_by_text("Provides")).to_be_in_viewport()
    ui.page.get_by_label("Filter rows").fill("tree/report")
    expect(ui.tree.get_by_role("link")).to_have_text(["inspectortree/report"])


def test_links_keep_the_keyboards_focus(ui):
    ui.load(APP.replace("wall", "tower"))
    for link in ui.entries.first.get_by_role("link", name="greeter"), ui.graph.get_by_role("link", name="clock"):
        link.press("Enter")
        expect(ui.detail.get_by_role("heading")).to_have_text(link.text_content())
        expect(link).to_be_focused()
    ui.detail.get_by_role("link", name="greeter").press("Enter")
    expect(ui.detail.get_by_role("heading")).to_have_text("greeter")
    expect(ui.detail).to_be_focused()


def test_a_large_graph_is_readable_with_zoom_pan_and_a_neighbourhood(ui):
    def boxes():
        return ui.graph.evaluate("graph => [...graph.querySelectorAll('svg a')].map((a) => a.getBoundingClientRect())")

    def overlap(a, b):
        return a["left"] < b["right"] and b["left"] < a["right"] and a["top"] < b["bottom"] and b["top"] < a["bottom"]

    pick = random.Random(1).randrange
    rows = [f"- {{id: g{n}, name: ./parts.py:greeter}}" for n in range(20)]
    rows += [f"- {{id: p{n}, name: ./parts.py:p{n}, inject: [{f's{pick(n)}' if n else 'clock'}]}}" for n in range(30)]
    rows += [f"- {{id: r{n}, name: ./parts.py:greeter, inject: [s{pick(30)}]}}" for n in range(250)]
    ui.load(APP + "\n".join(rows))
    expect(ui.graph.locator("svg a")).to_have_count(302)
    drawn = boxes()
    assert min(box["height"] for box in drawn) >= 24
    assert not any(overlap(a, b) for index, a in enumerate(drawn) for b in drawn[:index])

    frame = ui.graph.bounding_box()
    ui.page.mouse.move(frame["x"] + 10, frame["y"] + 300)
    ui.page.mouse.down()
    ui.page.mouse.move(frame["x"] + 10, frame["y"] + 100)
    ui.page.mouse.up()
    assert boxes()[0]["top"] == pytest.approx(drawn[0]["top"] - 200, abs=1)
    ui.press("Zoom in")
    assert boxes()[0]["width"] == pytest.approx(drawn[0]["width"] * 1.25, abs=2)
    ui.press("Fit the whole graph")
    assert ui.graph.evaluate("graph => graph.scrollHeight <= graph.clientHeight")

    ui.select("r0")
    expect(ui.graph.get_by_role("link")).to_have_count(3)
    assert min(box["height"] for box in boxes()) >= 24
    ui.page.get_by_role("link", name="All rows").click()
    expect(ui.graph.get_by_role("link", name="r0", exact=True)).to_be_in_viewport()

    ui.load(APP + "\n".join(rows[:20]))
    ui.select("clock")
    ui.page.get_by_role("link", name="Neighbours").click()
    expect(ui.graph.get_by_role("link")).to_have_count(22)
    assert ui.graph.evaluate("graph => graph.scrollHeight <= graph.clientHeight")


@pytest.fixture
def harness(page, model, work):
    """Open `dsh web` with the given flags and rows. Its `say(text, answer)` runs a turn, and comes back."""
    ui = Inspector(page)

    def say(text, answer):
        page.keyboard.press("Alt+1")
        page.locator("#message").fill(text)
        page.keyboard.press("Enter")
        finishes(page, answer)
        page.keyboard.press("Alt+2")

    with ExitStack() as stack:

        def start(*flags, rows):
            served = stack.enter_context(serving("web", "--patch", model.patch(work, *rows), *flags, cwd=work))
            page.goto(served.url)
            expect(page.locator("#model")).not_to_have_value("")
            page.keyboard.press("Alt+2")
            ui.say = say
            return ui

        yield start


def test_tools_flags_and_an_mcp_server_that_connects_and_dies(harness, model, work):
    (work / "server.py").write_text(MCP_SERVER)
    config = {"serverName": "peer", "transport": "stdio", "command": sys.executable, "args": ["server.py"]}
    config |= {"startupTimeoutMs": 120_000, "reconnect": {"enabled": False}}
    ui = harness("--sandbox", "read-only", rows=[{"id": "peer", "name": "mcp-client", "config": config}])

    ui.page.get_by_label("Filter rows").fill("grep")
    expect(ui.tree.locator("a:not(.group)")).to_contain_text([re.compile("^tool-.*grep$")])
    ui.page.get_by_label("Filter rows").fill("")
    ui.select("tool-fs")
    expect(ui.detail).to_contain_text(re.compile("Adds to tools.*read.*edit"))
    ui.select("sandbox-policy")
    expect(ui.value("mode")).to_contain_text(re.compile('"read-only"in place of null.*the flag --sandbox'))

    model.will("Hello.")
    ui.say("Hi", "Hello.")
    ui.select("peer")
    expect(ui.detail).to_contain_text("mcp__peer__add")
    expect(ui.entries.first).to_contain_text("mcp__peer__add")
    ui.expect_one_serving_generation(ui.entries.first.get_by_role("heading").inner_text().split()[1])

    os.kill(int((work / "server.pid").read_text()), signal.SIGKILL)
    expect(ui.detail).to_contain_text(re.compile(r"degraded.*model\.patch\.yml:\d+The MCP server 'peer' is down"))
    expect(ui.tree.locator('[data-key="peer"]')).to_contain_text("degraded")
    expect(ui.entries.first).to_contain_text("removedmcp__peer__add")
    assert axe(ui.page) == []


def test_accept_loads_only_what_was_shown_as_it_was_shown(harness, model, work):
    """bubblewrap keeps these files read-only, but cannot keep a link to one from being replaced."""
    program("bwrap")

    def patch(name, word):
        key = {"one": "hiddenPaths", "two": "protectedPaths"}[name]
        return f"- {{id: sandbox-policy, config: {{{key}: [{word} {name}]}}}}\n"

    def replacing(name, word):
        return call("bash", command=f"rm {name}.yml; printf %s '{patch(name, word)}' > {name}.yml")

    for name in "one", "two":
        (work.parent / f"{name}.yml").write_text(patch(name, "brief"))
        (work / f"{name}.yml").symlink_to(work.parent / f"{name}.yml")
    rows = [{"id": "sandbox", "config": {"backend": "bubblewrap"}}]
    ui = harness("--patch", "one.yml", "--patch", "two.yml", rows=rows)
    accept = "Accept those changes and reload"

    model.will(replacing("one", "\u202ebold"), "First done.")
    ui.say("One", "First done.")
    ui.reload()
    expect(ui.entries.first.locator("ins")).to_contain_text([r"\u{202e}bold one"])
    model.will(replacing("two", "rude"), "Second done.")
    ui.say("Two", "Second done.")

    ui.press(accept)
    expect(ui.entries.first.locator("ins")).to_contain_text(["rude two"])
    ui.select("sandbox-policy")
    expect(ui.detail).to_contain_text(re.compile("brief two.*brief one"))
    assert axe(ui.page) == []
    ui.press(accept)
    expect(ui.detail).to_contain_text(re.compile("rude two.*bold one"))
