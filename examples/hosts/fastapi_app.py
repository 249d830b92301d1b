"""uvicorn fastapi_app:app"""

from fastapi import FastAPI
from seam import GREETER, Greeter

from dsh_core.asgi import TreeMiddleware, depends

app = FastAPI()
app.add_middleware(TreeMiddleware, layers=["app.yml"], watch=True)


@app.get("/hello/{name}")
def hello(name: str, greeter: Greeter = depends(GREETER)) -> dict[str, str]:  # noqa: B008
    return {"text": greeter.greet(name)}
