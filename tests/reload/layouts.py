"""Plugins laid out as the tutorials of their libraries lay out an application.

Each provides `ask`, which says what the application serves, as `{name: word}`. Its `part` is the file that gets
edited: a head, then one block for each name. `mistake` is a last block that only fails after the others have run.
"""

from dataclasses import dataclass
from textwrap import dedent


@dataclass
class Layout:
    files: dict[str, str]
    part: str
    head: str
    block: str
    mistake: str = "raise RuntimeError('a mistake')\n"

    def saved(self, served, tail=""):
        blocks = [dedent(self.block).replace("NAME", name).replace("WORD", word) for name, word in served.items()]
        return {self.part: "".join([dedent(self.head), *blocks, dedent(tail)])}


def main(imports, body):
    return f"from dsh_core import plugin\n{dedent(imports)}\n@plugin(provides=['ask'])\ndef main(ctx):\n" + "".join(
        f"    {line}\n" for line in dedent(body).splitlines()
    )


SQLALCHEMY = Layout(
    files={
        "shop/__init__.py": "",
        "shop/db.py": """
            from sqlalchemy.orm import DeclarativeBase
            class Base(DeclarativeBase):
                pass
        """,
        "shop/main.py": main(
            """
            from sqlalchemy import create_engine, select
            from sqlalchemy.orm import Session
            from . import models
            from .db import Base
            """,
            """
            Base.registry.configure()
            def ask():
                engine = create_engine("sqlite://")
                Base.metadata.create_all(engine)
                with Session(engine) as session:
                    classes = [mapper.class_ for mapper in Base.registry.mappers]
                    session.add_all(each() for each in classes)
                    found = {each.__tablename__: session.scalar(select(each.word)) for each in classes}
                engine.dispose()
                assert found.keys() == Base.metadata.tables.keys()
                return found
            ctx.provide("ask", ask)
            """,
        ),
    },
    part="shop/models.py",
    head="""
        from sqlalchemy.orm import Mapped, mapped_column, relationship
        from .db import Base
    """,
    block="""
        class Model_NAME(Base):
            __tablename__ = "NAME"
            id: Mapped[int] = mapped_column(primary_key=True)
            word: Mapped[str] = mapped_column(default="WORD")
    """,
    mistake="""
        class Review(Base):
            __tablename__ = "review"
            id: Mapped[int] = mapped_column(primary_key=True)
            author = relationship("Typo")
    """,
)

ASK_FASTAPI = """
def ask():
    client = TestClient(app)
    return {path.rpartition("/")[2]: client.get(path).json() for path in app.openapi()["paths"]}
ctx.provide("ask", ask)
"""
FASTAPI_ROUTERS = Layout(
    files={
        "shop/__init__.py": "",
        "shop/dependencies.py": "def token():\n    return 'secret'\n",
        "shop/routers/__init__.py": "",
        "shop/main.py": main(
            """
            from fastapi import FastAPI
            from fastapi.testclient import TestClient
            from .routers import items
            app = FastAPI()
            app.include_router(items.router)
            """,
            ASK_FASTAPI,
        ),
    },
    part="shop/routers/items.py",
    head="""
        from fastapi import APIRouter, Depends
        from ..dependencies import token
        router = APIRouter(prefix="/items", dependencies=[Depends(token)])
    """,
    block="""
        @router.get("/NAME")
        async def read_NAME() -> str:
            return "WORD"
    """,
)

FASTAPI_SHARED_APP = Layout(
    files={
        "shop/__init__.py": "",
        "shop/app.py": "from fastapi import FastAPI\napp = FastAPI()\n",
        "shop/main.py": main(
            "from fastapi.testclient import TestClient\nfrom shop import views\nfrom shop.app import app", ASK_FASTAPI
        ),
    },
    part="shop/views.py",
    head="from shop.app import app\n",
    block=FASTAPI_ROUTERS.block.replace("@router", "@app"),
)

FLASK = Layout(
    files={
        "shop/__init__.py": """
            from flask import Flask
            def create_app():
                app = Flask(__name__)
                from .pages import bp
                app.register_blueprint(bp)
                return app
        """,
        "shop/pages/__init__.py": """
            from flask import Blueprint
            bp = Blueprint("pages", __name__)
            from . import routes
        """,
        "shop/templates/page.html": "{{ word }}",
        "shop/main.py": main(
            "from shop import create_app",
            """
            app = create_app()
            def ask():
                paths = [rule.rule for rule in app.url_map.iter_rules() if rule.endpoint != "static"]
                return {path[1:]: app.test_client().get(path).text for path in paths}
            ctx.provide("ask", ask)
            """,
        ),
    },
    part="shop/pages/routes.py",
    head="from flask import render_template\nfrom shop.pages import bp\n",
    block="""
        @bp.route("/NAME")
        def NAME():
            return render_template("page.html", word="WORD")
    """,
)

