"""A day's work in the chat, in real Chromium. The tests share one `dsh web`, and each begins a session of its own."""

import base64
import io
import os
import random
import re
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.conftest import PRIVATE_PREFIXES, PRIVATE_SUFFIXES
from tests.support.browser import axe, button, finishes, page, send, window
from tests.support.model_server import PATIENCE, Call, Fail, Gate, ModelServer, Say, Think, call
from tests.support.web import serving

__all__ = ["page", "window"]

ROWS = [
    {"id": "approval", "config": {"ask": ["bash(echo *)", "bash(dropdb *)", "delete_message"]}},
    {"id": "role", "name": "agent-role", "config": {"name": "reviewer", "sandbox": "read-only", "model": "mock/other"}},
    {"id": "extras", "name": f"{Path(__file__).with_name('web_extras.py')}:extras"},
]
MODELS = [{"id": "m", "input": ["text", "image"]}, {"id": "other"}]
DROP_AT_SEND = """arrives => {
  const send = WebSocket.prototype.send;
  WebSocket.prototype.send = function (text) {
    if (JSON.parse(text).do !== "send") return send.call(this, text);
    WebSocket.prototype.send = send;
    if (arrives) this.send(text);
    this.close();
  };
}"""
DROP_SOON = """() => {
  const send = WebSocket.prototype.send;
  WebSocket.prototype.send = function () {
    WebSocket.prototype.send = send;
    this.close();
  };
  dispatchEvent(new Event("focus"));
}"""
NOTE_COPYING = """() => {
  const write = navigator.clipboard.writeText.bind(navigator.clipboard);
  navigator.clipboard.writeText = (text) => (window.copying = write(text));
}"""
GIVE_FILE = """([kind, name, type, data]) => {
  const transfer = new DataTransfer();
  transfer.items.add(new File([Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0))], name, { type }));
  const init = { bubbles: true, cancelable: true, clipboardData: transfer, dataTransfer: transfer };
  welcome.dispatchEvent(kind === "paste" ? new ClipboardEvent(kind, init) : new DragEvent(kind, init));
}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (work := folder / "work").mkdir()
    with pytest.MonkeyPatch.context() as environment, ModelServer() as model:
        for name in list(os.environ):
            if name.startswith(PRIVATE_PREFIXES) or name.endswith(PRIVATE_SUFFIXES):
                environment.delenv(name)
        environment.setenv("DSH_HOME", str(folder / "home"))
        environment.setenv("DSH_AGENTS_HOME", str(folder / "agents"))
        environment.setenv("POSTGRES_PASSWORD", "postgres")
        with serving("web", "--patch", model.patch(folder, *ROWS, models=MODELS), cwd=work) as served:
            yield SimpleNamespace(url=served.url, model=model, work=work)


@pytest.fixture
def model(site):
    site.model.queue.clear()
    site.model.requests.clear()
    return site.model


@pytest.fixture
def work(site):
    return site.work


@pytest.fixture
def box(page, site):
    page.goto(site.url)
    expect(page.get_by_label("Model")).to_have_value("mock/m")
    yield page.get_by_label("Message")
    expect(page.locator("#activity")).to_be_hidden()  # a turn that went on would be in the next test's way


@pytest.fixture
def log(page, box):
    return page.get_by_role("log")


def reconnect(page):
    """Cut the socket at its next request, and wait until the transcript has been sent again."""
    old = page.locator("#items > *").first.element_handle()
    page.evaluate(DROP_SOON)
    old.wait_for_element_state("hidden")


def test_a_double_click_answers_one_approval(page, log, model, work):
    model.will(Say(call("bash", command="echo 1 > first"), call("bash", command="echo 2 > other")), "Done.")
    send(page, "Run both")
    approval = page.get_by_label("Approval")
    expect(approval).to_contain_text("first")
    button(page, "Allow once").click()
    expect(approval).to_contain_text("other")
    button(page, "Allow once").hover()
    page.mouse.down(click_count=2)  # the second half of a double click, however late it comes
    page.mouse.up(click_count=2)
    button(page, "Deny").click()
    finishes(page, "Done.")
    assert (work / "first").exists() and not (work / "other").exists()


def test_a_long_command_is_shown_whole_or_with_a_notice(page, log, model):
    model.will(call("bash", command="\n".join(f"echo {number}" for number in range(17))))
    send(page, "Count")
    command, notice = page.locator(".ask pre"), page.get_by_text("There is more below")
    expect(command).to_be_in_viewport(ratio=1)
    expect(notice).to_be_hidden()
    page.set_viewport_size({"width": 390, "height": 600})
    expect(notice).to_be_in_viewport()
    expect(button(page, "Allow once")).to_be_in_viewport(ratio=1)
    assert axe(page) == []
    page.locator(".ask .body").press("End")
    expect(notice).to_be_hidden()
    button(page, "Stop").click()
    finishes(page, "Stopped.")


def test_an_approval_is_exact_and_a_hidden_secret_is_marked(page, log, model):
    write = call("write", file_path="db.txt", content="user: postgres\n")
    model.will(call("bash", command="dropdb postgres"), write, "```sh\npsql -U postgres\n```")
    send(page, "Drop it")
    expect(page.locator(".ask pre")).to_have_text("dropdb postgres")
    button(page, "Deny").click()
    expect(page.locator(".diff .added")).to_have_text("+user: ***[$POSTGRES_PASSWORD hidden]")
    expect(page.locator("#items .code")).to_have_text("psql -U ***[$POSTGRES_PASSWORD hidden]")


def test_no_number_is_rounded_and_no_character_is_invisible(page, log, model):
    delete = Call("delete_message", '{"message": 12345678901234567891, "note": ""}')
    write = call("write", file_path="bidi.py", content="# \u202eevil\n")
    model.will(call("subagent", description="Tidy", prompt="Tidy up"), delete, "Denied.", write, "Done.")
    send(page, "Tidy")
    expect(page.get_by_label("Approval")).to_contain_text("for a subagent")
    expect(page.locator(".ask dd")).to_have_text(["12345678901234567891", ""])
    button(page, "Deny").click()
    finishes(page, "Done.")
    expect(log).to_contain_text("12345678901234567891")
    expect(log.locator(".diff .added")).to_have_text(r"+# \u{202e}evil")


def test_what_commands_chose_stays_with_the_draft_too(page, log, model, tmp_path):
    model.will(call("exit_plan_mode", plan="Do it"), "Done.")
    for line in "/plan", "/model mock/other", f"/add-dir {tmp_path}", "/effort low":
        send(page, line)
    expect(log).to_contain_text("effort is now low")
    reconnect(page)
    page.reload()
    expect(page.get_by_label("Plan first")).to_be_checked()
    send(page, "Plan it")
    button(page, "Approve").click()
    finishes(page, "Done.")
    assert model.requests[0].body["model"] == "other" and str(tmp_path) in str(model.requests[1].messages)
    page.reload()
    finishes(page, "Done.")
    expect(page.get_by_label("Plan first")).not_to_be_checked()


def test_a_stored_session_shows_the_rights_that_its_log_and_its_role_leave(page, log):
    send(page, '/store tight {"sandbox": "read-only"}')
    send(page, '/store loose {"sandbox": "danger-full-access", "folders": ["/srv/shared"]}')
    send(page, '/store reviewing {"role": "reviewer"}')
    expect(log).to_contain_text("Stored reviewing.")
    page.reload()
    button(page, "Rights").click()
    for name, mode, said in [
        ("tight", "read-only", "is read-only"),
        ("loose", "workspace-write", "/srv/shared"),
        ("reviewing", "read-only", "cannot be looser than read-only"),
    ]:
        page.get_by_role("link", name=name).click()
        expect(page.locator("#panel")).to_contain_text(said)
        expect(page.get_by_label("Sandbox")).to_have_value(mode)
    expect(page.get_by_label("Model")).to_have_value("mock/other")
    expect(page.get_by_role("option", name="Full access")).to_be_disabled()


def test_a_pick_is_not_undone_by_a_frame_that_crossed_it(page, box):
    expect(page.get_by_label("Sandbox")).to_have_value("workspace-write")
    script = """async (select) => {
        const { publish } = await import(new URL("link.js", document.querySelector("script[src]").src));
        select.value = "read-only";
        select.dispatchEvent(new Event("change"));
        publish({ chosen: { session: "", choices: { plan: true } } });
        return JSON.parse(sessionStorage.getItem("draft ")).choices;
    }"""
    assert page.get_by_label("Sandbox").evaluate(script) == {"plan": True, "sandbox": "read-only"}


@pytest.mark.parametrize("address", ["view=inspector", "session=elsewhere"])
def test_a_followed_link_is_not_undone_by_a_frame_that_crossed_it(page, box, address):
    script = """async (address) => {
        const { publish } = await import(new URL("link.js", document.querySelector("script[src]").src));
        Object.assign(document.createElement("a"), { href: `#${address}` }).click();
        publish({ signals: [{ session: "just-begun", first: true }] });
        return location.hash;
    }"""
    assert address in page.evaluate(script, address)


def test_options_stay_with_the_draft_and_a_draft_with_its_session(page, box, log, model, work):
    model.will(call("write", file_path="planned.txt", content=""), "I may only plan.")
    page.get_by_label("Plan first").check()
    page.get_by_label("Model").select_option("mock/other")
    page.get_by_label("Sandbox").select_option("read-only")
    box.fill("Think it over")
    page.reload()
    expect(page.get_by_label("Plan first")).to_be_checked()
    expect(page.get_by_label("Sandbox")).to_have_value("read-only")
    button(page, "Send").click()
    finishes(page, "I may only plan.")
    assert model.requests[0].body["model"] == "other" and not (work / "planned.txt").exists()

    box.fill("For this one")
    page.get_by_role("link", name="New session").click()
    expect(box).to_have_value("")
    expect(page.get_by_label("Plan first")).not_to_be_checked()
    page.get_by_role("link", name="Think it over").press("Enter")
    expect(box).to_have_value("For this one")
    expect(box).to_be_focused()
    expect(page.get_by_label("Plan first")).to_be_checked()
    page.get_by_label("Conversation").click()
    page.keyboard.type("!")
    expect(box).to_have_value(re.compile("!"))


def test_a_failed_turn_is_sent_again_by_one_click(page, box, log, model):
    model.will(Fail(401, "bad key"), "Mended.", "Said again.")
    send(page, "Try")
    expect(page.locator(".error")).to_contain_text("bad key")
    box.fill("Half typed")
    page.get_by_label("Model").select_option("mock/other")
    button(page, "Retry").click()
    finishes(page, "Mended.")
    expect(box).to_have_value("Half typed")
    assert (model.requests[1].body["model"], model.requests[1].texts()) == ("other", ["Try"])

    button(page, "Retry").click()
    finishes(page, "Said again.")
    expect(page.locator("#items > :not(.spent)")).to_have_text(["Try", "Said again."])


def test_a_model_that_hangs_before_its_first_token_is_timed_and_can_be_stopped(page, log, model):
    asked, released = threading.Event(), threading.Event()

    def hang(request):  # not even the response's headers are sent
        asked.set()
        released.wait(PATIENCE)
        return "Too late."

    model.will(hang, "Awake.")
    send(page, "Anyone there?")
    assert asked.wait(PATIENCE)
    expect(page.locator(".doing")).to_have_text(re.compile(r"^Working([2-9]|\d\d)s$"))
    page.reload()
    assert page.locator("#elapsed").inner_text() not in ("0s", "1s")
    button(page, "Stop").click()
    expect(log).to_contain_text("Stopped.")
    released.set()
    button(page, "Continue").click()
    finishes(page, "Awake.")
    expect(log).not_to_contain_text("Too late.")


def test_images_are_pasted_or_dropped_and_reach_the_model(page, box, log, model):
    def png(side):
        Image.frombytes("RGB", (side, side), random.Random(0).randbytes(3 * side**2)).save(file := io.BytesIO(), "PNG")
        return base64.b64encode(file.getvalue()).decode()

    model.will("Noise.")
    page.evaluate(GIVE_FILE, ["drop", "a.pdf", "application/pdf", ""])
    expect(page.locator(".toast")).to_contain_text("a.pdf is not a PNG")
    page.evaluate(GIVE_FILE, ["drop", "fake.png", "image/png", "AAAA"])
    expect(page.get_by_alt_text("fake.png")).to_be_visible()
    send(page, "What are these?")
    expect(page.locator(".toast").last).to_contain_text("fake.png is not a PNG")
    button(page, "Remove fake.png").click()

    small, large = png(8), png(600)  # the large one is over the limit of one request
    page.evaluate(GIVE_FILE, ["paste", "small.png", "image/png", small])
    expect(page.get_by_alt_text("small.png")).to_be_visible()
    page.evaluate(GIVE_FILE, ["drop", "large.png", "image/png", large])
    expect(page.get_by_alt_text("large.png")).to_be_visible()
    box.press("Enter")
    finishes(page, "Noise.")
    expect(log.locator(".user")).to_have_text("What are these?")
    expect(log.locator(".user img")).to_have_count(2)
    parts = [part for message in model.requests[0].messages for part in message["content"] if "image_url" in part]
    assert [part["image_url"]["url"].partition(",")[2] for part in parts] == [small, large]


def test_commands_and_files_are_completed_from_the_keyboard(page, box, log, model, work):
    (work / "src").mkdir()
    (work / "src/my app.py").write_text("PLUM = 1\n")
    model.will(Say("Reading", gate := Gate(), " done."))
    offers = page.get_by_role("listbox").get_by_role("option")
    box.press_sequentially("/comp")
    box.press("ArrowDown")
    box.press("Enter")
    expect(box).to_have_value("/compact ")
    box.fill("See @ap")
    expect(offers).to_have_text(["src/my app.py"])
    box.press("Tab")
    expect(box).to_have_value('See @"src/my app.py" ')
    box.press("Enter")
    expect(page.locator("#draft")).to_have_text("Reading")

    box.fill("/")
    expect(offers.first).to_be_visible()
    box.press("Escape")
    expect(offers).to_have_count(0)
    expect(page.locator(".doing")).to_have_text(re.compile(r"Writing[1-9]\d*s"))
    gate.open()
    finishes(page, "Reading done.")
    assert "PLUM = 1" in str(model.requests[0].messages)


def test_escape_closes_a_menu_or_a_panel_and_the_turn_goes_on(page, box, log, model):
    model.will(Say("Begun", gate := Gate(), " and ended."))
    send(page, "Talk")
    expect(page.locator("#draft")).to_have_text("Begun")
    for keys in ["Escape"], ["ArrowDown", "Enter"]:
        send(page, "/sandbox")
        expect(page.get_by_label("Menu")).to_be_visible()
        for key in keys:
            page.keyboard.press(key)
        expect(page.get_by_label("Menu")).to_be_hidden()
    expect(page.get_by_label("Sandbox")).to_have_value("read-only")
    button(page, "Jobs").click()
    page.keyboard.press("Escape")
    expect(page.locator("#panel")).to_be_hidden()
    gate.open()
    finishes(page, "Begun and ended.")


def test_on_a_mac_option_and_2_can_type_an_at_sign(page, box):
    press = """key => {
      Object.defineProperty(navigator, "platform", { value: "MacIntel" });
      const init = { key, code: "Digit2", altKey: true, bubbles: true, cancelable: true };
      return message.dispatchEvent(new KeyboardEvent("keydown", init));
    }"""
    assert [page.evaluate(press, key) for key in "@™"] == [True, False]
    expect(page.get_by_label("Filter rows")).to_be_visible()


def test_a_reconnection_keeps_the_answer_being_typed_and_the_place_being_read(page, log, model):
    long = "\n\n".join(f"Paragraph {number}." for number in range(100))
    model.will(Say(long, call("ask_user_question", questions=[{"id": "why", "question": "Why?"}])))
    send(page, "Explain")
    answer, place = page.get_by_label("Your own answer"), log.get_by_text("Paragraph 30.")
    answer.fill("Half an ans")
    place.scroll_into_view_if_needed()
    expect(page.get_by_label("Go to the end")).to_be_visible()
    reconnect(page)
    expect(place).to_be_in_viewport()
    expect(answer).to_have_value("Half an ans")
    expect(answer).to_be_focused()
    button(page, "Stop").click()
    finishes(page, "Stopped.")


def test_a_typed_answer_replaces_the_option_and_the_next_question_is_still_asked(page, log, model):
    size = {"id": "size", "question": "Which size?", "options": [{"label": "Small"}, {"label": "Large"}]}
    model.will(call("ask_user_question", questions=[size, {"id": "colour", "question": "Which colour?"}]), "Noted.")
    send(page, "Ask me")
    page.get_by_label("Large").check()
    first, second = page.get_by_label("Your own answer").all()
    first.fill("Huge")
    first.press("Enter")
    expect(second).to_be_focused()
    second.fill("Plum")
    second.press("Enter")
    finishes(page, "Noted.")
    [result] = model.requests[1].results
    assert "Huge" in result and "Plum" in result and "Large" not in result


@pytest.mark.parametrize("arrives", [True, False])
def test_a_message_runs_once_if_the_connection_drops_as_it_is_sent(page, box, log, model, arrives):
    model.will("Once.", "Again.")
    for text, answer in ("In a new session", "Once."), ("In a stored one", "Again."):
        page.evaluate(DROP_AT_SEND, arrives)
        send(page, text)
        finishes(page, answer)
        expect(box).to_have_value("")
    expect(log.locator(".user")).to_have_text(["In a new session", "In a stored one"])
    assert len(model.requests) == 2


def test_markdown_has_colours_copying_links_tasks_and_cjk_emphasis(page, window, log, model):
    code = "def f():\n\treturn '<b>'"
    tasks = "- [x] Done\n- [ ] Open"
    model.will(f"**注意：**这个函数\n\nSee https://example.com/a_b, not main.py.\n\n{tasks}\n\n```python\n{code}\n```")
    send(page, "Explain")
    expect(log.locator("strong")).to_have_text("注意：")
    expect(log.get_by_role("link")).to_have_text(["https://example.com/a_b"])
    assert [task.is_checked() for task in log.get_by_role("checkbox").all()] == [True, False]
    expect(log.locator("[data-colour=keyword]")).to_have_text(["def", "return"])
    window.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate(NOTE_COPYING)
    log.get_by_label("Copy the code").click()
    assert page.evaluate("copying.then(() => navigator.clipboard.readText())") == code


def test_a_toast_goes_by_itself(page, log):
    page.clock.install()
    send(page, "/absent")
    expect(page.locator(".toast")).to_contain_text("no command /absent")
    page.clock.fast_forward(11_000)
    assert page.locator(".toast").count() == 0


def test_a_long_rewrite_is_counted_in_full_shown_in_the_panel_and_undone(page, box, log, model, work):
    old, new = ("".join(f"{word} {number}\n" for number in range(1500)) for word in ("old", "new"))
    (work / "long.txt").write_text(old)
    model.will(call("read", file_path="long.txt"), call("write", file_path="long.txt", content=new), "Rewritten.")
    send(page, "Rewrite it")
    finishes(page, "Rewritten.")
    expect(log.locator(".status").last).to_have_text("+1500 −1500")
    button(page, "Changes").click()
    expect(page.locator("#panel summary")).to_have_text("long.txt+1500 −1500")

    button(page, "Undo").click()
    button(page, "The conversation and the files (both)").click()
    expect(page.locator("#panel")).to_contain_text("No file differs")
    expect(box).to_have_value("Rewrite it")
    assert (work / "long.txt").read_text() == old


def test_jobs_subagents_and_a_plugins_parts_are_shown_and_axe_finds_no_fault(page, log, model):
    model.will(
        Say(Think("Delegate."), call("subagent", description="Look", prompt="Look around")),
        call("glob", pattern="*"),
        "Nothing.",
        call("bash", command="sleep 600", run_in_background=True),
        call("write", file_path="axe.txt", content="plum\n"),
        "# Started\n\n```python\n# one\nprint('a', 1)\n```\n\n- [ ] [Wait](https://example.com)\n\n|a|\n|-|\n|1|",
        "It was killed.",
    )
    send(page, "Work")
    finishes(page, "Started")
    log.get_by_text("1 step").click()
    expect(log.locator(".steps .call .live")).to_have_text("some files")
    expect(page.locator("#status-line")).to_contain_text("on T-1")
    button(page, "1 job running").click()
    expect(page.locator("#panel")).to_contain_text("sleep 600")
    assert axe(page) == []
    button(page, "Kill bash-1").click()
    expect(page.locator("#panel")).to_contain_text("killed by the user")
    expect(button(page, "1 job running")).to_be_hidden()

    button(page, "Broken").click()
    expect(page.locator("#panel")).to_contain_text("no tracker")
    button(page, "Tickets").click()
    expect(page.locator("#panel")).to_contain_text("Open <u>tickets</u>")
    button(page, "Plan T-1").click()
    expect(page.locator("#panel").get_by_role("cell")).to_have_text(["T-1", "plan: True"])
    button(page, "Rights").click()
    expect(page.locator("#panel")).to_contain_text("Plan first is on")


def test_many_sessions_are_paged_searched_renamed_and_deleted_in_a_narrow_window(page, log):
    send(page, "/seed 210")
    expect(log).to_contain_text("Seeded.")
    page.set_viewport_size({"width": 390, "height": 800})
    page.reload()
    page.get_by_label("Show the sessions").click()
    sessions = page.locator("#sessions a")
    for shown in 50, 100, 150, 200:
        expect(sessions).to_have_count(shown)
        button(page, "Show older sessions").click()
    expect(sessions.filter(has_text="try 000")).to_be_visible()
    assert page.evaluate("[document.body, sessions].every((box) => box.scrollWidth <= innerWidth)")

    page.get_by_label("Search sessions").fill("try 007")
    expect(sessions).to_have_count(1)
    sessions.press("F2")
    page.get_by_label("Title").fill("<u>Parser</u>, try 007")
    page.keyboard.press("Enter")
    expect(sessions).to_contain_text("<u>Parser</u>")
    sessions.click()
    expect(page.get_by_role("heading", name="<u>Parser</u>")).to_be_visible()
    button(page, "Rename this session").click()
    page.get_by_label("Title").fill("Lexer, try 007")
    button(page, "Save").click()
    expect(page).to_have_title("Lexer, try 007 · dsh")
    button(page, "Delete this session").click()
    button(page, "Delete for good").click()
    expect(page.get_by_role("heading", name="New session")).to_be_visible()
    expect(sessions).to_have_count(0)


def test_an_old_link_locks_out_neither_a_good_tab_nor_itself(page, window, site, box):
    with window.new_page() as other:
        other.goto(re.sub("token=.*", "token=old", site.url))
        expect(other.get_by_label("Model")).to_have_value("mock/m")
    page.reload()
    expect(page.get_by_label("Model")).to_have_value("mock/m")
