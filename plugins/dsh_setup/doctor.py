"""`dsh doctor`: what works on this machine, and how to mend what does not."""

import argparse
import json
import logging
from collections.abc import Sequence
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path

from dsh_core import MAIN, Context, Generation, mask, parse_options, plugin

from . import _machine
from .seam import DOCTOR, Diagnosis, Examination


@plugin(provides=[MAIN])
def doctor(ctx: Context) -> None:
    """The `dsh doctor` command, with its checks of keys, the sandbox, ripgrep and Git."""
    for examine in (_machine.keys, _machine.sandbox, _machine.programs):
        ctx.contribute(DOCTOR, examine.__name__, examine)
    ctx.provide(MAIN, partial(_main, ctx))


async def _main(ctx: Context, argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("dsh doctor", description="Say what works here, and how to mend what does not.")
    parser.add_argument("--json", action="store_true", help="print a JSON list")
    args = parse_options(ctx, parser, argv)
    with ctx.lease() as gen:
        found = [each for named in gen.contributions(DOCTOR).items() for each in await _examined(gen, *named)]
    if args.json:
        print(json.dumps([each._asdict() for each in found], indent=1))
    else:
        for each in found:
            print(f"{each.state:<8} {_line(each.subject)}: {_line(each.detail)}")
            if each.fix:
                print(f"{'':<8} {_line(each.fix)}")
    return 1 if any(each.state == "broken" for each in found) else 0


async def _examined(gen: Generation, name: str, examine: Examination) -> list[Diagnosis]:
    """What one check finds. A warning that it sets off is a finding too, and so is its own failure."""
    logger, warnings = logging.getLogger("dsh"), BufferingHandler(10_000)
    warnings.setLevel(logging.WARNING)
    usual = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [warnings], False
    try:
        found = list(await examine(gen, Path.cwd()))
    except Exception as error:
        found = [Diagnosis(name, "broken", mask(f"The check itself failed: {type(error).__name__}: {error}"))]
    finally:
        logger.handlers, logger.propagate = usual
    said = [text for each in found if each.state != "ok" for text in (each.detail, each.fix) if text]
    for record in warnings.buffer:
        if not any(text in record.getMessage() for text in said):
            found.append(Diagnosis(name, "warning", record.getMessage()))
    return found


def _line(text: str) -> str:
    """A server's words must not drive the terminal."""
    return "".join(each if each.isprintable() else " " for each in text)
