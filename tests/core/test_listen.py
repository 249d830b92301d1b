"""Listening sockets, and passing a tree's work to a successor."""

import asyncio
import socket
from contextlib import asynccontextmanager, contextmanager

import anyio
import pytest

from dsh_core import ContextError, Tree, plugin
from dsh_core._live.host import Host
from tests.support.kernel import Value, add, change, refused, tree_of
from tests.support.waiting import until


def listener(sockets, host="127.0.0.1", port=0):
    @plugin(config=Value)
    async def body(ctx, config):
        sockets.append(await ctx.listen(host, port))
        if config.value == "bad":
            raise ValueError

    return body


def port_of(sock):
    return sock.getsockname()[1]


def connect(port):
    return socket.create_connection(("127.0.0.1", port))


async def answer(port):
    async with await anyio.connect_tcp("127.0.0.1", port) as stream:
        return await stream.receive()


async def test_a_waiting_client_outlasts_reloads_and_the_port_closes_with_its_row():
    sockets = []
    async with tree_of(a=listener(sockets)) as tree:
        port = port_of(sockets[0])
        with connect(port) as client:
            sockets[0].close()
            await refused(change(tree, "update", "a", config={"value": "bad"}))
            await change(tree, "update", "a", config={"value": 1})
            await tree.drained()
            accepted, peer = sockets[-1].accept()
            accepted.close()
            assert isinstance(sockets[-1], socket.socket) and peer == client.getsockname()
        await change(tree, "remove", "a")
        await tree.drained()
        with pytest.raises(ConnectionRefusedError):
            connect(port)


async def test_each_call_for_any_port_gets_its_own_and_keeps_it():
    ports = []

    @plugin(config=Value)
    async def two(ctx, config):
        ports.extend([port_of(await ctx.listen("127.0.0.1", 0)) for _ in range(2)])

    async with tree_of(a=two, b=two) as tree:
        await change(tree, "update", "b", config={"value": 1})
    assert len(set(ports)) == 4 and ports[2:4] == ports[4:]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("kept", [False, True])
async def test_a_server_may_be_each_instances_own_or_be_kept(anyio_backend, kept):
    ports = []

    @asynccontextmanager
    async def serve(sock, word):
        def greet(reader, writer):
            writer.write(word.encode())
            writer.close()

        async with await asyncio.start_server(greet, sock=sock):
            yield

    @plugin(config=Value)
    async def body(ctx, config):
        sock = await ctx.listen("127.0.0.1", 0)
        ports.append(port_of(sock))
        server = serve(sock, config.value or "old")
        await (ctx.keep("server", lambda: server) if kept else ctx.enter(server))

    async with tree_of(a=body) as tree:
        await change(tree, "update", "a", config={"value": "new"})
        await tree.drained()
        assert await answer(ports[0]) == (b"old" if kept else b"new")


async def test_a_port_that_is_taken_refuses_the_change_and_says_what_to_do():
    async with tree_of() as tree:
        with socket.create_server(("127.0.0.1", 0)) as other:
            port = port_of(other)
            error = await refused(add(tree, a=listener([], port=port)))
        assert f"cannot listen on 127.0.0.1:{port}: Address already in use. Stop the program" in str(error)
        await add(tree, a=listener([], port=port))
        assert "and so does 'a'" in str(await refused(add(tree, b=listener([], port=port))))
        assert "0 to 65535" in str(await refused(add(tree, b=listener([], port="80"))))


async def test_a_row_can_change_its_host_and_keep_its_port():
    sockets = []
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = port_of(free)
    async with tree_of(a=listener(sockets, port=port)) as tree:
        await change(tree, "update", "a", listener(sockets, "localhost", port))
        await tree.drained()
        with connect(port):
            sockets[-1].accept()[0].close()


class Launcher(Host):
    def __init__(self, predecessor=None):
        super().__init__()
        self.predecessor = predecessor
        if predecessor:
            self.sockets = {name: sock.dup() for name, sock in predecessor.control.listening().items()}

    def opened(self, control):
        self.control = control

    async def before_first_commit(self):
        if self.predecessor:
            await self.predecessor.control.leave_exclusive()


async def test_a_successor_gets_the_port_the_sections_and_the_timers():
    log, sockets, ticks = [], [], []

    def rows(name):
        @contextmanager
        def section():
            log.append(f"enter {name}")
            yield
            log.append(f"leave {name}")

        @plugin
        async def body(ctx):
            sockets.append(await ctx.listen("127.0.0.1", 0))
            ctx.exclusive("job", section)
            ctx.every(0.001, ticks.append, name)

        return [{"id": "a", "name": body}]

    old = Launcher()
    async with Tree.open(rows("old"), _host=old) as tree:
        await old.control.leave_exclusive()
        await old.control.enter_exclusive()  # as after a successor that failed
        ticks.clear()
        await until(lambda: ticks)
        async with Tree.open(rows("new"), _host=Launcher(old)), anyio.create_task_group() as tasks:
            assert port_of(sockets[0]) == port_of(sockets[1])
            ticks.clear()

            async def retire():
                await old.control.retire()
                log.append("retired")

            with tree.lease():
                tasks.start_soon(retire)
                await until(lambda: len(ticks) > 20)
                log.append("call ends")
            await until(lambda: "retired" in log)
            assert set(ticks) == {"new"}
        with pytest.raises(ContextError):
            await tree.reload()
    assert log == [*["enter old", "leave old"] * 2, "enter new", "call ends", "retired", "leave new"]
