"""`SyncTree`, for programs with no event loop."""

import subprocess
import sys
import threading

import anyio
import pytest

from dsh_core import CompositionError, ContextError, plugin
from dsh_core.sync import SyncTree
from tests.support.kernel import recorder


def rows(log):
    return [{"id": "a", "name": recorder(log, "a", provides=["a"])}]


def replace(tree, value):
    with tree.edit() as edit:
        edit.update("a", config={"value": value})


def test_it_is_used_like_a_tree_and_leaves_no_thread():
    log, threads = [], set(threading.enumerate())
    with SyncTree.open(rows(log)) as tree:
        with tree.lease() as old, tree.hold("a") as held:
            replace(tree, "new")
            tree.reload()
            assert (old["a"], held, tree.lease()["a"]) == ("a", "a", "new")
            assert [row.state for row in (*tree.rows(), *tree.draining())] == ["active", "draining"]
        tree.drained()
        assert log == ["+a", "+a", "-a"] and tree.history[-1].kind == "reload" and not tree.sources
    tree.close()
    assert log[3:] == ["-a"] and set(threading.enumerate()) <= threads
    with pytest.raises(ContextError, match="closed"):
        tree.lease()


def test_a_refusal_is_raised_as_it_is():
    threads = set(threading.enumerate())
    with pytest.raises(CompositionError, match="ZeroDivisionError"):
        SyncTree.open([{"id": "a", "name": plugin(lambda ctx: 1 / 0)}])
    assert set(threading.enumerate()) <= threads
    with SyncTree.open(rows([]), report=lambda report: None) as tree:
        with pytest.raises(CompositionError, match="no row 'b'"), tree.edit() as edit:
            edit.remove("b")
        with pytest.raises(KeyError), tree.edit() as edit:
            edit.remove("a")
            raise KeyError
        assert tree.lease()["a"] == "a"


def test_async_code_runs_on_the_trees_loop_and_cannot_end_it():
    async def double(number):
        await anyio.sleep(0)
        return 2 * number if number else sys.exit(1)

    with SyncTree.open() as tree:
        with pytest.raises(RuntimeError, match="cannot end its host"):
            tree.call(double, 0)
        assert tree.call(double, 21) == 42


@pytest.mark.parametrize("ending", ["read", "closed early"])
def test_a_streamed_wsgi_response_keeps_its_lease_to_the_end(ending):
    from flask import Flask, request

    log, app = [], Flask(__name__)

    @app.get("/")
    def stream():
        gen = request.environ["dsh.generation"]
        return (gen["a"] for _ in range(3))

    with SyncTree.open(rows(log)) as tree:
        app.wsgi_app = tree.wsgi(app.wsgi_app)
        response = app.test_client().get("/")
        replace(tree, "new")
        assert tree.draining()
        if ending == "read":
            assert response.text == "aaa"
        else:
            response.close()
        tree.drained()
        assert log == ["+a", "+a", "-a"]


def test_a_forked_worker_gets_a_tree_of_its_own_and_each_closes_at_exit():
    script = """
import os
from dsh_core import plugin
from dsh_core.sync import SyncTree
parent = os.getpid()
@plugin(provides=["who"])
def body(ctx):
    ctx.provide("who", who := "parent" if os.getpid() == parent else "worker")
    ctx.effect(lambda: print(who, "closes", flush=True))
tree = SyncTree.open([{"name": body}])
if os.fork():
    os.wait()
tree.reload()
print(tree.lease()["who"], flush=True)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60)
    assert output.splitlines() == ["worker", "worker closes", "parent", "parent closes"]
