"""`dsh plugins` and `dsh schema` say what each config key means."""

import json
import os
import subprocess

from tests.support.code import install, write
from tests.support.parts import DSH

PLUGIN = '''
    from collections.abc import Callable

    from pydantic import BaseModel, Field

    from dsh_core import plugin


    class Shared(BaseModel):
        max_size: int = Field(1, alias="maxSize")
        """The most
        that fits."""


    class Config(Shared):
        colour: str = Field("red", description="From the field.")
        """From the string."""
        hook: Callable[[], None] | None = None


    @plugin(config=Config)
    def box(ctx, config): ...
'''


def test_the_string_under_a_field_describes_it(tmp_path):
    write(tmp_path, {"box.py": PLUGIN})
    install(tmp_path, "box", {"box": "box:box"})
    printed = subprocess.check_output([DSH, "plugins", "--json", "box"], env={**os.environ, "PYTHONPATH": tmp_path})
    keys = json.loads(printed)["plugins"][0]["config"]["properties"]
    assert {key: field.get("description") for key, field in keys.items()} == {
        "maxSize": "The most that fits.",
        "colour": "From the field.",
        "hook": None,
    }
