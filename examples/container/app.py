"""Plain plugins on both sides of the container: one that it needs, and one that needs it."""

from datetime import date

from dsh_core import MAIN, plugin


@plugin(provides=["clock"])
def clock(ctx):
    ctx.provide("clock", date.today)


@plugin(provides=[MAIN], uses=["notebook"])
def main(ctx):
    async def run(argv):
        with ctx.lease() as gen:
            gen["notebook"].add(" ".join(argv) or "an empty note")
            for day, text in gen["notebook"].read():
                print(day, text)
        return 0

    ctx.provide(MAIN, run)
