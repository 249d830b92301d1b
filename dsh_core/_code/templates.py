"""Jinja's templates, which are compiled on first use, when it is too late to refuse a broken one."""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from .._model.errors import Problem
from .fixed import VERSION, namespace
from .registries import is_a
from .unit import Unit


def environment_reading(frame: FrameType | None) -> Any:
    """The `jinja2.Environment` for which the code on the stack is opening a template, if it is."""
    while "jinja2" in sys.modules and frame and VERSION not in frame.f_globals:
        if frame.f_globals.get("__name__") == "jinja2.loaders" and frame.f_code.co_name == "get_source":
            return frame.f_locals.get("environment")
        frame = frame.f_back
    return None


def maker_of(environment: object, caller: Unit) -> Unit | None:
    """The module that defines *environment*, or an object that has it, as a Flask app does."""
    for unit in caller.reachable():
        for name, value in list(namespace(unit.module).items()):
            is_own_object = name in unit.outline.defined and not is_a(value, type | ModuleType)
            if is_own_object and any(part is environment for part in (value, *namespace(value).values())):
                return unit
    return None


def mistake_in(path: Path, source: bytes, environment: Any) -> Problem | None:
    """It is compiled with the syntax and the extensions of the environment that read its last version.

    An unknown filter is no mistake, since the same change may add it.
    """
    with suppress(UnicodeDecodeError):  # its loader has another encoding
        try:
            environment.parse(source.decode())
        except sys.modules["jinja2"].TemplateSyntaxError as error:
            return Problem(f"this template is broken: {error.message}", f"{path}:{error.lineno}", stage="import")
    return None
