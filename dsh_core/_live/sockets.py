"""Listening sockets, which outlive reloads and pass from a process to its successor."""

from __future__ import annotations

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import count
from weakref import WeakSet

from .exclusive import Sections
from .instance import Effect, Instance
from .keep import Keeper
from .loops import Loop

_FIXES = {
    errno.EADDRINUSE: " Stop the program that has that port, or choose another.",
    errno.EACCES: " Choose a port above 1023.",
    errno.EADDRNOTAVAIL: " Give an address of this machine, such as 127.0.0.1.",
}


class _Handle(socket.socket):
    """One instance's descriptor for a listener. Its server may close it, and the others are none the worse."""

    __slots__ = ()

    def __del__(self) -> None:
        self.close()  # no sooner, since a kept server may use it long after its instance has gone


class Sockets:
    def __init__(self, inherited: dict[str, socket.socket], keeper: Keeper, sections: Sections) -> None:
        self.listening: dict[str, socket.socket] = {}
        """By the address that was asked for, which is also how a successor finds them."""
        self._inherited = inherited
        self._keeper = keeper
        self._sections = sections
        self._handles: dict[str, WeakSet[socket.socket]] = {}
        self._given: dict[Instance, dict[str, socket.socket]] = {}

    async def listen(self, instance: Instance, host: str, port: int) -> socket.socket:
        given = self._given.get(instance, {})
        address = f"{host}:{port}"
        if not port:  # each such call wants a port of its own
            names = (f"{address} {instance.row.id} {number}" for number in count())
            address = next(name for name in names if name not in given)
        label = f"listen({host!r}, {port})"
        listener = await self._keeper.keep(
            instance, (Sockets, address), partial(self._open, address, host, port), label
        )
        if instance not in self._given:
            self._given[instance] = {}
            Effect(instance, lambda: self._given.pop(instance), "")
        given = self._given[instance]
        if address not in given and not instance.set_up:  # so that two rows cannot split one port's clients
            self._sections.add(instance, (Sockets, address), nullcontext, label, listed=False)
        handle = given[address] = _Handle(fileno=socket.dup(listener.fileno()))
        handle.setblocking(False)
        self._handles[address].add(handle)
        return handle

    def stop_accepting(self, loop: Loop) -> None:
        """Leave new connections to the successor. `shutdown()` would close the port for it too."""
        for handles in self._handles.values():
            for handle in handles:
                if handle.fileno() >= 0:
                    loop.stop_reading(handle.fileno())

    @contextmanager
    def _open(self, address: str, host: str, port: int) -> Iterator[socket.socket]:
        with self._inherited.pop(address, None) or self._bind(host, port) as listener:
            self.listening[address] = listener
            self._handles[address] = WeakSet()
            try:
                yield listener
            finally:
                del self.listening[address]
                for handle in self._handles.pop(address):
                    handle.close()

    def _bind(self, host: str, port: int) -> socket.socket:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        # A row that moves from 127.0.0.1 to 0.0.0.0 needs its port while its predecessor still has it.
        rivals = [own for own in (*self.listening.values(), *self._inherited.values()) if own.getsockname()[1] == port]
        share = bool(rivals) and hasattr(socket, "SO_REUSEPORT")
        try:
            for rival in rivals if share else ():
                rival.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
            return socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN, reuse_port=share)
        except OSError as error:
            number = error.errno or 0
            cause = os.strerror(number) if number > 0 else "no such host"
            raise OSError(number, f"cannot listen on {host}:{port}: {cause}.{_FIXES.get(number, '')}") from None
