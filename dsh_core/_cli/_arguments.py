"""Telling the launcher's arguments from those of the app that it starts."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from .._model import brand
from .._model.brand import command_name
from ._product import product

if TYPE_CHECKING:
    from .._composition import Layer

_USAGE = """\
%(prog)s [TASK]
       %(prog)s COMMAND [options] [its arguments]
       %(prog)s --profile NAME|FILE [options] [its arguments]"""
_WITH_VALUE = ("--profile", "--patch", "--log-level")
OPTIONS = (*_WITH_VALUE, "--watch", "--dump-config", "--version", "-V")
_COMMAND = "-command"
"""Ends the name of what `dsh NAME` runs, where NAME itself is a patch."""
_LEVELS = ("debug", "info", "warning", "error", "critical")
_TOOLS = {
    "check": "find the errors in a composition, without running it",
    "tree": "draw the rows, and what each provides and needs",
    "freeze": "print the pinned distributions that a composition uses",
    "plugins": "list the installed plugins and their config fields",
    "schema": "print a JSON Schema of compositions, for editors",
    "new-plugin": "write a plugin package to start from",
}


class Launch(argparse.Namespace):
    tool: str = ""
    """One of the launcher's own commands; nothing to run the composition."""
    profile: str | None = None
    patch: list[str]
    watch: bool = False
    log_level: str | None = None
    arguments: list[str]
    json: bool = False
    mermaid: bool = False
    start: bool = False
    name: str
    kind: str
    names: list[str]

    @property
    def title(self) -> str:
        """The composition that was asked for, or the default one."""
        return self.profile if self.profile is not None else brand.current.profile or product()["profile"]

    @property
    def layers(self) -> list[Layer]:
        from .._composition import Command, is_name

        build = brand.current.profile
        if build and self.title != build and is_name(self.title):
            return [Command(build, self.title), *self.patch]
        return [self.title, *self.patch]


def parse(words: list[str]) -> Launch:
    own, command = _take_options(words, anywhere=False), None
    launcher = _parser()
    launch = launcher.parse_args(own, Launch())
    if launch.profile is None and words:
        if words[0] in _TOOLS:
            parser = _tool_parser(words[0])
            launch, extra = parser.parse_known_args([*own, *words[1:]], Launch(tool=words[0]))
            if extra:
                parser.error(f"unrecognized arguments: {' '.join(extra)}. If this is a task, put it all in quotes.")
            return launch
        if words[0] in ("-h", "--help"):
            print(launcher.format_help(), _commands(), sep="\n")
            raise SystemExit(0)
        if words[0] in _installed():
            word = words.pop(0)
            command = launch.profile = word + _COMMAND if word + _COMMAND in _installed() else word
    launcher.parse_args(_take_options(words, anywhere=True), launch)
    if command and launch.profile != command:
        launcher.error(f"{command} and --profile each name a composition. Drop one, or use --patch for a layer.")
    _refuse_lookalike(launch.profile, words)
    if launch.profile is None:
        at_terminal = all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))
        launch.profile = _terminal_profile() if at_terminal else launch.title
    launch.arguments = words
    return launch


def _terminal_profile() -> str:
    return brand.current.terminal or brand.current.profile or product()["terminal"]


def _refuse_lookalike(profile: str | None, words: list[str]) -> None:
    """A composition that was taken for a task would run with none of its restrictions."""
    from .._model.home import home

    name = command_name()
    word = profile or (words[0] if words else "")
    patch = os.path.join(home(), product()["profilePatch"].replace("{profile}", word))
    if os.path.basename(word) == word and os.path.isfile(patch) and word not in _installed():
        default = brand.current.profile or product()["profile"]
        fix = f"{word!r} is not installed, but has a patch. To apply that, write: {name} {default} --patch {patch}"
    elif profile is None and word.lower().endswith((".yml", ".yaml")) and os.path.isfile(word):
        fix = f"to run this file, write: {name} --profile {word}"
    elif profile is None and word and (f"{word}s" in _TOOLS or f"{word}s" in _installed()):
        fix = f"there is no command {word!r}. Did you mean '{word}s'?"
    else:
        return
    _parser().error(fix if profile else f"{fix}\nIf this is a task, put it all in quotes.")


