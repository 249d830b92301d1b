"""Images that a provider has refused. Sent again with each request, one of them would end the session for good."""

from __future__ import annotations

import logging
import re
from dataclasses import replace

from dsh_llm.seam import Image, LlmError, Message, Text
from dsh_sessions.seam import Events, Session

from .seam import Turn


def messages(session: Session) -> tuple[Message, ...]:
    """The history, with a note in place of each image that is older than the last refusal."""
    if not (refused := session.last(Events.IMAGES_REFUSED)):
        return tuple([message for _, message in session.history])
    note = Text(f"[An image is left out here, since the provider refused an image: {refused.data.get('reason')}]")
    return tuple(
        replace(message, content=tuple(note if isinstance(block, Image) else block for block in message.content))
        if seq < refused.seq and _has_image(message)
        else message
        for seq, message in session.history
    )


def give_up(turn: Turn, error: LlmError) -> bool:
    """Leave out the images so far if *error* blames one, and say whether the next request will differ."""
    blamed = error.code == "INVALID_REQUEST" and re.search(r"(?i)\bimage", str(error))
    if not blamed or not any(map(_has_image, messages(turn.agent.session))):
        return False
    turn.log(Events.IMAGES_REFUSED, reason=str(error))
    logging.getLogger("dsh").warning("The session goes on without its images, since one was refused. %s", error)
    return True


def _has_image(message: Message) -> bool:
    return any(isinstance(block, Image) for block in message.content)
