"""What the hosts and the plugins agree on."""

from typing import Protocol

from dsh_core import Service


class Greeter(Protocol):
    def greet(self, name: str) -> str: ...


GREETER = Service[Greeter]("greeter")