def _take_options(words: list[str], *, anywhere: bool) -> list[str]:
    """Remove the launcher's options from the front of *words*, or from anywhere before a `--`."""
    taken: list[str] = []
    at = 0
    while at < len(words) and words[at] != "--":
        if words[at].partition("=")[0] in OPTIONS:
            end = at + (2 if words[at] in _WITH_VALUE else 1)
            taken += words[at:end]
            del words[at:end]
        elif anywhere:
            at += 1
        else:
            break
    return taken


def _layer_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--profile", metavar="NAME|FILE", help="an installed composition, or a YAML file")
    parser.add_argument(
        "--patch", metavar="FILE", action="append", default=[], type=_patch, help="apply a file on top; repeatable"
    )


def _patch(text: str) -> str:
    """A patch is a file if there is one by that name, whatever its ending."""
    return os.path.join(".", text) if os.path.isfile(text) else text


def _parser() -> argparse.ArgumentParser:
    build = brand.current
    terminal, elsewhere = _terminal_profile(), build.profile or product()["profile"]
    default = elsewhere if terminal == elsewhere else f"{terminal} at a terminal, and {elsewhere} elsewhere"
    description = build.description or f"Run a composition of plugins. With no command: {default}."
    parser = argparse.ArgumentParser(build.name, _USAGE, description, allow_abbrev=False)
    _layer_options(parser)
    parser.add_argument("--watch", action="store_true", help="reload YAML and plugin code on every save")
    parser.add_argument(
        "--log-level",
        metavar="LEVEL",
        type=str.lower,
        choices=_LEVELS,
        help=f"what plugins log to standard error: {', '.join(_LEVELS)} (default: warning)",
    )
    parser.add_argument(
        "--dump-config",
        dest="tool",
        action="store_const",
        const="dump-config",
        help="print each value with its file and line, and exit",
    )
    parser.add_argument("-V", "--version", action=_Version, nargs=0, help="print the version, and exit")
    return parser


def _tool_parser(tool: str) -> argparse.ArgumentParser:
    description = f"{_TOOLS[tool][0].upper()}{_TOOLS[tool][1:]}."
    parser = argparse.ArgumentParser(f"{command_name()} {tool}", description=description, allow_abbrev=False)
    if tool in ("check", "tree", "freeze", "schema"):
        _layer_options(parser)
        parser.add_argument("profile", nargs="?", default=argparse.SUPPRESS, help="the same as --profile")
    if tool in ("check", "tree"):
        parser.add_argument("--start", action="store_true", help="briefly start every row, to see all that they offer")
    if tool in ("tree", "plugins"):
        formats = parser.add_mutually_exclusive_group()
        formats.add_argument("--json", action="store_true", help="print JSON")
        if tool == "tree":
            formats.add_argument("--mermaid", action="store_true", help="print a Mermaid flowchart")
    if tool == "plugins":
        parser.add_argument("names", nargs="*", metavar="NAME", help="only these, with each nested field explained")
    if tool == "new-plugin":
        from ._scaffold import DEFAULT_KIND, kinds

        parser.add_argument("name", metavar="NAME", help="the plugin's name, and that of its new folder")
        parser.add_argument("--kind", choices=kinds(), default=DEFAULT_KIND, help="what it is (default: %(default)s)")
    return parser


class _Version(argparse.Action):
    def __call__(self, *_: object, **__: object) -> None:
        from importlib.metadata import version

        from .._code.entry_points import DISTRIBUTION

        print(command_name(), brand.current.version or version(DISTRIBUTION))
        raise SystemExit(0)


def _installed() -> Mapping[str, object]:
    from .._code.entry_points import COMPOSITIONS, installed

    return installed(COMPOSITIONS)


def _commands() -> str:
    lines = ["commands:", *(f"  {name:<21} {summary}" for name, summary in _TOOLS.items())]
    names = _installed().keys() - {name + _COMMAND for name in _installed()}
    heading = f"installed compositions ({command_name()} NAME --help):"
    return "\n".join([*lines, "", heading, "  " + ", ".join(sorted(names))])
