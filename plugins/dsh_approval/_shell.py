"""Finding the commands in a line of Bash, without running it. What cannot be read for sure is marked unknown."""

from __future__ import annotations

import re
from itertools import pairwise

Words = list[str]

_MAX_WORK = 500_000
"""Characters and words read, nested scripts included, before the rest counts as unknown."""
_KEYWORDS = {"!", "{", "}", "if", "then", "elif", "else", "fi", "do", "done", "while", "until", "esac"}
_SHELLS = {"sh", "bash", "dash", "ash", "zsh", "ksh", "fish", "source", "."}
_TAKE_SCRIPTS = _SHELLS | {
    "env",
    "eval",
    "flock",
    "parallel",
    "runuser",
    "script",
    "ssh",
    "su",
    "sudo",
    "trap",
    "watch",
}
_FIND_ACTIONS = {"-exec", "-execdir", "-ok", "-okdir"}
_FEEDERS = {"find", "parallel", "xargs"}
WRAPPERS = {
    *_TAKE_SCRIPTS,
    *_FEEDERS,
    *("alias", "builtin", "busybox", "chroot", "chrt", "command", "coproc", "doas", "exec", "function", "hash"),
    *("ionice", "nice", "nohup", "nsenter", "setpriv", "setsid", "stdbuf", "strace", "taskset", "time", "timeout"),
    "unshare",
}
_RUNNER = re.compile(r"(npx|bunx|uvx|xvfb-run)|python[\d.]* -m|\S+ (?:run|exec|dlx)")
_ASSIGNMENT = re.compile(r"\w+(\[.*\])?\+?=", re.S)
_REDIRECTION = re.compile(r"(?:[0-9]+|\{\w+\})?(<<<|<<-?|&>>?|[<>]&|>>|>\||<>|[<>](?!\())[ \t]*")
_VARIABLE = re.compile(r"\$(?:\w+|[@*#?$!-]|\{[^{}$`'\"\\\[(@!]*\})")


class Unknown(str):
    """A word that the shell will expand into who knows what."""


