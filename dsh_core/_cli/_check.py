"""`dsh check`: plan a composition, then ask its plugins what they find wrong with it.

What a row offers is known only once its body has run. So the rows that are known to do nothing but register are
started for a moment, and with `--start` all are.
"""

from __future__ import annotations

from .._model.brand import say
from .._model.errors import CompositionError, Problem
from ._arguments import Launch
from ._planned import Planned, plan
from ._rehearsal import harmless_rows, rehearse, rehearse_only


def check(launch: Launch) -> int:
    if launch.start:
        rows, found, warnings = rehearse(launch.layers)
        for warning in warnings:
            say(f"warning: {warning}")
    else:
        planned = plan(launch)
        planned.raise_problems()
        rows, found = planned.rows, _check_harmless_rows(launch, planned)
    if found:
        raise CompositionError(map(Problem, found))
    disabled = sum(row.state == "disabled" for row in rows)
    enabled = sum(row.state in ("enabled", "active") for row in rows)
    print(f"{launch.title}: no errors; {enabled} enabled, {disabled} disabled")
    return 0


def _check_harmless_rows(launch: Launch, planned: Planned) -> list[str]:
    """The findings that are sure. One that a row which was not started might answer is printed as a warning."""
    started, unknown = harmless_rows(planned.graph)
    if not started:
        return []
    try:
        found = rehearse_only(started, launch.layers, planned).findings
    except CompositionError as error:
        found = list(map(str, error.problems))
    if not (found and unknown):
        return found
    for finding in found:
        say(f"warning: {finding}")
    say(f"not started, and may offer what is missing: {', '.join(unknown)}. To be sure, add --start.")
    return []
