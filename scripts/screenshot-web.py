"""Draw docs/web.png: a real `dsh web` in Chromium, on a scripted model. Needs the extra `test`."""

import io
import os
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from tests.support.browser import FLAGS, button, send  # noqa: E402
from tests.support.model_server import ModelServer, Say, Think, call  # noqa: E402
from tests.support.web import serving  # noqa: E402

WIDE, NARROW, HEIGHT, GAP = 1240, 390, 820, 14
CART = """\
def total(cart, discount=0):
    due = 0
    for item in cart:
        due += item.price
    return due * (1 - discount)
"""
ANSWER = """\
`total()` added each price once and **ignored the count**. Now:

```python
total([Item("mug", price=4.50, count=3)])  # 13.50
```
"""
REPLIES = [
    "It applies a discount to the sum of the prices.",
    Say(Think("The loop may ignore the count."), call("read", file_path="cart.py")),
    call("edit", file_path="cart.py", old_string="item.price", new_string="item.price * item.count"),
    Say(ANSWER, tokens=(3100, 80)),
    call("bash", command="git commit -am 'Count each item' && git push"),
]


def screenshots(page, url):
    page.goto(url)
    expect(page.get_by_label("Model")).to_have_value("mock/m")
    send(page, "What does cart.py do?")
    button(page, "Undo").wait_for()
    page.get_by_role("link", name="New session").click()
    expect(page.get_by_role("log")).to_be_empty()
    send(page, "Three mugs cost the same as one. Why?")
    button(page, "Undo").wait_for()
    button(page, "Changes").click()
    page.locator("#panel .diff").wait_for()
    yield page.screenshot()

    page.set_viewport_size({"width": NARROW, "height": HEIGHT})
    page.emulate_media(color_scheme="dark")
    send(page, "Ship it")
    button(page, "Allow once").wait_for()
    yield page.screenshot()


def main():
    expect.set_options(timeout=60_000)
    with tempfile.TemporaryDirectory() as scratch, ModelServer() as model, sync_playwright() as playwright:
        folder = Path(scratch)
        os.environ.update(DSH_HOME=str(folder / "home"), DSH_AGENTS_HOME=str(folder / "agents"))
        (shop := folder / "shop").mkdir()
        (shop / "cart.py").write_text(CART)
        model.will(*REPLIES)
        patch = model.patch(folder, {"id": "approval", "config": {"ask": ["bash"]}})
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(viewport={"width": WIDE, "height": HEIGHT}, reduced_motion="reduce")
        with serving("web", "--patch", patch, cwd=shop) as served:
            wide, narrow = (Image.open(io.BytesIO(png)) for png in screenshots(page, served.url))
    picture = Image.new("RGB", (WIDE + NARROW + 3 * GAP, HEIGHT + 2 * GAP), "#dde1ee")
    picture.paste(wide, (GAP, GAP))
    picture.paste(narrow, (WIDE + 2 * GAP, GAP))
    picture.save(ROOT / "docs" / "web.png", optimize=True)


if __name__ == "__main__":
    main()
