"""Command-line options that plugins add to whichever app runs."""

from __future__ import annotations

from argparse import ArgumentError, ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from .._model.brand import command_name
from .._model.errors import CompositionError, Problem
from .._model.keys import Point
from .._model.masking import MASK, is_secret_name, mask
from ._arguments import OPTIONS

if TYPE_CHECKING:
    from .._tree import Context, Tree

_ADDED = Point[tuple[str, dict[str, Any]]]("app/options")
"""By flag, the row that adds it and argparse's keywords."""
_given: WeakKeyDictionary[Tree, dict[str, Any]] = WeakKeyDictionary()
"""By flag. It is the tree's, so that a plugin still has its value after a reload."""
_typed: WeakKeyDictionary[Tree, dict[str, Any]] = WeakKeyDictionary()
"""By flag, the app's own options as well, but only those that the user gave."""


def add_option(ctx: Context, flag: str, **keywords: Any) -> Callable[[], Any]:
    """Add *flag* to the app, with the keywords of argparse's `add_argument`. Returns a function that gives its value.

    That is the default until the app has read its arguments, which it does after every body has run.
    """
    if not flag.startswith("-") or flag in OPTIONS:
        raise ValueError(f"{flag!r} cannot be a plugin's option. Choose a --name that the launcher does not have.")
    default = ArgumentParser().add_argument(flag, **keywords).default  # also refuses bad keywords now
    ctx.contribute(_ADDED, flag, (ctx.id, keywords))
    given = _given.setdefault(ctx.tree, {})
    return lambda: given.get(flag, default)


def parse_options(ctx: Context, parser: ArgumentParser, argv: Sequence[str]) -> Namespace:
    """Parse an app's arguments, and with them the options that plugins have added.

    Options and other words may be mixed, unless the parser has subcommands. In a build with a name of its own,
    that name replaces a leading `dsh` in the parser's `prog`.
    """
    command, space, rest = parser.prog.partition(" ")
    if command == "dsh":
        parser.prog = command_name() + space + rest
    with ctx.lease() as gen:
        added = gen.contributions(_ADDED)
    group = parser.add_argument_group("options from plugins")
    for flag, (row, keywords) in added.items():
        try:
            action = group.add_argument(flag, **keywords)
        except ArgumentError:
            message = f"{row!r} adds the option {flag}, which the app already has. Rename it, or disable {row!r}."
            raise CompositionError([Problem(message, row=row)]) from None
        if not (action.metavar or action.choices):
            action.metavar = action.dest.upper()
        action.dest = flag  # no name of the app's own can be this
    args = parser.parse_args(argv) if parser._subparsers else parser.parse_intermixed_args(argv)
    _typed[ctx.tree] = {
        max(action.option_strings, key=len): value
        for action in parser._actions
        if action.option_strings and (value := getattr(args, action.dest, action.default)) != action.default
    }
    _given.setdefault(ctx.tree, {}).update({flag: vars(args).pop(flag) for flag in added if flag in args})
    return args


def given_options(tree: Tree) -> dict[str, Any]:
    """By flag, the options that the app was given and that differ from their defaults, as masked plain data."""
    return {flag: _shown(flag, value) for flag, value in _typed.get(tree, {}).items()}


def _shown(flag: str, value: object) -> object:
    if isinstance(value, bool) or value is None:
        return value
    if isinstance(value, list | tuple):
        return [_shown(flag, each) for each in value]
    if is_secret_name(flag) and not isinstance(value, int | float):
        return MASK
    return value if isinstance(value, int | float) else mask(str(value))
