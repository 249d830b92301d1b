"""Run the suites beside their peers. A run of them all rewrites docs/performance.md and its plot."""

import argparse
import importlib
import math
import os
import platform
import re
import subprocess
from collections.abc import Iterator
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


def section(name: str) -> str:
    """Run a suite, and give its part of the page."""
    suite = importlib.import_module(name)
    lines = [f"## {SUITES[name]}", "", "| Work | dsh | Peer | Peer's | Ratio | Target |", "|---|--:|---|--:|--:|---|"]
    for figure in suite.figures():
        print(line(figure), flush=True)
        lines.append(line(figure))
    return "\n".join([*lines, "", suite.METHOD.strip(), "", machine(), ""])


def write(name: str, text: str) -> None:
    """Put a suite's section in the page, and draw the plot anew from all of them."""
    introduction, _, generated = PAGE.read_text().partition(MARK)
    sections = {part.partition("\n")[0]: part.strip() for part in re.split(r"(?m)^(?=## )", generated)}
    sections[f"## {SUITES[name]}"] = text.strip()
    body = "\n\n".join(filter(None, (sections.get(f"## {title}") for title in SUITES.values())))
    PAGE.write_text(f"{introduction}{MARK}\n\n![Ratios to peers](performance.svg)\n\n{body}\n")
    PAGE.with_suffix(".svg").write_text(plot(list(with_targets(body))))


def with_targets(page: str) -> Iterator[Figure]:
    """The rows of the page that have a target, each as its ratio."""
    for row in re.findall(r"(?m)^\| (.+: (?:met|\*\*missed\*\*)) \|$", page):
        work, _, peer, _, ratio, verdict = row.split(" | ")
        ours = float(ratio.removeprefix("under ").replace(",", ""))
        yield Figure(work, "", ours, peer, 1, float(verdict.partition(":")[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; by default all")
    parser.add_argument("--write", action="store_true", help="rewrite their sections of docs/performance.md")
    args = parser.parse_args()
    if unknown := set(args.suites) - SUITES.keys():
        parser.error(f"there is no suite {unknown.pop()!r}")
    for name in args.suites or SUITES:
        text = section(name)
        if args.write or not args.suites:
            write(name, text)


if __name__ == "__main__":
    main()
