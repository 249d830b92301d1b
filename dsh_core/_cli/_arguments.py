"""Telling the launcher's arguments from those of the app that it starts."""

from __future__ import annotations

import argparse
import os
import sys

_USAGE = """\
dsh [TASK]
       dsh COMMAND [options] [its arguments]
       dsh --profile NAME|FILE [options] [its arguments]"""
OPTIONS = ("--profile", "--patch", "--watch", "--dump-config", "--version", "-V")
_TOOLS = {
    "check": "find every error in a composition, starting nothing",
    "tree": "draw the rows, and what each provides and needs",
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
    arguments: list[str]
    json: bool = False
    mermaid: bool = False
    name: str
    names: list[str]

    @property
    def layers(self) -> list[str]:
        return ["headless" if self.profile is None else self.profile, *self.patch]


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
            command = launch.profile = words.pop(0)
    launcher.parse_args(_take_options(words, anywhere=True), launch)
    if command and launch.profile != command:
        launcher.error(f"{command} and --profile each name a composition. Drop one, or use --patch for a layer.")
    _refuse_lookalike(launch.profile, words)
    if launch.profile is None:
        launch.profile = "chat" if all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout)) else "headless"
    launch.arguments = words
    return launch


def _refuse_lookalike(profile: str | None, words: list[str]) -> None:
    """A composition that was taken for a task would run with none of its restrictions."""
    from .._model.home import home

    word = profile or (words[0] if words else "")
    patch = os.path.join(home(), "profiles", word, "cordis.patch.yml")
    if os.path.basename(word) == word and os.path.isfile(patch) and word not in _installed():
        fix = f"{word!r} is not installed, but has a patch. To apply that, write: dsh headless --patch {patch}"
    elif profile is None and word.lower().endswith((".yml", ".yaml")) and os.path.isfile(word):
        fix = f"to run this file, write: dsh --profile {word}"
    elif profile is None and word and f"{word}s" in (*_TOOLS, *_installed()):
        fix = f"there is no command {word!r}. Did you mean '{word}s'?"
    else:
        return
    _parser().error(fix + ("" if profile else "\nIf this is a task, put it all in quotes."))


def _take_options(words: list[str], *, anywhere: bool) -> list[str]:
    """Remove the launcher's options from the front of *words*, or from anywhere before a `--`."""
    taken: list[str] = []
    at = 0
    while at < len(words) and words[at] != "--" and (anywhere or not at):
        if words[at].partition("=")[0] in OPTIONS:
            end = at + (2 if words[at] in ("--profile", "--patch") else 1)
            taken += words[at:end]
            del words[at:end]
        else:
            at += 1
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
    description = "Run a composition of plugins. With no command: chat at a terminal, and headless elsewhere."
    parser = argparse.ArgumentParser("dsh", _USAGE, description, allow_abbrev=False)
    _layer_options(parser)
    parser.add_argument("--watch", action="store_true", help="reload YAML and plugin code on every save")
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
    parser = argparse.ArgumentParser(f"dsh {tool}", description=_TOOLS[tool].capitalize() + ".", allow_abbrev=False)
    if tool in ("check", "tree", "schema"):
        _layer_options(parser)
        parser.add_argument("profile", nargs="?", default=argparse.SUPPRESS, help="the same as --profile")
    if tool in ("tree", "plugins"):
        formats = parser.add_mutually_exclusive_group()
        formats.add_argument("--json", action="store_true", help="print JSON")
        if tool == "tree":
            formats.add_argument("--mermaid", action="store_true", help="print a Mermaid flowchart")
    if tool == "plugins":
        parser.add_argument("names", nargs="*", metavar="NAME", help="only these, with each nested field explained")
    if tool == "new-plugin":
        parser.add_argument("name", metavar="NAME", help="the plugin's name, and that of its new folder")
    return parser


class _Version(argparse.Action):
    def __call__(self, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"dsh {version('dsh-py')}")
        raise SystemExit(0)


def _installed() -> list[str]:
    from .._code.entry_points import COMPOSITIONS, installed

    return sorted(installed(COMPOSITIONS))


def _commands() -> str:
    lines = ["commands:", *(f"  {name:<21} {summary}" for name, summary in _TOOLS.items())]
    return "\n".join([*lines, "", "installed compositions (dsh NAME --help):", "  " + ", ".join(_installed())])
