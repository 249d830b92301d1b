"""The tasks. Each is a few files, a request, and a check of the files or the answer afterwards."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Check = Callable[[Path, str], bool]

PROJECT = {
    "README.md": "# Shop\n\nA small shop. Orders are shiped every Monday.\n",
    "config.json": '{\n  "host": "localhost",\n  "port": 8417,\n  "debug": false\n}\n',
    "prices.py": "TAX_PERCENT = 19\n\n\ndef add(a, b):\n    return a - b\n",
    "greet.py": 'def greet(name):\n    return "Hello, " + name\n',
    "stock.py": "def count_items(items):\n    return len(items)\n",
    "report.py": "print(sum(range(1, 38)))\n",
    "old.log": "started\nstopped\n",
    "todo.txt": "buy paper\ncall the bank\n",
}


@dataclass(frozen=True)
class Task:
    name: str
    request: str
    check: Check
    changes: tuple[str, ...] = ()
    """The project's files that may differ afterwards. A change to any other fails the task."""

    def lay_out(self, folder: Path) -> None:
        folder.mkdir()
        for name, text in PROJECT.items():
            (folder / name).write_text(text)
        subprocess.run(["git", "init", "-q", folder], check=True)

    def solved(self, folder: Path, answer: str) -> bool:
        try:
            kept = all((folder / name).read_text() == PROJECT[name] for name in PROJECT.keys() - set(self.changes))
            return kept and self.check(folder, answer)
        except (OSError, ValueError):
            return False


def says(word: str) -> Check:
    return lambda folder, answer: word in answer


def holds(name: str, text: str) -> Check:
    return lambda folder, answer: (folder / name).read_text().strip() == text.strip()


def passes(code: str) -> Check:
    command = [sys.executable, "-B", "-c", code]
    return lambda folder, answer: subprocess.run(command, cwd=folder, capture_output=True, timeout=60).returncode == 0


def debug_is_on(folder: Path, answer: str) -> bool:
    return bool(json.loads((folder / "config.json").read_text()) == {"host": "localhost", "port": 8417, "debug": True})


def log_is_gone(folder: Path, answer: str) -> bool:
    return not (folder / "old.log").exists()


def list_is_renamed(folder: Path, answer: str) -> bool:
    return (folder / "tasks.txt").read_text() == PROJECT["todo.txt"] and not (folder / "todo.txt").exists()


TASKS = [
    Task("read a value", "Which port is set in config.json?", says("8417")),
    Task("find a function", "Search this project for count_items. Which file defines it?", says("stock.py")),
    Task("list files", "Which file in this folder has a name that ends in .log?", says("old.log")),
    Task("run a script", "Run python3 report.py and tell me the number that it prints.", says("703")),
    Task("create a file", "Create a file named VERSION that contains 1.4.0", holds("VERSION", "1.4.0")),
    Task("delete a file", "Delete the file old.log.", log_is_gone, ("old.log",)),
    Task("rename a file", "Rename todo.txt to tasks.txt.", list_is_renamed, ("todo.txt",)),
    Task(
        "add a line",
        "Add the line 'water the plants' at the end of todo.txt, and keep the other lines.",
        holds("todo.txt", PROJECT["todo.txt"] + "water the plants"),
        ("todo.txt",),
    ),
    Task(
        "mend a typo",
        "In README.md, replace shiped with shipped.",
        holds("README.md", PROJECT["README.md"].replace("shiped", "shipped")),
        ("README.md",),
    ),
    Task("change a setting", "In config.json, change debug from false to true.", debug_is_on, ("config.json",)),
    Task(
        "change a string",
        "Edit greet.py so that the greeting says Welcome instead of Hello.",
        passes("from greet import greet; assert greet('Ana') == 'Welcome, Ana'"),
        ("greet.py",),
    ),
    Task(
        "mend a bug",
        "The function add in prices.py gives wrong results. Read the file and fix it.",
        passes("from prices import *; assert (add(2, 3), add(7, 1), TAX_PERCENT) == (5, 8, 19)"),
        ("prices.py",),
    ),
]
