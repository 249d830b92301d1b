"""Options and answers, as they travel in a request."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dsh_agent.seam import LATER, Options
from dsh_approval.seam import Denial
from dsh_llm.seam import Json


def options_to_json(options: Options) -> Json:
    return {**options.to_json(), "cwd": str(options.cwd), "plan": options.plan, "attended": bool(options.answerer)}


def options_from_json(data: Json) -> Options:
    """On a worker, whoever answers does so through the log."""
    return Options(Path(data["cwd"]), plan=data["plan"], answerer=LATER if data["attended"] else None).with_json(data)


def answer_to_json(answer: object) -> object:
    if isinstance(answer, Denial):
        return {"denial": answer.reason}
    return list(answer) if isinstance(answer, Sequence) and not isinstance(answer, str) else answer


def answer_from_json(answer: Any) -> Any:
    return Denial(answer["denial"]) if isinstance(answer, dict) else answer
