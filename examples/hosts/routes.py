"""A router that `served.yml` serves. Edit it while the server runs."""

from fastapi import APIRouter

from dsh_asgi.seam import add_router
from dsh_core import Context, plugin
from dsh_core.asgi import depends

from .seam import GREETER, Greeter

router = APIRouter()


@router.get("/hello/{name}")
def hello(name: str, greeter: Greeter = depends(GREETER)) -> dict[str, str]:  # noqa: B008
    return {"text": greeter.greet(name)}


@plugin(uses=[GREETER])
def routes(ctx: Context) -> None:
    add_router(ctx, router)
