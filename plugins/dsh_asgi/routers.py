"""The row `asgi-routers`."""

from importlib.util import find_spec

from pydantic import BaseModel, Field

from dsh_core import CompositionError, Context, Problem, plugin

from .seam import ASGI, Routers


class Config(BaseModel):
    title: str = Field("API", description="The API's name in /docs and /openapi.json.")
    version: str = Field("0.1.0", description="The API's version there.")


@plugin(provides=[ASGI], config=Config)
def routers(ctx: Context, config: Config) -> None:
    """A FastAPI app made of the routers that other rows add."""
    if not find_spec("fastapi"):
        raise CompositionError([Problem("asgi-routers needs FastAPI. Install it with: pip install fastapi")])
    ctx.provide(ASGI, Routers(title=config.title, version=config.version))
