"""Record the README's animation from a real run: `.venv/bin/python scripts/record.py [FILE]`.

It starts `dsh --watch` on two small plugins, saves a good edit and a broken one while calls are under way, and draws
the file and the output as they were, with their real timing.
"""

import subprocess
import sys
import tempfile
import textwrap
import time
from html import escape
from pathlib import Path

GREETER = """\
from dsh_core import plugin


def greet():
    return "hello"


@plugin(provides=["greet"])
def greeter(ctx):
    ctx.provide("greet", greet)
"""
CALLER = """\
import itertools

import anyio

from dsh_core import plugin


@plugin(uses=["greet"])
def caller(ctx):
    async def call():
        for number in itertools.count(1):
            with ctx.lease() as gen:
                print(f"call {number} begins with {gen['greet']()}", flush=True)
                await anyio.sleep(3.5)
                print(f"call {number} ends with {gen['greet']()}", flush=True)
            await anyio.sleep(1)

    ctx.spawn(call)
"""
APP = "[{id: greeter, name: ./greeter.py}, {id: caller, name: ./caller.py}]\n"
COMMAND = ["--profile", "app.yml", "--watch"]
SAVES = {
    "call 1 begins": ("Save an edit during a call.", GREETER.replace('"hello"', '"salut"')),
    "call 2 begins": ("Now save a mistake.", GREETER.replace('"hello"', '"hola')),
}
LAST_LINE = "call 3 begins"

WIDTH, RIGHT, LINE = 880, 330, 21
WHITE, GREY, GREEN, RED, YELLOW = "#e6edf3", "#8b949e", "#7ee787", "#ff9492", "#f2cc60"


def run(folder):
    """Each version of greeter.py as (seconds, caption, text), and each line of output as (seconds, text)."""
    for name, text in {"greeter.py": GREETER, "caller.py": CALLER, "app.yml": APP}.items():
        (folder / name).write_text(text)
    versions, lines = [(0, "", GREETER)], [(0, " ".join(["$ dsh", *COMMAND]))]
    command = [Path(sys.executable).with_name("dsh"), *COMMAND]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    began = time.monotonic()
    with subprocess.Popen(command, cwd=folder, text=True, **pipes) as process:
        try:
            for line in process.stdout:
                lines.append((time.monotonic() - began, line.rstrip().replace(f"{folder}/", "")))
                if line.startswith(LAST_LINE):
                    return versions, lines
                if save := SAVES.get(line.partition(" with ")[0]):
                    time.sleep(1.2)  # for the reader
                    (folder / "greeter.py").write_text(save[1])
                    versions.append((time.monotonic() - began, *save))
        finally:
            process.terminate()
    raise SystemExit("dsh ended early:\n" + "\n".join(text for _, text in lines))


def draw(versions, lines):
    """An SVG in which each part appears at its time. Where it cannot move, it shows the end."""
    rows = [(at, part, colour(text)) for at, text in lines for part in textwrap.wrap(text, 66)]
    height = LINE * (max(len(rows), GREETER.count("\n") + 4) + 2)
    parts = [(at, text_at(RIGHT + 16, row, text, fill)) for row, (at, text, fill) in enumerate(rows)]
    for at, caption, source in versions:
        pane = [f'<rect x="6" y="6" width="{RIGHT - 6}" height="{height - 12}" rx="5" fill="#161b22"/>']
        pane.append(text_at(20, 0, "greeter.py", GREY))
        for row, text in enumerate(source.splitlines(), 2):
            pane.append(text_at(20, row, text, WHITE if text in GREETER.splitlines() else YELLOW))
        parts.append((at, "".join([*pane, text_at(20, source.count("\n") + 3, caption, YELLOW)])))

    length = lines[-1][0] + 4
    style = [
        f"g{{animation:{length:.1f}s step-end infinite}}",
        "@media(prefers-reduced-motion){g{animation:none!important}}",
    ]
    body = []
    for number, (at, drawn) in enumerate(parts):
        style.append(f"@keyframes k{number}{{0%{{opacity:0}}{100 * at / length:.1f}%,100%{{opacity:1}}}}")
        body.append(f'<g style="animation-name:k{number}">{drawn}</g>')
    font = 'font-family="ui-monospace,Menlo,Consolas,monospace" font-size="13"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}" {font}>',
            f"<style>{''.join(style)}</style>",
            f'<rect width="{WIDTH}" height="{height}" rx="8" fill="#0d1117"/>',
            *body,
            "</svg>\n",
        ]
    )


def colour(line):
    if line.startswith(("call", "$")):
        return WHITE
    return GREEN if line.startswith("dsh: generation") else RED


def text_at(x, row, text, fill):
    return f'<text x="{x}" y="{LINE * (row + 1.5)}" fill="{fill}" xml:space="preserve">{escape(text)}</text>'


if __name__ == "__main__":
    target = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "docs" / "reload.svg"
    with tempfile.TemporaryDirectory() as name:
        target.write_text(draw(*run(Path(name).resolve())))
