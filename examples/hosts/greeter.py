"""The service that every host here uses. Edit it while one runs."""

import time

from pydantic import BaseModel

from dsh_core import Context, plugin

from .seam import GREETER

VERSION = 1


class Config(BaseModel):
    word: str


class Greeter:
    def __init__(self, word: str) -> None:
        self._word = word
        self._open = True

    def greet(self, name: str) -> str:
        time.sleep(0.005)  # stands for real work, during which a reload may land
        if not self._open:
            raise RuntimeError("This greeter was closed under a call.")
        return f"{self._word}, {name}, from version {VERSION}"

    def close(self) -> None:
        self._open = False


@plugin(provides=[GREETER], config=Config)
def greeter(ctx: Context, config: Config) -> None:
    service = Greeter(config.word)
    ctx.effect(service.close)
    ctx.provide(GREETER, service)
