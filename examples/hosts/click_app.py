"""python click_app.py, then type one name on each line."""

import sys

import click
from seam import GREETER

from dsh_core import CompositionError
from dsh_core.sync import SyncTree


@click.command()
@click.pass_context
def greet(context):
    """Greet each name on standard input, with the code as it is when that name arrives."""
    try:
        tree = context.with_resource(SyncTree.open("app.yml", watch=True))
    except CompositionError as error:
        raise click.ClickException(str(error)) from None
    for line in sys.stdin:
        with tree.lease() as gen:
            click.echo(gen[GREETER].greet(line.strip()))


if __name__ == "__main__":
    greet()
