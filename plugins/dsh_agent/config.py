"""The base of this package's configs, whose keys are camelCase in YAML."""

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel


class Settings(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)
