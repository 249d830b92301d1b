"""The row's settings."""

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt
from pydantic.alias_generators import to_camel

MIB = 1024 * 1024


class Config(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)

    root: str | None = Field(None, description="Where checkpoints are kept; by default `checkpoints` in $DSH_HOME.")
    exclude: tuple[str, ...] = Field(
        ("node_modules/", ".venv/", "__pycache__/"), description="Patterns to leave out, as in a .gitignore."
    )
    max_file_bytes: PositiveInt = Field(10 * MIB, description="A larger file is left out.")
    max_files: PositiveInt = Field(250_000, description="A workspace with more new files than this has no checkpoints.")
    max_bytes: PositiveInt = Field(4096 * MIB, description="The disk that all workspaces' checkpoints may use.")
    max_age_days: PositiveFloat = Field(30, description="How long a workspace's checkpoints outlast its last one.")