CLICK = Layout(
    files={
        "shop/__init__.py": "",
        "shop/cli.py": "import click\n@click.group()\ndef cli():\n    pass\n",
        "shop/main.py": main(
            "from . import commands\nfrom .cli import cli",
            "ctx.provide('ask', lambda: {name: cli.main([name], standalone_mode=False) for name in cli.commands})",
        ),
    },
    part="shop/commands.py",
    head="import click\nfrom .cli import cli\n",
    block="""
        @cli.command()
        @click.option("--word", default="WORD")
        def NAME(word):
            return word
    """,
)

PYDANTIC = Layout(
    files={
        "shop/__init__.py": "",
        "shop/base.py": """
            from typing import Generic, TypeVar
            from pydantic import BaseModel, ConfigDict
            T = TypeVar("T")
            class Schema(BaseModel):
                model_config = ConfigDict(extra="forbid")
            class Page(Schema, Generic[T]):
                item: T
        """,
        "shop/main.py": main(
            "from .base import Page\nfrom .schemas import Order",
            """
            def ask():
                found = Page[Order].model_validate({"item": {"line": {}}}).item
                return found.line.model_dump()
            ctx.provide("ask", ask)
            """,
        ),
    },
    part="shop/schemas.py",
    head="""
        from __future__ import annotations
        from .base import Schema
        class Order(Schema):
            line: Line
        class Line(Schema):
    """,
    block="    NAME: str = 'WORD'\n#\n",
    mistake="class Wrong(Schema):\n    untyped = 1\n",
)

ASK_PROMETHEUS = """
def ask():
    families = [family for family in REGISTRY.collect() if family.name.startswith("shop_")]
    return {family.name.removeprefix("shop_"): family.documentation for family in families}
ctx.provide("ask", ask)
"""
PROMETHEUS_OWN_REGISTRY = Layout(
    files={
        "shop/__init__.py": "",
        "shop/registry.py": "from prometheus_client import CollectorRegistry\nREGISTRY = CollectorRegistry()\n",
        "shop/main.py": main("from . import metrics\nfrom .registry import REGISTRY", ASK_PROMETHEUS),
    },
    part="shop/metrics.py",
    head="from prometheus_client import Counter\nfrom .registry import REGISTRY\n",
    block="NAME = Counter('shop_NAME', 'WORD', registry=REGISTRY)\n",
)

PROMETHEUS = Layout(
    files={
        "shop/__init__.py": "",
        "shop/main.py": main("from prometheus_client import REGISTRY\nfrom . import metrics", ASK_PROMETHEUS),
    },
    part="shop/metrics.py",
    head="from prometheus_client import Counter\n",
    block="NAME = Counter('shop_NAME', 'WORD')\n",
)

APSCHEDULER = Layout(
    files={
        "shop/__init__.py": "",
        "shop/clock.py": """
            from apscheduler.schedulers.background import BackgroundScheduler
            scheduler = BackgroundScheduler(timezone="UTC")
        """,
        "shop/main.py": main(
            "from . import jobs\nfrom .clock import scheduler",
            """
            scheduler.start()
            ctx.effect(scheduler.shutdown)
            ctx.provide("ask", lambda: {job.id: job.func() for job in scheduler.get_jobs()})
            """,
        ),
    },
    part="shop/jobs.py",
    head="from .clock import scheduler\n",
    block="""
        @scheduler.scheduled_job("interval", hours=1, id="NAME")
        def NAME():
            return "WORD"
    """,
)

JINJA_FILTERS = Layout(
    files={
        "shop/__init__.py": "",
        "shop/templates/page.txt": "{{ [''] | map(name) | first }}",
        "shop/rendering.py": """
            from jinja2 import Environment, PackageLoader
            env = Environment(loader=PackageLoader("shop"))
        """,
        "shop/main.py": main(
            "from . import filters\nfrom .rendering import env",
            """
            def ask():
                names = [name for name in env.filters if name.startswith("shop_")]
                return {name[5:]: env.get_template("page.txt").render(name=name) for name in names}
            ctx.provide("ask", ask)
            """,
        ),
    },
    part="shop/filters.py",
    head="from .rendering import env\n",
    block="env.filters['shop_NAME'] = lambda text: 'WORD'\n",
)

JINJA_TEMPLATES = Layout(
    files={
        "shop/__init__.py": "",
        "shop/main.py": main(
            """
            from jinja2 import Environment, PackageLoader
            env = Environment(loader=PackageLoader("shop"))
            """,
            """
            page = env.get_template("page.txt")
            ctx.provide("ask", lambda: dict(line.split() for line in page.render().splitlines()))
            """,
        ),
    },
    part="shop/templates/page.txt",
    head="",
    block="NAME {{ 'WORD' }}\n",
    mistake="{% if %}\n",
)

IN_THE_PROCESS = {
    "SQLAlchemy": SQLALCHEMY,
    "FastAPI routers": FASTAPI_ROUTERS,
    "FastAPI, one app": FASTAPI_SHARED_APP,
    "Flask blueprints": FLASK,
    "click groups": CLICK,
    "pydantic": PYDANTIC,
    "prometheus-client, own registry": PROMETHEUS_OWN_REGISTRY,
    "APScheduler": APSCHEDULER,
    "Jinja filters": JINJA_FILTERS,
    "Jinja templates": JINJA_TEMPLATES,
}
