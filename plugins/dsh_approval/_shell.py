"""Finding the commands in a line of Bash, without running it. What cannot be read for sure is marked unknown."""

from __future__ import annotations

import re

Words = list[str]

_MAX_WORK = 500_000
"""Characters and words read, nested scripts included, before the rest counts as unknown."""
_KEYWORDS = {"!", "{", "}", "if", "then", "elif", "else", "fi", "do", "done", "while", "until", "esac"}
_SHELLS = {"sh", "bash", "dash", "ash", "zsh", "ksh", "fish", "source", "."}
_WRAPPERS = re.compile(
    "alias|builtin|busybox|chroot|chrt|command|coproc|doas|env|eval|exec|flock|function|hash|ionice|nice|nohup|"
    "nsenter|parallel|runuser|script|setpriv|setsid|ssh|stdbuf|strace|su|sudo|taskset|time|timeout|trap|unshare|"
    "watch|xargs"
)
_ASSIGNMENT = re.compile(r"\w+(\[.*\])?\+?=", re.S)
_REDIRECTION = re.compile(r"(?:[0-9]+|\{\w+\})?(<<<|<<-?|&>>?|[<>]&|>>|>\||<>|[<>](?!\())[ \t]*")
_VARIABLE = re.compile(r"\$(?:\w+|[@*#?$!-]|\{[^{}$`'\"\\\[(@!]*\})")
_EXPANDS = re.compile(r"[*?]|\[.*\]|\{.*(,|\.\.).*\}", re.S)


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
                self._at -= self._until("\n") is not None
            elif redirection := _REDIRECTION.match(self._text, self._at):
                operator, self._at = redirection[1], redirection.end()
                target = self._word()
                if operator in ("<<", "<<-"):
                    quoted = bool(re.search(r"['\"]|\\[^\n]", self._text[redirection.end() : self._at]))
                    documents.append((target, operator == "<<-", quoted))
                harmless = target == "/dev/null" or (operator.endswith("&") and target in ("1", "2"))
                self.plain &= harmless and "<<" not in operator and not redirection[0].startswith("{")
            elif char in ";&|\n()":
                self._at += 1
                if char == "(" and (self._text.startswith("(", self._at) or words[-1:] > [""] and "=" in words[-1]):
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
        return Unknown(text) if unknown or len(bare) > 200 or _EXPANDS.search(bare) else text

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
        name, arguments = self._candidate(words), words[1:]
        if name == "find":
            starts = [n + 1 for n, word in enumerate(arguments) if word in ("-exec", "-execdir", "-ok", "-okdir")]
            self.plain &= not starts
            if not starts:
                return
            arguments = arguments[starts[0] :]
        elif name not in _SHELLS and not _WRAPPERS.fullmatch(name):
            return
        # Each wrapper has options of its own, so any later word is taken for the start of a command, or for a script.
        names = [name, *(word.rpartition("/")[2] for word in arguments)]
        if not {"xargs", "parallel", "find"}.isdisjoint(names):
            arguments = [*(Unknown(word) if "{}" in word else word for word in arguments)]
            arguments += [] if name == "find" else [Unknown("")]
        if name in ("alias", "hash") or (not _SHELLS.isdisjoint(names) and _runs_its_input(names, words)):
            self._give_up()
        for n, word in enumerate(arguments):
            if word and word != "{}":
                self._candidate(arguments[n:])
            if re.search(r"[\s;&|()<>$`'\"\\*?\[{]", word) and word not in ("{}", ";"):
                self._read(re.sub(r"^(-S|--[\w-]+=)", "", word), [])
        if "eval" in names and name != "eval":
            self._give_up()
        elif name == "eval":
            self._read(" ".join(arguments), [])

    def _candidate(self, words: Words) -> str:
        self._spend(len(words))
        name = words[0] if isinstance(words[0], Unknown) else words[0].rpartition("/")[2]
        self.possible += [words] if name == words[0] else [words, [name, *words[1:]]]
        return name


def _runs_its_input(names: Words, words: Words) -> bool:
    """Whether a shell among *words* takes its script from somewhere other than a plain file or a plain `-c`."""
    shells = [n for n, name in enumerate(names) if name in _SHELLS and (n == 0 or name != ".")]
    if not shells:
        return False
    if "xargs" in names or "parallel" in names:
        return True
    rest = words[len(words) - len(names) + shells[-1] + 1 :]
    if rest and re.fullmatch(r"-[a-z]*c[a-z]*", rest[0]):
        return False
    return not rest or rest[0].startswith(("-", "+")) or bool(re.search("(^|/)(dev|proc)/", rest[0]))
