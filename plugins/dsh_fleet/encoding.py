"""Options, as they travel in a request."""

from __future__ import annotations

from pathlib import Path

from dsh_agent.seam import LATER, Options
from dsh_llm.seam import Json


def options_to_json(options: Options) -> Json:
    return {**options.to_json(), "cwd": str(options.cwd), "plan": options.plan, "attended": bool(options.answerer)}


def options_from_json(data: Json) -> Options:
    """On a worker, whoever answers does so through the log."""
    return Options(Path(data["cwd"]), plan=data["plan"], answerer=LATER if data["attended"] else None).with_json(data)
