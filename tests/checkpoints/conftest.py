import pytest

from tests.support.harness import harness, model, work  # noqa: F401
from tests.support.parts import program


@pytest.fixture(autouse=True)
def needs_git():
    program("git")
