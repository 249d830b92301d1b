"""Plugin code on disk, for the tests of loading and reloading."""

import sys
from contextlib import asynccontextmanager
from textwrap import dedent

import anyio

from dsh_core import Tree


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(text))


def provider(service, value, head=""):
    """The source of a plugin that provides the expression *value*."""
    return (
        f"from dsh_core import plugin\n{dedent(head)}\n"
        f"@plugin(provides=[{service!r}])\ndef main(ctx):\n    ctx.provide({service!r}, {value})\n"
    )


def rows(**names):
    return "".join(f"- id: {id}\n  name: {name}\n" for id, name in names.items())


def install(site, distribution, plugins, version="1.0"):
    """What pip leaves behind for a distribution with these entry points."""
    lines = "".join(f"{name} = {value}\n" for name, value in plugins.items())
    write(site, {f"{distribution}-{version}.dist-info/entry_points.txt": f"[dsh.plugins]\n{lines}"})


def get(tree, service):
    with tree.lease() as gen:
        return gen.get(service)


def versions():
    """The names of the versioned modules that the process holds."""
    return {name for name in sys.modules if name.startswith("_dsh")}


@asynccontextmanager
async def watched(*layers):
    """A watching tree, and an async function that gives its next report."""
    send, receive = anyio.create_memory_object_stream(1000)

    def report(report):
        if report.kind != "start":
            send.send_nowait(report)

    async def next_report():
        with anyio.fail_after(20):
            return await receive.receive()

    with send, receive:
        async with Tree.open(*layers, watch=True, report=report) as tree:
            yield tree, next_report