class Script:
    def __init__(self, text: str) -> None:
        self.written: list[Words] = []
        """Each simple command as it is written, less its quotes and redirections."""
        self.possible: list[Words] = []
        """Each command that might run, with wrappers, assignments and its program's folder peeled off."""
        self.plain = True
        """False if it does more than run `written`: substitutes, sets variables, redirects to a file."""
        self._work = 0
        self._text, self._at = "", 0
        try:
            self._read(text, self.written)
        except (OverflowError, RecursionError):
            self._give_up()

    def _give_up(self) -> None:
        self.plain = False
        self.possible.append([Unknown("?")])

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise OverflowError

    def _read(self, text: str, into: list[Words], here_document: bool = False) -> None:
        self._spend(len(text))
        outer = self._text, self._at
        self._text, self._at = text, 0
        if here_document:
            self._quoted("")
        else:
            self._commands(into)
        self._text, self._at = outer

    def _take(self, expected: str) -> bool:
        found = self._text.startswith(expected, self._at)
        self._at += len(expected) if found else 0
        return found

    def _until(self, end: str) -> str | None:
        """The text up to *end*, which is skipped. `None`, and all is skipped, if it never comes."""
        start, stop = self._at, self._text.find(end, self._at)
        self._at = len(self._text) if stop < 0 else stop + len(end)
        return None if stop < 0 else self._text[start:stop]

    def _commands(self, into: list[Words], nested: bool = False) -> None:
        """Read to the end, or if *nested* to the closing parenthesis."""
        words: Words = []
        documents: list[tuple[str, bool, bool]] = []
        while self._at < len(self._text):
            char = self._text[self._at]
            if self._take("\\\n") or self._take(" ") or self._take("\t"):
                continue
            if char == "#":
                if self._until("\n") is not None:
                    self._at -= 1
            elif redirection := _REDIRECTION.match(self._text, self._at):
                operator, self._at = redirection[1], redirection.end()
                if operator.endswith("&") and self._take("-"):
                    continue  # it closes a descriptor, and the next word may follow with no space
                target = self._word()
                if operator in ("<<", "<<-"):
                    if any("[" in word for word in words):
                        self._give_up()  # it may be a shift in an array's index
                    quoted = bool(re.search(r"['\"]|\\[^\n]", self._text[redirection.end() : self._at]))
                    documents.append((target, operator == "<<-", quoted))
                harmless = target == "/dev/null" or (operator.endswith("&") and target in ("1", "2"))
                self.plain &= harmless and "<<" not in operator and not redirection[0].startswith("{")
            elif char in ";&|\n()":
                self._at += 2 if self._text.startswith(("&&", "|&", ";&"), self._at) else 1
                if char == "(" and (self._text.startswith("(", self._at) or "=" in "".join(words[-1:])):
                    self._give_up()  # arithmetic and arrays have a grammar of their own
                self.plain &= not (char == "(" and words)  # a function's definition
                self._command(words, into, nested)
                words = []
                if char == "(":
                    self._commands(into, nested=True)
                elif char == ")" and nested:
                    if documents:
                        self._give_up()
                    return
                while char == "\n" and documents:
                    self._here_document(*documents.pop(0))
            else:
                words.append(self._word())
        self._command(words, into, nested)
        if nested:
            self._give_up()

    def _here_document(self, end: str, strip_tabs: bool, quoted: bool) -> None:
        closing = re.compile(("^\t*" if strip_tabs else "^") + re.escape(end) + "$", re.M).search(self._text, self._at)
        body = self._text[self._at : closing.start()] if closing else ""
        if not closing or isinstance(end, Unknown) or (not quoted and "\\\n" in body):
            self._give_up()
        else:
            self._at = closing.end() + 1
            if not quoted:
                self._read(body, [], here_document=True)

    def _word(self) -> str:
        text, bare, unknown = "", "", False
        while self._at < len(self._text):
            char = self._text[self._at]
            if self._take("<(") or self._take(">("):
                self.plain, unknown = False, True
                self._commands([], nested=True)
            elif char in " \t\n;&|()<>":
                break
            elif self._take("\\"):
                text += self._text[self._at : self._at + 1].strip("\n")
                self._at += 1
            elif self._take("'"):
                if (literal := self._until("'")) is None:
                    self._give_up()
                text += literal or ""
            elif self._take("$'"):
                self._escaped("'")
                self.plain, unknown = False, True
            elif self._take('"') or self._take('$"'):
                piece = self._quoted('"')
                text, unknown = text + piece, unknown or isinstance(piece, Unknown)
            elif self._expansion():
                text, unknown = text + "$_", True
            else:
                text, bare = text + char, bare + char
                self._at += 1
        if re.search(r"\$\(|`", text.partition("[")[2]):
            self._give_up()  # printf -v, test -v and others evaluate an array's index, quoted or not
        return Unknown(text) if unknown or _expands(bare) else text

    def _quoted(self, end: str) -> str:
        """The inside of double quotes, or with no *end* of a here-document."""
        text, unknown = "", False
        while self._at < len(self._text):
            if end and self._take(end):
                return Unknown(text) if unknown else text
            if self._take("\\"):
                char = self._text[self._at : self._at + 1]
                text += char.strip("\n") if char in '$`"\\\n' else "\\" + char
                self._at += 1
            elif self._expansion():
                text, unknown = text + "$_", True
            else:
                text += self._text[self._at]
                self._at += 1
        if end:
            self._give_up()
        return text

    def _escaped(self, end: str) -> str:
        """The text up to an *end* that no backslash escapes."""
        found = re.compile(rf"((?:\\.|[^\\{end}])*+){end}", re.S).match(self._text, self._at)
        if not found:
            self._give_up()
            return ""
        self._at = found.end()
        return found[1]

    def _expansion(self) -> bool:
        if self._text[self._at] not in "$`":
            return False
        if self._take("`"):
            body = self._escaped("`")
            if '\\"' in body:
                self._give_up()
            self._read(re.sub(r"\\([$`\\])", r"\1", body), [])
        elif self._take("$("):
            if self._text.startswith("(", self._at):
                self._give_up()
            self._commands([], nested=True)
        elif variable := _VARIABLE.match(self._text, self._at):
            self._at = variable.end()
        elif self._take("${") or self._take("$[") or self._take("$\\\n"):
            self._give_up()
        else:
            return False
        self.plain = False
        return True

    def _command(self, words: Words, into: list[Words], nested: bool) -> None:
        if words:
            into.append(words)
            self.plain &= bool(re.fullmatch(r"[\w./+~:@\[-]+", words[0]))
        while words and (words[0] in _KEYWORDS or _ASSIGNMENT.match(words[0])):
            self._spend(len(words))
            words, self.plain = words[1:], False
        if nested and words[:1] == ["case"]:
            self._give_up()  # its patterns end in a parenthesis
        if words:
            self._peel(words)

    def _peel(self, words: Words) -> None:
        """Each wrapper has options of its own, so any later word is taken for a command's start, or for a script."""
        name, arguments = self._candidate(words), words[1:]
        if name == "find":
            start = next((n + 1 for n, word in enumerate(arguments) if word in _FIND_ACTIONS), len(arguments))
            arguments = arguments[start:]
            self.plain &= not arguments
        if name not in WRAPPERS or not arguments:
            if name in _SHELLS:
                self._give_up()
            return
        names = [name, *(word.rpartition("/")[2] for word in arguments if word != ".")]
        fed = next((n + 1 for n, word in enumerate(names) if word in _FEEDERS), 0)
        runs_a_find = any(action in _FIND_ACTIONS and "{}" in word for action, word in pairwise(words))
        if runs_a_find or (fed and not WRAPPERS.isdisjoint(names[fed:])):
            self._give_up()  # what it is fed may name the program
        if not {"alias", "hash"}.isdisjoint(names) or "eval" in names[1:] or _runs_its_input(words):
            self._give_up()
        for n in range(len(arguments)):
            self._candidate([*arguments[n:], Unknown("…")] if fed else arguments[n:])
        if name == "eval":
            self._read(" ".join(arguments), [])
        elif not _TAKE_SCRIPTS.isdisjoint(names):
            for word in arguments:
                if re.search(r"[^\w./=:-]", word):
                    self._read(re.sub(r"^(-[a-z]*S|--[\w-]+=)", "", word), [])

    def _candidate(self, words: Words) -> str:
        self._spend(len(words))
        name = words[0] if isinstance(words[0], Unknown) else words[0].rpartition("/")[2]
        self.possible += [words] if name == words[0] else [words, [name, *words[1:]]]
        if runner := _RUNNER.fullmatch(name) or _RUNNER.fullmatch(" ".join([name, *words[1:2]])):
            self._behind_runner(words[1 if runner[1] else 2 :])
        return name

    def _behind_runner(self, words: Words) -> None:
        """What `uv run` or the like starts: its first word that is no option, or a later one if that may be a value."""
        for n, (before, word) in enumerate(pairwise(["", *words])):
            if word.startswith("-"):
                continue
            if not isinstance(word, Unknown):
                self._candidate(words[n:])
            if not before.startswith("-"):
                return


def _expands(bare: str) -> bool:
    """Whether the unquoted part of a word holds a glob or a list in braces."""
    braced = bare.partition("{")[2].rpartition("}")[0]
    return "*" in bare or "?" in bare or "]" in bare.partition("[")[2] or "," in braced or ".." in braced


def _runs_its_input(words: Words) -> bool:
    """Whether a shell among *words* takes its script from somewhere other than a plain file or a plain `-c`."""
    for n, word in enumerate(words):
        if word.rpartition("/")[2] in _SHELLS and (word != "." or not n or words[n - 1] in WRAPPERS - _FEEDERS):
            first = "".join(words[n + 1 : n + 2])
            if not re.fullmatch(r"-[a-z]*c[a-z]*", first) and re.search(r"^([-+]|$)|(^|/)(dev|proc)/", first):
                return True
    return False
