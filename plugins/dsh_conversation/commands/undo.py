"""Commands that show what turns changed, take them back, or try one again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

from dsh_agent.seam import AGENT_STATE, Prompt, tell_if_files_stay
from dsh_checkpoints.seam import CHECKPOINTS, CheckpointError, Checkpoints
from dsh_core import Generation
from dsh_llm.seam import Message, Text
from dsh_sessions.seam import Events, Session, unrewound
from dsh_tools.seam import JOBS

from ..seam import GO_ON, Chat, Command, CommandError, Conversation, Diff, own_images

_WHAT = {"both": "The conversation and the files", "conversation": "Only the conversation", "files": "Only the files"}


@dataclass(slots=True)
class _Turn:
    """A message's turn, with those that followed it unprompted, as after the end of a job."""

    numbers: set[int]
    follows: int
    prompt: Message
    completed: bool = False

    @property
    def text(self) -> str:
        return next((block.text for block in self.prompt.content if isinstance(block, Text)), "")


def _turns(session: Session) -> list[_Turn]:
    """The turns that led here, newest first."""
    turns: list[_Turn] = []
    previous = number = 0
    for event in unrewound(session.events):
        if event.type == Events.TURN_START:
            previous, number = number, event.data["turn"]
        elif event.type == Events.USER_MESSAGE and not (turns and number in turns[-1].numbers):
            if (message := Message.from_json(event.data)).kind == "user":
                turns.append(_Turn({number}, previous, message))
        elif turns and event.type == Events.TURN_END:
            turns[-1].numbers.add(number)
            turns[-1].completed = event.data["reason"]["kind"] == "completed"
    return turns[::-1]


async def _session(chat: Chat) -> Session:
    if not cast(Conversation, chat).id:
        raise CommandError("There has been no turn yet.")
    return (await chat.agent()).session


def _checkpoints(gen: Generation) -> Checkpoints:
    if not (checkpoints := gen.get(CHECKPOINTS)):
        raise CommandError("Changes to files are not recorded. Enable the row 'checkpoints'.")
    return checkpoints


async def _may_overwrite(chat: Chat, force: bool, paths: Sequence[str]) -> bool:
    if force:
        return True
    chat.show("\n".join(["These files were also edited outside the agent's turns:", *paths[:50]]))
    return await chat.choose("Restore those too? Adding `force` says yes.", ["No, keep them", "Yes"]) == 1


async def _rewind(chat: Chat, gen: Generation, argument: str) -> None:
    words, session = argument.split(), await _session(chat)
    overwrite = partial(_may_overwrite, chat, "force" in words)
    if "undo" in words:
        chat.show(str(await _checkpoints(gen).undo(session, overwrite=overwrite)))
        return
    if not (turns := _turns(session)):
        raise CommandError("There is no turn to take back.")
    changed = set(checkpoints.turns(session)) if (checkpoints := gen.get(CHECKPOINTS)) else set()
    if not (count := await _how_many(chat, turns, changed, [w for w in words if w not in (*_WHAT, "force")])):
        return
    earliest, has_files = turns[count - 1], any(turn.numbers & changed for turn in turns[:count])
    if not (what := next((word for word in words if word in _WHAT), None) or await _what(chat, has_files)):
        return
    restore = _checkpoints(gen).restore if what != "conversation" else None
    if running := _at_work(gen, session):
        chat.show(f"Still at work, and free to change files again: {', '.join(running)}. /jobs kill ends them.")
    if what != "files":
        await cast(Conversation, chat).rewind(earliest.follows)
        chat.show(f"Took back {count} turn{'s' if count > 1 else ''}.")
        chat.draft(earliest.text, images=own_images(earliest.prompt))
    if restore:
        try:
            restored = await restore(session, min(earliest.numbers), before=True, overwrite=overwrite)
        except CheckpointError:
            if what == "both":
                tell_if_files_stay(session, checkpoints)
            raise
        chat.show(f"{restored} /rewind undo takes that back." if restored.changed else str(restored))
    elif tell_if_files_stay(session, checkpoints):
        chat.show("Files stay as they are, and the model is told so.")


def _at_work(gen: Generation, session: Session) -> list[str]:
    jobs = service.of(session.info.id) if (service := gen.get(JOBS)) else {}
    return [*(id for id, job in jobs.items() if not job.done), *AGENT_STATE.of(session).subagents]


async def _how_many(chat: Chat, turns: Sequence[_Turn], changed: set[int], words: Sequence[str]) -> int:
    """0 if the user backs out."""
    if not words:
        labels = [f"[changed files] {turn.text}" if turn.numbers & changed else turn.text for turn in turns]
        index = await chat.choose("Go back to before which message?", labels)
        return 0 if index is None else index + 1
    if len(words) > 1 or words[0] not in map(str, range(1, len(turns) + 1)):
        raise CommandError(
            f"Give the number of turns to take back, from 1 to {len(turns)}, then perhaps one of: {', '.join(_WHAT)}."
        )
    return int(words[0])


async def _what(chat: Chat, has_files: bool) -> str | None:
    if not has_files:
        return "conversation"
    index = await chat.choose("Take back what?", [f"{label} ({word})" for word, label in _WHAT.items()])
    return None if index is None else list(_WHAT)[index]


async def _diff(chat: Chat, gen: Generation, which: str) -> None:
    session, checkpoints = await _session(chat), _checkpoints(gen)
    changed = checkpoints.turns(session)
    if which not in ("", "last") and not which.isdecimal():
        listed = ", ".join(map(str, changed)) or "none"
        raise CommandError(f"Give nothing, `last` or a turn's number. The turns that changed files: {listed}.")
    turn = int(which) if which.isdecimal() else changed[-1] if which and changed else None
    if diff := await checkpoints.diff(session, turn):
        cast(Conversation, chat).notify(Diff(diff))
    else:
        chat.show("This session has changed no file." if turn is None else f"Turn {turn} changed no file.")


async def _retry(chat: Chat, gen: Generation, argument: str) -> Prompt:
    session, conversation = await _session(chat), cast(Conversation, chat)
    if conversation.unfinished:
        return GO_ON
    if not (turns := _turns(session)):
        raise CommandError("There is no turn to try again.")
    if not turns[0].completed:  # its work so far is kept
        return GO_ON
    await conversation.rewind(turns[0].follows)
    tell_if_files_stay(session, gen.get(CHECKPOINTS))
    return turns[0].prompt.content


COMMANDS = {
    "rewind": Command(_rewind, "Take back turns: the conversation, the files or both", "[COUNT] [WHAT] | undo"),
    "diff": Command(_diff, "Show what this session, or one turn, changed", "[last | TURN]", anytime=True),
    "retry": Command(_retry, "Go on after a failed turn, or ask for the last answer again"),
}
