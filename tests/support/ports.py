"""Ports for servers that must be told theirs."""

import atexit
import socket


def reserved_port():
    """A loopback port that Linux gives nobody else in this run, though a server can ask for it by number.

    It refuses connections whenever no server has it.
    """
    holder = socket.socket()
    atexit.register(holder.close)
    for option in socket.SO_REUSEADDR, socket.SO_REUSEPORT:  # servers set one or the other
        holder.setsockopt(socket.SOL_SOCKET, option, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]
