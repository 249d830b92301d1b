"""The base of this package's config models."""

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel


class Settings(BaseModel):
    """Its fields are written in camelCase."""

    model_config = ConfigDict(alias_generator=to_camel, frozen=True, defer_build=True)
