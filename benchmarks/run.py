"""Run the suites beside their peers. A run of them all rewrites docs/performance.md and its plot.

python benchmarks/run.py [kernel] [llm] [agent]
"""

import importlib
import math
import os
import platform
import subprocess
import sys
from html import escape

from common import ROOT, Figure

SUITES = {
    "kernel": "Kernel",
    "reload": "Reload",
    "llm": "Model calls",
    "agent": "Agent",
    "embedding": "Embedding",
    "tools": "Tools",
    "features": "Checkpoints and code mode",
    "fleet": "Fleet",
}
PAGE = ROOT / "docs" / "performance.md"
MARK = "<!-- Everything below is written by benchmarks/run.py. -->"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 0.001 else f"{value:.5f}"


def missed(figure: Figure) -> bool:
    return figure.target is not None and figure.ours / figure.theirs > figure.target


def line(figure: Figure) -> str:
    over, under = ("over ", "under ") if figure.unfinished else ("", "")
    verdict = "" if figure.target is None else f"{figure.target:g}: {'**missed**' if missed(figure) else 'met'}"
    cells = [
        figure.work,
        f"{number(figure.ours)} {figure.unit}",
        figure.peer,
        f"{over}{number(figure.theirs)} {figure.unit}",
        under + number(figure.ours / figure.theirs),
        verdict,
    ]
    return f"| {' | '.join(cells)} |"


def plot(figures: list[Figure]) -> str:
    """Each ratio to a peer that has a target, on a log scale, as SVG."""
    figures = [f for f in figures if f.target is not None and f.target <= 1 and not f.peer.startswith("dsh")]
    height = 24 * len(figures) + 70

    def x(ratio: float) -> float:
        return round(790 + 120 * math.log10(min(max(ratio, 0.001), 4)), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 920 {height}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">Cost as a share of a peer. Left is better; ticks are targets.</text>',
    ]
    for ratio in (0.001, 0.01, 0.1, 1):
        parts.append(f'<path d="M{x(ratio)} 32V{height - 28}" stroke="{"#444" if ratio == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(ratio)}" y="{height - 10}" text-anchor="middle">{ratio:g}</text>')
    for row, figure in enumerate(figures):
        y, ratio = 48 + 24 * row, figure.ours / figure.theirs
        colour = "#d97706" if missed(figure) else "#2563eb"
        parts += [
            f'<text x="415" y="{y + 4}" text-anchor="end">{escape(figure.work)} ({escape(figure.peer)})</text>',
            f'<path d="M{x(1)} {y}H{x(ratio)}" stroke="{colour}" stroke-width="12"/>',
            f'<path d="M{x(figure.target)} {y - 10}v20" stroke="black" stroke-width="2"/>',
            f'<text x="910" y="{y + 4}" text-anchor="end">{number(ratio)}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def machine() -> str:
    with open("/proc/cpuinfo") as info:
        cpu = next((text.split(":")[1].strip() for text in info if text.startswith("model name")), platform.machine())
    node = subprocess.check_output(["node", "--version"], text=True).strip().removeprefix("v")
    cores = len(os.sched_getaffinity(0))
    return f"Measured on {cores} cores of {cpu}, under Linux, with Python {platform.python_version()} and Node {node}."


def main(names: list[str]) -> None:
    if unknown := set(names) - SUITES.keys():
        sys.exit(f"There is no suite {unknown.pop()!r}. Choose from: {', '.join(SUITES)}.")
    page, everything = [MARK, "", "![Ratios to peers](performance.svg)", "", machine()], []
    for name in names or SUITES:
        suite = importlib.import_module(name)
        page += [
            "",
            f"## {SUITES[name]}",
            "",
            "| Work | dsh | Peer | Peer's | Ratio | Target |",
            "|---|--:|---|--:|--:|---|",
        ]
        for figure in suite.figures():
            print(line(figure), flush=True)
            page.append(line(figure))
            everything.append(figure)
        page += ["", suite.METHOD.strip()]
    if not names:
        PAGE.write_text(PAGE.read_text().partition(MARK)[0] + "\n".join(page) + "\n")
        PAGE.with_suffix(".svg").write_text(plot(everything))


if __name__ == "__main__":
    main(sys.argv[1:])
