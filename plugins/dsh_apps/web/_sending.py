"""What the page sends to its conversation: messages, their images, and the options that go with them."""

from __future__ import annotations

from base64 import b64decode
from typing import Any

import anyio
import anyio.to_thread

from dsh_conversation.seam import Submission
from dsh_core import Context
from dsh_llm.seam import Image, Text
from dsh_tools.seam import IMAGES, ToolError

from . import _options
from ._hub import Page, Refused
from ._view import View
from ._views import Kept, Views, explained

COMMAND_SECONDS = 0.25
"""A command that fails within this time is refused, so that its text stays in the input box."""
MAX_IMAGES = 10
MAX_IMAGE_BYTES = 20 << 20
REMEMBERED = 100
"""How many of the latest messages can be sent again without running twice."""


class Sending:
    def __init__(self, ctx: Context, kept: Kept, views: Views) -> None:
        self._ctx = ctx
        self._kept = kept
        self._views = views

    async def choose(self, page: Page, **choices: Any) -> None:
        """Change the options that are given. They apply from the next step."""
        conversation = (await self._views.shown_on(page)).conversation
        with explained():
            _options.choose(conversation, choices)

    async def upload(self, page: Page, image: int, offset: int, data: str) -> None:
        """Take a part of an image for the next message, in base64. A whole one may be too large for one request."""
        if not 0 <= image < MAX_IMAGES:
            raise Refused(f"A message takes at most {MAX_IMAGES} images.")
        uploads: dict[int, str] = page.state.setdefault("uploads", {})
        whole = uploads.pop(image, "")[:offset] + data
        if len(whole) * 3 // 4 > MAX_IMAGE_BYTES + 2:  # base64 pads with up to two bytes
            raise Refused(f"An image may have at most {MAX_IMAGE_BYTES >> 20} MiB. Attach a smaller copy.")
        uploads[image] = whole

    async def send(self, page: Page, text: str, images: list[str] | None = None, key: str = "", **choices: Any) -> str:
        """Start a turn, steer the running one, or run a command. Gives the session's id, if there is one yet.

        *images* names those that were uploaded. A message whose *key* has been seen is not run again.
        """
        attached = await self._images(page, images or [])
        if not (text.strip() or attached):
            raise Refused("The message is empty.")
        view = await self._views.shown_on(page)
        if view.parent:
            raise Refused("This is a subagent's session. Write to the session that started it.")
        await self.choose(page, **choices)
        if key in self._kept.sent:
            return await _outcome(*self._kept.sent[key])
        if attached:
            blocks: list[Text | Image] = [Text(text), *attached] if text.strip() else [*attached]
            submission = view.conversation.submit(blocks, steer=True, mentions=True)
        else:
            submission = view.conversation.enter(text)
        if key:
            self._remember(key, view, submission)
        return await _outcome(view, submission)

    async def outcome(self, page: Page, key: str, run: str) -> str | None:
        """For a page that never heard the reply to `send`: that reply, or `None` if the message did not arrive."""
        if run != self._kept.run:
            raise Refused("dsh restarted as this message was sent. Send it again if the conversation does not show it.")
        return await _outcome(*self._kept.sent[key]) if key in self._kept.sent else None

    def _remember(self, key: str, view: View, submission: Submission) -> None:
        sent = self._kept.sent
        sent[key] = view, submission
        if len(sent) > REMEMBERED:
            del sent[next(iter(sent))]

    async def _images(self, page: Page, names: list[str]) -> list[Image]:
        uploads: dict[int, str] = page.state.pop("uploads", {})
        if not names:
            return []
        with self._ctx.lease() as gen:
            if not (images := gen.get(IMAGES)):
                raise Refused("Images cannot be attached, since no row provides `images`. Enable `attachment-local`.")
            try:
                return [
                    await anyio.to_thread.run_sync(images.fit, b64decode(uploads.get(index, "")), name)
                    for index, name in enumerate(names)
                ]
            except (ToolError, ValueError) as error:
                raise Refused(str(error)) from error


async def _outcome(view: View, submission: Submission) -> str:
    await submission.accepted.wait()
    if submission.command:
        with anyio.move_on_after(COMMAND_SECONDS):
            await submission.done.wait()
    if submission.error:
        raise Refused(submission.error)
    return view.conversation.id or ""
